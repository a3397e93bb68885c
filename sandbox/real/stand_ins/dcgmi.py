#!/usr/bin/python3
"""Stands in for `dcgmi diag`. It really asks the host engine that it is given for its GPUs.

With none, it is its own engine, of STAND_IN_GPUS GPUs.
"""

import argparse
import json
import os
import re
import socket
import sys

from stand_in import say, show_text  # type: ignore[import-not-found]

TESTS = (
    ("software", "Deployment", 1),
    ("memory", "Hardware", 2),
    ("pcie", "Integration", 2),
    ("diagnostic", "Hardware", 3),
    ("nvbandwidth", "Hardware", 3),
    ("memory_bandwidth", "Stress", 3),
    ("targeted_stress", "Stress", 3),
    ("targeted_power", "Stress", 3),
    ("memtest", "Stress", 4),
    ("pulse_test", "Hardware", 4),
)
"""Each with its category and the lowest level that runs it."""
PARAMETER = re.compile(
    r"targeted_(power|stress)\.test_duration=[0-9.]+s?"
    rf"|({'|'.join(name for name, _, _ in TESTS)})\.is_allowed=(true|false)"
)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("dcgmi", allow_abbrev=False)
    parser.add_argument("subsystem", choices=["diag"])
    parser.add_argument("--host")
    parser.add_argument("--enable-heartbeat", action="store_true")
    parser.add_argument("-r", "--run", type=int, choices=range(1, 5), default=1)
    parser.add_argument("-p", "--parameters", action="append", default=[])
    parser.add_argument("-n", "--expectedNumEntities")
    parser.add_argument("-j", "--json", action="store_true", required=True)
    parser.add_argument("-v", "--verbose", action="store_true")
    options = parser.parse_args()
    for parameter in (each for given in options.parameters for each in given.split(";")):
        if not PARAMETER.fullmatch(parameter):
            parser.error(f"invalid parameter {parameter!r}")
    return options


def serials_at(address: str) -> list[str]:
    host, _, port = address.partition(":")
    try:
        with socket.create_connection((host, int(port or 5555)), timeout=30) as engine:
            return engine.makefile().read().split()
    except OSError:
        say(f"Error: unable to establish a connection to the specified host: {address}")
        sys.exit(255)


def report(level: int, serials: list[str]) -> dict[str, object]:
    group = {"entity_group": "GPU", "entity_group_id": 1}
    results = [group | {"entity_id": gpu, "status": "Pass"} for gpu in range(len(serials))]
    categories: dict[str, list[object]] = {}
    for name, category, lowest in TESTS:
        if lowest <= level:
            test = {"name": name, "results": results, "test_summary": {"status": "Pass"}}
            categories.setdefault(category, []).append(test)
    entities = [{"entity_id": gpu, "serial_num": serial} for gpu, serial in enumerate(serials)]
    return {
        "DCGM Diagnostic": {
            "test_categories": [{"category": k, "tests": v} for k, v in categories.items()]
        },
        "entity_groups": [group | {"entities": entities}],
        "metadata": {"Driver Version Detected": "580.0", "version": "4.5.2"},
    }


def main() -> None:
    options = parse()
    show_text()
    own = [f"embedded/{gpu}" for gpu in range(int(os.environ.get("STAND_IN_GPUS", "4")))]
    serials = serials_at(options.host) if options.host else own
    if options.expectedNumEntities not in (None, f"gpu:{len(serials)}"):
        sys.exit(f"Error: expected {options.expectedNumEntities}, found {len(serials)} GPUs")
    say(json.dumps(report(options.run, serials), indent="\t", separators=(",", " : ")))


if __name__ == "__main__":
    main()
