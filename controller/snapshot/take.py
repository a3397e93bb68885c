"""Saves what the planner reads of a cluster, and nothing that could hold a secret."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from nvcre.api import kinds, names
from nvcre.api.base import Object
from nvcre.api.errors import Forbidden, NotFound
from nvcre.api.kinds import Kind
from nvcre.catalog.load import vendors
from nvcre.controller.admission import cluster_checks, dcgm_checks, networks
from nvcre.controller.admission.cluster_reader import ClusterSource
from nvcre.controller.model import nodes, slices, slurm
from nvcre.controller.snapshot.shapes import INDEX, SHAPES, Contents

_APIS = kinds.WORKFLOW, kinds.COMPUTE_DOMAIN, kinds.CLAIM_TEMPLATE
_FIELDS = {
    kinds.POD: "status.phase!=Succeeded,status.phase!=Failed",
    kinds.SERVICE_ACCOUNT: f"metadata.name={names.RUNNER}",
}
_ANNOTATIONS = {
    *nodes.ANNOTATIONS,
    names.NETWORK_RESOURCE,
    networks.MISSPELT_RESOURCE_KEY,
    cluster_checks.DEFAULT_CLASS,
}
_IMAGES = "dcgm", "nccl-plugin-gpudirecttcpx"
"""The images whose release admission reads. All other image names are dropped."""
_PUBLIC_CONFIG_KEYS = {"cniVersion", "type", "master", "ipam", "plugins"}


async def take(source: ClusterSource, namespace: str, warn: Callable[[str], None]) -> Object:
    """Returns the snapshot as a List. A kind that may not be read is left out, with a warning."""
    items: list[Object] = []
    listed, served, not_served, redactor = list[str](), list[str](), list[str](), _Redactor()
    # Pods come last, as the Nodes, slices and Services say what to keep of them.
    for kind in sorted(SHAPES, key=lambda kind: kind == kinds.POD):
        try:
            found = [
                {"apiVersion": kind.api_version, "kind": kind.name, **kept}
                async for obj in source.items(kind, fields=_FIELDS.get(kind, ""))
                if (kept := redactor.keep(kind, SHAPES[kind].model_validate(obj).wire()))
            ]
        except NotFound:
            not_served.append(kind.resource)
        except Forbidden as error:
            if kind == kinds.NODE:
                raise
            warn(f"{kind.resource} are left out, so a preview will not check them: {error}")
        else:
            items += found
            listed.append(kind.resource)
    for kind in _APIS:
        (served if await source.serves(kind) else not_served).append(kind.resource)

    contents = Contents(
        namespace=namespace,
        listed=" ".join(listed),
        served=" ".join(served),
        not_served=" ".join(not_served),
    )
    index = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": INDEX}}
    return {
        "apiVersion": "v1",
        "kind": "List",
        "items": [*items, index | {"data": contents.wire()}],
    }


@dataclass
class _Redactor:
    """Removes or masks the free-form fields, which could hold secrets."""

    gpu_nodes: set[str] = field(default_factory=set)
    local_services: set[tuple[str, str]] = field(default_factory=set)
    labels: set[str] = field(default_factory=set)
    hidden: dict[str, str] = field(default_factory=dict)

    def keep(self, kind: Kind, obj: Object) -> Object | None:
        metadata, spec = obj["metadata"], obj.get("spec", {})
        labels = metadata["labels"]
        metadata["annotations"] = _only(metadata["annotations"], _ANNOTATIONS)
        if kind == kinds.NODE:
            if nodes.Node.of(obj).has_gpus:
                self.gpu_nodes.add(metadata["name"])
            conditions = obj["status"]["conditions"]
            ready = [c for c in conditions if c["type"] in ("Ready", nodes.HARDWARE_READY)]
            obj["status"]["conditions"] = ready + _slurm_states(conditions)
            return obj

        read = {
            names.CERTIFICATION_UID,
            dcgm_checks.SERVICE_NAME,
            networks.NETWORK_OPERATOR_LABEL,
            "app",
            *slurm.POD_LABELS,
        }
        metadata["labels"] = _only(labels, read | self.labels)
        if kind == kinds.SERVICE and spec.get("internalTrafficPolicy") == "Local":
            self.local_services.add((metadata["namespace"], metadata["name"]))
            self.labels.update(spec["selector"])
        elif kind == kinds.ENDPOINT_SLICE:
            service = metadata["namespace"], labels.get(dcgm_checks.SERVICE_NAME)
            return obj if service in self.local_services else None
        elif kind == kinds.POD:
            for container in (*spec["initContainers"], *spec["containers"]):
                if not any(word in container["image"] for word in _IMAGES):
                    del container["image"]
            obj["status"]["conditions"] = _slurm_states(obj["status"]["conditions"])
            return obj if spec["nodeName"] in self.gpu_nodes else None
        elif kind == kinds.RESOURCE_SLICE:
            if "nodeName" in spec and any(
                v.dra.driver == spec["driver"] for v in vendors().values()
            ):
                self.gpu_nodes.add(spec["nodeName"])
            for device in spec["devices"]:
                read = {
                    key for key in device["attributes"] if slices.kept_name(spec["driver"], key)
                }
                device["attributes"] = _only(device["attributes"], read)
                device["capacity"] = _only(device.get("capacity", {}), {"memory"})
        elif kind == kinds.RESOURCE_CLAIM:
            return obj if "allocation" in obj["status"] else None
        elif kind == kinds.NAD and spec.get("config"):
            spec["config"] = self._config(obj)
        return obj

    def _config(self, nad: Object) -> str:
        """Masks a NAD's config, as IPAM settings can hold a password. Equal configs stay equal."""
        if networks.unreadable(nad):
            return "not JSON" + "".join(f', "type": "{t}"' for t in sorted(networks.plugins(nad)))
        return json.dumps(self._masked(json.loads(nad["spec"]["config"], parse_int=float)))

    def _masked(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._masked, value))
        if not isinstance(value, dict):
            return value
        return {
            key: self._masked(inner)
            if key in _PUBLIC_CONFIG_KEYS
            else self.hidden.setdefault(json.dumps(inner, sort_keys=True), f"#{len(self.hidden)}")
            for key, inner in value.items()
        }


def _slurm_states(conditions: list[Object]) -> list[Object]:
    return [
        _only(each, {"type", "status"}) for each in conditions if each["type"] in slurm.CONDITIONS
    ]


def _only(mapping: Object, keys: set[str]) -> Object:
    return {key: value for key, value in mapping.items() if key in keys}
