#!/usr/bin/python3
"""Stands in for NVIDIA's DRA driver: makes the claim template that each ComputeDomain names.

The claims ask for no device, so the scheduler and the kubelet handle them without a plugin.
"""

import json
import os
import ssl
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def ask(path: str, body: object = None) -> Any:
    token = (ACCOUNT / "token").read_text()
    request = Request(
        f"https://{os.environ['KUBERNETES_SERVICE_HOST']}/apis/{path}",
        json.dumps(body).encode() if body else None,
        {"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
    )
    return urlopen(request, context=ssl.create_default_context(cafile=ACCOUNT / "ca.crt"))


def make_template(domain: dict[str, Any]) -> None:
    owner = {key: domain[key] for key in ("apiVersion", "kind")}
    owner |= {key: domain["metadata"][key] for key in ("name", "uid")}
    name = domain["spec"]["channel"]["resourceClaimTemplate"]["name"]
    template = {"metadata": {"name": name, "ownerReferences": [owner]}, "spec": {"spec": {}}}
    namespace = domain["metadata"]["namespace"]
    try:
        ask(f"resource.k8s.io/v1/namespaces/{namespace}/resourceclaimtemplates", template).close()
    except HTTPError as refusal:
        print(name, refusal, flush=True)  # Each new watch repeats the domains that exist.


def main() -> None:
    while True:
        with ask("resource.nvidia.com/v1beta1/computedomains?watch=true") as events:
            for event in map(json.loads, events):
                if event["type"] == "ADDED":
                    make_template(event["object"])


if __name__ == "__main__":
    main()
