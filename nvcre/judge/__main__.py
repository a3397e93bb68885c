"""The judge as a pod's main container. It uses argparse, to start quickly."""

import argparse
import os
import signal
import sys
import threading
from pathlib import Path

from nvcre.api.result import Expectation, Result
from nvcre.checks import CHECKS
from nvcre.checks.follow import INTERRUPTED, follow
from nvcre.judge import message
from nvcre.judge.reasons import conclude


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m nvcre.judge", description="Judge a workload.")
    parser.add_argument("--make-pipe", type=Path, metavar="PATH", help="make the pipe, and exit")
    parser.add_argument("--pipe", type=Path, metavar="PATH", help="where the workload writes")
    parser.add_argument("--expect", metavar="JSON", help="what the output is held to")
    parser.add_argument("--nodes", type=int, help="nodes in the group")
    parser.add_argument("--node-rank", type=int, help="this pod's rank in the group")
    parser.add_argument("--pairs", help="the schedule of a pod of the rails")
    parser.add_argument("--result", type=Path, default=Path("/dev/termination-log"), metavar="PATH")
    args = parser.parse_args()
    try:
        if args.make_pipe:
            _make_pipe(args.make_pipe)
            return 0
        if not args.pipe or not args.expect:
            parser.error("give --pipe and --expect, or --make-pipe")
        given = {"nodes": args.nodes, "node_rank": args.node_rank, "pairs": args.pairs}
        expected = Expectation.model_validate_json(args.expect).model_copy(
            update={name: value for name, value in given.items() if value is not None}
        )
        if expected.tool not in CHECKS:
            parser.error(f"this judge does not know the tool {expected.tool!r}; use a newer image")
        result = _judge(args.pipe, expected)
        args.result.write_text(message.encode(result), encoding="utf-8")
    except (OSError, ValueError) as error:
        parser.error(str(error))
    return message.exit_code(result)


def _make_pipe(path: Path) -> None:
    if not path.is_fifo():
        os.mkfifo(path)
    path.chmod(0o666)  # The workload's image may run as any user.


def _judge(pipe: Path, expected: Expectation) -> Result:
    stop = threading.Event()
    try:
        # Opening blocks until the workload starts, so a slow image pull does not count as a stall.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        stream = pipe.open("rb")
        signal.signal(signal.SIGTERM, lambda *_: stop.set())
    except KeyboardInterrupt:
        return conclude(INTERRUPTED, expected.nodes)
    with stream, open(sys.stdout.fileno(), "w", encoding="utf-8", closefd=False) as echo:
        return follow(stream, expected, echo, stop.is_set)


if __name__ == "__main__":
    sys.exit(main())
