"""Dresses kind's nodes as a fleet: labels, counted GPUs and NICs, a network and the drivers."""

import json
from pathlib import Path

import yaml

from nvcre.api.names import digest
from sandbox import fleets, names, tools
from sandbox.processes import wait_for
from sandbox.real.kind import Kind
from sandbox.rest import manifest


def provider_ids(kind: Kind, fleet: fleets.Fleet) -> list[str]:
    return [fleet.provider_id.format(id=digest(node, length=17)) for node in kind.nodes]


def install_apis(kind: Kind) -> None:
    files = [*tools.argo_crds(), fleets.DATA / "crds.yaml"]
    kind.kubectl("create", *(f"--filename={file}" for file in files))
    base = yaml.safe_load_all((fleets.DATA / "base.yaml").read_text())
    # The rest of that file is served by the simulated kubelet.
    kind.apply([item for item in base if item["kind"] in ("Namespace", "DeviceClass")])

    def are_established() -> bool:
        # `kubectl wait` gives up at once on a CRD whose conditions are still null.
        crds = json.loads(kind.kubectl("get", "crds", "--output=json"))["items"]
        conditions = (each.get("status", {}).get("conditions") or () for each in crds)
        return all(
            any((c["type"], c["status"]) == ("Established", "True") for c in own)
            for own in conditions
        )

    wait_for("the CRDs to be established", are_established)


def dress(kind: Kind, fleet: fleets.Fleet) -> None:
    labels = [f"{names.GPU_PRESENT}=true", f"{names.GPU_PRODUCT}={fleet.product}"]
    labels += [f"{names.CLIQUE}=kind.1"] if fleet.nodes_per_clique else []
    kind.kubectl("label", "nodes", "--all", *labels)
    devices = {name: count for name, count in fleet.resources.items() if "/" in name}
    status = json.dumps({"status": {"capacity": devices, "allocatable": devices}})
    kind.kubectl("patch", "nodes", *kind.nodes, "--subresource=status", "--patch", status)

    gpus = {"gpus": fleet.resources[names.NVIDIA_GPU]}
    objects = [manifest("v1", "ConfigMap", "fleet", fleets.DCGM_NAMESPACE, data=gpus)]
    objects += yaml.safe_load_all(Path(__file__).with_name("drivers.yaml").read_text())
    if fleet.network_resource:
        objects.append(manifest("v1", "Namespace", fleets.NETWORK_NAMESPACE))
        objects.append(fleets.network(fleet.network_resource))
    kind.apply(objects)
