"""What the scheduler sees of a pod: its resources, tolerations and queue labels."""

from collections.abc import Sequence

from nvcre.api import names
from nvcre.api.base import Object
from nvcre.api.catalog import Category, Layer, LayerToleration, Vendor
from nvcre.api.certification import CertificationSpec
from nvcre.api.options import Options
from nvcre.api.quantities import quantity
from nvcre.api.recipe import CatalogError, Claim, Launch
from nvcre.api.target import CORDON_TAINT
from nvcre.catalog.network import GPU_CLAIM, Network
from nvcre.checks import CHECKS

JUDGE = {"requests": {"cpu": "50m", "memory": "64Mi"}, "limits": {"memory": "512Mi"}}
LAUNCHER = {"requests": {"cpu": "100m", "memory": "128Mi"}}
"""The launcher has no limits, since mpirun needs more for a larger group."""
_KUEUE = "kueue.x-k8s.io"
KUEUE_QUEUE = f"{_KUEUE}/queue-name"
_MOST_TOLERATIONS = 16
"""The API's limit for one request of a claim."""
_ANY_VALUE = {"operator": "Exists"}


def resources(
    category: Category,
    settings: Layer,
    options: Options,
    network: Network,
    vendor: Vendor,
    gpus: int,
) -> dict[str, dict[str, str]]:
    """Returns the requests and limits of the container that runs the test and holds `gpus`."""
    is_requested = gpus and GPU_CLAIM not in network.claims
    devices = ({vendor.resource: gpus} if is_requested else {}) | network.resources
    is_adjustable = "resources" in CHECKS[category.tool].options
    chosen = options.resources.wire() if options.resources and is_adjustable else {}
    requests = devices | settings.requests | chosen.get("requests", {})
    limits = devices | settings.limits | chosen.get("limits", {})
    for name, amount in requests.items():
        if name in limits and quantity(amount) > quantity(limits[name]):
            raise CatalogError(
                f"resources.requests.{name} is {amount}, above resources.limits.{name}, which is "
                f"{limits[name]}; set both"
            )
    return {
        "requests": {name: str(amount) for name, amount in requests.items()},
        "limits": {name: str(amount) for name, amount in limits.items()},
    }


def pod_requests(container: dict[str, dict[str, str]], launch: Launch) -> dict[str, str]:
    """Returns all that a node needs free, for the judge too. A lone limit is also a request.

    Any node may be the first of its group, and then has to hold the launcher as well.
    """
    requests = container["limits"] | container["requests"]
    for helper in [JUDGE, LAUNCHER] if launch == "mpi" else [JUDGE]:
        requests |= {
            name: f"{quantity(share) + quantity(requests[name]):f}" if name in requests else share
            for name, share in helper["requests"].items()
        }
    return requests


def tolerations(
    spec: CertificationSpec, catalogs: Sequence[LayerToleration], vendor: Vendor
) -> list[Object]:
    """Returns the tolerations that do not depend on the nodes. Admission adds those that do."""
    found = [toleration.wire() for toleration in spec.tolerations or ()]
    found += (toleration.wire() for toleration in catalogs if toleration.key)
    for taint in spec.target.taint_selectors or ():
        match = {"operator": "Equal", "value": taint.value} if taint.value else _ANY_VALUE
        found.append(
            {"key": taint.key, **match} | ({"effect": taint.effect} if taint.effect else {})
        )
    found.append({"key": vendor.taint, "operator": "Exists", "effect": "NoSchedule"})
    found.append({"key": names.FAILED_TAINT, "operator": "Exists"})
    if spec.target.include_cordoned:
        found.append({"key": CORDON_TAINT, "operator": "Exists"})
    return [toleration for i, toleration in enumerate(found) if toleration not in found[:i]]


def device_tolerations(claim: Claim, pods: Sequence[Object]) -> list[Object]:
    """Returns the pods' tolerations of the taints that the claim's driver puts on devices."""
    own = (each for each in pods if each.get("key", "").startswith(f"{claim.driver}/"))
    return [each for each in own if each.get("effect") != "PreferNoSchedule"][:_MOST_TOLERATIONS]


def is_for_kueue(spec: CertificationSpec) -> bool:
    return bool(spec.gang_scheduler and spec.gang_scheduler.queue_label_key == KUEUE_QUEUE)


def pod_group(name: str, size: str) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the labels and annotations that make Kueue admit a group's pods together."""
    notes = {
        "pod-group-total-count": size,
        # Otherwise Kueue would hold quota for a replacement pod, which is never created.
        "retriable-in-group": "false",
        # Kueue allows a group eight pod shapes, and would count each pinned pod as another.
        "role-hash": "gpu",
    }
    return {f"{_KUEUE}/pod-group-name": name}, {f"{_KUEUE}/{key}": notes[key] for key in notes}


def labels(spec: CertificationSpec, options: Options) -> dict[str, str]:
    found = dict(options.workload_metadata.labels or {}) if options.workload_metadata else {}
    if gang := spec.gang_scheduler:
        key, queue = gang.queue_label_key or "kai.scheduler/queue", gang.queue or "default-queue"
        if found.setdefault(key, queue) != queue:
            raise CatalogError(
                f"workloadMetadata.labels sets {key} to {found[key]!r}, but gangScheduler sets it "
                f"to {queue!r}; remove the label"
            )
    if len(found) > 32:
        raise CatalogError(
            f"workloadMetadata.labels come to {len(found)} with the inherited ones and the "
            "queue's, and the limit is 32; remove some"
        )
    return found
