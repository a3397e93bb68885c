"""The real helm, on the chart in this checkout."""

import json
import subprocess
from functools import cache
from pathlib import Path

import yaml

from sandbox import tools

ROOT = Path(__file__).parents[2]
CHART = ROOT / "helm" / "nvcre"
SITE_TEST = {
    "kind": "Category",
    "name": "site/hello",
    "description": "Says hello",
    "launch": "pod",
    "tool": "command",
    "image": "example.com/hello:1",
    "command": ["echo", "hello"],
    "passLine": "hello",
}
EVERYTHING = {
    "imagePullSecrets": ["one", {"name": "two"}],
    "mirrors": {"nvcr.io/": "example.com/nvcr/", "nvcre": "example.com/nvcre"},
    "argo": {"instanceID": "gpu"},
    "nodeMarks": {"enabled": True, "limitPercent": 25},
    "catalog": {"hello": SITE_TEST},
    "apiServer": {"host": "api.example.com"},
    "replicas": 2,
    "podDisruptionBudget": {"enabled": True},
    "podLabels": {"team": "gpu"},
    "podAnnotations": {"note": 'a: "b"\n{{ c }}'},
    "metrics": {"dashboard": {"enabled": True}},
}


def template(values, namespace="home"):
    command = [tools.helm(), "template", "nvcre", CHART, f"--namespace={namespace}", "--values=-"]
    return subprocess.run(
        command,
        input=json.dumps(values, ensure_ascii=False),
        capture_output=True,
        text=True,
        env={},
    )


@cache
def _objects(values, namespace):
    result = template(json.loads(values), namespace)
    assert result.returncode == 0, result.stderr
    return [item for item in yaml.load_all(result.stdout, yaml.CSafeLoader) if item]


def render(namespace="home", **values):
    return _objects(json.dumps(values), namespace)


def only(objects, kind, name=None):
    (found,) = (o for o in objects if o["kind"] == kind and name in (None, o["metadata"]["name"]))
    return found


def pod_specs(**values):
    """The controller's, then each hook's."""
    objects = render(**values)
    jobs = [item for item in objects if item["kind"] == "Job"]
    assert len(jobs) == 3
    return [item["spec"]["template"]["spec"] for item in (only(objects, "Deployment"), *jobs)]
