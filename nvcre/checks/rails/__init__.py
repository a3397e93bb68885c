"""nvcre's test of each rail between two nodes. The search uses it to name a NIC or a switch."""

from collections.abc import Callable
from pathlib import Path

from nvcre.api.base import Object
from nvcre.api.catalog import Catalog
from nvcre.checks.check import Check, Flag, Invocation, SavedLog, Setup, floors_of
from nvcre.checks.rails.reader import METRICS, RailsReader
from nvcre.judge import schedule
from nvcre.judge.reasons import severity


def _invoke(setup: Setup) -> Invocation:
    expects: Object = {
        "require_nvlink": False,
        "multi_node_nvlink": None,
        "oversubscription": setup.options.oversubscription,
    }
    nics = setup.hardware.nics
    return Invocation(["--nics", str(nics)] if nics else [], expects=expects | setup.floors)


def _of_saved_log(flags: Object, load_catalog: Callable[[], Catalog]) -> Object:
    catalog = load_catalog()
    return floors_of(catalog, catalog.categories["communication/rails"]) | {"nodes": 2}


CHECK = Check(
    name="rails",
    reader=RailsReader,
    invoke=_invoke,
    metrics=METRICS,
    files=(*map(Path(__file__).with_name, ("rails.py", "partners.py")), Path(schedule.__file__)),
    options=("oversubscription",),
    launch="torchrun",
    uses_nccl=True,
    per_rail=True,
    examines=frozenset({"nic"}),
    # Each pod reports both ends of every rail, so either pod's result is the pair's.
    combine=lambda pods, expected, earlier: min(pods, key=severity),
    criteria=lambda recipe, options: {
        "nicGbps": options.nic_gbps,
        "oversubscription": recipe.expectation.oversubscription,
    },
    saved_log=SavedLog(
        summary="Judge one node's output of nvcre's test of each rail.",
        examples=("nvcre judge rails rails.log --require-rdma --nic-gbps 400",),
        flags=(
            Flag("--nic-gbps", "nic_gbps", "Each port's rate. Default: its own.", "gbps"),
            Flag("--require-rdma", "require_rdma", "Pass only if no rail ran over TCP.", "nothing"),
        ),
        expects=_of_saved_log,
    ),
)
