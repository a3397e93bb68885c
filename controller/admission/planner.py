"""Admission: builds and checks every category before anything runs.

The controller and `nvcre render` both call `admit`, so a preview is what will run.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial

from nvcre import __version__
from nvcre.api import names, site_labels
from nvcre.api.conditions import ConditionType, Reason
from nvcre.api.recipe import CatalogError, Inapplicable, Site
from nvcre.api.records import Plan, PlannedCategory, PlannedNode, PlannedSet
from nvcre.api.text import hostlist
from nvcre.catalog.resolve import OTHER_GPU
from nvcre.controller.admission import (
    cluster_checks,
    estimates,
    gpus,
    mixed,
    nic_claims,
    offers,
    taints,
    targets,
)
from nvcre.controller.admission.category import (
    AdmissionContext,
    NoGroupSize,
    Request,
    plan_category,
)
from nvcre.controller.admission.cluster_reader import ClusterReader
from nvcre.controller.admission.discovery import accept_fabric, detect_fabric
from nvcre.controller.admission.dry_run import DryRun, building
from nvcre.controller.admission.networks import Detected
from nvcre.controller.admission.preflight import Preflight
from nvcre.controller.admission.spec_checks import check_spec
from nvcre.controller.admission.targets import Overrides, TargetNodes
from nvcre.controller.admission.usage import ManyPods, Usage, usage_by_node
from nvcre.controller.model.daemon_sets import lockout
from nvcre.controller.model.nodes import Node
from nvcre.controller.tasks import together
from nvcre.engine import partners
from nvcre.judge.path import on_board

QUICK_PODS = 1000
"""This many pods can be read within the second that a refusal may take."""
_NO_OVERRIDES = Overrides()


@dataclass
class Admission:
    preflight: Preflight
    plan: Plan | None = None
    """None if the run is refused, or if no node matches."""
    networks: list[dict[int, Detected]] = field(default_factory=list)
    """For each set of machines, the detected networks by the index of the category."""


@dataclass
class _PlannedSet:
    """What admission has made of one set of like machines."""

    dry_run: DryRun
    categories: dict[int, PlannedCategory] = field(default_factory=dict)
    """By the index in the spec."""
    skipped: dict[int, str] = field(default_factory=dict)
    """Why each of the categories that it leaves out cannot apply."""


async def admit(
    request: Request, reader: ClusterReader, now: datetime, overrides: Overrides = _NO_OVERRIDES
) -> Admission:
    """Plans a Certification. A transient API error is raised, and never becomes a refusal."""
    attempt = partial(_admit, request, reader, now, overrides)
    if reader.preview or request.spec.target.max_nodes:
        return await attempt()
    try:
        return await attempt(most_pods=QUICK_PODS)
    except ManyPods:
        # A busy cluster's pods are slow to read, and could only make a group smaller.
        preflight = (await attempt(most_pods=0)).preflight
    reasons = {each.reason for each in preflight.refusals}
    return Admission(preflight) if reasons - {Reason.TOO_MANY_NODES} else await attempt()


async def _admit(
    request: Request,
    reader: ClusterReader,
    now: datetime,
    overrides: Overrides,
    most_pods: int | None = None,
) -> Admission:
    preflight, target = Preflight(), request.spec.target
    indexes = check_spec(request.spec, request.catalog, preflight)
    nodes = targets.select(target, reader.nodes)
    usage: dict[str, Usage] = {}

    async def find_usage() -> None:
        what = "whether other pods hold the GPUs"
        if most_pods == 0:
            message = f"Not checked: {what}. There are many pods, and the run is refused anyway."
            preflight.remark(targets.CHECK, Reason.NOT_CHECKED, message)
        elif nodes:
            with preflight.checking(targets.CHECK, what):
                read = partial(usage_by_node, reader, most_pods)
                usage.update(await reader.once(("usage", most_pods), read))

    installation = cluster_checks.check_installation(request.owner.namespace, reader, preflight)
    enabled, _ = await together(installation, find_usage())
    if all(node.name in (target.partners or ()) for node in nodes):
        return Admission(preflight)
    shows_gpus = any(node.gpus.usable for node in nodes)
    dra = () if shows_gpus else await nic_claims.installed_drivers(reader)
    catalog = request.catalog
    fleets = targets.identify(target, nodes, catalog, reader.nodes, overrides, preflight, dra)
    if not fleets:
        return Admission(preflight)

    # A policy or a rerun may name the nodes of only one of a mixed fleet's sets.
    may_skip = any(each.where_applicable for each in request.spec.categories)
    dry_runs, is_mixed = [], len(fleets) > 1 or (may_skip and fleets[0].has_others)
    for fleet, limit in zip(fleets, mixed.shares(fleets, target.max_nodes), strict=True):
        if not limit:
            continue
        if len(fleet.names) > limit:
            scratch = await _context(request, Preflight(), fleet, reader, usage)
            fleet = await _first_usable(scratch, indexes, limit)
        own = Preflight(statements=list(preflight.statements)) if is_mixed else preflight
        context = await _context(request, own, fleet, reader, usage)
        context = replace(context, shortage=Preflight()) if is_mixed else context
        dry_runs.append(DryRun(context, now, accepts_pods=bool(enabled)))
    return await _plan(dry_runs, indexes, preflight)


async def admit_offline(request: Request, fleet: TargetNodes, now: datetime) -> Admission:
    """Plans without a cluster, so only the spec is checked."""
    preflight = Preflight()
    indexes = check_spec(request.spec, request.catalog, preflight)
    if targets.is_too_large(len(fleet.nodes), preflight):
        return Admission(preflight)
    context = await _context(request, preflight, fleet, None, {})
    return await _plan([DryRun(context, now, accepts_pods=True)], indexes, preflight)


async def _plan(
    dry_runs: Sequence[DryRun], indexes: Sequence[int], preflight: Preflight
) -> Admission:
    """Plans each set of machines, and joins their plans if the run is not one plain set."""
    request, now = dry_runs[0].context.request, dry_runs[0].now
    planned = await together(*(_plan_set(each, indexes) for each in dry_runs))
    contexts = [each.context for each in dry_runs]
    if contexts[0].shortage:
        mixed.check(contexts, [each.categories for each in planned], preflight)
    if preflight.refusals:
        return Admission(preflight)

    networks = [each.dry_run.detected for each in planned]
    if not contexts[0].shortage and len(planned[0].categories) == len(request.spec.categories):
        return Admission(preflight, _as_plan(planned[0], None), networks)
    plans = [_as_plan(each, number) for number, each in enumerate(planned, 1)]
    whole = {
        "format": 2,
        "architecture": "/".join(sorted({each.architecture for each in plans})),
        "product": "",
        "fabric": None,
        "nodes": sorted((node for each in plans for node in each.nodes), key=lambda n: n.name),
        "categories": [],
        "checks": preflight.conditions(now),
        "statements": preflight.statements,
        "manifest": request.owner.manifest(request.spec.wire()),
        "sets": plans,
        "place": None,
    }
    return Admission(preflight, plans[0].model_copy(update=whole), networks)


async def _plan_set(dry_run: DryRun, indexes: Sequence[int]) -> _PlannedSet:
    context, found = dry_run.context, _PlannedSet(dry_run)
    request, preflight, fleet = context.request, context.preflight, context.fleet
    if fleet.doubt:
        preflight.state_limit(fleet.doubt, "GPUsLeftOut")
    own = [index for index in indexes if mixed.is_for(request.spec.categories[index], fleet)]
    for index, each in zip(own, await together(*(_planned(dry_run, i) for i in own)), strict=True):
        if isinstance(each, str):
            found.skipped[index] = each
            name = request.spec.categories[index].name
            preflight.note(f"{name} is not run: {each}.", "CategoryNotRun", warning=True)
        elif each:
            found.categories[index] = each
    categories = list(found.categories.values())
    by_position = enumerate(map(dry_run.detected.get, found.categories))
    dry_run.detected = {position: network for position, network in by_position if network}

    used = (node for node in fleet.nodes if any(node.name not in c.excluded for c in categories))
    taints.note_overridden(used, request.spec, preflight)
    if why := lockout(request.daemon_sets, fleet.nodes, names.FAILED_TAINT):
        message = f"A node that fails will be labelled, but not tainted. {why}"
        preflight.remark(cluster_checks.CHECK, Reason.TAINT_WITHHELD, message)
    for name in sorted({each.recipe.runtime_class_name or "" for each in categories} - {""}):
        preflight.note(f"The pods that use GPUs run with the RuntimeClass {name}.")
    if not (categories or preflight.refusals):
        message = f"No category applies to {hostlist(fleet.names, 200)}. Add one, or leave these "
        message += "nodes out of the target."
        preflight.refuse(ConditionType.SPEC_VALID, Reason.WORKFLOW_VALIDATION_FAILED, message)
    if not preflight.refusals:
        await dry_run.check_other_objects(categories)
    return found


async def _planned(dry_run: DryRun, index: int) -> PlannedCategory | str | None:
    """Returns a checked category, or why the set leaves it out, or None if it cannot be built."""
    context = dry_run.context
    entry = context.request.spec.categories[index]
    # What admission says of a category counts only if the set does not leave it out.
    trial = (
        replace(context, preflight=Preflight(), shortage=Preflight())
        if context.shortage
        else context
    )
    with building(entry.name, context.preflight):
        try:
            category = await plan_category(trial, index)
        except CatalogError as error:
            is_of_the_set = isinstance(error, Inapplicable) or (
                context.shortage and isinstance(error, NoGroupSize)
            )
            if entry.where_applicable and is_of_the_set:
                return str(error).rstrip(".")
            raise
        if context.shortage and trial.shortage:
            category = mixed.without_dead_nics(trial, index, category)
            if why := mixed.obstacle(trial, index, category):
                if entry.where_applicable:
                    return why
                mixed.refuse_named(context, category, why)
                return None
            context.preflight.absorb(trial.preflight)
            context.shortage.absorb(trial.shortage)
            if len(category.excluded) == len(context.fleet.names):
                return category
        return await dry_run.check_pods(index, category)
    return None


def _as_plan(planned: _PlannedSet, number: int | None) -> Plan:
    """Returns one set's plan. With a number, it is a part of the run's plan."""
    context, now = planned.dry_run.context, planned.dry_run.now
    request, preflight, fleet = context.request, context.preflight, context.fleet
    categories, spec, place = list(planned.categories.values()), request.spec, None
    if number:
        skipped = {spec.categories[index].name: why for index, why in planned.skipped.items()}
        indexes = list(planned.categories)
        place = PlannedSet(
            number=number,
            name=fleet.title or fleet.architecture.upper(),
            indexes=indexes,
            skipped=skipped,
        )
        spec = mixed.spec_of(spec, planned.categories, fleet)
    plan = Plan(
        admitted_at=now,
        nvcre_version=__version__,
        platform=fleet.platform,
        architecture=fleet.architecture,
        product=fleet.product,
        fabric=context.site.fabric,
        nodes=_planned_nodes(fleet, categories),
        categories=categories,
        checks=preflight.conditions(now),
        statements=preflight.statements,
        manifest=request.owner.manifest(spec.wire()),
        place=place,
    )
    cluster = context.reader.nodes if context.reader else []
    return estimates.added_to(partners.spared(plan), cluster, request.catalog)


async def _context(
    request: Request,
    preflight: Preflight,
    fleet: TargetNodes,
    reader: ClusterReader | None,
    usage: dict[str, Usage],
) -> AdmissionContext:
    # A node that is cordoned or down still shows what its peers should have.
    own = [node for node in fleet.nodes if node.name not in fleet.excluded]
    peers = targets.peers(request.spec.target, own, reader.nodes) if reader else []
    spec, number = request.spec, gpus.per_node(peers)
    if reader and not all(spec.options_for(at).gpus_per_node for at in range(len(spec.categories))):
        platform = request.catalog.platforms[fleet.platform]
        number = gpus.as_built(peers, fleet.product, platform, reader.nodes) or None
    site = Site(
        platform=fleet.platform,
        architecture=fleet.architecture,
        product=fleet.product,
        **gpus.site_fields(own),
        gpu_memory_gib=gpus.memory_of(fleet.nodes, fleet.product, None) or None,
        gpus_per_node=number,
        runtime_class=_runtime_class(own, usage),
    )
    offered = offers.usual_counts(own, peers)
    if number and on_board(fleet.product):
        offered = offers.as_built(offers.Offer(offered, number), own)
    context = AdmissionContext(request, preflight, fleet, site, reader, usage, offered)
    _note_gpus(request, site, preflight)
    gpus.note_complaints(fleet.nodes, preflight)
    if fleet.real_platform:
        message = f"The nodes are on {fleet.real_platform}, so what {fleet.platform} needs of"
        preflight.note(f"{message} their network was not checked.", warning=True)

    accepted = request.catalog.fabrics(fleet.platform, fleet.architecture)
    asked: str | None = request.spec.fabric
    asked = asked if accept_fabric(asked, accepted, site, preflight) else None
    fabric = asked or next(iter(accepted), None)
    if reader and not fleet.real_platform:
        fabric = await detect_fabric(asked, accepted, context.candidates, reader, preflight)
    return replace(context, site=site.model_copy(update={"fabric": fabric}))


def _runtime_class(nodes: Sequence[Node], usage: dict[str, Usage]) -> str | None:
    """Returns the RuntimeClass of most nodes' device plugins.

    That a class named nvidia exists proves nothing, as k3s makes one on every cluster.
    """
    found = Counter(usage[node.name].runtime_class for node in nodes if node.name in usage)
    return next((name for name, _ in found.most_common() if name), None)


def _note_gpus(request: Request, site: Site, preflight: Preflight) -> None:
    known, found = request.catalog.architectures.get(site.architecture), site.gpus_per_node
    if known is None:
        message = f"The catalog does not know the GPU ({site.architecture}), so it has no settings "
        message += "for it." if found else f"for it, and gpusPerNode is {OTHER_GPU.gpus_per_node}."
        preflight.note(message, "GPUArchitectureDefaults", warning=True)
    elif found and found < known.gpus_per_node and known.gpus_per_node % found:
        message = f"Each node has {found} GPUs, and such machines usually have "
        preflight.state_limit(f"{message}{known.gpus_per_node}.", "GPUsLeftOut")


async def _first_usable(
    context: AdmissionContext, indexes: Sequence[int], limit: int
) -> TargetNodes:
    """Returns the first `limit` nodes, preferring the nodes that every category can use."""
    fleet, unusable = context.fleet, set[str]()
    for index in indexes:
        with suppress(CatalogError):
            unusable.update((await plan_category(context, index)).excluded)
    kept = set(sorted(fleet.names, key=lambda name: name in unusable)[:limit])
    return replace(
        fleet,
        nodes=[node for node in fleet.nodes if node.name in kept],
        excluded={name: exclusion for name, exclusion in fleet.excluded.items() if name in kept},
    )


def _planned_nodes(fleet: TargetNodes, categories: Sequence[PlannedCategory]) -> list[PlannedNode]:
    keys = {
        key
        for category in categories
        for key in (*category.topology_keys, category.recipe.rack_key, category.recipe.packing_key)
        if key
    }
    known = {node.name: node for node in fleet.nodes}
    nodes = (known.get(name) or Node(name, "", {}, {}) for name in fleet.names)
    return [
        PlannedNode(
            name=node.name,
            uid=node.uid,
            provider_id=node.provider_id,
            system_uuid=node.system_uuid,
            product=node.product,
            driver=node.driver,
            topology={key: node.labels[key] for key in sorted(keys) if key in node.labels},
            labels=site_labels.of(node.labels) or None,
        )
        for node in nodes
    ]
