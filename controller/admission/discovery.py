"""Finds the fabric, and the NICs by which a category's pods reach it, from what the nodes offer."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from nvcre.api import kinds
from nvcre.api.base import Object
from nvcre.api.catalog import Devices, Layer
from nvcre.api.conditions import ConditionType, Reason
from nvcre.api.errors import Forbidden, NotFound
from nvcre.api.options import Options
from nvcre.api.reasons import ExclusionReason
from nvcre.api.recipe import Claim, Nics, Recipe, Site
from nvcre.api.records import Exclusion
from nvcre.api.text import count, hostlist, listing
from nvcre.catalog.network import EFA, GPU_CLAIM
from nvcre.controller.admission import networks, nic_claims
from nvcre.controller.admission.cluster_reader import ClusterReader
from nvcre.controller.admission.offers import GKE, Offer, in_host_order, is_infiniband, stem
from nvcre.controller.admission.preflight import Preflight
from nvcre.controller.model.nodes import Node

CHECK = ConditionType.NETWORK_READY
_GKE_CLASS = "mrdma.google.com"
_GKE_NICS = Devices.model_construct(
    driver="dra.net", device_class=_GKE_CLASS, attributes={"rdma": "true"}
)
_AWS_DEVICES = {
    "efa": ("dra.net", {"pciDevice": "Elastic Fabric Adapter (EFA)"}),
    "roce": ("dra.networking.k8s.aws", {"dra.vpc.amazonaws.com/deviceType": "roce"}),
}
_TCPXO_IMAGE = re.compile(r"/nccl-plugin-gpudirecttcpx-dev:(v\d+\.\d+\.\d+)")


@dataclass
class Discovery:
    recipe: Recipe
    """The recipe from the catalog alone, with the resources and counts of NVCRE (Go)."""
    settings: Layer
    options: Options
    offer: Offer
    nodes: Sequence[Node]
    namespace: str
    reader: ClusterReader
    preflight: Preflight
    fabric: str | None = None
    """The spec's fabric. A platform's default is not used, since it is often wrong on Metal3."""
    excluded: dict[str, Exclusion] = field(default_factory=dict)
    """The nodes that lack NICs, where pods do not request the NICs as resources."""
    claimable: nic_claims.Found | None = None
    silent_driver: str | None = None
    """A DRA driver for NICs that is installed, and publishes none of the fabric's."""

    async def complete(self, site: Site) -> Site:
        """Returns the site with this category's NICs, and the TCPXO plugin if they need it."""
        nics = await self._nics()
        found: dict[str, object] = {"nics": nics}
        if nics:
            found["gke_networks"] = nics.gke_networks or None
            found["efa_devices"] = nics.resources.get(EFA)
            found["nic_resource"] = next(iter(nics.resources)) if len(nics.resources) == 1 else None
            if "tcpxo_plugin" in self.recipe.asks and nics.gke_networks:
                found["tcpxo_plugin"] = await self._tcpxo_plugin()
        return site.model_copy(update=found)

    async def _nics(self) -> Nics | None:
        """Returns None if the catalog's own NIC settings apply."""
        options, settings, counts = self.options, self.settings, self.offer.counts
        claimed = self.recipe.claims.keys() - {GPU_CLAIM}
        if options.mlnx_per_node == 0 or settings.tcp_only:
            return None
        if claimed:
            return await self._counted({name: self.recipe.claims[name] for name in sorted(claimed)})
        if EFA in counts:
            return Nics(resources={EFA: options.mlnx_per_node or counts[EFA]})
        if found := await self._gke_nics():
            return found

        own = {settings.nic_resource, *settings.devices} & counts.keys()
        if own and options.nic_resource_name in (None, *own):
            # Where each NIC gets a network, as on OCI, only a count that someone chose is kept.
            chosen = options.mlnx_per_node or options.network_attachments or settings.nics_per_node
            pool = settings.nic_resource
            if pool and pool in own and settings.attach_network and not chosen:
                return Nics(resources=self.offer.units([pool]), network_resource=pool)
            if self.recipe.nic_resources:
                return None
        if options.network_attachments:
            return Nics()
        if options.rdma_device_access == "hostPath" and not options.nic_resource_name:
            return Nics()
        nics = await self._device_plugin_nics()
        return nics if nics.count else await self._claimed_nics(settings.nic_devices) or nics

    async def _gke_nics(self) -> Nics | None:
        expected = len(self.settings.gke_interfaces)
        found = in_host_order(self.offer.gke_networks(expected), self.nodes)
        # The TCPXO plugin needs exactly its own set of networks, which GKE adds to the pod.
        if self.settings.detect_gke_networks:
            if len(found) != expected:
                return None
            for name in found:
                self._exclude_short_nodes(
                    1, GKE + name, {n.name: n.count(GKE + name) for n in self.nodes}
                )
            return Nics(gke_networks=found)
        if found := found[: self.options.mlnx_per_node]:
            return Nics(gke_networks=found, resources={GKE + name: 1 for name in found})
        return await self._gke_claims() if expected else None

    async def _gke_claims(self) -> Nics | None:
        found = await self._claimed_nics(_GKE_NICS)
        if found or not (number := self.settings.gke_claims):
            return found
        claim = Claim(device_class=_GKE_CLASS, count=self.options.mlnx_per_node or number)
        return Nics(claims={"rdma": claim})

    async def _claimed_nics(self, wanted: Devices) -> Nics | None:
        """Returns a claim for the NICs that a DRA driver publishes, if there are any."""
        if not (found := await nic_claims.find(wanted, self.nodes, self.reader)):
            if wanted.driver in await nic_claims.installed_drivers(self.reader):
                self.silent_driver = wanted.driver
            return None
        claim = None
        with self.preflight.checking(CHECK, f"the DeviceClasses of {wanted.driver}"):
            asked = self.options.mlnx_per_node
            claim = await nic_claims.claim_of(found, asked, self.reader)
        self.claimable = found
        if claim is None:
            return None
        self.preflight.note(f"Detected the NICs: {claim.count} of the class {claim.device_class}.")
        return Nics(claims={"rdma": claim})

    async def _counted(self, claims: Mapping[str, Claim]) -> Nics | None:
        """Returns the catalog's claims with what their classes select, if the nodes show it."""
        if self.recipe.nic_resources or self.recipe.annotations:
            return None  # Detected NICs would replace these others.
        known: dict[str | None, Devices] = {}
        with suppress(Forbidden):
            known = {each.device_class: each for each in await nic_claims.classes(self.reader)}
        counted = {
            name: claim.model_copy(
                update={"driver": devices.driver, "attributes": devices.attributes or None}
            )
            for name, claim in claims.items()
            if (devices := known.get(claim.device_class))
            and await nic_claims.find(devices, self.nodes, self.reader)
        }
        return Nics(claims=counted) if len(counted) == len(claims) else None

    def _exclude_short_nodes(self, number: int, what: str, counts: Mapping[str, int]) -> None:
        for name, has in counts.items():
            if has < number:
                message = f"has {has} {what} and needs {number}; check its NICs"
                reason = ExclusionReason.INSUFFICIENT_NICS
                self.excluded[name] = Exclusion(reason=reason, message=message)

    async def _device_plugin_nics(self) -> Nics:
        named = self.options.nic_resource_name
        if named and named not in self.offer.counts:
            message = f"No node offers {named}, the nicResourceName. {self._offered()} Remove it "
            message += "to have the NICs detected."
            self.preflight.refuse(CHECK, Reason.NIC_RESOURCE_UNAVAILABLE, message)
            return Nics(resources={named: self.options.mlnx_per_node or 1})
        if not self.offer.besides_gpus:
            return Nics()
        nads = await self._nads()
        self.offer = replace(self.offer, declared=networks.device_resources(nads or ()))
        resources = self.offer.units([named]) if named else self.offer.compute()
        if not resources:
            return Nics()
        if asked := self.options.mlnx_per_node:
            resources = _spread(asked, resources)
        if not named:
            self.preflight.note(f"Detected the NICs: {_amounts(resources)}.")
        try:
            return self._attached(resources, nads)
        except networks.NoNetwork as error:
            reason = Reason.SECONDARY_NETWORK_DETECTION_FAILED
            self.preflight.refuse(CHECK, reason, str(error), self.recipe.category)
            return Nics(resources=resources)

    async def _nads(self) -> list[Object] | None:
        """Returns the NetworkAttachmentDefinitions, or None if listing them is forbidden."""
        with self.preflight.checking(CHECK, "whether the NICs need a network attached"):
            try:
                return await self.reader.all(kinds.NAD)
            except NotFound:
                return []
        return None

    def _attached(self, resources: dict[str, int], nads: Sequence[Object] | None) -> Nics:
        """Chooses the networks to attach. Only RoCE needs the NIC's interface in the pod."""
        shared = [name for name in resources if self.offer.is_shared(name)]
        own = [name for name in resources if name not in shared]
        declared = {stem(name) for name in own if networks.declaring(nads or (), name)}
        needed = [n for n in own if self.settings.attach_network or stem(n) in declared]
        if len(resources) == 1 and needed:
            return Nics(resources=resources, network_resource=needed[0])
        if nads is None:
            return Nics(resources=resources)

        attached: list[str] = []
        for name in needed:
            attached += [networks.choose(nads, self.namespace, name).network] * resources[name]
        if not attached and all(name in shared or name.startswith("rdma/") for name in resources):
            infiniband = self.fabric == "ib" or all(map(is_infiniband, resources))
            attached = networks.on_host_interfaces(nads, self.namespace, resources, infiniband)
        if attached:
            self.preflight.note(f"The RDMA networks are {listing(set(attached), 16)}.")
        elif self.fabric == "roce" or any("roce" in name.lower() for name in resources):
            raise networks.NoNetwork(networks.none_for_roce(nads, resources))
        elif not all(name.startswith("rdma/") or is_infiniband(name) for name in own):
            message = (
                f"No NetworkAttachmentDefinition declares {listing(own)}, so the pods get no "
                "interface of these NICs. InfiniBand works without one, and RoCE does not."
            )
            self.preflight.note(message, "NoNetwork", warning=True)
        return Nics(resources=resources, networks=attached)

    async def _tcpxo_plugin(self) -> str | None:
        async def installed() -> dict[str, str]:
            return {
                pod["spec"]["nodeName"]: match[1]
                async for pod in self.reader.scan(kinds.POD, "kube-system", "status.phase=Running")
                if pod["metadata"]["name"].startswith("nccl-tcpxo-installer")
                for container in pod["spec"].get("initContainers", [])
                if (match := _TCPXO_IMAGE.search(container["image"]))
            }

        try:
            releases = await self.reader.once("tcpxo", installed)
            found = {releases.get(node.name, "none") for node in self.nodes}
        except Forbidden:
            found = {"unknown, since the pods may not be listed"}
        if len(found) == 1 and (release := next(iter(found))).startswith("v"):
            return release
        message = f"The nccl-tcpxo-installer pods name no single plugin release: {listing(found)}."
        self.preflight.note(
            f"{message} Using the oldest images.", "TCPXOPluginDetection", warning=True
        )
        return None

    def conclude(self, recipe: Recipe, size: int, by_rack: bool) -> None:
        """Refuses a test that would fall back to TCP, and reports the NICs that go unused."""
        self.preflight.made.add(CHECK)
        unused = self._unused(recipe)
        if recipe.expectation.require_rdma:
            if unused:
                message = f"NICs left unused on each node: {listing(unused, 16)}."
                self.preflight.state_limit(message, "NICsLeftOut")
            return

        rest = f", and leaves {listing(unused, 16)} unused" if unused else ""
        racks = {node.labels.get(recipe.rack_key) for node in self.nodes}
        if recipe.expectation.multi_node_nvlink and size > 1 and (by_rack or len(racks) == 1):
            way = "over multi-node NVLink alone"
        elif self.options.mlnx_per_node == 0 or self.settings.tcp_only:
            way = "over TCP, as asked"
        else:
            self._refuse_tcp()
            return
        self.preflight.state_limit(f"{recipe.category} runs {way}{rest}.", "NICsLeftOut")

    def _unused(self, recipe: Recipe) -> list[str]:
        if "/dev/infiniband" in recipe.mounts:
            return []
        attached = recipe.annotations.get("networking.gke.io/interfaces", "")
        gke_networks = self.offer.gke_networks(len(self.settings.gke_interfaces))
        unused = [GKE + name for name in gke_networks if f'"{name}"' not in attached]
        for name in recipe.nic_resources.keys() & self.offer.nics:
            more = [n.name for n in self.nodes if n.count(name) > self.offer.counts[name]]
            if more and not self.offer.is_shared(name):
                unused.append(f"the further {name} of {hostlist(more, 100)}")
        if found := self.claimable:
            claimed = sum(c.count for name, c in recipe.claims.items() if name != GPU_CLAIM)
            if (rest := found.per_node + found.others - claimed) > 0:
                unused.append(f"{count(rest, 'RDMA device')} of {found.devices.driver}")
        return unused + self.offer.unused(recipe.nic_resources)

    def _offered(self) -> str:
        dead = {name: 0 for node in self.nodes for name in node.allocatable if "/" in name}
        listed = replace(self.offer, counts={**dead, **self.offer.counts}).besides_gpus
        return f"Besides GPUs, the nodes offer {_amounts(listed) or 'no device'}."

    def _refuse_tcp(self) -> None:
        if found := self.claimable:
            driver = found.devices.driver
            message = (
                f"The nodes publish {count(found.per_node, 'RDMA NIC')} through {driver}, and "
                "nvcre found no DeviceClass to claim them from. Create one with the selector "
                f'device.driver == "{driver}", and allow the controller to list DeviceClasses.'
            )
            self.preflight.refuse(CHECK, Reason.NIC_RESOURCE_UNAVAILABLE, message)
            return
        expected = listing(self.recipe.nic_resources)
        if self.settings.detect_gke_networks:
            expected = f"the {len(self.settings.gke_interfaces)} GKE networks of TCPXO"
        remedy = (
            f"{self._offered()} Install the NICs' device plugin, or name their resource with "
            "nicResourceName. To do without a device plugin, set rdmaDeviceAccess: hostPath."
        )
        if silent := self.silent_driver:
            expected = ""
            remedy = (
                f"There is a DeviceClass of {silent}, but its ResourceSlices have no NIC of the "
                "fabric on these nodes. Check the NICs, and the pods of that DRA driver."
            )
        message = (
            f"There are no RDMA NICs{f' (expected: {expected})' if expected else ''}, so the test "
            f"would run over TCP. {remedy} To test TCP, set mlnxPerNode: 0 in the spec."
        )
        self.preflight.refuse(CHECK, Reason.NIC_RESOURCE_UNAVAILABLE, message, self.recipe.category)


def _spread(total: int, resources: Mapping[str, int]) -> dict[str, int]:
    each, extra = divmod(total, len(resources))
    shares = {name: each + (at < extra) for at, name in enumerate(resources)}
    return {name: number for name, number in shares.items() if number}


def _amounts(resources: Mapping[str, int]) -> str:
    return listing((f"{name}: {number}" for name, number in resources.items()), 16)


def accept_fabric(
    asked: str | None, accepted: Sequence[str], site: Site, preflight: Preflight
) -> bool:
    if not asked or not accepted or asked in accepted:
        return True
    message = f"spec.fabric is {asked}, and {site.architecture} on {site.platform} offers "
    message += f"{listing(accepted)}. Correct spec.fabric, or remove it."
    preflight.refuse(CHECK, Reason.FABRIC_VALIDATION_FAILED, message)
    return False


async def detect_fabric(
    asked: str | None,
    accepted: Sequence[str],
    nodes: Sequence[Node],
    reader: ClusterReader,
    preflight: Preflight,
) -> str | None:
    """Returns the fabric. Only EFA, and RoCE where it is the alternative, can be detected."""
    shown = {"efa": {node.name for node in nodes if node.count(EFA) or _shows(node, "efa")}}
    if asked != "efa" and {"efa", "roce"} <= set(accepted):
        try:
            await reader.may_list(kinds.RESOURCE_SLICE)
            shown["roce"] = {node.name for node in nodes if _shows(node, "roce")}
        except Forbidden as error:
            message = f"ResourceSlices cannot be listed, so RoCE devices cannot be seen: {error}."
            if asked and not reader.preview:
                message += " Allow the controller to list them."
                preflight.refuse(CHECK, Reason.FABRIC_VALIDATION_FAILED, message)
            else:
                preflight.note(message, "FabricDetection")

    if asked in shown and (lacking := {node.name for node in nodes} - shown[asked]):
        sign = f"allocatable {EFA}" if asked == "efa" else "RoCE device in a ResourceSlice"
        message = f"spec.fabric is {asked}, and there is no {sign} on {listing(lacking)}."
        advice = "Install its driver there, or correct spec.fabric."
        preflight.refuse(CHECK, Reason.FABRIC_VALIDATION_FAILED, f"{message} {advice}")
    if asked or "roce" not in shown:
        return asked or next(iter(accepted), None)

    present = [fabric for fabric, names in shown.items() if names]
    if len(present) == 1 and len(shown[present[0]]) == len(nodes):
        return present[0]
    if present:
        counts = listing(f"{fabric} on {len(names)}" for fabric, names in shown.items())
        message = f"Of {len(nodes)} nodes, found {counts}. Using {accepted[0]}; set spec.fabric."
        preflight.note(message, "FabricDetection")
    return accepted[0]


def _shows(node: Node, fabric: str) -> bool:
    return any(device.matches(*_AWS_DEVICES[fabric]) for device in node.devices)
