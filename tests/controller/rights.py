"""The chart's roles, and a record of which of their grants the controller has used."""

import json
import re
import subprocess
from functools import cache
from pathlib import Path

import yaml

from sandbox import tools

HOME = "nvcre-under-test"
_RUNS = "run-namespace"
_KINDS = ("ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")
_VERBS = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete", "WATCH": "watch"}
_PATH = re.compile(
    r"/(?:api|apis/([^/]+))/[^/]+(?:/namespaces/[^/]+)?/([^/]+)(?:/([^/]+))?(?:/([^/]+))?"
)

used = set()


def note(method, path):
    if match := _PATH.fullmatch(path):
        group, resource, name, subresource = match.groups()
        verb = _VERBS.get(method, "get" if name else "list")
        used.add((group or "", f"{resource}/{subresource}" if subresource else resource, verb))


@cache
def _rendered():
    chart = Path(__file__).parents[2] / "helm" / "nvcre"
    command = [tools.helm(), "template", "tested", chart, "--namespace", HOME, "--no-hooks"]
    command += ["--set", f"rbac.runNamespaces={{{_RUNS}}}", "--set", "nodeMarks.enabled=true"]
    command += ["--set", "policies.enabled=true"]
    text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return [item for item in yaml.safe_load_all(text) if item and item["kind"] in _KINDS]


def install(cluster):
    """Returns a kubeconfig with the controller's rights."""
    cluster.create_namespace(HOME)
    for item in _rendered():
        if item["metadata"].get("namespace") != _RUNS:
            cluster.api.apply(item)
    return cluster.kubeconfig_for(HOME, _account())


def enable(cluster, namespace):
    """As adding the namespace to `rbac.runNamespaces` does."""
    cluster.create_namespace(namespace)
    for item in _rendered():
        if item["metadata"].get("namespace") == _RUNS:
            cluster.api.apply(json.loads(json.dumps(item).replace(_RUNS, namespace)))


def granted():
    """What the controller's ServiceAccount may do, wherever."""
    bound = {
        (item["roleRef"]["kind"], item["roleRef"]["name"])
        for item in _rendered()
        if any(subject["name"] == _account() for subject in item.get("subjects", []))
    }
    return {
        (group, resource, verb)
        for item in _rendered()
        if (item["kind"], item["metadata"]["name"]) in bound
        for rule in item["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def _account():
    (name,) = (
        item["metadata"]["name"]
        for item in _rendered()
        if item["kind"] == "ServiceAccount" and item["metadata"]["namespace"] == HOME
    )
    return name
