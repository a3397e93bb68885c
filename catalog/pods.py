"""Builds each role's pod and its command lines, in the shape of an Argo template."""

import json
from collections.abc import Mapping, Sequence

from nvcre.api import names
from nvcre.api.base import Object
from nvcre.api.names import Role
from nvcre.api.recipe import Mount, Recipe
from nvcre.catalog import placement
from nvcre.catalog.batch import Place, WorkflowInput
from nvcre.catalog.placement import JUDGE, LAUNCHER
from nvcre.checks import check_of
from nvcre.checks.check import WORKSPACE, as_args

SCRIPTS = "/nvcre/scripts"
KEYS = "/nvcre/keys"
RUN = "/nvcre/run"
PIPE = f"{RUN}/pipe"
CHANNEL = "compute-domain-channel"

_TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount"
_ROOT = {"runAsUser": 0, "runAsNonRoot": False}
_UNPRIVILEGED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "readOnlyRootFilesystem": True,
    "runAsNonRoot": True,
    "runAsUser": 65532,
    "seccompProfile": {"type": "RuntimeDefault"},
}
_WORKLOAD_EXIT = f"/var/run/argo/ctr/{names.WORKLOAD}/exitcode"
_WHILE_WORKLOAD_LIVES = {
    "exec": {
        "command": [
            "python3",
            "-Sc",
            f"import os, sys; sys.exit(os.path.exists('{_WORKLOAD_EXIT}'))",
        ]
    },
    "periodSeconds": 10,
    "timeoutSeconds": 60,
    "failureThreshold": 4,
}
"""A liveness probe that ends the judge if Argo's executor could not start the workload."""


class _Volumes:
    """Collects a pod's volumes as its containers mount them."""

    def __init__(self) -> None:
        self.sources: dict[str, Object] = {}

    def mount(self, name: str, path: str, source: Object, read_only: bool = False) -> Object:
        self.sources[name] = {"name": name, **source}
        return {"name": name, "mountPath": path} | ({"readOnly": True} if read_only else {})

    def of_catalog(self, mounts: Mapping[str, Mount]) -> list[Object]:
        return [self._of_catalog(path, mount) for path, mount in mounts.items()]

    def _of_catalog(self, path: str, mount: Mount) -> Object:
        name, source = f"empty-{names.digest(path)}", dict[str, Object](emptyDir={})
        if mount.host_path:
            name = f"host-{names.digest(mount.host_path)}"
            source = {"hostPath": {"path": mount.host_path, "type": "Directory"}}
        elif mount.claim:
            name = f"claim-{names.digest(mount.claim)}"
            source = {"persistentVolumeClaim": {"claimName": mount.claim}}
        return self.mount(name, path, source, mount.read_only)

    def no_token(self) -> Object:
        """Hides the ServiceAccount's token from a container. Only Argo's executor needs it."""
        return self.mount("no-token", _TOKEN, {"emptyDir": {}}, read_only=True)

    def common(self) -> list[Object]:
        # Not a tmpfs: that is sticky, so Linux would refuse root a pipe that another user owns.
        return [self.mount("run", RUN, {"emptyDir": {}}), self.no_token()]


def roles(recipe: Recipe) -> list[Role]:
    return [Role.WORKER, Role.LAUNCHER] if recipe.launch == "mpi" else [Role.TEST]


def describe(recipe: Recipe, batch: WorkflowInput, role: Role, place: Place) -> Object:
    """Returns the role's template, with `podSpecPatch` still an object rather than JSON."""
    volumes = _Volumes()
    workload = _workload(recipe, batch, role, place, volumes)
    services = [] if role is Role.LAUNCHER else _services(recipe, volumes)
    if role is Role.WORKER:
        containers: Object = {"daemon": True, "container": workload}
        containers["initContainers"] = services or None
    else:
        pipe = {"name": "pipe", **_judge(recipe, ["--make-pipe", PIPE], volumes)}
        judge = _judge(recipe, _judge_args(recipe, batch, place), volumes)
        containers = {
            "initContainers": [pipe, *services],
            "container": judge | {"livenessProbe": _WHILE_WORKLOAD_LIVES},
            "sidecars": [{"name": names.WORKLOAD, **workload}],
        }

    pinned = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [place.node]}]}
    return {
        "metadata": _metadata(recipe, batch, role, place),
        "affinity": {
            "nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [pinned]}
            }
        },
        "tolerations": recipe.tolerations,
        "schedulerName": recipe.scheduler_name,
        "priorityClassName": recipe.priority_class_name,
        "podSpecPatch": _patch(recipe, batch, role, place),
        **containers,
        "volumes": list(volumes.sources.values()),
    }


def puller(recipes: Sequence[Recipe], images: Sequence[str]) -> Object:
    """Returns the spec of a pod that ends as soon as its node has pulled these images."""
    secrets = dict.fromkeys(name for recipe in recipes for name in recipe.pull_secrets)
    little = {"cpu": "10m", "memory": "32Mi"}
    return {
        "restartPolicy": "Never",
        "serviceAccountName": names.RUNNER,
        "automountServiceAccountToken": False,
        "imagePullSecrets": [{"name": name} for name in secrets],
        "tolerations": recipes[0].tolerations,
        "containers": [
            {
                "name": f"image-{number}" if number else names.MAIN,
                "image": image,
                "command": ["true"],
                "resources": {"requests": little, "limits": little | {"cpu": "500m"}},
                "securityContext": _UNPRIVILEGED,
            }
            for number, image in enumerate(images)
        ],
    }


def _literal(text: str) -> str:
    """Escapes `$`, since the kubelet would expand `$(NAME)`. It turns `$$` back into `$`."""
    return text.replace("$", "$$")


def _literals(words: list[str]) -> list[str]:
    return [_literal(word) for word in words]


def _env(values: dict[str, str]) -> list[Object]:
    return [{"name": name, "value": _literal(value)} for name, value in values.items()]


def _secret_env(recipe: Recipe) -> list[Object]:
    """Returns the variables that refer to Secrets, and one that names them for secrets.sh."""
    if not (secrets := recipe.secret_env):
        return []
    found = [{"name": n, "valueFrom": {"secretKeyRef": key.wire()}} for n, key in secrets.items()]
    return [*found, *_env({"NVCRE_SECRETS": " ".join(secrets)})]


def _metadata(recipe: Recipe, batch: WorkflowInput, role: Role, place: Place) -> Object:
    labels = {
        **recipe.labels,
        **batch.labels_for(recipe),
        names.JOB: batch.group_name(place.group),
        names.ROLE: role.value,
        names.GROUP_INDEX: place.group,
        names.RANK: place.rank,
    }
    annotations = {} if role is Role.LAUNCHER else dict(recipe.annotations)
    if recipe.network_resource and role is not Role.LAUNCHER:
        if not batch.network:
            raise ValueError(f"{recipe.category} requests NICs, and was given no network for them")
        annotations[names.NETWORKS] = ",".join([batch.network] * recipe.nics_per_node)
    if recipe.pod_groups and role is Role.LAUNCHER:
        # A launcher is not queued, or its workers would hold their GPUs while it waited.
        del labels[placement.KUEUE_QUEUE]
    elif recipe.pod_groups and recipe.launch != "pod":
        of_group, about_group = placement.pod_group(batch.group_name(place.group), place.nodes)
        labels, annotations = labels | of_group, annotations | about_group
    return {"labels": labels, "annotations": annotations or None}


def _claims(recipe: Recipe, batch: WorkflowInput, place: Place) -> dict[str, str]:
    """Returns the name of each claim's template."""
    templates = {name: batch.claim_template(name) for name in recipe.claims}
    return templates | ({CHANNEL: batch.group_name(place.group)} if recipe.compute_domain else {})


def _patch(recipe: Recipe, batch: WorkflowInput, role: Role, place: Place) -> Object:
    """Returns the fields that a template lacks, and clears a site's default node selector."""
    patch: Object = {"nodeSelector": None}
    if recipe.host_network:
        patch |= {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"}
    else:
        # If the launcher had a worker's host name, mpirun would start that worker's ranks in it.
        host = role.value if role is Role.LAUNCHER else place.rank
        patch |= {"hostname": f"g{place.group}-{host}", "subdomain": batch.name}
    if role is not Role.LAUNCHER and recipe.runtime_class_name:
        patch["runtimeClassName"] = recipe.runtime_class_name
    if role is not Role.LAUNCHER and (claims := _claims(recipe, batch, place)):
        patch["resourceClaims"] = [
            {"name": name, "resourceClaimTemplateName": template}
            for name, template in claims.items()
        ]
    return patch


def _judge(recipe: Recipe, args: list[str], volumes: _Volumes) -> Object:
    return {
        "image": recipe.judge_image,
        "command": _literals(["python3", "-m", "nvcre.judge", *args]),
        "resources": JUDGE,
        "securityContext": _UNPRIVILEGED,
        "volumeMounts": volumes.common(),
    }


def _workload(
    recipe: Recipe, batch: WorkflowInput, role: Role, place: Place, volumes: _Volumes
) -> Object:
    """Returns the container that runs the workload's image."""
    scripts = {"configMap": {"name": batch.name, "defaultMode": 0o555}}
    mounts = [volumes.mount("scripts", SCRIPTS, scripts, read_only=True), *volumes.common()]
    if recipe.launch == "mpi":
        keys = {"secret": {"secretName": batch.name, "defaultMode": 0o400}}
        mounts.append(volumes.mount("keys", KEYS, keys, read_only=True))

    if role is Role.WORKER:
        container: Object = {
            "command": ["/bin/bash", f"{SCRIPTS}/worker.sh"],
            # The probe has to succeed only once, and a busy node must not make it fail later.
            "readinessProbe": {
                "exec": {"command": ["/bin/bash", f"{SCRIPTS}/ready.sh"]},
                "periodSeconds": 3,
                "timeoutSeconds": 15,
                "failureThreshold": 1000,
            },
        }
    else:
        args, env = _tool_command(recipe, batch, place)
        command = ["/bin/bash", f"{SCRIPTS}/run.sh"]
        variables = [*_env(env), *_secret_env(recipe)]
        container = {"command": command, "args": _literals(args), "env": variables or None}

    if role is Role.LAUNCHER:
        container |= {"resources": LAUNCHER, "securityContext": _ROOT}
    else:
        claims = [{"name": name} for name in _claims(recipe, batch, place)]
        container["resources"] = recipe.resources | {"claims": claims or None}
        container["securityContext"] = _security(recipe, role)
        mounts += _gpu_mounts(recipe, batch, place, volumes)
    return {"image": recipe.image, **container, "volumeMounts": mounts}


def _security(recipe: Recipe, role: Role) -> Object:
    # sshd needs SYS_CHROOT, which CRI-O does not grant by default.
    added = [*recipe.capabilities, *(["SYS_CHROOT"] if role is Role.WORKER else [])]
    context: Object = {"privileged": recipe.privileged}
    if added:
        context["capabilities"] = {"add": added}
    if recipe.launch == "torchrun":
        context["seccompProfile"] = {"type": "RuntimeDefault"}
    return context | (_ROOT if role is Role.WORKER else {})


def _gpu_mounts(
    recipe: Recipe, batch: WorkflowInput, place: Place, volumes: _Volumes
) -> list[Object]:
    memory = {"emptyDir": {"medium": "Memory"}}
    mounts = [volumes.mount("shm", "/dev/shm", memory), *volumes.of_catalog(recipe.mounts)]
    if recipe.topology_xml:
        source = {"name": batch.name, "items": [{"key": "topo.xml", "path": "topo.xml"}]}
        mounts.append(volumes.mount("topology", "/etc/nccl", {"configMap": source}, True))
    if recipe.launch == "torchrun" and not check_of(recipe).per_rail:
        claim = {"persistentVolumeClaim": {"claimName": place.volume}}
        mounts.append(volumes.mount("workspace", WORKSPACE, claim if recipe.storage else memory))
    return mounts


def _services(recipe: Recipe, volumes: _Volumes) -> list[Object]:
    """Returns native sidecars, which Kubernetes starts before the test and stops after it."""
    return [
        {
            "name": name,
            "image": sidecar.image,
            "restartPolicy": "Always",
            "command": _literals(sidecar.command),
            "env": _env(sidecar.env),
            "securityContext": {"capabilities": {"add": sidecar.capabilities}},
            "volumeMounts": [*volumes.of_catalog(sidecar.mounts), volumes.no_token()],
        }
        for name, sidecar in recipe.sidecars.items()
    ]


def _judge_args(recipe: Recipe, batch: WorkflowInput, place: Place) -> list[str]:
    expected = recipe.expectation
    changes: Object = {}
    if batch.probe:
        # Thresholds were set for another algorithm or network, so a probe is held to the floor.
        changes = {
            "thresholds": {},
            "waivers": expected.thresholds if expected.speed_floors else {},
        }
        if expected.multi_node_nvlink and recipe.probe.env.get("NCCL_MNNVL_ENABLE") == "0":
            changes["multi_node_nvlink"] = False
    if recipe.launch != "pod" and all(len(group) == 1 for group in batch.groups):
        changes["require_rdma"] = False
    expect = json.dumps(expected.model_copy(update=changes).wire(), separators=(",", ":"))
    rank = ["--node-rank", place.rank] if recipe.launch == "torchrun" else []
    return ["--expect", expect, "--nodes", place.nodes, *rank, *_pairs(place), "--pipe", PIPE]


def _pairs(place: Place) -> list[str]:
    return ["--pairs", place.pairs] if place.pairs else []


def _tool_command(
    recipe: Recipe, batch: WorkflowInput, place: Place
) -> tuple[list[str], dict[str, str]]:
    """Returns the tool's whole command line, and its container's variables."""
    process = recipe.probe if batch.probe else recipe.process
    if recipe.launch == "pod":
        return process.argv, process.env

    if check_of(recipe).per_rail:
        # torchrun would wait for every pod of the group, and end them all if one failed.
        own = {"--rank": place.rank, "--address": f"g{place.group}-%.{batch.name}:29500"}
        return ["python3", *process.argv, *as_args(own), *_pairs(place)], process.env

    if recipe.launch == "torchrun":
        rendezvous = {
            "--nnodes": place.nodes,
            "--nproc-per-node": str(recipe.gpus_per_node),
            "--node-rank": place.rank,
            "--master-addr": f"g{place.group}-0.{batch.name}",
            "--master-port": "29500",
        }
        size = ["--global-batch-size", place.global_batch] if recipe.batch_per_node else []
        return ["torchrun", *as_args(rendezvous), *process.argv, *size], process.env

    hosts = ["--hostfile", f"{RUN}/hostfile", "--mca", "plm_rsh_args", f"-F {RUN}/ssh_config"]
    hosts += ["--mca", "orte_keep_fqdn_hostnames", "true"]
    # Ranks start under sshd, which passes on none of the container's variables.
    exports = [*(f"{name}={value}" for name, value in process.env.items()), *recipe.forwarded]
    args = [*recipe.mpirun, *hosts, *(word for export in exports for word in ("-x", export))]
    group = {
        "NVCRE_GROUP": place.group,
        "NVCRE_NODES": place.nodes,
        "NVCRE_SERVICE": batch.name,
        "NVCRE_SLOTS": str(recipe.gpus_per_node),
    }
    return [*args, *process.argv], group
