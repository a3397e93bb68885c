"""Finds the failures in the runs that a sign-off leaves out, and decides which still stand."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from nvcre.api.reasons import NodeReason
from nvcre.api.report import Report
from nvcre.api.status import NodeState, Verdict
from nvcre.api.text import hostlist, listing
from nvcre.engine.history import Entry
from nvcre.judge.reasons import REASONS
from nvcre.report.history import History

_BY_PEERS = (NodeReason.BELOW_MEDIAN, NodeReason.WRONG_VALUES, "SlowGPU", "NetworkError")
_CLEARED = "which a later pass cleared."
_SUPERSEDED = "before these runs began. That does not count here, as a setting may have caused it."
_STANDS = "which no later pass clears. Merge that run too, or delete it if it was a mistake."


def apply(history: History, whole: History, named: Sequence[Report], settled: bool) -> list[str]:
    """Voids the passes of each node whose failure stands, and returns the warnings.

    `history` is that of the `named` runs, and `whole` also has the runs that were left out.
    The failures that no longer count get a warning only if `settled` is true.
    """
    began, own = min(run.start_time for run in named), set(map(id, named))
    found: dict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
    for name, node in history.nodes.items():
        if (full := whole.nodes.get(name)) is None:
            continue
        endings = [(each, _STANDS if _counts(each, began) else _SUPERSEDED) for each in full.open]
        for entry, ending in [*endings, *((each.entry, _CLEARED) for each in full.cleared)]:
            if entry.verdict != Verdict.FAILED or id(whole.origin[entry.source].report) in own:
                continue
            assert entry.finding
            run, variant = entry.source.run, entry.test[0].partition("/")[2]
            found[ending, run].append((variant, name))
            if ending == _STANDS:
                node.void(entry.finding.reason, f"failed {variant} in {run}, which was left out")
                if "/" not in run:  # One command cannot name the runs of two namespaces.
                    history.left_out.add(run)
    return [
        f"The run {run} was left out, and found a failure of "
        f"{listing({variant for variant, _ in failures}, 3)} on "
        f"{hostlist((name for _, name in failures), 60)}, {ending}"
        for (ending, run), failures in sorted(found.items(), key=lambda it: it[0][0] != _STANDS)
        if settled or ending == _STANDS
    ]


def _counts(entry: Entry, began: datetime) -> bool:
    """An earlier run may have had a mistaken threshold or set-up, but not mistaken hardware."""
    if entry.source.time >= began:
        return True
    finding = entry.finding
    if not finding or finding.result != NodeState.FAILED:
        return False
    reason = REASONS.get(finding.symptom or "")
    # A device that did worse than its peers was held to no threshold.
    is_singled_out = finding.part and finding.part.is_device and finding.symptom in _BY_PEERS
    return bool(is_singled_out or (reason and reason.proof))
