"""How soon a second replica leads, once the leader is stopped or killed."""

import asyncio
import os
import signal
import sys
from collections.abc import AsyncIterator
from time import monotonic

from bench.rig import NAMESPACE, rig
from nvcre.api import kinds
from nvcre.controller.kube.client import Client

_WAITS = 10, 10.4, 10.8, 11.2, 11.6
"""The seconds that a replica has to start. They differ, so as to fall anywhere between renewals."""
_COMMAND = [sys.executable, "-m", "nvcre", "controller", "--leader-elect"]


async def measure() -> AsyncIterator[str]:
    async with rig() as (cluster, client):
        processes, leader, standby = cluster.processes, "first", "second"
        processes.run(leader, _COMMAND, KUBECONFIG=str(cluster.kubeconfig))
        holder = await _next_holder(client, "")
        for how, number in ("stopped", signal.SIGTERM), ("killed", signal.SIGKILL):
            times = []
            for seconds in _WAITS:
                processes.run(standby, _COMMAND, KUBECONFIG=str(cluster.kubeconfig))
                await asyncio.sleep(seconds)
                started = monotonic()
                os.kill(processes.pids[leader], number)
                holder = await _next_holder(client, holder)
                times.append(monotonic() - started)
                leader, standby = standby, leader
            yield f"A leader that was {how} was replaced in {min(times):.1f} to {max(times):.1f} s."


async def _next_holder(client: Client, old: str) -> str:
    async with asyncio.timeout(60):
        while True:
            lease = await client.get(kinds.LEASE, "nvcre", NAMESPACE)
            if lease and (holder := lease["spec"].get("holderIdentity")) and holder != old:
                return str(holder)
            await asyncio.sleep(0.05)
