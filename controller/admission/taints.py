"""Decides which taints a run tolerates, so that it leaves alone what others took out of service."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from nvcre.api import names
from nvcre.api.base import Object
from nvcre.api.certification import CertificationSpec
from nvcre.api.conditions import ConditionType, Reason
from nvcre.api.reasons import ExclusionReason
from nvcre.api.records import Exclusion
from nvcre.api.target import CORDON_TAINT, is_tolerated
from nvcre.api.text import hostlist, listing
from nvcre.catalog import placement
from nvcre.catalog.load import vendors
from nvcre.controller.admission import targets
from nvcre.controller.admission.preflight import Preflight
from nvcre.controller.model.nodes import Node

_GOING_AWAY = (
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupt",
    "node.kubernetes.io/out-of-service",
    "node.cloudprovider.kubernetes.io/shutdown",
    "cloud.google.com/impending-node-termination",
    "aws-node-termination-handler/",
)
_OUT_OF_SERVICE = re.compile(
    r"maint|drain|repair|upgrad|quarantin|decommission|firmware|reboot|unhealthy|broken|fault(y|ed)"
    r"|out.?of.?(service|order)|do.?not.?(use|schedule)|offline|retired|(?<![a-z])rma(?![a-z])",
    re.IGNORECASE,
)
"""A taint with such a word is not a pool's own, even while the whole pool has it."""
_HARMLESS = "kubernetes.io/arch", "nvsentinel.dgxc.nvidia.com/nvcre-cert-failed"
"""NVSentinel sets the second on a node that failed, and removes it only after a pass."""
_USUAL = names.FAILED_TAINT, *_HARMLESS
_POOL_LABELS = (
    "node.kubernetes.io/instance-type",
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "karpenter.sh/nodepool",
    "kubernetes.azure.com/agentpool",
)


def text(taint: Object) -> str:
    value = f"={taint['value']}" if taint.get("value") else ""
    return f"{taint['key']}{value}:{taint['effect']}"


def is_going_away(taint: Object) -> bool:
    return bool(taint["key"].startswith(_GOING_AWAY))


def exclusion(taint: Object, why: str = "the pods do not tolerate") -> Exclusion:
    return Exclusion(
        reason=ExclusionReason.UNTOLERATED_TAINT,
        message=f"has the taint {text(taint)}, which {why}. To test it all the same, give "
        "--tolerate or spec.tolerations",
    )


class Tolerance:
    """What the spec tolerates and, if it lists no tolerations, what each node's pool does."""

    def __init__(self, spec: CertificationSpec, peers: Sequence[Node]) -> None:
        self._spec = spec
        self._asked = {v.name: placement.tolerations(spec, (), v) for v in vendors().values()}
        pools = defaultdict(list)
        for node in peers:
            pools[_pool(node)].append(node)
        self._everywhere = _shared(peers)
        self._own = {pool: _shared(nodes) for pool, nodes in pools.items() if len(nodes) > 1}

    @classmethod
    def of(cls, spec: CertificationSpec, cluster: Iterable[Node]) -> "Tolerance":
        """Takes the pools from the nodes that the target's labels select, named or not."""
        by_labels = spec.target.model_copy(update={"node_names": None, "taint_selectors": None})
        return cls(spec, targets.select(by_labels, cluster))

    def obstacle(
        self, node: Node, named: bool = False, also: Sequence[Object] = ()
    ) -> Object | None:
        """Returns a taint that keeps tests off the node. `also` has further tolerations."""
        left = self._unasked(node, also)
        return next((taint for taint in left if not self._allows(taint, node, named)), None)

    def excluded(
        self, node: Node, named: bool = False, also: Sequence[Object] = ()
    ) -> Exclusion | None:
        if (taint := self.obstacle(node, named, also)) is None:
            return None
        if self._spec.tolerations is not None:
            return exclusion(taint)
        if is_going_away(taint):
            return exclusion(taint, "says that the node is going away")
        if taint["effect"] == "NoExecute" or _says_out_of_service(taint):
            return exclusion(taint, "takes the node out of service")
        return exclusion(taint, "sets it apart from its pool")

    def tolerations(self, nodes: Iterable[tuple[Node, bool]]) -> list[Object]:
        """Returns what pods need beyond the spec's own, for nodes and whether each is named."""
        allowed = {
            text(taint): taint
            for node, named in nodes
            for taint in (*self._unasked(node), *(_device_taints(node) if named else ()))
            if self._allows(taint, node, named)
        }
        return [
            {"operator": "Equal"}
            | {key: taint[key] for key in ("key", "value", "effect") if taint.get(key)}
            for _, taint in sorted(allowed.items())
        ]

    def _unasked(self, node: Node, also: Sequence[Object] = ()) -> list[Object]:
        """A cordon is not decided here, since `target.includeCordoned` does that."""
        others = (taint for taint in node.taints if taint["key"] != CORDON_TAINT)
        asked = [*self._asked[node.gpus.vendor.name], *also]
        return [t for t in others if not is_tolerated(t, asked) or self._is_misused(t, node)]

    def _is_misused(self, taint: Object, node: Node) -> bool:
        """Returns whether the GPU's usual taint has a value that takes the node out of service."""
        has_asked = self._spec.tolerations is not None or self._spec.target.taint_selectors
        is_usual = taint["key"] == node.gpus.vendor.taint
        return is_usual and not has_asked and _says_out_of_service(taint)

    def _allows(self, taint: Object, node: Node, named: bool) -> bool:
        if taint["effect"] != "NoSchedule" or is_going_away(taint):
            return False
        if self._spec.tolerations is not None:
            return taint["key"] in _HARMLESS
        # A target with taintSelectors has said which of a named node's taints it means.
        if taint["key"] in _HARMLESS or (named and not self._spec.target.taint_selectors):
            return True
        return text(taint) in self._own.get(_pool(node), self._everywhere)


def note_overridden(nodes: Iterable[Node], spec: CertificationSpec, preflight: Preflight) -> None:
    """Names the taints that the pods tolerate, except those that the target itself selects."""
    by_taint = defaultdict(list)
    for node in nodes:
        for taint in (*node.taints, *(_device_taints(node) if spec.target.node_names else ())):
            selected = any(each.selects(taint) for each in spec.target.taint_selectors or ())
            is_usual = taint["key"] in (*_USUAL, CORDON_TAINT, node.gpus.vendor.taint)
            if not (selected or is_usual or taint["effect"] == "PreferNoSchedule"):
                by_taint[text(taint)].append(node.name)
    if by_taint:
        found = listing(f"{taint} on {hostlist(on, 80)}" for taint, on in by_taint.items())
        message = f"The pods tolerate these taints: {found}."
        preflight.remark(ConditionType.GPUS_READY, Reason.TAINTS_OVERRIDDEN, message)
        preflight.statements.append(message)


def _device_taints(node: Node) -> list[Object]:
    """Returns the taints that drivers have put on their devices, which a claim can tolerate."""
    found = ((device.driver, taint) for device in node.devices for taint in device.taints)
    return [t._asdict() for driver, t in found if t.blocks and t.key.startswith(f"{driver}/")]


def _pool(node: Node) -> tuple[str | None, ...]:
    return node.product, *map(node.labels.get, _POOL_LABELS)


def _says_out_of_service(taint: Object) -> bool:
    return bool(_OUT_OF_SERVICE.search(text(taint)))


def _shared(nodes: Sequence[Node]) -> set[str]:
    """Returns a pool's own taints: every node has the key, and most of them the value."""
    keys = Counter(key for node in nodes for key in {taint["key"] for taint in node.taints})
    everywhere = (
        taint for node in nodes for taint in node.taints if keys[taint["key"]] == len(nodes)
    )
    seen = Counter(text(taint) for taint in everywhere if not _says_out_of_service(taint))
    return {taint for taint, times in seen.items() if 2 * times > len(nodes)}
