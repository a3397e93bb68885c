"""The rules of admission that only a target with several sets of like machines needs."""

from collections import Counter
from collections.abc import Mapping, Sequence

from nvcre.api.certification import CategoryEntry, CertificationSpec
from nvcre.api.conditions import ConditionType, Reason
from nvcre.api.records import PlannedCategory
from nvcre.api.text import hostlist, listing
from nvcre.checks import METRICS
from nvcre.controller.admission.category import AdmissionContext
from nvcre.controller.admission.offers import Offer
from nvcre.controller.admission.preflight import Preflight
from nvcre.controller.admission.targets import TargetNodes
from nvcre.judge.path import on_card

_SPEC = ConditionType.SPEC_VALID, Reason.WORKFLOW_VALIDATION_FAILED
_ALONE = "it needs several nodes, and there is only one such machine"
_NO_RDMA = "it needs RDMA NICs, and these nodes offer none"


def shares(fleets: Sequence[TargetNodes], limit: int | None) -> list[int]:
    """Returns how many nodes of each set `maxNodes` allows. The sets take turns, two at a time."""
    turns = sorted((n // 2, at) for at, each in enumerate(fleets) for n in range(len(each.names)))
    taken = Counter(at for _, at in turns[:limit])
    return [taken[at] for at in range(len(fleets))]


def is_for(entry: CategoryEntry, fleet: TargetNodes) -> bool:
    return not (entry.for_sets_of and set(entry.for_sets_of).isdisjoint(fleet.names))


def obstacle(trial: AdmissionContext, category: PlannedCategory) -> str | None:
    """Returns why a set's machines were not built for a category. A fault is no such reason."""
    assert trial.shortage
    reasons = {each.reason for each in (*trial.preflight.refusals, *trial.shortage.refusals)}
    uses_nics = category.multi_node or category.recipe.expectation.loopback
    if category.multi_node and trial.fleet.is_alone:
        return _ALONE
    if uses_nics and Reason.NIC_RESOURCE_UNAVAILABLE in reasons and _is_built_without_rdma(trial):
        return _NO_RDMA
    if Reason.MODEL_TOO_LARGE in reasons:
        return "its model does not fit in the memory of these GPUs"
    return None


def _is_built_without_rdma(context: AdmissionContext) -> bool:
    """Boards of GPUs are sold with a fabric, and a Node keeps a resource whose NICs have gone."""
    fleet = context.fleet
    listed = {name: 1 for node in fleet.nodes for name in node.allocatable if "/" in name}
    offer = Offer(listed, 1)
    published = any(device.get("rdma") for node in fleet.nodes for device in node.devices)
    is_board = fleet.architecture in context.request.catalog.gpus and not on_card(fleet.product)
    return not (is_board or offer.nics or offer.gke_networks(0) or published)


def refuse_named(trial: AdmissionContext, category: PlannedCategory, why: str) -> None:
    message = f"It cannot run on {hostlist(trial.fleet.names, 200)}: {why}. Leave these nodes out "
    message += "of the target, or give the category whereApplicable: true."
    trial.preflight.refuse(*_SPEC, message, category.recipe.category)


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
