"""The rules of admission that only a target with several sets of like machines needs."""

from collections import Counter
from collections.abc import Mapping, Sequence

from nvcre.api.catalog import Catalog
from nvcre.api.certification import CategoryEntry, CertificationSpec
from nvcre.api.conditions import ConditionType, Reason
from nvcre.api.options import Options
from nvcre.api.reasons import ExclusionReason
from nvcre.api.recipe import Recipe, Site
from nvcre.api.records import Exclusion, PlannedCategory
from nvcre.api.text import hostlist, listing
from nvcre.catalog.network import GPU_CLAIM
from nvcre.catalog.resolve import settings_of
from nvcre.checks import METRICS, check_of
from nvcre.controller.admission.category import AdmissionContext
from nvcre.controller.admission.offers import Offer
from nvcre.controller.admission.preflight import Preflight
from nvcre.controller.admission.targets import TargetNodes
from nvcre.controller.model.nodes import Node
from nvcre.judge.path import on_card

_SPEC = ConditionType.SPEC_VALID, Reason.WORKFLOW_VALIDATION_FAILED
_ALONE = "it needs several nodes, and there is only one such machine"
_NO_RDMA = "it needs RDMA NICs, and these nodes offer none"


def shares(fleets: Sequence[TargetNodes], limit: int | None) -> list[int]:
    """Returns how many nodes of each set `maxNodes` allows. The sets take turns, two at a time."""
    turns = sorted((n // 2, at) for at, each in enumerate(fleets) for n in range(len(each.names)))
    taken = Counter(at for _, at in turns[:limit])
    # One node of a larger set could not test its network, so the first set takes that turn.
    for at in range(1, len(fleets)):
        if taken[at] == 1 < len(fleets[at].names) and taken[0] < len(fleets[0].names):
            taken[0], taken[at] = taken[0] + 1, 0
    return [taken[at] for at in range(len(fleets))]


def is_for(entry: CategoryEntry, fleet: TargetNodes) -> bool:
    return not (entry.for_sets_of and set(entry.for_sets_of).isdisjoint(fleet.names))


def without_dead_nics(
    trial: AdmissionContext, index: int, category: PlannedCategory
) -> PlannedCategory:
    """Leaves the only machine of its kind out of a test across nodes, if its NICs have all gone."""
    is_needed = category.multi_node and _wants_nics(trial.request.spec.options_for(index))
    if not (is_needed and trial.fleet.is_alone) or _has_nics(category.recipe):
        return category
    dead = {
        node.name: Exclusion(
            reason=ExclusionReason.INSUFFICIENT_NICS,
            message=f"has 0 {name}; check its NICs and their device plugin",
        )
        for node in trial.candidates
        for name in _listed([node]).compute()
        if not node.count(name)
    }
    return category.model_copy(update={"excluded": dead | category.excluded})


def obstacle(trial: AdmissionContext, index: int, category: PlannedCategory) -> str | None:
    """Returns why a set's machines were not built for a category. A fault is no such reason."""
    assert trial.shortage
    reasons = {each.reason for each in (*trial.preflight.refusals, *trial.shortage.refusals)}
    request, fleet, recipe = trial.request, trial.fleet, category.recipe
    faults = {each.reason for each in category.excluded.values()}
    if category.multi_node and fleet.is_alone and ExclusionReason.INSUFFICIENT_NICS not in faults:
        return _ALONE
    uses_nics = check_of(recipe).uses_nccl and (category.multi_node or recipe.expectation.loopback)
    is_refused = Reason.NIC_RESOURCE_UNAVAILABLE in reasons
    found = trial.candidates and _has_nics(recipe) and not is_refused
    about = fleet.nodes, trial.site, request.spec, index, request.catalog
    if uses_nics and not found and lacks_rdma(*about):
        return _NO_RDMA
    if Reason.MODEL_TOO_LARGE in reasons:
        return "its model does not fit in the memory of these GPUs"
    return None


def lacks_rdma(
    nodes: Sequence[Node], site: Site, spec: CertificationSpec, index: int, catalog: Catalog
) -> bool:
    """Returns whether a test across nodes needs RDMA, and these nodes were built without it.

    Boards of GPUs are sold with a fabric, and a Node keeps a resource whose NICs have gone.
    """
    offer, options = _listed(nodes), spec.options_for(index)
    published = any(device.get("rdma") for node in nodes for device in node.devices)
    is_board = site.architecture in catalog.gpus and not on_card(site.product)
    is_named = options.nic_resource_name in offer.counts or options.network_attachments
    if is_board or offer.nics or offer.gke_networks(0) or published or is_named:
        return False
    if not (site.product and _wants_nics(options)):
        return False
    return not settings_of(catalog, spec, index, site).tcp_only


def _listed(nodes: Sequence[Node]) -> Offer:
    """Returns the resources that the nodes list, even with a count of 0."""
    return Offer({name: 1 for node in nodes for name in node.allocatable if "/" in name}, 1)


def _has_nics(recipe: Recipe) -> bool:
    return bool(recipe.nic_resources or recipe.annotations or recipe.claims.keys() - {GPU_CLAIM})


def _wants_nics(options: Options) -> bool:
    return options.mlnx_per_node != 0 and options.rdma_device_access != "hostPath"


def refuse_named(context: AdmissionContext, category: PlannedCategory, why: str) -> None:
    message = f"It cannot run on {hostlist(context.fleet.names, 200)}: {why}. Leave these nodes "
    message += "out of the target, or give the category whereApplicable: true."
    context.preflight.refuse(*_SPEC, message, category.recipe.category)


def check(
    contexts: Sequence[AdmissionContext],
    planned: Sequence[Mapping[int, PlannedCategory]],
    preflight: Preflight,
) -> None:
    """Gathers what admission found in each set, and refuses what would join two sets."""
    shortages = [each.shortage for each in contexts if each.shortage and each.shortage.refusals]
    every = [each.preflight for each in contexts]
    common = Preflight(
        refusals=[one for one in every[0].refusals if all(one in each.refusals for each in every)],
        remarks=[one for one in every[0].remarks if all(one in each.remarks for each in every)],
    )
    preflight.absorb(common)  # What holds for every set names none of them.
    for context in contexts:
        preflight.absorb(context.preflight, context.fleet.title)
        if context.shortage and len(shortages) == len(contexts):
            refusals = Preflight(refusals=context.shortage.refusals)
            preflight.absorb(refusals, context.fleet.title)

    spec = contexts[0].request.spec
    for index, entry in enumerate(spec.categories):
        runs = [(c, own[index]) for c, own in zip(contexts, planned, strict=True) if index in own]
        given = spec.options_for(index).thresholds or {}
        keys = {
            key for _, each in runs for key in each.recipe.expectation.thresholds if key in given
        }
        # A ratio means the same on any machine.
        if runs[1:] and (absolute := [k for k in keys if k not in METRICS or METRICS[k].unit]):
            message = (
                f"One threshold on {listing(absolute)} cannot suit the sets "
                f"{listing(c.fleet.title for c, _ in runs)}. Remove it, so that each set has its "
                "own floor, or list the category once for each set, with forSetsOf."
            )
            preflight.refuse(*_SPEC, message, entry.name)
        for group in entry.node_groups or ():
            spanned = [c.fleet.title for c, _ in runs if any(n.name in group for n in c.candidates)]
            if spanned[1:]:
                message = f"The group {hostlist(group, 200)} of nodeGroups has nodes of the sets "
                message += f"{listing(spanned)}. Give each group the nodes of one set."
                preflight.refuse(*_SPEC, message, entry.name)


def spec_of(
    spec: CertificationSpec, planned: Mapping[int, PlannedCategory], fleet: TargetNodes
) -> CertificationSpec:
    """Returns the spec with only one set's categories, groups and partners."""
    categories = [
        spec.categories[index].model_copy(
            update={"node_groups": each.node_groups or None, "for_sets_of": None}
        )
        for index, each in planned.items()
    ]
    borrowed = spec.target.partners and (
        [n for n in spec.target.partners if n in fleet.names] or None
    )
    target = spec.target.model_copy(update={"partners": borrowed})
    return spec.model_copy(update={"categories": categories, "target": target})
