"""Decides how a pod reaches the RDMA fabric: its NIC resources, claims and annotations."""

import json
from collections import Counter
from dataclasses import dataclass, field

from nvcre.api import names
from nvcre.api.catalog import Layer, Vendor
from nvcre.api.options import Options
from nvcre.api.recipe import Ask, CatalogError, Claim, Nics, Site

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
    """The number of GKE networks that are attached."""

    @property
    def has_rdma(self) -> bool:
        """Whether the pod gets NICs, even if their resource is still to be detected."""
        claimed = self.claims.keys() - {GPU_CLAIM}
        return bool(self.resources or claimed or self.annotations or self.asks or self.host_devices)

    @property
    def nics(self) -> int | None:
        """The pod's NICs, or None if it has a shared device, which stands for any number."""
        if any(name.startswith("rdma/") or "shared" in name for name in self.resources):
            return None
        claimed = sum(claim.count for name, claim in self.claims.items() if name != GPU_CLAIM)
        return self.resources.total() + claimed or self.interfaces or None


def nic_source(options: Options, site: Site, usual: int) -> str:
    """Returns the value that `When.nics` is matched with. `usual` is the architecture's count."""
    if options.network_attachments or options.rdma_device_access == "hostPath":
        return "other" if options.mlnx_per_node == 0 or site.nics else "gke"
    if options.mlnx_per_node == 0:
        return "none"
    if site.nics is None:
        return "gke" if options.mlnx_per_node or usual else "none"
    if site.nics.gke_networks or site.nics.claims:
        return "gke"
    return "other" if site.nics.count else "none"


def nic_count(settings: Layer, options: Options, site: Site, usual: int) -> int:
    found = site.nics.count if site.nics else 0
    counts = found or None, options.mlnx_per_node, settings.nics_per_node
    return next((count for count in counts if count is not None), usual)


def plan_network(settings: Layer, options: Options, site: Site, gpus: int, nics: int) -> Network:
    host_path = options.rdma_device_access == "hostPath"
    if options.network_attachments and host_path:
        raise CatalogError(
            "networkAttachments and rdmaDeviceAccess: hostPath cannot be combined; in this "
            "category's options, set rdmaDeviceAccess: devicePlugin or a nicResourceName"
        )

    network = Network(host_devices=host_path and not settings.host_network)
    wanted = options.mlnx_per_node != 0
    if site.nics is not None:
        _add_found(network, settings, site.nics)
    elif wanted:
        _add_mellanox(network, settings, options, site, nics)
        _add_devices(network, settings, options, site, gpus)
        _add_gke_interfaces(network, settings, site)
    for name, claim in settings.claims.items():
        if not (wanted or name == GPU_CLAIM) or name in network.claims:
            continue
        counts: dict[int | str, int] = {"gpusPerNode": gpus, "mlnxPerNode": nics}
        if count := int(counts.get(claim.count, claim.count)):
            network.claims[name] = Claim(device_class=claim.device_class, count=count)
    if attachments := options.network_attachments:
        network.resources.update(attachment.resource_name for attachment in attachments)
        network.annotations[names.NETWORKS] = ",".join(a.network for a in attachments)
    return network


def claim_gpus(network: Network, vendor: Vendor, gpus: int) -> None:
    """Adds the claim for GPUs. If the catalog has such a claim, its class and count are kept."""
    dra = vendor.dra
    claim = network.claims.get(GPU_CLAIM) or Claim(device_class=str(dra.device_class), count=gpus)
    devices = {"driver": dra.driver, "attributes": dra.attributes}
    network.claims[GPU_CLAIM] = claim.model_copy(update=devices)


def nic_warnings(
    settings: Layer, options: Options, network: Network, site: Site, nics: int
) -> list[str]:
    where = f"{site.platform} {site.architecture}"
    if options.nic_resource_name and nics and options.nic_resource_name not in network.resources:
        return [f"nicResourceName has no effect on this test on {where}; use networkAttachments"]
    saw_nodes = site.nics is not None or site.gpus_per_node
    if not (network.has_rdma or settings.tcp_only or saw_nodes or options.mlnx_per_node == 0):
        return [
            f"the catalog gives this test no NICs on {where}, so it may run over TCP or be "
            "refused; --dry-run shows what the nodes offer"
        ]
    return []


def _add_found(network: Network, settings: Layer, found: Nics) -> None:
    network.resources.update(found.resources)
    network.claims |= found.claims
    network.nad_resource = found.network_resource
    if found.networks:
        network.annotations[names.NETWORKS] = ",".join(found.networks)
    if found.gke_networks:
        # eth1 is the second ordinary NIC of GKE's RDMA machines.
        interfaces = list(settings.gke_interfaces)
        if len(interfaces) < len(found.gke_networks):
            interfaces = [f"eth{n + 2}" for n in range(len(found.gke_networks))]
        _attach_gke(network, dict(zip(interfaces, found.gke_networks, strict=False)))


def _add_mellanox(
    network: Network, settings: Layer, options: Options, site: Site, nics: int
) -> None:
    detect = settings.nic_resource == "detect"
    replaced = options.network_attachments and (detect or settings.attach_network)
    other_nics = settings.devices or settings.gke_interfaces or settings.claims.keys() - {GPU_CLAIM}
    if not settings.nic_resource or not nics or replaced:
        return
    if detect and (other_nics or settings.tcp_only):
        return

    resource = options.nic_resource_name or (None if detect else settings.nic_resource)
    if resource is None and not network.host_devices:
        resource = site.nic_resource
        if resource is None:
            network.asks.append("nic_resource")
    if resource:
        network.resources[resource] += nics
        network.nad_resource = resource if settings.attach_network else None


def _add_devices(
    network: Network, settings: Layer, options: Options, site: Site, gpus: int
) -> None:
    for resource, count in settings.devices.items():
        network.resources[resource] += (gpus + 1) // 2 if count == "halfOfGpus" else count
    if options.mlnx_per_node and len(settings.devices) == 1:
        network.resources[next(iter(settings.devices))] = options.mlnx_per_node
    elif settings.detect_efa and site.efa_devices:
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
    _attach_gke(network, interfaces)


def _attach_gke(network: Network, interfaces: dict[str, str]) -> None:
    network.interfaces = len(interfaces)
    entries = [
        {"interfaceName": interface, "network": name}
        for interface, name in ({"eth0": "default"} | interfaces).items()
    ]
    network.annotations["networking.gke.io/default-interface"] = "eth0"
    network.annotations["networking.gke.io/interfaces"] = json.dumps(entries)
