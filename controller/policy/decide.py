"""Decides a policy's next steps, as a pure function of its nodes, records, runs and the time."""

from collections.abc import Sequence, Set
from copy import deepcopy
from dataclasses import dataclass
from datetime import datetime

from nvcre.api import kinds, names
from nvcre.api.base import Object
from nvcre.api.policy import POLICY
from nvcre.api.records import Rules
from nvcre.controller.policy import hand_off, trends
from nvcre.controller.policy.due import DueStatus, due_status, opens_gate
from nvcre.controller.policy.records import POLICY_RUN, RunRequest
from nvcre.controller.policy.schedule import NextRun, Schedule, schedule
from nvcre.controller.policy.state import (
    Explanation,
    Member,
    NodeCondition,
    PolicyState,
    RunSummary,
    run_suffix,
)
from nvcre.engine.retest import Retest

KEPT_RUNS, KEPT_LOOKS = 5, 2
_INVENTORY: Object = {"domain": "hardware", "variant": "inventory"}
_DEFAULTS: Object = {"diagnoseOnFailure": True, "maxBelowMedianPercent": Rules().slow_percent}
"""Nobody watches a policy's runs, so they look into failed and slow groups by themselves."""


@dataclass(frozen=True)
class Decision:
    state: PolicyState
    due_statuses: list[DueStatus]
    halt: Explanation | None
    schedule: Schedule

    @property
    def conditions(self) -> dict[str, NodeCondition]:
        return hand_off.conditions(self.state, self.due_statuses, self.halt is not None)

    @property
    def taints(self) -> list[str]:
        """The failed nodes to taint now that there is room for all of them."""
        return [] if self.halt else hand_off.held(self.state)

    @property
    def gates(self) -> list[str]:
        members = self.state.members.values()
        return [member.name for member in members if member.gated and opens_gate(member)]

    @property
    def start(self) -> Object | None:
        requested = {each.member.name for each in self.due_statuses if each.is_requested}
        next_run = self.schedule.next_run
        return _certification(self.state, next_run, requested) if next_run else None

    @property
    def pruned(self) -> list[RunSummary]:
        """The runs to delete. The latest few stay, as do those that blamed an uncleared node."""
        marks = self.state.marks
        recorded = [each for each in self.state.own_runs if each[0].blamed is not None]
        recorded.sort(key=lambda each: each[0].ended)
        tests = [run for run, request in recorded if not request.is_look]
        looks = [run for run, request in recorded if request.is_look]
        return [
            run
            for run in (*tests[:-KEPT_RUNS], *looks[:-KEPT_LOOKS])
            if not any(
                name in marks and (marks[name].failed or marks[name].suspect)
                for name in run.blamed or ()
            )
        ]

    @property
    def look_again(self) -> datetime | None:
        """When the decision will change even if no event comes."""
        moments = [obstacle.until for obstacle in self.schedule.waits.values()]
        if interval := self.state.policy.interval:
            current = (each.passed_at for each in self.due_statuses if each.cause is None)
            moments += (passed_at + interval for passed_at in current if passed_at)
        if any(self.schedule.free_since):  # A partner's own backoff may end.
            records = (each.record for each in self.state.members.values())
            lasts = (record.attempts for record in records if record and record.attempts)
            moments += (last.at + self.state.policy.backoff(last.count) for last in lasts)
        return min((each for each in moments if each and each > self.state.now), default=None)


def decide(state: PolicyState) -> Decision:
    due_statuses = [due_status(each, state.policy, state.now) for each in state.members.values()]
    halt = hand_off.halt(state)
    return Decision(state, due_statuses, halt, schedule(state, due_statuses, halt is not None))


def _certification(state: PolicyState, next_run: NextRun, requested: Set[str]) -> Object:
    """Returns the next Certification. Its name is numbered, so a crash cannot create it twice."""
    owner, members = state.policy.owner, [*next_run.due, *next_run.partners]
    request = RunRequest(
        policy=owner.uid,
        number=state.latest_number + 1,
        purpose=next_run.purpose,
        template=state.policy.template,
        categories=[category.name for category in state.policy.spec.template.categories],
        nodes={member.name: member.facts.signals for member in members},
        gated=[member.name for member in members if member.gated],
        partners=[member.name for member in next_run.partners],
    )
    metadata = {
        "name": owner.name[:200].rstrip(".-") + run_suffix(owner.uid, request),
        "namespace": owner.namespace,
        "labels": {names.MANAGED_BY: "nvcre", POLICY: owner.name[:63].rstrip("-.")},
        "annotations": {POLICY_RUN: request.model_dump_json(exclude_defaults=True)},
    }
    kind = {"apiVersion": names.API_VERSION, "kind": kinds.CERTIFICATION.name}
    spec = _spec(state, members, requested)
    if request.is_look:
        spec.pop("thresholds", None)  # They are for the categories that a look leaves out.
        spec["categories"] = [_look(spec["categories"])]
    else:
        spec["categories"] = _categories(state, members[0].pool, next_run.tests)
    return kind | {"metadata": metadata, "spec": spec}


def _look(categories: Sequence[Object]) -> Object:
    """Returns the inventory as a look, with the options that the template gives the inventory."""
    own = (each for each in categories if _INVENTORY.items() <= each.items())
    options = {"timeoutPerJob": "4m"} | next(own, {}).get("options", {})
    return _INVENTORY | {"options": options | {"besideJobs": True}}


def _categories(state: PolicyState, pool: str, tests: Sequence[Retest]) -> list[Object]:
    like = {name: member for name, member in state.members.items() if member.pool == pool}
    usual = trends.medians(like.values())
    entries = [deepcopy(test.entry) for test in tests]
    for entry, test in zip(entries, state.policy.tests, strict=True):
        if not like.keys().isdisjoint(entry.get("forSetsOf", ())):
            del entry["forSetsOf"]  # The run may have none of the nodes that stand for the set.
        if medians := trends.for_test(usual, test):
            entry.setdefault("options", {})["fleetMedians"] = [each.wire() for each in medians]
    return entries


def _spec(state: PolicyState, members: list[Member], requested: Set[str]) -> Object:
    policy, template = state.policy, state.policy.spec.template
    spec = _DEFAULTS | template.wire()
    spec.pop("ttlAfterFinished", None)  # The policy prunes its runs, once it has read them.
    if priority := state.checked.priority_class:
        spec.setdefault("priorityClassName", priority)

    target = {k: v for k, v in spec["target"].items() if k not in ("maxNodes", "expectedNodes")}
    target["nodeNames"] = sorted(member.name for member in members)
    if any(member.node.cordoned for member in members):
        target["includeCordoned"] = True
    # The run names its nodes, so without a list it would tolerate any taint that they get.
    usual_taints = state.tolerance.tolerations((m.node, m.name in requested) for m in members)
    spec["tolerations"] = [
        *spec.get("tolerations", ()),
        *(each for each in usual_taints if each["key"] != policy.spec.gate_taint),
        *policy.gate_tolerations,
    ]
    return spec | {"target": target}
