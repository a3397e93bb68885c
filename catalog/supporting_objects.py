"""The objects that a Workflow's pods rely on, and that Argo does not make."""

import json
from base64 import b64encode
from functools import cache
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from nvcre.api import kinds, names
from nvcre.api.base import Object
from nvcre.api.kinds import Kind
from nvcre.api.recipe import Claim, Recipe
from nvcre.catalog import placement
from nvcre.catalog.batch import WorkflowInput
from nvcre.checks import check_of


def new_object(
    kind: Kind, name: str, recipe: Recipe, batch: WorkflowInput, **body: object
) -> Object:
    metadata = {"name": name, "namespace": batch.namespace, "labels": batch.labels_for(recipe)}
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, **body}


def supporting_objects(recipe: Recipe, batch: WorkflowInput) -> list[Object]:
    found: list[tuple[Kind, str, Object]] = [
        (kinds.CONFIG_MAP, batch.name, {"immutable": True, "data": files_of(recipe)})
    ]
    if recipe.launch != "pod":
        # Pods look each other up before they are ready.
        selector = {names.WORKFLOW: batch.name}
        headless = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector}
        found.append((kinds.SERVICE, batch.name, {"spec": headless}))
    if recipe.launch == "mpi":
        found.append((kinds.SECRET, batch.name, {"immutable": True, "type": "Opaque"}))

    for name, claim in recipe.claims.items():
        requests = [{"name": name, "exactly": _request(claim, recipe)}]
        # By these labels, nvcre tells the claims of its own pods from those of other people.
        spec: Object = {
            "metadata": {"labels": batch.labels_for(recipe)},
            "spec": {"devices": {"requests": requests}},
        }
        found.append((kinds.CLAIM_TEMPLATE, batch.claim_template(name), {"spec": spec}))

    for index, group in enumerate(batch.groups):
        if recipe.compute_domain:
            name = batch.group_name(index)
            channel = {"resourceClaimTemplate": {"name": name}}
            spec = {"numNodes": len(group), "channel": channel}
            found.append((kinds.COMPUTE_DOMAIN, name, {"spec": spec}))
        if recipe.storage:
            size = {"requests": {"storage": recipe.storage.size}}
            spec = {"accessModes": ["ReadWriteMany"], "resources": size}
            if recipe.storage.class_name:
                spec["storageClassName"] = recipe.storage.class_name
            found.append((kinds.VOLUME_CLAIM, batch.volume_name(index), {"spec": spec}))
    return [new_object(kind, name, recipe, batch, **body) for kind, name, body in found]


def _request(claim: Claim, recipe: Recipe) -> Object:
    """Asks for an exact count, as `allocationMode: All` would run with a device missing."""
    request: Object = {"deviceClassName": claim.device_class, "count": claim.count}
    if claim.attributes:
        terms = (_term(str(claim.driver), *each) for each in claim.attributes.items())
        request["selectors"] = [{"cel": {"expression": " && ".join(terms)}}]
    if tolerations := placement.device_tolerations(claim, recipe.tolerations):
        request["tolerations"] = tolerations
    return request


def _term(driver: str, attribute: str, value: str) -> str:
    """Returns a test in CEL. It is guarded, as a missing attribute would fail the whole claim."""
    domain, _, name = attribute.rpartition("/")
    path = f"device.attributes[{json.dumps(domain or driver)}].{name}"
    if value.endswith("*"):
        return f"has({path}) && {path}.startsWith({json.dumps(value[:-1])})"
    return f"has({path}) && {path} == {value if value in ('true', 'false') else json.dumps(value)}"


def with_ssh_key(secret: Object) -> Object:
    """Returns the Secret with a new key pair. It is ECDSA, as sshd in FIPS mode refuses Ed25519.

    `supporting_objects` leaves the Secret empty, so that no preview can print a key.
    """
    key = ec.generate_private_key(ec.SECP256R1())
    files = {
        "key": key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()),
        "key.pub": key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH) + b"\n",
    }
    return secret | {"data": {name: b64encode(data).decode() for name, data in files.items()}}


def files_of(recipe: Recipe) -> dict[str, str]:
    check, scripts = check_of(recipe), ["run.sh", "common.sh"]
    if recipe.launch == "mpi":
        scripts += ["launcher.sh", "worker.sh", "ready.sh", "rsh.py"]
    if check.uses_nccl and not check.per_rail:
        scripts.append("host.sh")
    if recipe.secret_env:
        scripts.append("secrets.sh")
    paths = [*(Path(__file__).with_name("scripts") / name for name in scripts), *check.files]
    files = {path.name: _text(path) for path in paths}
    files["setup.sh"] = "".join(f"{line}\n" for line in recipe.setup)
    return files | ({"topo.xml": recipe.topology_xml} if recipe.topology_xml else {})


@cache
def _text(path: Path) -> str:
    return path.read_text()
