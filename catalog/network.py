"""Decides how a pod reaches the RDMA fabric: its NIC resources, claims and annotations."""

import json
from collections import Counter
from dataclasses import dataclass, field

from nvcre.api import names
from nvcre.api.options import Options
from nvcre.catalog.recipe import Ask, CatalogError, Claim, Site
from nvcre.catalog.schema import Layer

EFA = "vpc.amazonaws.com/efa"
GPU_CLAIM = "gpu"


@dataclass
class Network:
    resources: Counter[str] = field(default_factory=Counter)
    claims: dict[str, Claim] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    nad_resource: str | None = None
    host_devices: bool = False
    asks: list[Ask] = field(default_factory=list)
    interfaces: int = 0
    """Of GKE networks."""

    @property
    def has_rdma(self) -> bool:
        """NICs are planned, even if their resource is still to be detected."""
        claimed = self.claims.keys() - {GPU_CLAIM}
        return bool(self.resources or claimed or self.annotations or self.asks or self.host_devices)

    @property
    def nics(self) -> int | None:
        """How many the pod gets. A unit of a shared device stands for any number of them."""
        if any(name.startswith("rdma/") or "shared" in name for name in self.resources):
            return None
        claimed = sum(claim.count for name, claim in self.claims.items() if name != GPU_CLAIM)
        return self.resources.total() + claimed or self.interfaces or None


def plan_network(settings: Layer, options: Options, site: Site, gpus: int, nics: int) -> Network:
    host_path = options.rdma_device_access == "hostPath"
    if options.network_attachments and host_path:
        raise CatalogError(
            "networkAttachments and rdmaDeviceAccess: hostPath cannot be combined; in this "
            "category's options, set rdmaDeviceAccess: devicePlugin or a nicResourceName"
        )

    network = Network(host_devices=host_path and not settings.host_network)
    _add_mellanox(network, settings, options, site, nics)
    _add_devices(network, settings, site, gpus)
    _add_gke_interfaces(network, settings, site)
    for name, claim in settings.claims.items():
        counts: dict[int | str, int] = {"gpusPerNode": gpus, "mlnxPerNode": nics}
        if count := int(counts.get(claim.count, claim.count)):
            network.claims[name] = Claim(device_class=claim.device_class, count=count)
    if attachments := options.network_attachments:
        network.resources.update(attachment.resource_name for attachment in attachments)
        network.annotations[names.NETWORKS] = ",".join(a.network for a in attachments)
    return network


def _add_mellanox(
    network: Network, settings: Layer, options: Options, site: Site, nics: int
) -> None:
    detect = settings.nic_resource == "detect"
    replaced = options.network_attachments and (detect or settings.attach_network)
    if not settings.nic_resource or not nics or replaced:
        return

    resource = options.nic_resource_name or (None if detect else settings.nic_resource)
    if resource is None and not network.host_devices:
        resource = site.nic_resource
        if resource is None:
            network.asks.append("nic_resource")
    if resource:
        network.resources[resource] += nics
        network.nad_resource = resource if settings.attach_network else None


def _add_devices(network: Network, settings: Layer, site: Site, gpus: int) -> None:
    for resource, count in settings.devices.items():
        network.resources[resource] += (gpus + 1) // 2 if count == "halfOfGpus" else count
    if settings.detect_efa and site.efa_devices:
        network.resources[EFA] = site.efa_devices
    elif settings.detect_efa and site.efa_devices is None:
        network.asks.append("efa_devices")


def _add_gke_interfaces(network: Network, settings: Layer, site: Site) -> None:
    interfaces = settings.gke_interfaces
    if not interfaces:
        return
    if settings.detect_gke_networks and site.gke_networks is None:
        network.asks.append("gke_networks")
    elif settings.detect_gke_networks and len(site.gke_networks or []) == len(interfaces):
        interfaces = dict(zip(interfaces, site.gke_networks or [], strict=True))
    network.interfaces = len(interfaces)
    entries = [
        {"interfaceName": interface, "network": name}
        for interface, name in ({"eth0": "default"} | interfaces).items()
    ]
    network.annotations["networking.gke.io/default-interface"] = "eth0"
    network.annotations["networking.gke.io/interfaces"] = json.dumps(entries)
