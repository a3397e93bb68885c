"""Baselines: the least that a kubernetes-asyncio loop can do for the same outcome.

`python -m bench.bare refuse`, or `python -m bench.bare hand-over WORKFLOW.json`.
"""

import asyncio
import json
import sys
from pathlib import Path
from typing import Any

from kubernetes_asyncio import client, config, watch

CERTIFICATIONS = ("nvcre.nvidia.com", "v1alpha1")


async def refuse(api: Any) -> None:
    """Watch, list the NADs, patch the status."""
    listed = await api.list_cluster_custom_object(*CERTIFICATIONS, "certifications")
    async for event in watch.Watch().stream(
        api.list_cluster_custom_object,
        *CERTIFICATIONS,
        "certifications",
        resource_version="0" if listed["items"] else listed["metadata"]["resourceVersion"],
    ):
        metadata = event["object"]["metadata"]
        if event["type"] == "ADDED" and "status" not in event["object"]:
            await api.list_cluster_custom_object(
                "k8s.cni.cncf.io", "v1", "network-attachment-definitions", limit=200
            )
            await api.patch_namespaced_custom_object_status(
                *CERTIFICATIONS,
                metadata["namespace"],
                "certifications",
                metadata["name"],
                {"status": {"verdict": "Refused"}},
                _content_type="application/merge-patch+json",
            )


async def hand_over(api: Any, workflow: dict[str, Any]) -> None:
    """Watch pods, and create a Workflow for each that ends."""
    pods: Any = client.CoreV1Api(api.api_client)
    response = await pods.list_namespaced_pod(
        "default", watch=True, resource_version="0", _preload_content=False
    )
    done = set()
    async for line in response.content:
        pod = json.loads(line)["object"]
        name = pod["metadata"]["labels"]["workflows.argoproj.io/workflow"]
        if pod["status"]["phase"] == "Succeeded" and name.endswith("-first") and name not in done:
            done.add(name)
            workflow["metadata"]["name"] = name.replace("-first", "-second")
            await api.create_namespaced_custom_object(
                "argoproj.io", "v1alpha1", "default", "workflows", workflow
            )


async def main(mode: str, *files: str) -> None:
    workflows = [json.loads(await asyncio.to_thread(Path(file).read_text)) for file in files]
    await config.load_kube_config()
    async with client.ApiClient() as connection:
        api = client.CustomObjectsApi(connection)
        await (refuse(api) if mode == "refuse" else hand_over(api, *workflows))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
