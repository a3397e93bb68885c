"""Finds the NetworkAttachmentDefinition (NAD) that gives pods their RDMA network."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from nvcre.api import kinds
from nvcre.api.base import Object
from nvcre.api.conditions import ConditionType, Reason
from nvcre.api.errors import Forbidden, NotFound
from nvcre.api.names import NETWORK_RESOURCE
from nvcre.api.options import NetworkAttachment
from nvcre.api.text import listing
from nvcre.controller.admission.findings import Findings
from nvcre.controller.admission.survey import Survey

CHECK = ConditionType.NETWORK_READY
PREVIEW_NETWORK = "network-operator/sriov-net"
"""Stands in where a preview cannot look. The controller never uses it."""
_LOOK_ALIKE = "k8s.cni.cncf.io/resourceName"


class NoNetwork(Exception):
    """Detection failed for good. Remedies come first in the text, as an Event keeps 1 KiB."""


@dataclass(frozen=True)
class Detected:
    network: str
    resource: str
    skipped: Sequence[str] = ()

    @property
    def choice(self) -> str | None:
        """What was passed over, if anything."""
        if not self.skipped:
            return None
        return (
            f"Using {self.network} for {self.resource}, the first of several equivalent "
            f"NetworkAttachmentDefinitions; skipped {listing(self.skipped)}."
        )


def sought(resource: str) -> str:
    return f"{NETWORK_RESOURCE}: {resource}"


async def detect(survey: Survey, namespace: str, resource: str) -> Detected:
    """Raises NoNetwork, or a transient error: an error is never taken for an empty list."""
    try:
        return choose(await survey.all(kinds.NAD), namespace, resource)
    except NotFound:
        raise NoNetwork(
            f"The cluster does not serve {kinds.NAD.api_version} (is Multus installed?), so the "
            f"request for {resource} has no network. {_ways_forward(resource)}"
        ) from None
    except Forbidden as error:
        if survey.preview:
            raise
        raise NoNetwork(
            f"NetworkAttachmentDefinitions cannot be listed: {error}. The controller needs get and "
            f"list on {kinds.NAD.resource} in all namespaces. Restore that grant, or name the "
            "networks with networkAttachments."
        ) from None


def choose(nads: Sequence[Object], namespace: str, resource: str) -> Detected:
    matches = [nad for nad in nads if _annotation(nad, NETWORK_RESOURCE) == resource]
    if not matches:
        raise NoNetwork(_no_match(nads, resource))

    local = [nad for nad in matches if nad["metadata"]["namespace"] == namespace]
    configs = {_name(nad): _config(nad) for nad in local or matches}
    first, *others = sorted(configs)
    if others and (configs[first] is None or any(configs[o] != configs[first] for o in others)):
        raise NoNetwork(_differ(configs, resource, namespace if local else None))
    if problem := _unreadable(next(nad for nad in matches if _name(nad) == first)):
        raise NoNetwork(f"The NetworkAttachmentDefinition {first} {problem}.")
    return Detected(first, resource, others)


async def check_attachments(
    attachments: Sequence[NetworkAttachment], namespace: str, survey: Survey, findings: Findings
) -> None:
    for attachment in attachments:
        where, _, name = attachment.network.rpartition("/")
        full = f"{where or namespace}/{name}"
        with findings.checking(CHECK, f"the NetworkAttachmentDefinition {full}"):
            nad = await survey.get(kinds.NAD, name, where or namespace)
            if nad is None:
                problem = "does not exist. Create it, or correct the entry"
            elif _annotation(nad, NETWORK_RESOURCE) != attachment.resource_name:
                problem = (
                    f"{_declares(nad)}, and the entry needs {sought(attachment.resource_name)}. "
                    "Correct one of them"
                )
            elif not (problem := _unreadable(nad)):
                continue
            message = f"networkAttachments names the NetworkAttachmentDefinition {full}, which"
            findings.refuse(CHECK, Reason.NETWORK_ATTACHMENT_INVALID, f"{message} {problem}.")


def _name(nad: Object) -> str:
    return f"{nad['metadata']['namespace']}/{nad['metadata']['name']}"


def _annotation(nad: Object, key: str) -> str | None:
    value: str | None = (nad["metadata"].get("annotations") or {}).get(key)
    return value


def _config(nad: Object) -> dict[str, str] | None:
    """Each top-level value but the name, in a form where 1 equals 1.0 and differs from true."""
    try:
        config = json.loads(nad["spec"]["config"], parse_int=float, parse_constant=int)
        return {key: json.dumps(v, sort_keys=True) for key, v in config.items() if key != "name"}
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        return None


def _unreadable(nad: Object) -> str:
    """Why Multus would fail every pod. Without a config, it reads a file on the node."""
    text = (nad.get("spec") or {}).get("config")
    if not text or _config(nad) is not None:
        return ""
    cause = "it is not an object"
    try:
        json.loads(text, parse_constant=int)
    except (TypeError, ValueError, RecursionError) as error:
        cause = str(error)
    return f"has a spec.config that is not JSON ({cause}), so no pod could attach it. Correct it"


def _declares(nad: Object) -> str:
    if resource := _annotation(nad, NETWORK_RESOURCE):
        return f"declares {resource}"
    if resource := _annotation(nad, _LOOK_ALIKE):
        return f"has {resource} under the look-alike key {_LOOK_ALIKE}, which Multus ignores"
    return "declares no resource"


def _ways_forward(resource: str) -> str:
    return (
        f"Either (a) create a NetworkAttachmentDefinition annotated {sought(resource)}, (b) name "
        "the networks with networkAttachments, or (c) set mlnxPerNode: 0, which certifies without "
        "RDMA NICs unless rdmaDeviceAccess: hostPath is also set and the nodes expose "
        "/dev/infiniband without a device plugin."
    )


def _no_match(nads: Sequence[Object], resource: str) -> str:
    problem = f"No NetworkAttachmentDefinition in any namespace is annotated {sought(resource)}"
    if not nads:
        return f"{problem}; the cluster has none at all. {_ways_forward(resource)}"
    found = listing(f"{_name(nad)} ({_declares(nad)})" for nad in nads)
    return (
        f"{problem}. {_ways_forward(resource)} If the NICs are offered under another resource, "
        f"set nicResourceName to it. Found: {found}."
    )


def _differ(configs: dict[str, dict[str, str] | None], resource: str, local: str | None) -> str:
    parsed = [config for config in configs.values() if config is not None]
    keys = {key for config in parsed for key in config}
    differing = [key for key in keys if len({config.get(key) for config in parsed}) > 1]
    unreadable = [name for name, config in configs.items() if config is None]
    scope = f"in the Certification's namespace {local}" if local else "across namespaces"
    sentences = [
        f"{len(configs)} NetworkAttachmentDefinitions declare {resource} {scope}, and their "
        "spec.config is not the same. Choose with networkAttachments, or remove the unwanted ones."
    ]
    if PREVIEW_NETWORK in configs:
        sentences.append(f"Delete {PREVIEW_NETWORK} if it is a leftover or a hand-made workaround.")
    sentences.append(f"Candidates: {listing(configs)}.")
    if differing:
        sentences.append(f"Keys that differ: {listing(differing)}.")
    if unreadable:
        sentences.append(f"No JSON object in spec.config to compare: {listing(unreadable)}.")
    return " ".join(sentences)
