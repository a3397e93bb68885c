"""Describes a Workflow's results on the Workflow, since Argo knows only how its pods exited."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from nvcre.api import kinds, names
from nvcre.api.base import Object
from nvcre.api.errors import Forbidden, NotFound
from nvcre.api.metrics import Shortfall
from nvcre.api.records import Assessment, Batch
from nvcre.api.result import Outcome
from nvcre.api.text import clip, count, elide, hostlist
from nvcre.controller.kube.cache import Cache, Key
from nvcre.controller.kube.client import Client
from nvcre.controller.model.children import Workflow
from nvcre.controller.queue import Requeue
from nvcre.judge import message
from nvcre.judge.wording import sentences, without_arithmetic

DESCRIPTION = "workflows.argoproj.io/description"
"""Argo's UI shows this annotation under the Workflow's name."""
CATEGORY_RESULT = f"{names.GROUP}/category-result"
_COMPLETED = "workflows.argoproj.io/completed"
_GROUPS_SHOWN = 3
_EXIT = re.compile(r"^.{0,80}?\(exit code \d+\): ")
"""What Argo puts before a termination message, such as `main: Error (exit code 1): `."""


def _describe(batch: Batch, assessment: Assessment | None = None) -> str:
    """Returns what went wrong, or "". An assessment is given once the category has ended."""
    if assessment and assessment.failed:
        text = assessment.message
    else:
        failures = _failures(batch, assessment.outliers if assessment else {})
        more = len(failures[_GROUPS_SHOWN:])
        text = sentences(
            *failures[:_GROUPS_SHOWN], f"And {count(more, 'more group')}" if more else ""
        )
    return clip(" ".join(text.split()), 1024)


async def annotate(
    client: Client, namespace: str, batch: Batch, assessment: Assessment | None = None
) -> None:
    """Writes the description. A Workflow that is gone or may not be patched is skipped."""
    if not (batch.created_at and (text := _describe(batch, assessment))):
        return
    labels = {CATEGORY_RESULT: "Failed"} if assessment and assessment.failed else {}
    change = {"metadata": {"annotations": {DESCRIPTION: text}, "labels": labels}}
    with suppress(NotFound, Forbidden):
        await client.patch(kinds.WORKFLOW, batch.workflow, namespace, change)


def _failures(batch: Batch, outliers: Mapping[str, Shortfall]) -> list[str]:
    """Returns the sentences on the groups that did not pass. Groups that failed alike share one."""
    alike: dict[str, list[str]] = defaultdict(list)
    for name, group in batch.named_groups().items():
        result = group.result
        if result and result.verdict != Outcome.PASSED:
            why = elide(without_arithmetic(result.message), 240).rstrip(": ") or result.reason
            alike[sentences(why, result.remedy)] += group.nodes
        elif name in outliers:
            alike[sentences(outliers[name].message)] += group.nodes
    return [f"{hostlist(nodes, 60)}: {why}" for why, nodes in alike.items()]


class MessageReconciler:
    """Copies the description to `status.message`, which `kubectl get wf` shows.

    It also takes the judge's JSON off the messages of the failed steps, and names their nodes.
    Argo writes the status until the Workflow has completed, which may be after the verdict.
    """

    def __init__(
        self, client: Client, workflows: Cache[Workflow], wake: Callable[[Key], None]
    ) -> None:
        self._client, self._uncopied = client, workflows.view(_uncopied)
        self._uncopied.subscribers.append(lambda _, new: wake(new[0]) if new else None)

    async def reconcile(self, key: Key, _woken: float) -> Requeue:
        if uncopied := self._uncopied.items.get(key):
            with suppress(NotFound, Forbidden):
                change = {"status": uncopied[1]}
                await self._client.patch(kinds.WORKFLOW, key[1], key[0], change)
        return Requeue()


def _uncopied(workflow: Object) -> tuple[Key, Object] | None:
    """Returns the change that a completed Workflow's status still needs."""
    metadata, status = workflow["metadata"], workflow.get("status") or {}
    text = metadata.get("annotations", {}).get(DESCRIPTION)
    if not text or metadata.get("labels", {}).get(_COMPLETED) != "true":
        return None
    change: Object = {} if text == status.get("message") else {"message": text}
    if steps := dict(_reworded_steps(workflow)):
        change["nodes"] = steps
    return ((metadata["namespace"], metadata["name"]), change) if change else None


def _reworded_steps(workflow: Object) -> Iterator[tuple[str, Object]]:
    """Yields each step whose message still has the judge's JSON, with its new name and message."""
    arguments = workflow.get("spec", {}).get("arguments")
    groups, has_cells = _parameter(arguments, "groups").split(";"), _parameter(arguments, "pairs")
    for key, step in ((workflow.get("status") or {}).get("nodes") or {}).items():
        if text := message.words(step.get("message", "")):
            text, number = _EXIT.sub("", text), _parameter(step.get("inputs"), "group")
            change = {"message": text}
            if number.isdecimal() and int(number) < len(groups):
                members = groups[int(number)].split(",")
                rank = _parameter(step.get("inputs"), "rank")
                if has_cells and rank.isdecimal():  # The cell's other nodes have no part in it.
                    members = members[int(rank) :][:1]
                nodes = hostlist(members, 60)
                name = f"{step.get('templateName', 'test')} on {nodes}"
                change = {"message": f"{nodes}: {text}", "displayName": name}
            yield key, change


def _parameter(holder: Object | None, name: str) -> str:
    listed = (holder or {}).get("parameters") or ()
    return next((str(each.get("value", "")) for each in listed if each.get("name") == name), "")
