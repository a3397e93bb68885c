"""Whether `dcgmHost` reaches a host engine on each node's own GPUs."""

import re
from collections.abc import Iterable

from nvcre.api import kinds
from nvcre.api.base import Object
from nvcre.api.conditions import ConditionType, Reason
from nvcre.api.reasons import ExclusionReason
from nvcre.api.text import listing
from nvcre.controller.admission.findings import Findings
from nvcre.controller.admission.survey import Survey
from nvcre.controller.model.records import Exclusion

CHECK = ConditionType.DCGM_READY
NO_ENGINE = ExclusionReason.NO_DCGM_HOST_ENGINE
_SERVICE = re.compile(r"([a-z][-a-z0-9]*)(?:\.([-a-z0-9]+)(\.svc(?:\..+)?)?)?")
_DEFAULT_PORT = 5555


async def nodes_without_engine(
    address: str, nodes: Iterable[str], namespace: str, survey: Survey, findings: Findings
) -> dict[str, Exclusion]:
    host, _, port = address.lower().partition(":")
    with findings.checking(CHECK, f"the Service behind dcgmHost {address}"):
        match = None if host == "localhost" else _SERVICE.fullmatch(host)
        name, where = (match[1], match[2] or namespace) if match else ("", "")
        service = await survey.get(kinds.SERVICE, name, where) if match else None
        if service is None and not (match and match[3]):
            message = f"Not checked: dcgmHost {address} is not a Service. It must reach the host"
            findings.remark(CHECK, Reason.NOT_CHECKED, f"{message} engine of each pod's own node.")
        elif problem := _problem(service, int(port or _DEFAULT_PORT)):
            message = f"The Service {where}/{name} of dcgmHost {address} {problem}."
            findings.refuse(CHECK, Reason.DCGM_UNAVAILABLE, message)
        else:
            served = await _served_nodes(name, where, survey)
            absence = Exclusion(
                reason=NO_ENGINE,
                message=f"has no ready endpoint of the Service {where}/{name}; start its DCGM pod",
            )
            return {node: absence for node in nodes if node not in served}
    return {}


def _problem(service: Object | None, port: int) -> str | None:
    if service is None:
        return "does not exist. Install the GPU Operator with dcgm.enabled=true, or set dcgmHost"
    spec = service["spec"]
    policy = "headless" if spec.get("clusterIP") == "None" else spec.get("internalTrafficPolicy")
    if policy != "Local":
        return (
            f"routes to any node ({policy or spec.get('type')}), so one node would be blamed for "
            "another's GPUs. Give it a cluster IP and internalTrafficPolicy: Local"
        )
    ports = [str(entry["port"]) for entry in spec.get("ports", [])]
    if str(port) not in ports:
        return f"has port {listing(ports)}, not {port}. Correct dcgmHost"
    return None


async def _served_nodes(name: str, namespace: str, survey: Survey) -> set[str]:
    slices = await survey.all(kinds.ENDPOINT_SLICE, namespace, f"kubernetes.io/service-name={name}")
    return {
        endpoint.get("nodeName", "")
        for item in slices
        for endpoint in item.get("endpoints") or []
        if endpoint.get("conditions", {}).get("ready", True)
    }
