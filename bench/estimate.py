"""The estimate that a preview gives for the profile `quick`, against its targets."""

from collections.abc import AsyncIterator

from bench.figures import outcome
from bench.played import OWNER, START
from nvcre.api.base import Object
from nvcre.api.certification import CertificationSpec
from nvcre.api.quantities import format_duration
from nvcre.api.recipe import Installation
from nvcre.api.records import Plan
from nvcre.catalog.load import load_catalog
from nvcre.controller.admission.category import Request
from nvcre.controller.admission.planner import admit_offline
from nvcre.controller.admission.targets import TargetNodes
from nvcre.controller.model.nodes import Node
from nvcre.engine import estimate
from nvcre.engine.estimate import RAISED_RATE, USUAL_RATE

TARGETS = {
    (8, USUAL_RATE): 345,
    (512, USUAL_RATE): 450,
    (2048, USUAL_RATE): 750,
    (2048, RAISED_RATE): 510,
}
"""Seconds, by the number of nodes and the pods that start in a second."""
_SWITCH = "example.com/switch"


async def measure() -> AsyncIterator[object]:
    for has_labels in True, False:
        yield f"quick's estimate, {'with' if has_labels else 'without'} labels for the switches:"
        for (nodes, rate), target in TARGETS.items():
            plan = await planned(nodes, has_labels)
            later, first = estimate.later_run(plan, rate), estimate.first_run(plan, rate)
            yield (
                f"  {nodes} nodes at {rate} pods a second: {format_duration(later)} with the image "
                f"in place, and {format_duration(first)} for a first run. "
                + outcome(f"at most {format_duration(target)}", later <= target)
            )


async def planned(nodes: int, has_labels: bool) -> Plan:
    """Returns the plan of `quick` for H100 nodes, 16 to a switch."""
    catalog = load_catalog()
    spec: Object = {**catalog.profiles["quick"].spec, "target": {}}
    spec |= {"topologyKeys": [_SWITCH]} if has_labels else {}
    fleet = [Node(f"n{n:04}", "", {_SWITCH: str(n // 16)}, {}) for n in range(nodes)]
    request = Request(OWNER, CertificationSpec.model_validate(spec), catalog, Installation())
    plan = (await admit_offline(request, TargetNodes("oci", "h100", "", fleet), START)).plan
    assert plan
    return plan
