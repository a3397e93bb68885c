"""Plans one category: its recipe, the nodes that can run it, and the size of its groups."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from nvcre.api.base import Object
from nvcre.api.catalog import Catalog
from nvcre.api.certification import CertificationSpec
from nvcre.api.conditions import ConditionType, Reason
from nvcre.api.options import Options, TestScale
from nvcre.api.quantities import seconds
from nvcre.api.reasons import ExclusionReason
from nvcre.api.recipe import CatalogError, Installation, Recipe, Site
from nvcre.api.records import (
    Exclusion,
    Owner,
    PlannedCategory,
    Rules,
    describe_exclusions,
)
from nvcre.api.text import count, hostlist
from nvcre.catalog.resolve import resolve, settings_of
from nvcre.checks import CHECKS, check_of
from nvcre.controller.admission import cluster_checks, dcgm_checks, fitness, gpus
from nvcre.controller.admission.cluster_reader import ClusterReader
from nvcre.controller.admission.discovery import Discovery
from nvcre.controller.admission.offers import Offer
from nvcre.controller.admission.preflight import Preflight
from nvcre.controller.admission.taints import Tolerance
from nvcre.controller.admission.targets import TargetNodes
from nvcre.controller.admission.usage import Usage
from nvcre.controller.model import slices
from nvcre.controller.model.daemon_sets import DaemonSet
from nvcre.controller.model.nodes import Node
from nvcre.engine import groups

_GPUS, _NETWORK = ConditionType.GPUS_READY, ConditionType.NETWORK_READY
_CONDITION_OF: dict[str, tuple[ConditionType, Reason]] = {
    ExclusionReason.INSUFFICIENT_NICS: (_NETWORK, Reason.NIC_RESOURCE_UNAVAILABLE),
    ExclusionReason.NO_DCGM_HOST_ENGINE: (dcgm_checks.CHECK, Reason.DCGM_UNAVAILABLE),
}
"""The condition that reports each kind of exclusion. GPUsReady reports all other kinds."""

_LOOK_INSTEAD = "To look at busy nodes without taking a GPU, use `nvcre run --category inventory`."
_TOPOGRAPH = [f"fabric.topograph.run/tier-{tier}" for tier in range(4)]
_ASSUMED = {
    "nic_resource": "No NIC is requested, as the NIC resource is not known offline.",
    "efa_devices": "The number of EFA devices is a default, as it is not known offline.",
    "gke_networks": "The GKE networks are shown as gpu-nic0 to gpu-nic7, the usual set.",
    "tcpxo_plugin": "The images are those for the oldest TCPXO plugin release.",
}


class NoGroupSize(CatalogError):
    """The nodes are too few for any group that the test allows."""


@dataclass(frozen=True)
class Request:
    """A Certification to plan, with the catalog and the installation's settings."""

    owner: Owner
    spec: CertificationSpec
    catalog: Catalog
    installation: Installation
    daemon_sets: Sequence[DaemonSet] = ()
    """Given if failed nodes are to be tainted."""


@dataclass(frozen=True)
class AdmissionContext:
    """What admission learns once and uses for every category."""

    request: Request
    preflight: Preflight
    fleet: TargetNodes
    site: Site
    reader: ClusterReader | None
    """None offline, where nothing is looked up."""
    usage: Mapping[str, Usage]
    offered: Mapping[str, int]
    """What a healthy node has of each extended resource."""
    shortage: Preflight | None = None
    """In a mixed fleet, it takes the refusals for too few nodes, as other sets may still run."""

    @cached_property
    def unavailable(self) -> dict[str, Exclusion]:
        """The nodes that no category can use."""
        target = self.request.spec.target
        found = {n.name: why for n in self.fleet.nodes if (why := fitness.unavailable(n, target))}
        return found | dict(self.fleet.excluded)

    @cached_property
    def candidates(self) -> list[Node]:
        return [node for node in self.fleet.nodes if node.name not in self.unavailable]

    @cached_property
    def tolerance(self) -> Tolerance:
        return Tolerance.of(self.request.spec, self.reader.nodes if self.reader else ())

    @cached_property
    def needs_gpus(self) -> bool:
        """Whether any category of the run can work only with GPUs of its own."""
        known = (self.request.catalog.categories.get(c.name) for c in self.request.spec.categories)
        return any(c and c.holds_gpus and not CHECKS[c.tool].can_look for c in known)

    @property
    def names_nodes(self) -> bool:
        return bool(self.request.spec.target.node_names)


async def plan_category(context: AdmissionContext, index: int) -> PlannedCategory:
    """Raises CatalogError if the category cannot be built."""
    request, preflight, reader = context.request, context.preflight, context.reader
    spec, site, nodes = request.spec, context.site, context.candidates
    options = spec.options_for(index)
    priority_fields: Object = {}
    tolerations = context.tolerance.tolerations((node, context.names_nodes) for node in nodes)

    def recipe_for(size: int | None = None) -> Recipe:
        made = resolve(request.catalog, spec, index, site, request.installation, size)
        more = [each for each in tolerations if each not in made.tolerations]
        return made.model_copy(update={"tolerations": made.tolerations + more} | priority_fields)

    recipe = recipe_for()
    by_default = options.beside_jobs is None and not context.needs_gpus
    if by_default and recipe.without_gpus:
        spec = _with_options(spec, index, beside_jobs=True)
    looked_at = [n.name for n in nodes] if recipe.beside_jobs and check_of(recipe).can_look else []
    excluded, discovery = dict(context.unavailable), None
    if reader and nodes:
        priority_fields = await cluster_checks.choose_priority(recipe, spec, reader, preflight)
        own = spec.categories[index].options
        if whole := gpus.whole_node(recipe, own, site.gpus_per_node or 0, preflight):
            spec = _with_options(spec, index, gpus_per_node=whole)
        if discovery := _discovery(context, index, recipe):
            site = await discovery.complete(site)
            excluded |= discovery.excluded
        if recipe.dcgm_host and not options.dcgm_host:
            engine = await dcgm_checks.find_engine(recipe.dcgm_host, reader, preflight)
            site = site.model_copy(update={"dcgm_host": engine})
        recipe = recipe_for()
        unfit = await _exclusions(context, recipe, options)
        if by_default and check_of(recipe).can_look and _busy(unfit):
            # The nodes that could have run the ordinary test give the same evidence, and may pass.
            spec = _with_options(spec, index, beside_jobs=True)
            recipe = recipe_for()
            # A pod can read AMD's GPUs only if it holds them, so there it cannot look.
            looked_at = list(unfit) if recipe.beside_jobs else []
            unfit = await _exclusions(context, recipe, options)
        excluded |= unfit
        # One pool's own taint may set a node of another pool apart, though the pods tolerate it.
        catalogs = [each for each in recipe.tolerations if each not in tolerations]
        for node in nodes:
            if why := context.tolerance.excluded(node, context.names_nodes, catalogs):
                excluded[node.name] = why
    elif reader is None:
        for ask in recipe.asks:
            preflight.note(f"{_ASSUMED[ask]} The controller and --dry-run detect it.")

    if check_of(recipe).per_rail:
        options = options.model_copy(update={"nodes_per_job": None})
    scale = _scale(recipe, options)

    size = _group_size(context, recipe, options, excluded)
    if recipe.launch != "pod":
        recipe = recipe_for(size)
    if discovery and check_of(recipe).uses_nccl and (size > 1 or recipe.expectation.loopback):
        discovery.conclude(recipe, size, scale == "intra-rack")
    known = request.catalog.architectures.get(site.architecture)
    has = gpus.memory_of(nodes, context.fleet.product, known.memory_gib if known else None)
    gpus.check_memory(recipe, size, has, reader is not None, preflight)
    for warning in recipe.warnings if nodes else ():
        preflight.note(f"{recipe.category}: {warning}", "UnconfirmedSetting", warning=True)

    usual = {Rules.like(m.nodes, m.transport): m.value for m in options.fleet_medians or ()}
    if looked_at := sorted(set(looked_at) - excluded.keys()):
        message = f"{recipe.category} holds no GPU, and only looks at {hostlist(looked_at, 200)}."
        preflight.note(f"{message} A look can fail a node, and never certifies one.")
    # Beside a job, a low speed may be the job's doing.
    tested = (context.usage.get(node.name) for node in nodes if node.name not in excluded)
    own_gate = None if any(map(fitness.gpu_holders, tested)) else recipe.max_below_median_percent
    default_gate = 20 if scale == "diagnose" else own_gate
    return PlannedCategory(
        recipe=recipe,
        scale=scale,
        group_size=size,
        multi_node=_is_multi_node(recipe, options),
        repeat_count=options.repeat_count or 1,
        max_concurrent=_max_concurrent(recipe, options),
        min_group_size=options.min_group_size or 2,
        start_timeout_seconds=seconds(options.start_timeout or "10m"),
        diagnose_on_failure=recipe.launch == "mpi" and bool(options.diagnose_on_failure),
        topology_keys=_topology_keys(recipe, options, nodes),
        max_below_median_percent=options.max_below_median_percent or default_gate,
        excluded=excluded,
        looked_at=looked_at or None,
        node_groups=_own_groups(spec.categories[index].node_groups or [], context),
        rules=Rules(usual=usual or None),
    )


def _own_groups(given: list[list[str]], context: AdmissionContext) -> list[list[str]]:
    """Returns the groups of `nodeGroups` without those of a mixed fleet's other sets."""
    own = set(context.fleet.names)
    return [group for group in given if not context.shortage or own.intersection(group)]


def _max_concurrent(recipe: Recipe, options: Options) -> int:
    return recipe.max_concurrent or 0 if options.max_concurrent is None else options.max_concurrent


def _busy(excluded: Mapping[str, Exclusion]) -> dict[str, Exclusion]:
    return {n: why for n, why in excluded.items() if why.reason == ExclusionReason.GPUS_IN_USE}


def _scale(recipe: Recipe, options: Options) -> TestScale:
    if check_of(recipe).per_rail:
        return "diagnose"
    if recipe.launch == "mpi":
        return options.test_scale or "full-scale"
    return "intra-node" if recipe.launch == "pod" else "full-scale"


def _is_multi_node(recipe: Recipe, options: Options) -> bool:
    alone = recipe.launch == "pod" or _scale(recipe, options) == "intra-node"
    return not alone and options.nodes_per_job != 1


def _topology_keys(recipe: Recipe, options: Options, nodes: Sequence[Node]) -> list[str]:
    """Returns the topology labels that the nodes have: the platform's, or else topograph's."""
    if options.topology_keys is not None:
        return options.topology_keys
    for keys in recipe.topology_keys, _TOPOGRAPH, slices.TOPOLOGY:
        if found := [key for key in keys if any(key in node.labels for node in nodes)]:
            return found
    return recipe.topology_keys


def _discovery(context: AdmissionContext, index: int, recipe: Recipe) -> Discovery | None:
    """Returns None if the test needs no NICs, or if a preview overrides the nodes' platform."""
    request = context.request
    wants_nics = check_of(recipe).uses_nccl or recipe.nic_resources or recipe.asks
    if not (wants_nics and context.reader) or context.fleet.real_platform:
        return None
    return Discovery(
        recipe,
        settings_of(request.catalog, request.spec, index, context.site),
        request.spec.options_for(index),
        Offer(context.offered, context.site.gpus_per_node or recipe.gpus_per_node),
        context.candidates,
        request.owner.namespace,
        context.reader,
        context.preflight,
        request.spec.fabric,
    )


def _with_options(spec: CertificationSpec, index: int, **change: object) -> CertificationSpec:
    categories = list(spec.categories)
    options = (categories[index].options or Options()).model_copy(update=change)
    categories[index] = categories[index].model_copy(update={"options": options})
    return spec.model_copy(update={"categories": categories})


async def _exclusions(
    context: AdmissionContext, recipe: Recipe, options: Options
) -> dict[str, Exclusion]:
    preflight, namespace = context.preflight, context.request.owner.namespace
    # When a preview names another platform, the real nodes cannot have that platform's NICs.
    skip = recipe.nic_resources if context.fleet.real_platform else {}
    if recipe.nic_resources and not skip:
        preflight.made.add(_NETWORK)

    nodes, excluded = context.candidates, {}
    if recipe.dcgm_host and context.reader:
        wanted = (node.name for node in nodes)
        excluded = await dcgm_checks.nodes_without_engine(
            recipe.dcgm_host, wanted, namespace, context.reader, preflight, recipe.image
        )
    if not recipe.without_gpus:
        excluded |= gpus.old_drivers(recipe, nodes, preflight)
        takes_all = check_of(recipe).needs_whole_node or not options.gpus_per_node
        if context.site.gpus_per_node and takes_all:
            excluded |= gpus.with_more_gpus(nodes, context.site.gpus_per_node)
    by_rack = _scale(recipe, options) == "intra-rack"
    for node in nodes:
        if by_rack and recipe.rack_key not in node.labels:
            message = f"lacks the label {recipe.rack_key}, by which testScale: intra-rack groups"
            excluded[node.name] = Exclusion(
                reason=ExclusionReason.MISSING_TOPOLOGY_LABEL, message=message
            )
        if exclusion := fitness.unfit(node, recipe, context.usage.get(node.name), skip):
            excluded[node.name] = exclusion
    return excluded


def _group_size(
    context: AdmissionContext, recipe: Recipe, options: Options, excluded: Mapping[str, Exclusion]
) -> int:
    """Returns the largest allowed size that fits, and reports the nodes that are left out."""
    scale, multi_node = _scale(recipe, options), _is_multi_node(recipe, options)
    preflight, targeted = context.preflight, len(context.fleet.names)
    usable = targeted - len(excluded)
    asked = 1 if scale == "intra-node" else options.nodes_per_job or targeted
    least = groups.smallest_size(recipe)
    if least is None or least > min(asked, targeted):
        found = f"nodesPerJob is {asked}" if asked < targeted else f"the target has {targeted}"
        if least and options.nodes_per_job and asked < least:
            found = f"nodesPerJob is {asked}"
        raise NoGroupSize(
            f"No group size is valid: the test needs {recipe.size_rule}, which takes "
            f"{count(least or groups.MAX_GROUP + 1, 'node')}, and {found}. Raise it."
        )

    needed = max(least, 2 if multi_node and targeted > 1 else 1)
    if_busy = _LOOK_INSTEAD if context.needs_gpus else "Test them when they are free."
    in_slurm = {node.name for node in context.fleet.nodes if node.slurm_use}
    in_slurm |= {name for name, usage in context.usage.items() if usage.slurm_use}
    if context.shortage:
        _report(excluded, usable, needed, recipe.category, if_busy, in_slurm, context.shortage)
        needed = 0
    _report(excluded, usable, needed, recipe.category, if_busy, in_slurm, preflight)
    size = groups.largest_size(recipe, min(asked, usable)) or least
    if scale == "intra-rack":
        racks = Counter(n.labels.get(recipe.rack_key) for n in context.candidates)
        size = max((number for rack, number in racks.items() if rack), default=size)
    elif options.nodes_per_job and size < asked and multi_node:
        preflight.note(f"{recipe.category}: groups have {count(size, 'node')}, not {asked}.")
    if size > groups.MAX_GROUP:
        message = f"A group would have {size} nodes, and the limit is {groups.MAX_GROUP}."
        preflight.refuse(
            _GPUS, Reason.TOO_MANY_NODES, f"{message} Set nodesPerJob.", recipe.category
        )
    return size


def _report(
    excluded: Mapping[str, Exclusion],
    usable: int,
    needed: int,
    category: str,
    if_busy: str,
    in_slurm: set[str],
    preflight: Preflight,
) -> None:
    busy = _busy(excluded) if usable < needed else {}
    if busy:
        message = f"Too few nodes are free, as the GPUs of {hostlist(busy, 200)} are in use. "
        # Slurm's workers need different remedies, by their states.
        told = {name: busy[name] for name in in_slurm.intersection(busy) | {min(busy)}}
        message += f"{describe_exclusions(told)}."
        preflight.refuse_once(_GPUS, Reason.TOO_FEW_NODES, message, if_busy)

    by_check: dict[tuple[ConditionType, Reason], dict[str, Exclusion]] = {}
    for name, exclusion in excluded.items():
        if name in busy:
            continue
        check = _CONDITION_OF.get(exclusion.reason, (_GPUS, Reason.TOO_FEW_NODES))
        by_check.setdefault(check, {})[name] = exclusion

    for (condition, reason), nodes in by_check.items():
        which = describe_exclusions(nodes)
        if usable < needed:
            message = (
                f"{usable} of {usable + len(excluded)} nodes can run it, and it needs {needed}."
            )
            preflight.refuse(condition, reason, f"{message} {which}.", category)
        else:
            message = f"{count(len(nodes), 'node')} left out. {which}."
            message += f" {if_busy}" if _busy(nodes) else ""
            preflight.remark(condition, Reason.NODES_EXCLUDED, message, category)
