"""Baseline: a kopf operator that sends, for each Certification, the requests that nvcre sends.

`python -m bench.kopf_operator REQUESTS.json`. It decides nothing: the requests and the status
were recorded from one of nvcre's refusals.
"""

import asyncio
import json
import sys
from pathlib import Path
from typing import Any

import kopf

from nvcre.controller.kube.client import connect


async def main(recorded: dict[str, Any]) -> None:
    async with connect() as client:

        @kopf.on.login()
        def login(**arguments: Any) -> kopf.ConnectionInfo | None:
            return kopf.login_with_kubeconfig(**arguments)

        @kopf.on.create("nvcre.nvidia.com", "v1alpha1", "certifications")
        async def refuse(body: kopf.Body, patch: kopf.Patch, **_: Any) -> None:
            await asyncio.gather(*(client.request(*request) for request in recorded["requests"]))
            patch.status.update(recorded["status"])
            kopf.warn(body, reason="Refused", message="No network.")

        settings = kopf.OperatorSettings()
        settings.posting.level = 100  # Its own log lines would be further Events.
        settings.persistence.progress_storage = kopf.AnnotationsProgressStorage()
        await kopf.operator(standalone=True, clusterwide=True, settings=settings)


if __name__ == "__main__":
    asyncio.run(main(json.loads(Path(sys.argv[1]).read_text())))
