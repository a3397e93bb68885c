"""Builds the Argo Workflow of a batch. Only its node names and schedules grow with the batch."""

import json
from typing import Any

from hera.workflows import models

from nvcre.api import kinds, names
from nvcre.api.base import Object
from nvcre.api.names import Role
from nvcre.api.recipe import Recipe
from nvcre.catalog import pods
from nvcre.catalog.batch import Place, WorkflowInput
from nvcre.catalog.supporting_objects import new_object, supporting_objects

_UNLIMITED = 2**31 - 1
"""A field left empty would take a site's `workflowDefaults`, so each gets this harmless value."""
_EXECUTOR = "quay.io/argoproj/argoexec"


def build(recipe: Recipe, batch: WorkflowInput) -> list[Object]:
    """Returns the supporting objects, followed by the Workflow."""
    parameters = {"groups": ";".join(",".join(group) for group in batch.groups)}
    if recipe.storage:
        parameters["volumes"] = ",".join(map(batch.volume_name, range(len(batch.groups))))
    if batch.pairs:
        parameters["pairs"] = ";".join(map(",".join, batch.pairs))
    spec = models.WorkflowSpec(
        entrypoint="groups",
        arguments=_arguments(parameters),
        service_account_name=names.RUNNER,
        image_pull_secrets=[models.LocalObjectReference(name=n) for n in recipe.pull_secrets]
        or None,
        # The controller ends a group that runs too long, and deletes what it has recorded.
        active_deadline_seconds=_UNLIMITED,
        parallelism=_UNLIMITED,
        ttl_strategy=models.TTLStrategy(
            seconds_after_completion=_UNLIMITED,
            seconds_after_failure=_UNLIMITED,
            seconds_after_success=_UNLIMITED,
        ),
        pod_gc=models.PodGC(label_selector=models.LabelSelector(match_labels={names.ROLE: "none"})),
        templates=[*_loops(recipe, batch), *(_pod(recipe, batch, r) for r in pods.roles(recipe))],
    )
    for template in spec.templates or []:
        # A retry by Argo would run a group again without the ledger recording it.
        template.retry_strategy = models.RetryStrategy(limit=models.IntOrString("0"))
        # These too would come from a site's `templateDefaults`.
        if template.steps:
            template.parallelism, template.fail_fast = template.parallelism or _UNLIMITED, False
        else:
            template.active_deadline_seconds = models.IntOrString(_UNLIMITED)
            template.timeout = f"{_UNLIMITED}s"

    body = spec.model_dump(mode="json", by_alias=True, exclude_none=True)
    workflow = new_object(kinds.WORKFLOW, batch.name, recipe, batch, spec=body)
    instance = {names.ARGO_INSTANCE: recipe.argo_instance_id} if recipe.argo_instance_id else {}
    workflow["metadata"]["labels"] = recipe.labels | workflow["metadata"]["labels"] | instance
    return [*supporting_objects(recipe, batch), workflow]


def _arguments(values: dict[str, str]) -> models.Arguments:
    return models.Arguments(
        parameters=[models.Parameter(name=n, value=v) for n, v in values.items()]
    )


def _inputs(*parameters: str) -> models.Inputs:
    return models.Inputs(parameters=[models.Parameter(name=name) for name in parameters])


def _step(template: str, count: str | None, **values: str) -> models.ParallelSteps:
    loop = models.Sequence(count=models.IntOrString(count)) if count else None
    step = models.WorkflowStep(
        name=template,
        template=template,
        with_sequence=loop,
        arguments=_arguments(values),
        # Even with no retries allowed, Argo restarts steps that fail while a pod is still running.
        when="{{retries}} == 0",
    )
    return models.ParallelSteps([step])


def _members(group: str, parameter: str = "groups") -> str:
    """Returns an expression for a group's nodes. Argo would copy a loop's item into every pod."""
    return f"split(split(workflow.parameters.{parameter}, ';')[int({group})], ',')"


def _loops(recipe: Recipe, batch: WorkflowInput) -> list[models.Template]:
    count = str(len(batch.groups))
    # On the outer template the limit counts groups. Anywhere else it would count daemons.
    outer = models.Template(name="groups", parallelism=batch.max_concurrent or None)
    if recipe.launch == "pod":
        node = f"{{{{={_members('item')}[0]}}}}"
        outer.steps = [_step("test", count, group="{{item}}", rank="0", node=node, nodes="1")]
        return [outer]

    outer.steps = [
        _step("group", count, group="{{item}}", nodes=f"{{{{=len({_members('item')})}}}}")
    ]
    group, nodes = "{{inputs.parameters.group}}", "{{inputs.parameters.nodes}}"
    members = _members("inputs.parameters.group")
    first, *later = (role.value for role in pods.roles(recipe))
    each = f"{{{{={members}[int(item)]}}}}"
    steps = [_step(first, nodes, group=group, rank="{{item}}", node=each, nodes=nodes)]
    for role in later:
        node = f"{{{{={members}[0]}}}}"
        steps.append(_step(role, None, group=group, rank="0", node=node, nodes=nodes))
    return [outer, models.Template(name="group", inputs=_inputs("group", "nodes"), steps=steps)]


def _pod(recipe: Recipe, batch: WorkflowInput, role: Role) -> models.Template:
    parameters = ("group", "rank", "node", "nodes")
    pairs = f"{_members('inputs.parameters.group', 'pairs')}[int(inputs.parameters.rank)]"
    place = Place(
        **{name: f"{{{{inputs.parameters.{name}}}}}" for name in parameters},
        global_batch=f"{{{{=int(inputs.parameters.nodes) * {recipe.batch_per_node}}}}}",
        volume="{{=split(workflow.parameters.volumes, ',')[int(inputs.parameters.group)]}}",
        pairs=f"{{{{={pairs}}}}}" if batch.pairs else "",
    )
    pod = pods.describe(recipe, batch, role, place)
    pod |= {"podSpecPatch": json.dumps(pod["podSpecPatch"]), "inputs": _inputs(*parameters)}
    return models.Template.model_validate({"name": role.value, **pod})


def first_pods(recipe: Recipe, batch: WorkflowInput) -> dict[Role, Object]:
    """Returns each role's template, filled in for the first node."""
    group = batch.groups[0]
    size = str(len(group) * (recipe.batch_per_node or 0))
    pairs = batch.pairs[0][0] if batch.pairs else ""
    place = Place("0", "0", group[0], str(len(group)), size, batch.volume_name(0), pairs)
    return {role: pods.describe(recipe, batch, role, place) for role in pods.roles(recipe)}


def sample_pods(recipe: Recipe, batch: WorkflowInput) -> list[Object]:
    """Returns one Pod of each role, as Argo would make it for the first node, for a dry run."""
    found = []
    for role, pod in first_pods(recipe, batch).items():
        spec = {
            "restartPolicy": "Never",
            "serviceAccountName": names.RUNNER,
            "activeDeadlineSeconds": _UNLIMITED,
            "imagePullSecrets": [{"name": name} for name in recipe.pull_secrets],
            "initContainers": [_executor("init"), *(pod["initContainers"] or [])],
            "containers": [
                _executor("wait"),
                {"name": names.MAIN, **pod["container"]},
                *pod.get("sidecars", []),
            ],
            **{key: pod[key] for key in ("affinity", "tolerations", "volumes")},
            **{key: pod[key] for key in ("schedulerName", "priorityClassName")},
            **pod["podSpecPatch"],
        }
        sample = new_object(kinds.POD, f"{batch.name}-{role}", recipe, batch, spec=spec)
        sample["metadata"] |= pod["metadata"]
        sample["metadata"]["labels"][names.WORKFLOW] = batch.name
        found.append(_without_nulls(sample))
    return found


def _executor(name: str) -> Object:
    return {"name": name, "image": _EXECUTOR, "command": ["argoexec", name]}


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
