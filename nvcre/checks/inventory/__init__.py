"""nvcre's inventory, which reads what the driver and the kernel report of each GPU and NIC."""

from collections.abc import Callable
from pathlib import Path

from nvcre.api.base import Object
from nvcre.api.catalog import Catalog
from nvcre.checks.check import Check, Flag, Invocation, SavedLog, Setup, floors_of
from nvcre.checks.inventory.reader import InventoryReader
from nvcre.judge.wording import AMD

PROGRAM = Path(__file__).with_name("inventory.py")


def expected_of_node(setup: Setup) -> Object:
    """Returns the fields of an Expectation that say what the GPUs and the ports should be."""
    return setup.floors | {"nics": 0 if setup.options.mlnx_per_node == 0 else None}


def _invoke(setup: Setup) -> Invocation:
    vendor = setup.catalog.vendors[setup.site.vendor]
    look = {"beside_jobs": True} if setup.options.beside_jobs and vendor.env_to_look else {}
    if vendor.name == AMD:
        return Invocation([f"--vendor={AMD}"], expects=expected_of_node(setup) | look)
    # In NVIDIA's images BASH_ENV runs nvidia-smi, which a hung driver would stop before any output.
    return Invocation(env={"BASH_ENV": ""}, expects=expected_of_node(setup) | look)


def _of_saved_log(flags: Object, load_catalog: Callable[[], Catalog]) -> Object:
    if flags["nic_gbps"] and not flags["nics"]:
        raise ValueError("--nic-gbps is the rate of the ports that --nics counts")
    catalog = load_catalog()
    return floors_of(catalog, catalog.categories["hardware/inventory"])


CHECK = Check(
    name="inventory",
    reader=InventoryReader,
    invoke=_invoke,
    files=(PROGRAM,),
    launch="pod",
    can_look=True,
    uses_network=False,
    examines=frozenset({"gpu", "nic"}),
    saved_log=SavedLog(
        summary="Judge an inventory, or the bare output of nvidia-smi or amd-smi.",
        examples=(
            "(nvidia-smi -q -x; nvidia-smi nvlink -s) | nvcre judge inventory - --gpus 8",
            "(amd-smi static; amd-smi metric; amd-smi xgmi) | nvcre judge inventory - --gpus 8",
        ),
        flags=(
            Flag("--gpus", "ranks_per_node", "GPUs that must be there."),
            Flag("--nics", "nics", "NIC ports that must be active.", range(1, 1025)),
            Flag("--nic-gbps", "nic_gbps", "Their rate. Default: that of most.", "gbps"),
        ),
        expects=_of_saved_log,
    ),
)
