"""Real processes on a real Lease, with the chart's rights to it and its real durations."""

import asyncio
import signal
from datetime import datetime

import pytest

from nvcre.controller.kube import lease
from nvcre.controller.kube.client import connect
from nvcre.controller.kube.lease import Lease, LeaseLost


def holder(cluster, namespace):
    return cluster.api.get("Lease", lease.NAME, namespace)["spec"]["holderIdentity"]


def time_of(line):
    return datetime.fromisoformat(line["time"])


def test_a_stopped_leader_hands_over_and_a_frozen_one_is_replaced_and_never_resumes(
    cluster, namespace, start
):
    first = start("--leader-elect")
    first.wait_for("leading")
    others = [start("--leader-elect"), start("--leader-elect")]
    for standby in others:
        standby.wait_until_ready()
        assert (standby.value("nvcre_leader"), standby.logged("leading")) == (0, None)
    assert first.value("nvcre_leader") == 1

    first.process.terminate()
    assert first.process.wait(60) == 0
    assert not holder(cluster, namespace).startswith(first.name)
    (second,) = cluster.wait_for("a leader", lambda: [r for r in others if r.logged("leading")])
    (third,) = set(others) - {second}

    second.process.send_signal(signal.SIGSTOP)
    third.wait_for("leading")
    second.process.send_signal(signal.SIGCONT)
    assert second.process.wait(60) == 1
    assert second.lines()[-1]["cause"] == "it was not renewed in time"
    assert holder(cluster, namespace).startswith(third.name)


async def test_a_leader_whose_connections_hang_ends_before_another_starts(
    cluster, namespace, start
):
    hung, relays = asyncio.Event(), []

    async def copy(reader, writer):
        try:
            while data := await reader.read(2**16):
                if not hung.is_set():
                    writer.write(data)
        finally:
            writer.close()

    async def relay(reader, writer):
        port = int(cluster.server.rpartition(":")[2])
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        relays.extend(
            map(asyncio.create_task, (copy(reader, to_server), copy(from_server, writer)))
        )

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
        address = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        leader = start(
            "--leader-elect", kubeconfig=cluster.kubeconfig_for(namespace, "nvcre", address)
        )
        await asyncio.to_thread(leader.wait_for, "leading")
        standby = start("--leader-elect")
        await asyncio.to_thread(standby.wait_until_ready)

        hung.set()
        took_over = await asyncio.to_thread(standby.wait_for, "leading")

        assert leader.process.poll() == 1
        assert time_of(leader.logged("lost the lease")) < time_of(took_over)
        await asyncio.gather(*relays, return_exceptions=True)


@pytest.fixture
async def client(cluster, namespace):
    async with connect(cluster.kubeconfig_for(namespace, "nvcre")) as client:
        client.namespace = namespace
        yield client


async def test_of_many_that_ask_at_once_one_gets_the_lease(cluster, namespace, client):
    terms = []
    rivals = [Lease(client, f"r{n}", lambda _, n=n: terms.append(f"r{n}")) for n in range(8)]
    tasks = [asyncio.create_task(rival.acquire()) for rival in rivals]
    while not all(rival.answered_at for rival in rivals):  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)

    assert terms == [holder(cluster, namespace)]


async def test_deleting_the_lease_makes_no_second_leader(cluster, namespace, client):
    standby_terms = []
    leader, standby = Lease(client, "a", bool), Lease(client, "b", standby_terms.append)
    await leader.acquire()
    waiting = asyncio.create_task(standby.acquire())

    async def looks_twice():
        for _ in range(2):
            standby.answered_at = None
            while not standby.answered_at and not waiting.done():  # noqa: ASYNC110
                await asyncio.sleep(0.05)

    await looks_twice()
    cluster.api.delete("Lease", lease.NAME, namespace)
    await looks_twice()
    waiting.cancel()

    assert standby_terms == []


async def test_a_leader_neither_renews_nor_releases_another_s_lease(cluster, namespace, client):
    ours = Lease(client, "ours", bool)
    await ours.acquire()
    cluster.api.patch("Lease", lease.NAME, {"spec": {"holderIdentity": "theirs"}}, namespace)

    with pytest.raises(LeaseLost, match="theirs"):
        await ours.keep()
    await ours.release()

    assert holder(cluster, namespace) == "theirs"
