"""Checks that the cluster has what the pods depend on, and that it would accept them."""

from collections.abc import Sequence
from contextlib import suppress

from nvcre.api import kinds, names
from nvcre.api.base import Object
from nvcre.api.certification import CertificationSpec
from nvcre.api.conditions import ConditionType, Reason
from nvcre.api.errors import AlreadyExists, Forbidden, Invalid, NotFound
from nvcre.api.kinds import Kind
from nvcre.api.recipe import Recipe
from nvcre.catalog.supporting_objects import with_ssh_key
from nvcre.controller.admission.cluster_reader import ClusterReader, Unrecorded
from nvcre.controller.admission.preflight import Preflight
from nvcre.controller.tasks import in_bulk, together

CHECK = ConditionType.CLUSTER_READY
DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
_NOT_READ: Object = {}
_DRA_READS = (
    (kinds.RESOURCE_SLICE, None, "whether a DRA driver offers the GPUs"),
    (kinds.RESOURCE_CLAIM, "claim", "whether other pods' claims hold the GPUs"),
)
"""What must be listed if a GPU node has such an allocation, and what the list would show."""


async def check_installation(namespace: str, reader: ClusterReader, preflight: Preflight) -> bool:
    """Checks for Argo and the runner's ServiceAccount. Returns False if the account is missing."""

    async def enabled() -> bool:
        with preflight.checking(CHECK, f"whether the namespace {namespace} is enabled"):
            if await reader.get(kinds.SERVICE_ACCOUNT, names.RUNNER, namespace) is None:
                _not_enabled(namespace, f"it has no ServiceAccount {names.RUNNER}", preflight)
                return False
        return True

    async def argo() -> None:
        with preflight.checking(CHECK, "whether Argo Workflows is installed"):
            if not await reader.serves(kinds.WORKFLOW):
                message = f"The CRD {kinds.WORKFLOW.resource} is missing."
                advice = "Install Argo Workflows 3.7 or newer."
                preflight.refuse(CHECK, Reason.ARGO_NOT_INSTALLED, f"{message} {advice}")

    async def dra() -> None:
        allocations = {node.gpus.allocation for node in reader.nodes if node.has_gpus}
        for kind, allocation, what in _DRA_READS:
            if allocation in allocations:
                with preflight.checking(ConditionType.GPUS_READY, what):
                    await reader.may_list(kind)

    _, is_enabled, _ = await together(argo(), enabled(), dra())
    return bool(is_enabled)


async def check_dependencies(
    recipe: Recipe, namespace: str, reader: ClusterReader, preflight: Preflight
) -> None:
    def missing(message: str) -> None:
        preflight.refuse(CHECK, Reason.DEPENDENCY_NOT_FOUND, message, recipe.category)

    async def exists(kind: Kind, name: str, advice: str) -> None:
        with preflight.checking(CHECK, f"the {kind.name} {name}"):
            if await reader.get(kind, name) is None:
                missing(f"The {kind.name} {name} does not exist. {advice}.")

    async def compute_domains() -> None:
        with preflight.checking(CHECK, "whether NVIDIA's DRA driver is installed"):
            if not await reader.serves(kinds.COMPUTE_DOMAIN):
                missing(
                    f"The CRD {kinds.COMPUTE_DOMAIN.resource} is missing, and these GPUs need a "
                    "ComputeDomain. Install NVIDIA's DRA driver for GPUs."
                )

    async def claims() -> None:
        with preflight.checking(CHECK, "whether the API for DRA is served"):
            if not await reader.serves(kinds.CLAIM_TEMPLATE):
                missing(
                    f"The cluster does not serve {kinds.CLAIM_TEMPLATE.api_version}, and these "
                    "pods need DRA claims. Upgrade to Kubernetes 1.34 or newer."
                )

    async def storage(name: str | None) -> None:
        with preflight.checking(CHECK, "the StorageClass of the checkpoint volume"):
            classes = [item["metadata"] for item in await reader.all(kinds.STORAGE_CLASS)]
            default = any(c.get("annotations", {}).get(DEFAULT_CLASS) == "true" for c in classes)
            if not (any(c["name"] == name for c in classes) if name else default):
                problem = f"no StorageClass {name}" if name else "no default StorageClass"
                missing(
                    f"There is {problem} for the checkpoint volume. "
                    "Set storageClassName to a class that offers ReadWriteMany."
                )

    async def secret(name: str, what: str, option: str) -> None:
        with preflight.checking(CHECK, f"the {what} {name}"):
            if not await _secret_exists(name, namespace, reader):
                advice = f"Create it, or correct {option}"
                missing(f"The {what} {namespace}/{name} does not exist. {advice}.")

    checks = [
        exists(kinds.DEVICE_CLASS, name, "Install the DRA driver that provides it")
        for name in recipe.device_classes
    ]
    checks += (secret(name, "pull secret", "imagePullSecrets") for name in recipe.pull_secrets)
    checks += (
        secret(key.name, "Secret", "secretKeyRef") for key in (recipe.secret_env or {}).values()
    )
    if name := recipe.priority_class_name:
        checks.append(exists(kinds.PRIORITY_CLASS, name, "Create it, or change priorityClassName"))
    if recipe.compute_domain:
        checks.append(compute_domains())
    # NVIDIA's driver makes a ComputeDomain's claim template itself, from Kubernetes 1.32 on.
    if recipe.claims:
        checks.append(claims())
    if recipe.storage:
        checks.append(storage(recipe.storage.class_name))
    await together(*checks)


async def check_volume_claims(
    recipe: Recipe, nodes: int, namespace: str, reader: ClusterReader, preflight: Preflight
) -> None:
    """Refuses a PersistentVolumeClaim that the pods of this many nodes could not mount."""
    for name in recipe.volume_claims:
        with preflight.checking(CHECK, f"the PersistentVolumeClaim {name}"):
            claim = await reader.get(kinds.VOLUME_CLAIM, name, namespace)
            writes = any(m.claim == name and not m.read_only for m in recipe.mounts.values())
            if problem := _claim_problem(claim, nodes, writes):
                message = f"The PersistentVolumeClaim {namespace}/{name} {problem}."
                preflight.refuse(CHECK, Reason.DEPENDENCY_NOT_FOUND, message, recipe.category)


def _claim_problem(claim: Object | None, nodes: int, writes: bool) -> str | None:
    if claim is None:
        return "does not exist. Create it, or correct its name"
    if claim["metadata"].get("deletionTimestamp") or claim.get("status", {}).get("phase") == "Lost":
        return "is being deleted, or has lost its volume. Name another claim"
    if claim["spec"].get("volumeMode") == "Block":
        return "is a raw block device. Name a claim that has a filesystem"
    modes = set(claim["spec"].get("accessModes", ()))
    if writes and modes == {"ReadOnlyMany"}:
        return "is read-only, and the test writes to it. Name another claim"
    if nodes > 1 and "ReadWriteMany" not in modes and (writes or "ReadOnlyMany" not in modes):
        return (
            f"can be mounted on one node, and {nodes} are to be tested. Name a claim with the "
            "access mode ReadWriteMany, or test one node"
        )
    return None


async def check_accepted(
    objects: Sequence[Object], category: str, reader: ClusterReader, preflight: Preflight
) -> None:
    """Creates each object as a dry run, which passes Pod Security, quotas and webhooks."""

    async def attempt(obj: Object) -> None:
        kind, metadata = Kind.of(obj), obj["metadata"]
        what = f"the {kind.name} {metadata.get('name') or metadata.get('generateName')}"
        if kind == kinds.POD:
            what = f"the {metadata['labels'][names.ROLE]} pod"
        try:
            await reader.dry_run(with_ssh_key(obj) if kind == kinds.SECRET else obj)
        except (AlreadyExists, NotFound):
            return  # A missing namespace or CRD has a check of its own.
        except Unrecorded as error:
            message = f"Not checked: whether the API server would accept the objects ({error})."
            preflight.remark(CHECK, Reason.NOT_CHECKED, message)
        except (Forbidden, Invalid) as error:
            if not (isinstance(error, Forbidden) and error.lacks_right):
                message = (
                    f"The API server would refuse {what}: {error}. Change the option named, or "
                    f"the Pod Security level, quota or policy of {metadata['namespace']}."
                )
                over_quota = isinstance(error, Forbidden) and error.over_quota
                preflight.refuse(CHECK, Reason.OBJECT_REFUSED, message, category, over_quota)
            elif reader.preview or kind == kinds.POD:
                message = f"Not checked: whether a {kind.name} would be accepted ({error})."
                preflight.remark(CHECK, Reason.NOT_CHECKED, message)
            else:
                _not_enabled(metadata["namespace"], "the controller may not write there", preflight)

    await in_bulk(map(attempt, objects))


async def _secret_exists(name: str, namespace: str, reader: ClusterReader) -> bool:
    """Tries a dry run of creating the Secret, which needs no permission to read Secrets."""
    metadata = {"name": name, "namespace": namespace}
    try:
        await reader.dry_run({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})
    except AlreadyExists:
        return True
    except Invalid as error:
        raise Forbidden(str(error)) from None
    except NotFound:
        pass  # The namespace is missing, and so is the Secret.
    return False


def _not_enabled(namespace: str, cause: str, preflight: Preflight) -> None:
    preflight.refuse(
        CHECK,
        Reason.NAMESPACE_NOT_ENABLED,
        f"The namespace {namespace} is not enabled for Certifications: {cause}. "
        "Add it to the chart's rbac.runNamespaces, or use a namespace that is listed there.",
    )


async def choose_priority(
    recipe: Recipe, spec: CertificationSpec, reader: ClusterReader, preflight: Preflight
) -> Object:
    """Returns the recipe's changed fields. Pods preempt nothing unless the spec allows it.

    The API server takes a pod's preemptionPolicy from its PriorityClass, and refuses any other.
    """
    name = recipe.priority_class_name
    asked = await _priority_class(name, reader) if name else None
    if spec.preemption_policy == "PreemptLowerPriority":
        if asked and asked.get("preemptionPolicy") == "Never":
            message = f"preemptionPolicy has no effect, as the PriorityClass {name} never preempts."
            preflight.note(message, "Preemption", warning=True)
            return {}
        value = asked.get("value", 0) if asked else 0
        preflight.state_limit(f"Pods with a priority below {value} may be preempted.", "Preemption")
        return {"preempts_below": value}
    # A class that is missing or may not be read is reported with the other dependencies.
    if name and (asked is None or asked.get("preemptionPolicy") == "Never"):
        return {}
    if name and asked is _NOT_READ and reader.preview:
        return {}
    if name:
        message = (
            f"The PriorityClass {name} preempts other pods, so the test pods run without it. Name "
            "one with preemptionPolicy: Never, or set spec.preemptionPolicy: PreemptLowerPriority."
        )
        preflight.note(message, "Preemption", warning=True)
    own = await _priority_class(names.PRIORITY, reader)
    exists = reader.preview if own is _NOT_READ else own is not None
    return {"priority_class_name": names.PRIORITY if exists else None}


async def _priority_class(name: str, reader: ClusterReader) -> Object | None:
    with suppress(Forbidden):
        return await reader.get(kinds.PRIORITY_CLASS, name)
    return _NOT_READ
