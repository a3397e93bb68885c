#!/usr/bin/python3
"""Stands in for torchrun with its static rendezvous: starts one node's ranks and waits for them."""

import argparse
import os
import subprocess
import sys

DEFAULTS = {
    "nnodes": 1,
    "nproc_per_node": 1,
    "node_rank": 0,
    "master_addr": "127.0.0.1",
    "master_port": 29500,
    "max_restarts": 0,
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("torchrun")
    for name, default in DEFAULTS.items():
        parser.add_argument(
            *{f"--{name}", f"--{name.replace('_', '-')}"},
            type=type(default),
            default=os.environ.get(f"PET_{name.upper()}", default),
        )
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    return parser.parse_args()


def start(options: argparse.Namespace, local_rank: int) -> subprocess.Popen[bytes]:
    place = {
        "RANK": options.node_rank * options.nproc_per_node + local_rank,
        "LOCAL_RANK": local_rank,
        "WORLD_SIZE": options.nnodes * options.nproc_per_node,
        "MASTER_ADDR": options.master_addr,
        "MASTER_PORT": options.master_port,
    }
    environment = os.environ | {name: str(value) for name, value in place.items()}
    return subprocess.Popen([sys.executable, options.script, *options.arguments], env=environment)


def main() -> None:
    options = parse()
    ranks = [start(options, local_rank) for local_rank in range(options.nproc_per_node)]
    for _ in ranks:
        if os.wait()[1]:
            for rank in ranks:
                rank.terminate()
            sys.exit("torch.distributed.elastic.multiprocessing.errors.ChildFailedError")


if __name__ == "__main__":
    main()
