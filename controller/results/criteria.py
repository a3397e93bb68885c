"""Whether one form of a test is at least as hard to pass as another."""

import re
from collections.abc import Callable, Mapping
from math import inf

Criteria = Mapping[str, str]

THRESHOLD = "thresholds."
NARROWING = tuple(
    f"env.NCCL_{name}"
    for name in ("IB_HCA", "IB_DISABLE", "NET", "NET_GDR_LEVEL", "P2P_DISABLE", "NVLS_ENABLE")
)
"""Settings by which a test can be steered around a bad part."""

_BOUND = re.compile(r"\s*value\s*([<>])(=?)\s*([0-9]{1,20}(?:\.[0-9]+)?)\s*")
_DCGM = re.compile(r"diagnostics/dcgm-level([1-4])")
_MORE_IS_HARDER = {
    "nodesPerJob": inf,
    "gpusPerNode": 0,
    "mlnxPerNode": 0,
    "nicGbps": 0,
    "repeatCount": 1,
    "maxBytes": 0,
    "numIterations": 100,
    "numCycles": 10,
    "maxSteps": inf,
    "burnInSeconds": 0,
}
"""With what each counts as where it is not set."""


def includes(category: str, other: str) -> bool:
    """Each level of DCGM runs the tests of those below it."""
    if category == other:
        return True
    new, old = _DCGM.fullmatch(category), _DCGM.fullmatch(other)
    return bool(new and old and new[1] > old[1])


def laxer(new: Criteria, old: Criteria) -> list[str]:
    """The keys in which `new` is easier to pass than `old`, or cannot be compared with it."""
    differing = sorted(key for key in new.keys() | old.keys() if new.get(key) != old.get(key))
    return [key for key in differing if not _is_harder(key, new.get(key), old.get(key))]


def lower_bound(expression: str) -> float | None:
    """Of a threshold such as `value >= 300`."""
    bound = _BOUND.fullmatch(expression)
    return float(bound[3]) if bound and bound[1] == ">" else None


def _is_harder(key: str, new: str | None, old: str | None) -> bool:
    if key.startswith(THRESHOLD):
        return old is None or (new is not None and _is_tighter(new, old))
    if key in _MORE_IS_HARDER:
        return _compares(float.__ge__, new, old, _MORE_IS_HARDER[key])
    if key == "maxBelowMedianPercent":
        return _compares(float.__le__, new, old, inf)
    if key == "oversubscription":
        return _compares(float.__le__, new, old, 1)
    if key == "testScale":
        # A search runs pairs first, and then what any other scale would run across nodes.
        return new == "diagnose" and old != "intra-node"
    return new is None and key in ("speedFloors", *NARROWING)


def _compares(
    holds: Callable[[float, float], bool], new: str | None, old: str | None, unset: float
) -> bool:
    try:
        return holds(float(new or unset), float(old or unset))
    except ValueError:
        return False


def _is_tighter(new: str, old: str) -> bool:
    now, then = _BOUND.fullmatch(new), _BOUND.fullmatch(old)
    if not (now and then and now[1] == then[1]):
        return new.split() == old.split()
    sign = 1 if now[1] == ">" else -1
    return (sign * float(now[3]), not now[2]) >= (sign * float(then[3]), not then[2])
