"""Prints what the driver and the kernel report of each GPU and NIC, for the judge.

It needs only Python's standard library, and read_host.py beside it.
"""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nvcre.checks.kernel import read_host
else:
    sys.path.append(str(Path(__file__).parent))  # An isolated Python leaves this folder out.
    import read_host

QUERIES = {
    "nvidia": [f"nvidia-smi {each}" for each in ("-q -x", "nvlink -s", "nvlink -e", "")],
    "amd": [f"amd-smi {each} --json" for each in ("list", "static", "metric", "xgmi")],
}
UNWANTED = re.compile(r"<(supported_clocks|processes|accounted_processes)>.*?</\1>", re.DOTALL)
"""The list of clocks is most of the output, and the process lists name other people's programs."""
UNWANTED_KEYS = re.compile(
    r"cache_info|ecc_block\w+|links|usage|voltage_curve|soc_pstate|xgmi_plpd|numa|gpu_board"
    r"|base_board|frequency_levels|gfx_[1-9]|\w+clk_\d|xcp_\d"
)
"""These are most of amd-smi's output, and the judge reads none of them."""
FILES = (
    "board_id",
    "fw_ver",
    "hca_type",
    "ports/*/state",
    "ports/*/phys_state",
    "ports/*/rate",
    "ports/*/link_layer",
)


def gpus(vendor: str, seconds: float) -> Iterator[str]:
    for command in map(str.split, QUERIES[vendor]):
        try:
            text = read_host.output_of(*command, seconds=seconds, stderr=subprocess.STDOUT)
        except TimeoutError:
            yield f"NVCRE_HUNG `{' '.join(command)}` gave no answer in {seconds:g} s"
            return
        except OSError as error:
            yield f"{command[0]}: command not found ({error.strerror})"
            return
        if vendor == "amd":
            yield shortened(text)
        elif command[1:]:
            yield UNWANTED.sub("", text)
        else:
            # Only the plain table tells of a corrupt infoROM. The rest of it names processes.
            yield from re.findall("WARNING: infoROM is corrupted.*", text)


def shortened(text: str) -> str:
    """Returns amd-smi's JSON without its bulk, or its output as it is if that is not all JSON."""

    def kept(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {key: value for key, value in pairs if not UNWANTED_KEYS.fullmatch(key)}

    try:
        return json.dumps(json.loads(text, object_pairs_hook=kept), indent=0)
    except ValueError:
        return text


def nics(folder: Path) -> Iterator[str]:
    devices = sorted(folder.glob("*"))
    # Virtual functions come and go with pods, and only repeat their card's state.
    cards = [device for device in devices if not (device / "device/physfn").exists()]
    for device in cards or devices:
        for file in (file for pattern in FILES for file in sorted(device.glob(pattern))):
            with suppress(OSError):  # The kernel lists files that a device cannot answer.
                yield f"{file.relative_to(folder)}:{file.read_text().strip()}"


def host(root: Path, state: Path | None) -> str:
    """Returns the reading of the kernel log and the error counters, or nothing if there is none."""
    command = [sys.executable, "-BES", str(Path(__file__).with_name("read_host.py"))]
    command += [f"--root={root}", *([f"--state={state}"] if state else [])]
    return read_host.answer_of(*command, seconds=30).rstrip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patience", type=float, default=90, help="seconds for each query")
    parser.add_argument("--root", type=Path, default=Path("/"), help="holds sys")
    parser.add_argument("--state", type=Path, help="the file that keeps the first counters")
    parser.add_argument("--vendor", choices=QUERIES, default="nvidia")
    options = parser.parse_args()
    lines = [*gpus(options.vendor, options.patience), *nics(options.root / "sys/class/infiniband")]
    print("NVCRE_INVENTORY", *lines, host(options.root, options.state), sep="\n", flush=True)


if __name__ == "__main__":
    main()
