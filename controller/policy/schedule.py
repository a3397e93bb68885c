"""Decides which nodes go into the next run, and why each of the others waits."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import takewhile

from nvcre.api.conditions import Reason
from nvcre.api.policy import Cause, PolicyReason, Wait
from nvcre.api.reasons import CategoryReason, GroupReason
from nvcre.api.records import Rules
from nvcre.api.status import Verdict
from nvcre.api.text import clip, count
from nvcre.controller.admission import targets
from nvcre.controller.node_marks.rules import group_members
from nvcre.controller.policy.due import DueStatus, Obstacle, backing_off, unusable
from nvcre.controller.policy.records import Purpose
from nvcre.controller.policy.state import Explanation, Member, PolicyState, RunSummary
from nvcre.engine import criteria, retest
from nvcre.engine.groups import NODES_PER_WORKFLOW
from nvcre.engine.retest import Candidates, Retest

GATHER = timedelta(seconds=15)
"""How long due nodes that are too few for a run wait for others before taking partners."""
_SPACING = timedelta(minutes=5)
"""How long after a routine run starts the next one waits, so that idle nodes can gather."""
_LONGEST_PAUSE = timedelta(hours=1)
_NEVER = datetime.min.replace(tzinfo=UTC)
_URGENCY = {cause: position for position, cause in enumerate(Cause)}
_URGENT = Purpose.GATE, Purpose.CHANGE
_NEXT = Obstacle(Wait.NEXT_BATCH, "The node goes into the next run.")


@dataclass(frozen=True)
class NextRun:
    purpose: Purpose
    due: list[Member]
    partners: list[Member]
    tests: list[Retest]
    """The template's categories, changed as the open findings need."""


@dataclass
class Schedule:
    next_run: NextRun | None = None
    waits: dict[str, Obstacle] = field(default_factory=dict)
    """Why each due node that is not in a run waits."""
    cancel: list[RunSummary] = field(default_factory=list)
    free_since: dict[str, datetime] = field(default_factory=dict)


def schedule(state: PolicyState, due_statuses: Sequence[DueStatus], halted: bool) -> Schedule:
    """Schedules at most one run. Creating that run triggers the next decision."""
    return _Scheduler(state, due_statuses, halted).result


def failure_streak(state: PolicyState) -> tuple[Explanation, datetime] | None:
    """Returns why the latest runs gave no node a result, if so, and when to try again."""
    ended = [
        (run, request) for run, request in state.own_runs if run.status and not request.is_look
    ]
    ended.sort(key=lambda pair: pair[0].ended, reverse=True)
    like = (run for run, request in ended if request.template == state.policy.template)
    relevant = (run for run in like if _certified_nothing(run) or _has_results(run))
    if not (streak := list(takewhile(_certified_nothing, relevant))):
        return None
    last = streak[0]
    assert last.status and last.status.phase
    refused = last.status.verdict == Verdict.REFUSED
    reason = last.status.phase.reason if refused else PolicyReason.RUNS_FAILING
    message = f"{last.owner.name} {'was refused' if refused else 'could certify no node'}"
    until = last.ended + min(state.policy.backoff(len(streak)), _LONGEST_PAUSE)
    return Explanation(reason, f"{message}: {clip(last.status.phase.message, 2048)}"), until


def _has_results(run: RunSummary) -> bool:
    nodes = run.status.nodes if run.status else None
    return bool(nodes and (nodes.passed or nodes.failed or nodes.suspect))


def _certified_nothing(run: RunSummary) -> bool:
    """A run that met busy nodes, or was preempted or cancelled, does not count as failing."""
    assert run.status
    if run.status.verdict == Verdict.REFUSED:
        return run.status.reason != Reason.TOO_FEW_NODES
    reasons = {each.reason for each in run.status.category_statuses or ()}
    shared = bool(reasons & {CategoryReason.CLUSTER_WIDE_FAILURE, GroupReason.START_TIMEOUT})
    return (shared or run.status.verdict == Verdict.FAILED) and not _has_results(run)


class _Scheduler:
    def __init__(self, state: PolicyState, due_statuses: Sequence[DueStatus], halted: bool) -> None:
        self._state, self._policy, self.result = state, state.policy, Schedule()
        self._idle = [each for each in due_statuses if each.member.name not in state.testing]
        self._unrecorded = [(run, r) for run, r in state.own_runs if run.blamed is None]
        self._open = [(run, request) for run, request in self._unrecorded if not request.is_look]
        self._limit = state.policy.spec.testing_limit(len(due_statuses))
        self._room = self._limit - sum(len(r.nodes) - len(r.gated) for _, r in self._open)
        self._wanted: dict[str, RunSummary] = {}
        self._waiter: RunSummary | None = None
        self._yield_to_other_runs()

        pause = self._routine_pause(halted)
        queues: dict[tuple[Purpose, str], list[DueStatus]] = defaultdict(list)
        for each in sorted((each for each in self._idle if each.cause), key=_priority):
            name = each.member.name
            obstacle = self._stopped() or self._unavailable(each)
            obstacle = obstacle or backing_off(each.member, self._policy, state.now)
            if obstacle := obstacle or (pause if each.purpose == Purpose.ROUTINE else None):
                self.result.waits[name] = obstacle
            else:
                self.result.free_since[name] = state.free_since.get(name, state.now)
                queues[each.purpose, each.member.pool].append(each)
        for purpose, pool in sorted(queues, key=lambda key: list(Purpose).index(key[0])):
            self._serve(purpose, queues[purpose, pool])
        if not (halted or self._waiter or self._policy.spec.look_at_busy_nodes is False):
            self._look_at_busy_nodes()

    def _look_at_busy_nodes(self) -> None:
        """Looks at each due node that a job holds, once an interval. A look uses no budget."""
        state, waits, interval = self._state, self.result.waits, self._policy.look_interval
        begun = (run.created for run, request in state.own_runs if request.is_look)
        earliest = max(begun, default=_NEVER) + min(_SPACING, interval)
        due = []
        for member in (state.members[n] for n, wait in waits.items() if wait.reason == Wait.BUSY):
            if member.failed or member.node.slurm_use or not member.node.gpus.vendor.env_to_look:
                continue
            last = member.record.look if member.record else None
            is_current = last and last.seen == member.facts.signals
            at = max(earliest, last.at + interval) if last and is_current else earliest
            message = f"{waits[member.name].message} {last.outcome if last else ''}".rstrip()
            waits[member.name] = Obstacle(Wait.BUSY, message, at)
            if at <= state.now:
                due.append((last.at if last else _NEVER, member))
        is_looking = any(request.is_look for _, request in self._unrecorded)
        if due and not (is_looking or self.result.next_run):
            queue = [member for _, member in sorted(due, key=lambda each: each[0])]
            alike = [member for member in queue if member.pool == queue[0].pool]
            self.result.next_run = NextRun(Purpose.LOOK, alike[:NODES_PER_WORKFLOW], [], [])

    def _yield_to_other_runs(self) -> None:
        state = self._state
        for run in state.runs:
            if run.status or run.policy == self._policy.owner.uid:
                continue
            selected = targets.select(run.target, (each.node for each in state.members.values()))
            # A run that has begun takes no node that came later.
            wanted = [
                node.name
                for node in selected
                if not run.started or state.members[node.name].facts.created <= run.started
            ]
            self._wanted |= dict.fromkeys(wanted, run)
            if wanted and not (run.started or run.policy or run.stopping):
                self._waiter = run
                self.result.cancel += (
                    own
                    for own, request in self._unrecorded
                    if request.purpose not in _URGENT
                    and not (own.status or own.stopping or own in self.result.cancel)
                    and not request.nodes.keys().isdisjoint(wanted)
                )

    def _stopped(self) -> Obstacle | None:
        if self._state.checked.problem:
            return Obstacle(Wait.STOPPED, "No run starts while the policy is not Ready.")
        if self._policy.spec.suspend:
            return Obstacle(Wait.STOPPED, "No run starts while spec.suspend is set.")
        return None

    def _routine_pause(self, halted: bool) -> Obstacle | None:
        now = self._state.now
        if halted:
            return Obstacle(Wait.HALTED, "Routine tests are paused while the policy is halted.")
        if self._waiter:
            return _yielding(self._waiter)
        if (found := failure_streak(self._state)) and now < (until := found[1]):
            message = (
                f"The policy's runs fail, so the next one starts at {until:%Y-%m-%d %H:%M} UTC"
            )
            return Obstacle(Wait.BACKING_OFF, f"{message}. See the Ready condition.", until)
        routine = [run.created for run, request in self._open if request.purpose == Purpose.ROUTINE]
        if routine and self._room > 0 and now < (until := max(routine) + _SPACING):
            return _NEXT._replace(until=until)
        return None

    def _unavailable(self, each: DueStatus) -> Obstacle | None:
        member = each.member
        if obstacle := unusable(each, self._state):
            return obstacle
        if pod := self._state.holder(member.name):
            return Obstacle(Wait.BUSY, f"The pod {pod} holds the node's GPUs.")
        return _yielding(self._wanted[member.name]) if member.name in self._wanted else None

    def _serve(self, purpose: Purpose, queue: list[DueStatus]) -> None:
        found = _NEXT if self.result.next_run else self._next_run(purpose, queue)
        if isinstance(found, NextRun):
            self.result.next_run, found = found, _NEXT
        elif (found.reason == Wait.BUDGET and self._open) or (found.until and purpose in _URGENT):
            self._room = 0  # Otherwise less urgent runs would take each free place.
        self.result.waits |= dict.fromkeys((each.member.name for each in queue), found)

    def _next_run(self, purpose: Purpose, queue: list[DueStatus]) -> NextRun | Obstacle:
        state, pool, room = self._state, queue[0].member.pool, max(0, self._room)
        like = [each for each in self._idle if each.member.pool == pool]
        size = sum(member.pool == pool for member in state.members.values())
        least = min(state.checked.min_nodes, max(size, 2))
        places = NODES_PER_WORKFLOW if purpose == Purpose.GATE else min(room, NODES_PER_WORKFLOW)
        due = [each.member for each in queue[:places]]
        if all(member.has_findings for member in due):
            # Suspect nodes cannot clear each other, so leave room for healthy partners.
            due = due[: max(2, places - Rules().partners)]
        room -= sum(not member.gated for member in due)
        if not due or len(due) + room < least:
            message = f"maxTesting allows {count(self._limit, 'node')} at once"
            message += f", and a run takes {least}." if least > 2 else "."
            return Obstacle(Wait.BUDGET, message)

        since = min(self.result.free_since[member.name] for member in due)
        if len(due) < least and state.now < since + GATHER:
            return _NEXT._replace(until=since + GATHER)
        chosen = {member.name for member in due}
        free: list[DueStatus] = []
        if len(due) < least or any(member.has_findings for member in due):
            others = (each for each in like if each.member.name not in chosen)
            free = [each for each in others if not self._unavailable(each._replace(cause=None))]
        spare = sorted(filter(self._can_be_partner, free), key=_partner_priority)
        room = min(room, NODES_PER_WORKFLOW - len(due))
        topology = {name: member.node.labels for name, member in state.members.items()}
        good = [each.member.name for each in spare]
        doubtful = {each.member.name for each in free}.difference(good)
        tests = _tests(state, due, least)
        candidates = Candidates(good, topology, doubtful=doubtful)
        partners = retest.partners(tests, chosen, candidates)[:room]
        if len(due) + len(partners) < least:
            lacking = count(least - len(due) - len(partners), "more idle node")
            message = f"A run takes {least} nodes. Free {lacking} of the same type with no finding."
            return Obstacle(Wait.NO_PARTNER, message)
        retest.keep_groups(tests, {*chosen, *partners}, topology)
        return NextRun(purpose, due, [state.members[name] for name in partners], tests)

    def _can_be_partner(self, each: DueStatus) -> bool:
        member = each.member
        waits = backing_off(member, self._policy, self._state.now)
        return not (member.has_findings or member.gated or waits)


def _tests(state: PolicyState, due: Sequence[Member], least: int) -> list[Retest]:
    """Returns the template's categories, each with what the due nodes must show in it."""
    template, tests = state.policy.spec.template, []
    warnings = [(m.name, each) for m in due if m.mark for each in m.mark.warnings()]
    members = group_members(state.marks) if warnings else {}
    for index, category in enumerate(template.categories):
        min_nodes, per_rail = state.checked.categories[index]
        options = template.options_for(index).wire()
        test = Retest(category.wire(), options, min(min_nodes, least), per_rail)
        for name, finding in warnings:
            if criteria.includes(category.name, finding.requirement.category):
                test.open.append(([name], finding.full_requirement(members)))
        tests.append(test)
    return tests


def _yielding(run: RunSummary) -> Obstacle:
    name = f"{run.owner.namespace}/{run.owner.name}"
    return Obstacle(Wait.YIELDING, f"The node waits for the Certification {name}.")


def _priority(each: DueStatus) -> tuple[int, datetime]:
    return _URGENCY[each.cause or Cause.PASS_IS_OLD], each.passed_at or _NEVER


def _partner_priority(each: DueStatus) -> tuple[bool, datetime]:
    """Sorts nodes with a valid pass first, and among them the oldest pass first."""
    return each.passed_at is None or each.change is not None, each.passed_at or _NEVER
