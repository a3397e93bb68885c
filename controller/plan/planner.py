"""Admission: builds and checks every category before anything runs.

The controller and `nvcre render` both call `admit`, so a preview is what will run.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime

from nvcre import __version__
from nvcre.api import names
from nvcre.api.base import Object
from nvcre.api.conditions import ConditionType, Reason
from nvcre.api.errors import Forbidden
from nvcre.catalog.recipe import CatalogError, Site
from nvcre.controller.plan import cluster_checks, fitness, networks, nics, targets
from nvcre.controller.plan.category import Request, Scene, plan_category
from nvcre.controller.plan.findings import Findings
from nvcre.controller.plan.networks import Detected
from nvcre.controller.plan.nodes import Node
from nvcre.controller.plan.objects import Builder, SentinelLeft
from nvcre.controller.plan.records import (
    Batch,
    Group,
    Owner,
    Plan,
    PlannedCategory,
    PlannedNode,
    Round,
)
from nvcre.controller.plan.spec_checks import check_spec
from nvcre.controller.plan.survey import Survey, together
from nvcre.controller.plan.targets import Fleet, Overrides

_DRIVER = "nvidia.com/cuda.driver-version.full"
_NO_OVERRIDES = Overrides()


@dataclass
class Admission:
    findings: Findings = field(default_factory=Findings)
    plan: Plan | None = None
    """None if the run is refused, or if no node matches."""
    networks: dict[int, Detected] = field(default_factory=dict)
    """By the index of the category that attaches it."""


async def admit(
    request: Request, survey: Survey, now: datetime, overrides: Overrides = _NO_OVERRIDES
) -> Admission:
    """Passing errors are raised; they are never a finding."""
    admission = Admission()
    findings, target = admission.findings, request.spec.target
    indexes = check_spec(request.spec, request.catalog, findings)
    nodes = targets.select(target, survey.nodes)
    usage: dict[str, fitness.Usage] = {}

    async def find_usage() -> None:
        with findings.checking(targets.CHECK, "whether other pods hold the GPUs"):
            usage.update(await survey.once("usage", lambda: fitness.usage_by_node(survey)))

    async def check_installation() -> None:
        await cluster_checks.check_installation(request.owner.namespace, survey, findings)

    await together(check_installation(), *([find_usage()] if nodes else []))
    if not nodes:
        return admission
    fleet = await targets.identify(target, nodes, request.catalog, survey, overrides, findings)
    if fleet is None:
        return admission

    if target.max_nodes and len(fleet.names) > target.max_nodes:
        fleet = await _first_usable(target.max_nodes, request, indexes, fleet, survey, usage)
    await _plan(admission, request, indexes, fleet, survey, usage, now)
    return admission


async def admit_offline(request: Request, fleet: Fleet, now: datetime) -> Admission:
    """With no cluster to ask, only the spec is checked."""
    admission = Admission()
    indexes = check_spec(request.spec, request.catalog, admission.findings)
    await _plan(admission, request, indexes, fleet, None, {}, now)
    return admission


async def _plan(
    admission: Admission,
    request: Request,
    indexes: Sequence[int],
    fleet: Fleet,
    survey: Survey | None,
    usage: dict[str, fitness.Usage],
    now: datetime,
) -> None:
    findings = admission.findings
    scene = await _scene(request, fleet, survey, usage, findings)

    async def plan_and_check(index: int) -> PlannedCategory | None:
        with _building(request.spec.categories[index].name, findings):
            category = await plan_category(request, index, scene, findings)
            return await _check(request, index, category, scene, admission, now)
        return None

    categories = [each for each in await together(*map(plan_and_check, indexes)) if each]
    if not findings.refusals:
        await _check_surroundings(request, categories, scene, admission, now)
    if findings.refusals:
        return
    admission.plan = Plan(
        admitted_at=now,
        nvcre_version=__version__,
        platform=fleet.platform,
        architecture=fleet.architecture,
        product=fleet.product,
        fabric=scene.site.fabric,
        nodes=_frozen_nodes(fleet, categories),
        categories=categories,
        checks=findings.conditions(now),
    )


async def _scene(
    request: Request,
    fleet: Fleet,
    survey: Survey | None,
    usage: dict[str, fitness.Usage],
    findings: Findings,
) -> Scene:
    absences = ((node.name, fitness.unavailable(node, request.spec.target)) for node in fleet.nodes)
    unavailable = {name: absence for name, absence in absences if absence} | dict(fleet.excluded)
    scene = Scene(
        fleet,
        Site(platform=fleet.platform, architecture=fleet.architecture),
        survey,
        usage,
        unavailable,
    )
    if fleet.architecture not in request.catalog.architectures:
        message = f"The catalog does not know the GPU {fleet.architecture}: unless set, "
        message += "gpusPerNode is 4 and mlnxPerNode is 0."
        findings.note(message, "GPUArchitectureDefaults", warning=True)
    if fleet.real_platform:
        message = f"The nodes are on {fleet.real_platform}, so what {fleet.platform} needs of"
        findings.note(f"{message} their network was not checked.", warning=True)

    accepted = request.catalog.fabrics(fleet.platform, fleet.architecture)
    asked: str | None = request.spec.fabric
    asked = asked if nics.accept_fabric(asked, accepted, scene.site, findings) else None
    fabric = asked or next(iter(accepted), None)
    if survey and not fleet.real_platform:
        fabric = await nics.detect_fabric(asked, accepted, scene.candidates, survey, findings)
    return replace(scene, site=scene.site.model_copy(update={"fabric": fabric}))


async def _first_usable(
    limit: int,
    request: Request,
    indexes: Sequence[int],
    fleet: Fleet,
    survey: Survey,
    usage: dict[str, fitness.Usage],
) -> Fleet:
    """A trial plan shows which nodes every category can use."""
    scene = await _scene(request, fleet, survey, usage, Findings())
    unusable: set[str] = set()
    for index in indexes:
        with suppress(CatalogError):
            unusable.update((await plan_category(request, index, scene, Findings())).excluded)
    kept = set(sorted(fleet.names, key=lambda name: name in unusable)[:limit])
    return replace(
        fleet,
        nodes=[node for node in fleet.nodes if node.name in kept],
        excluded={name: absence for name, absence in fleet.excluded.items() if name in kept},
    )


@contextmanager
def _building(category: str, findings: Findings) -> Iterator[None]:
    try:
        yield
    except (CatalogError, SentinelLeft) as error:
        reason = Reason.WORKFLOW_VALIDATION_FAILED
        findings.refuse(ConditionType.SPEC_VALID, reason, str(error), category)


async def _check(
    request: Request,
    index: int,
    category: PlannedCategory,
    scene: Scene,
    admission: Admission,
    now: datetime,
) -> PlannedCategory:
    """Build one group, find its network if it asks for one, and put its pods to the server."""
    findings, survey = admission.findings, scene.survey
    recipe, namespace = category.recipe, request.owner.namespace
    # Under a fixed name, so that like Certifications of one moment share their dry runs.
    builder = Builder(Owner("dry-run", namespace, "dry-run"), index, category)
    sample = _sample(builder, scene, None, now)
    if builder.asks_for_network(sample):
        category = category.model_copy(update={"detects_network": True})
        admission.networks[index] = await _network(category, namespace, scene, findings)
        sample = sample.model_copy(update={"network": admission.networks[index].network})
    if survey is None:
        return category

    attachments = request.spec.options_for(index).network_attachments or []
    await networks.check_attachments(attachments, namespace, survey, findings)
    if await cluster_checks.check_installation(namespace, survey, findings):
        pods = builder.sample_pods(sample)
        if scene.fleet.real_platform or findings.concern(networks.CHECK):
            # A webhook would refuse a pod whose NAD is missing, and so hide the real finding.
            for pod in pods:
                pod["metadata"].get("annotations", {}).pop(names.NETWORKS, None)
        await together(
            cluster_checks.check_dependencies(recipe, namespace, survey, findings),
            cluster_checks.check_accepted(pods, recipe.category, survey, findings),
        )
    return category


async def _check_surroundings(
    request: Request,
    categories: Sequence[PlannedCategory],
    scene: Scene,
    admission: Admission,
    now: datetime,
) -> None:
    """One object of each other kind. It comes last, as validating a Workflow is slow."""
    first_of_kind: dict[object, Object] = {}
    for index, category in enumerate(categories):
        builder, detected = Builder(request.owner, index, category), admission.networks.get(index)
        with _building(category.recipe.category, admission.findings):
            for obj in builder.objects(_sample(builder, scene, detected, now)):
                first_of_kind.setdefault(obj["kind"], obj)
    if scene.survey:
        objects = list(first_of_kind.values())
        await cluster_checks.check_accepted(objects, "", scene.survey, admission.findings)


def _sample(builder: Builder, scene: Scene, detected: Detected | None, now: datetime) -> Batch:
    nodes = scene.fleet.names[: min(builder.category.group_size, 2)]
    network = detected.network if detected else None
    return builder.batches(Round("test", [Group(nodes=nodes)]), 0, network, {}, now)[0]


async def _network(
    category: PlannedCategory, namespace: str, scene: Scene, findings: Findings
) -> Detected:
    """The detected network, or else a stand-in with a finding or a note that says so."""
    name, resource = category.recipe.category, category.recipe.network_resource or ""
    sought = f"NetworkAttachmentDefinition annotated {networks.sought(resource)}"
    default = f"The RDMA network is shown as {networks.PREVIEW_NETWORK}, a default."
    if scene.survey is None:
        message = f"The controller uses the {sought}; --dry-run shows the real one."
        findings.note(f"{default} {message}")
    elif scene.fleet.real_platform:
        findings.note(f"{default} The nodes are on {scene.fleet.real_platform}.", warning=True)
    else:
        findings.made.add(networks.CHECK)
        try:
            detected = await networks.detect(scene.survey, namespace, resource)
        except networks.NoNetwork as error:
            reason = Reason.SECONDARY_NETWORK_DETECTION_FAILED
            findings.refuse(networks.CHECK, reason, str(error), name)
        except Forbidden:
            message = "Not checked: your credentials cannot list NetworkAttachmentDefinitions."
            message += f" {default} The controller detects it with its own."
            findings.remark(networks.CHECK, Reason.NOT_CHECKED, message)
        else:
            if detected.choice:
                findings.note(detected.choice)
            findings.note(f"The RDMA network is {detected.network}, the {sought}.")
            return detected
    return Detected(networks.PREVIEW_NETWORK, resource)


def _frozen_nodes(fleet: Fleet, categories: Sequence[PlannedCategory]) -> list[PlannedNode]:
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
            driver=node.labels.get(_DRIVER, ""),
            topology={key: node.labels[key] for key in sorted(keys) if key in node.labels},
        )
        for node in nodes
    ]
