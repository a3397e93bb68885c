"""Shows what the controller would do with a Certification, without doing it."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from nvcre.api.base import Object
from nvcre.api.recipe import CatalogError, Site
from nvcre.api.records import Batch, Plan
from nvcre.catalog.load import architecture_of
from nvcre.catalog.resolve import resolve
from nvcre.controller.admission import cluster_checks, planner, targets
from nvcre.controller.admission.builder import Builder
from nvcre.controller.admission.category import Request
from nvcre.controller.admission.cluster_reader import ClusterReader, ClusterSource, read_nodes
from nvcre.controller.admission.preflight import Preflight
from nvcre.controller.admission.targets import MAX_NODES, Overrides, TargetNodes
from nvcre.controller.model.nodes import Node
from nvcre.engine import groups
from nvcre.engine.rounds import repeats


@dataclass(frozen=True)
class Preview:
    preflight: Preflight
    plan: Plan | None
    """None if the run would be refused."""
    batches: list[Batch] = field(default_factory=list)
    """The batches of each category's first round."""
    objects: list[Object] = field(default_factory=list)
    sets: list["Preview"] = field(default_factory=list)
    """For a mixed fleet, the plan and the batches of each set of like machines."""


async def offline(request: Request, fleet: TargetNodes) -> Preview:
    return _built(request, await planner.admit_offline(request, fleet, datetime.now(UTC)))


async def dry_run(request: Request, source: ClusterSource, overrides: Overrides) -> Preview:
    """Plans on the cluster's own nodes, and has the API server validate every object."""
    reader = ClusterReader(source, await read_nodes(source), preview=True)
    admission = await planner.admit(request, reader, datetime.now(UTC), overrides)
    preflight = admission.preflight
    if admission.plan is None and not preflight.refusals:
        targets.refuse_no_match(request.spec.target, preflight)

    preview = _built(request, admission)
    await cluster_checks.check_accepted(preview.objects, "", reader, preflight)
    return Preview(preflight, None) if preflight.refusals else preview


def _built(request: Request, admission: planner.Admission) -> Preview:
    plan = admission.plan
    preview = Preview(admission.preflight, plan)
    if plan is None:
        return preview
    for own, networks in zip(plan.each_set, admission.networks, strict=True):
        batches: list[Batch] = []
        for index, category in enumerate(own.categories):
            builder = Builder(request.owner.of_set(own.set_number), index, category)
            if first := next(repeats(own.nodes, category, [], category.excluded)).next:
                for batch in builder.first_batches(first, networks.get(index), plan.admitted_at):
                    batches.append(batch)
                    preview.objects.extend(builder.objects(batch))
        preview.batches.extend(batches)
        if plan.sets:
            preview.sets.append(Preview(admission.preflight, own, batches))
    return preview


def made_up_nodes(request: Request, overrides: Overrides, size: int | None) -> TargetNodes | None:
    """Makes up nodes for a preview without a cluster. Returns None if the GPU is unknown.

    There are `size` nodes, or those that the target names, or just enough for every category.
    """
    target = request.spec.target
    selector = target.node_selector or {}
    product = Node("", "", selector, {}).product
    architecture = overrides.architecture or (product and architecture_of(product))
    if not architecture:
        return None

    platform = overrides.platform or request.catalog.platform_of("", selector)
    site = Site(platform=platform, architecture=architecture)
    needed, labels = 1, dict(selector)
    for index, category in enumerate(request.spec.categories):
        if category.name in request.catalog.categories:
            with suppress(CatalogError):  # The planner reports it.
                recipe = resolve(request.catalog, request.spec, index, site, request.installation)
                asked = request.spec.options_for(index).nodes_per_job
                needed = max(needed, asked or groups.smallest_size(recipe, 2) or 1)
                labels[recipe.rack_key] = "rack-0"

    number = min(size or needed, MAX_NODES)
    made_up = [f"node-{n:0{len(str(number))}}" for n in range(1, number + 1)]
    node_names = made_up if size or not target.node_names else sorted(set(target.node_names))
    nodes = [Node(name, "", labels, {}) for name in node_names[: target.max_nodes]]
    return TargetNodes(platform, architecture, product, nodes)
