"""The ResourceSlices that NVIDIA's DRA driver would publish for a node, and the GPUs' class."""

from nvcre.api.base import Object
from sandbox import names
from sandbox.kubelet.node import Node
from sandbox.real.stand_ins.nvidia_smi import Gpus
from sandbox.rest import manifest

DRA = "resource.k8s.io/v1"
_XID_79 = {"key": f"{names.GPU_DRIVER}/xid", "value": "79", "effect": "NoSchedule"}


def of(node: Node | None) -> dict[str, Object]:
    """Returns the node's slices by name."""
    if node is None:
        return {}
    # There is one channel, so a node is in one ComputeDomain at a time.
    channel = {"name": "channel-0", "attributes": {"type": {"string": "channel"}}}
    found = [_slice(node, "compute-domain.nvidia.com", [channel])] if node.clique else []
    found += [_slice(node, names.GPU_DRIVER, _gpus(node))] if node.dra else []
    return {each["metadata"]["name"]: each for each in found}


def gpu_class() -> Object:
    driver = names.GPU_DRIVER
    matches = f"device.driver == '{driver}' && device.attributes['{driver}'].type == 'gpu'"
    spec = {"selectors": [{"cel": {"expression": matches}}]}
    return manifest(DRA, "DeviceClass", driver, spec=spec)


def _slice(node: Node, driver: str, devices: list[Object]) -> Object:
    spec = {
        "driver": driver,
        "nodeName": node.name,
        "pool": {"name": node.name, "generation": 1, "resourceSliceCount": 1},
        "devices": devices,
    }
    item = manifest(DRA, "ResourceSlice", f"{node.name}-{driver.partition('.')[0]}", spec=spec)
    item["metadata"]["labels"] = {names.FLEET: node.fleet} if node.fleet else {}
    # A new Node of the same name gets its slice again, as the old one may have been collected.
    item["metadata"]["annotations"] = {f"{names.PREFIX}node-uid": node.uid}
    return item


def _gpus(node: Node) -> list[Object]:
    gpus = Gpus(node.product, node.gpus, node.uid)
    tainted = names.parts_with(node.fault, names.Fault.TAINTED_GPU)

    def device(index: int) -> Object:
        domain, bus = f"{index // 13:04x}", gpus.bus(index % 13)
        texts = {
            "type": "gpu",
            "uuid": gpus.identity(index)[0],
            "productName": node.product,
            "resource.kubernetes.io/pciBusID": f"{domain}:{bus:02x}:00.0",
            "resource.kubernetes.io/pcieRoot": f"pci{domain}:{bus - 3:02x}",
        }
        versions = {"driverVersion": node.driver, "cudaDriverVersion": "13.0.0"}
        return {
            "name": f"gpu-{index}",
            "attributes": {key: {"string": value} for key, value in texts.items()}
            | {key: {"version": value} for key, value in versions.items()},
            "capacity": {"memory": {"value": f"{gpus.model.mebibytes}Mi"}},
            **({"taints": [_XID_79]} if index in tainted else {}),
        }

    return [device(index) for index in node.present]
