"""Runs nvcre's real judge, with a pod's own arguments, on a stand-in's output."""

import asyncio
import io
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from nvcre.api.base import Object
from nvcre.api.names import MAIN
from nvcre.api.result import EXIT_MARK, Expectation, Result
from nvcre.checks.follow import follow
from nvcre.judge import message
from sandbox.kubelet import spec
from sandbox.workloads.job import Job, Output


class Judgement(NamedTuple):
    exit_code: int
    message: str


def expectation_of(pod: Object) -> Expectation | None:
    """None for a pod that has no judge. Raises ValueError where the judge would refuse to start."""
    argv = spec.command_line(pod, spec.container(pod, MAIN) or {})
    if "nvcre.judge" not in argv:
        return None
    flags = Job(argv, {}, [])
    given = {"nodes": flags.option("--nodes"), "node_rank": flags.option("--node-rank")}
    overrides: Object = {field: int(value) for field, value in given.items() if value}
    overrides |= {"pairs": pairs} if (pairs := flags.option("--pairs")) else {}
    return Expectation.model_validate_json(flags.option("--expect")).model_copy(update=overrides)


async def judge(output: Output, expectation: Expectation, log: io.StringIO) -> Judgement:
    """For a tool that hangs, this returns only if the judge gives up on it."""
    text = "".join(f"{line}\n" for line in output.lines)
    if output.exit_code is not None:
        whole = f"{text}\n{EXIT_MARK} {output.exit_code}\n".encode()
        return _judgement(follow(io.BytesIO(whole), expectation, log))

    def read(descriptor: int) -> Judgement:
        with os.fdopen(descriptor, "rb") as stream:
            return _judgement(follow(stream, expectation, log))

    loop = asyncio.get_running_loop()
    reader, writer = os.pipe()
    pipe, _ = await loop.connect_write_pipe(asyncio.Protocol, os.fdopen(writer, "wb"))
    thread = ThreadPoolExecutor(1)
    try:
        pipe.write(text.encode())
        return await loop.run_in_executor(thread, read, reader)
    finally:
        pipe.close()
        thread.shutdown(wait=False)


def interrupted(pod: Object) -> Judgement | None:
    """What the pod's judge, if it has one, leaves when it is sent SIGTERM."""
    with suppress(ValueError):
        if expectation := expectation_of(pod):
            return _judgement(follow(io.BytesIO(b"\n"), expectation, io.StringIO(), lambda: True))
    return None


def _judgement(result: Result) -> Judgement:
    return Judgement(message.exit_code(result), message.encode(result))
