"""The baseline of a refusal: the least that a kubernetes-asyncio loop can do for one."""

import asyncio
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


async def main() -> None:
    await config.load_kube_config()
    async with client.ApiClient() as connection:
        await refuse(client.CustomObjectsApi(connection))


if __name__ == "__main__":
    asyncio.run(main())
