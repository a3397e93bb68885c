"""Usage: python -m sandbox.kubelet KUBECONFIG CREDENTIALS_FOLDER PORT"""

import asyncio
import sys
from pathlib import Path

from nvcre.controller.kube.client import connect
from sandbox.credentials import Credentials
from sandbox.kubelet.drivers import Drivers
from sandbox.kubelet.kubelet import Kubelet
from sandbox.kubelet.server import serve


async def main(kubeconfig: Path, credentials: Credentials, port: int) -> None:
    # A task that fails ends the process, so that a fault of the simulator is never a quiet hang.
    async with connect(kubeconfig) as client, asyncio.TaskGroup() as tasks:
        drivers = Drivers(client, tasks, port)
        kubelet = Kubelet(client, tasks, drivers.node_changed)
        tasks.create_task(serve(kubelet.pods, credentials.server_context(), port))
        for cache in (*drivers.caches, *kubelet.caches):
            tasks.create_task(cache.run())


asyncio.run(main(Path(sys.argv[1]), Credentials(Path(sys.argv[2])), int(sys.argv[3])))
