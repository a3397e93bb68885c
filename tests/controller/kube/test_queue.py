import asyncio
import time
from contextlib import asynccontextmanager

import pytest

from nvcre.api.errors import Conflict, Unavailable
from nvcre.controller.queue import Requeue, WorkQueue


@asynccontextmanager
async def serving(work):
    queue = WorkQueue(work, workers=4)
    async with asyncio.TaskGroup() as tasks:
        task = tasks.create_task(queue.run())
        yield queue
        task.cancel()


async def test_events_during_a_pass_cause_one_more_and_other_keys_go_on():
    begun, proceed = asyncio.Queue(), asyncio.Event()

    async def work(key, added):
        begun.put_nowait(key)
        await proceed.wait()
        return Requeue()

    async with serving(work) as queue:
        queue.add("a")
        assert await begun.get() == "a"
        for key in "aaab":
            queue.add(key)
        assert await begun.get() == "b"
        assert begun.empty() and queue.depth == 1 and queue.longest_running_seconds > 0

        proceed.set()
        assert await begun.get() == "a"
        assert queue.depth == 0


async def test_any_error_is_retried_and_a_pass_can_ask_to_be_repeated():
    steps = [Conflict("stale"), Unavailable("down"), KeyError("bug"), Requeue(0.01), Requeue()]
    outcomes = asyncio.Queue()

    async def work(key, added):
        if isinstance(step := steps.pop(0), Exception):
            raise step
        return step

    async with serving(work) as queue:
        queue.on_done = lambda outcome, seconds: outcomes.put_nowait(outcome)
        queue.add("a")
        assert [await outcomes.get() for _ in range(5)] == ["retry"] * 3 + ["ok"] * 2


async def test_a_throttled_key_rests_as_long_as_the_server_asks_even_if_events_come():
    throttled = Unavailable("too many requests", 429)
    throttled.retry_after = 0.5
    begun = asyncio.Queue()

    async def work(key, added):
        begun.put_nowait(asyncio.get_running_loop().time())
        raise throttled

    async with serving(work) as queue:
        queue.add("a")
        first = await begun.get()
        queue.add("a")
        assert await begun.get() - first >= 0.499


@pytest.mark.parametrize(("asked", "rests"), [(0, False), (0.001, True)])
async def test_a_large_run_rests_in_proportion_to_the_processor_time_that_it_took(asked, rests):
    async def work(key, added):
        until = time.process_time() + 0.05
        while time.process_time() < until:
            pass
        return Requeue(at_earliest=asked)

    _, again = await WorkQueue(work, 1)._attempt("run", 0)

    assert again.at_earliest >= 0.5 if rests else again.at_earliest == 0
