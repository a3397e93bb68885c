"""Orders of events that a cluster produces too rarely to wait for."""

from dataclasses import replace
from datetime import timedelta

import pytest

from nvcre.api.records import Exclusion, Group, Round
from nvcre.api.result import Fault, Outcome, Result
from nvcre.controller.model.children import Pod, Workflow
from nvcre.controller.supervision.actions import BatchView
from nvcre.controller.supervision.supervise import strays, supervise
from nvcre.engine.rounds import as_batches
from nvcre.judge import message
from tests.controller.builders import NOW, OWNER, passed, planned

PAIR = planned(2)
CRASH = Result(
    verdict=Outcome.FAILED, reason="NetworkError", message="g0-1.run: lost", fault=Fault.FABRIC
)


def at(seconds):
    return NOW + timedelta(seconds=seconds)


def pod(rank, judged=False, **more):
    fields = {"phase": "Running", "started": NOW, "has_running_container": True} | more
    name = f"pod-{rank}-{judged}"
    return Pod(name, name, "uid", "run", 0, rank, judged, "ab"[rank], created=NOW, **fields)


def launcher(result, code=None, when=10, **more):
    text = message.encode(result) if isinstance(result, Result) else result
    code = message.exit_code(result) if code is None else code
    over = {"phase": "Failed" if code else "Succeeded", "has_running_container": False} | more
    return pod(0, True, finished=at(when), exit_code=code, termination=text, **over)


def actions(*pods, now=20, phase="Running", taken=()):
    round_ = Round("test", [Group(nodes=["a", "b"])])
    (batch,) = as_batches(OWNER, 0, PAIR, round_, 0, None, {}, NOW)
    batch = batch.model_copy(update={"created_at": NOW})
    view = BatchView(batch, PAIR, pods, Workflow("run", "uid", phase, "", False), {}, at(now), NOW)
    in_use = dict.fromkeys(taken, Exclusion(reason="GPUsInUse", message="is held by a/b"))
    return supervise(replace(view, taken=in_use.get))


def reason(*pods, **more):
    ended = actions(*pods, **more).ended
    return ended[0].result.reason if ended else None


@pytest.mark.parametrize(
    ("text", "code"),
    [("", 0), ("Passed", 0), ('{"verdict":"Pas', 0), (passed(), 1), (passed(), 137)],
)
def test_a_pass_needs_both_a_whole_result_and_exit_zero(text, code):
    assert reason(pod(0), pod(1), launcher(text, code)) == "NoResult"


def test_a_workflow_that_argo_calls_succeeded_passes_nothing():
    assert reason(phase="Succeeded") == "WorkflowEnded"


def test_a_group_that_cannot_start_says_until_when_the_run_waits():
    stuck = pod(0, phase="Pending", started=None, trouble="no such device")
    until = at(PAIR.start_timeout_seconds)
    (blocked,) = actions(stuck, now=61).blocked
    assert f"no such device. The run waits until {until:%Y-%m-%d %H:%M:%S} UTC" in blocked


def test_a_busy_argo_gets_a_minute_to_claim_a_workflow():
    assert actions(phase="", now=30).blocked == []
    assert "No Argo controller has claimed" in actions(phase="", now=61).blocked[0]


@pytest.mark.parametrize("exit_code", [0, 1])
def test_a_worker_that_exits_ends_the_group_whatever_its_code(exit_code):
    worker = pod(1, finished=at(5), exit_code=exit_code, phase="Succeeded")
    assert reason(pod(0), worker, pod(0, True)) == "PodLost"


def test_a_worker_that_vanished_unseen_ends_the_group():
    assert reason(pod(0), pod(0, True)) == "PodLost"


@pytest.mark.parametrize(
    ("worker", "expected"),
    [
        ({"finished": at(11)}, "NetworkError"),
        ({"deleted": at(11)}, "NetworkError"),
        ({"finished": at(9)}, "PodLost"),
        ({"deleted": at(10)}, "PodLost"),
        ({"disruption": "PreemptionByScheduler"}, "Evicted"),
    ],
)
def test_a_failure_counts_only_if_no_worker_was_taken_away_first(worker, expected):
    assert reason(pod(0), pod(1, **worker), launcher(CRASH)) == expected


def test_a_failure_does_not_count_if_a_pod_was_preempted_unseen():
    assert reason(pod(0), launcher(CRASH)) == "PodLost"


@pytest.mark.parametrize(("deleted", "expected"), [(9, "PodLost"), (11, "NetworkError")])
def test_nor_if_the_pod_that_failed_was_being_deleted(deleted, expected):
    assert reason(pod(0), pod(1), launcher(CRASH, deleted=at(deleted))) == expected


def test_a_group_is_withdrawn_only_for_a_pod_that_cannot_have_its_gpus():
    refused = replace(pod(1, phase="Pending", started=None, trouble="Unschedulable"), node="")

    assert reason(pod(0), refused) is None
    assert reason(pod(0), refused, taken="a") is None
    assert reason(replace(refused, gated=True), taken="b") is None
    found = actions(pod(0), refused, taken="b")
    assert found.ended[0].withdrawn and list(found.left) == ["b"] and len(found.remove) == 2


@pytest.mark.parametrize(
    ("change", "now", "again"),
    [({}, 44, False), ({}, 45, True), ({"deleted": at(45)}, 46, False), ({"node": ""}, 1, True)],
)
def test_a_pod_that_its_deadline_does_not_end_is_removed_again(change, now, again):
    ended = replace(pod(0, due=at(30)), **change)

    assert bool(strays([ended], at(now)).remove) == again


def test_wrong_values_count_even_if_a_worker_was_evicted():
    corrupt = CRASH.model_copy(update={"corrupt": True, "reason": "WrongValues"})
    assert reason(pod(0), pod(1, disruption="Evicted"), launcher(corrupt)) == "WrongValues"


def test_a_message_names_the_node_rather_than_the_pods_host():
    assert actions(pod(0), pod(1), launcher(CRASH)).ended[0].result.message == "b: lost"


def test_workers_go_only_once_the_launchers_pod_is_over():
    wrapping_up = launcher(passed(), phase="Running", has_running_container=True)
    assert actions(pod(0), pod(1), wrapping_up).remove == []
    assert [p.rank for p, _ in actions(pod(0), pod(1), launcher(passed())).remove] == [0, 1]


def test_time_in_a_queue_is_free():
    waiting = replace(pod(0, phase="Pending", started=None), node="")
    assert reason(replace(waiting, gated=True), now=86400) is None
    assert reason(replace(waiting, gated=True), pod(1), now=600) == "StartTimeout"
    assert reason(waiting, now=599) is None
    assert reason(waiting, now=600) == "StartTimeout"


def test_a_running_group_asks_to_be_looked_at_only_at_its_timeout():
    assert actions(pod(0), pod(1), pod(0, True, started=at(15))).wake_at == at(15 + 3600)


def test_a_pod_that_argo_made_again_does_not_hide_the_loss():
    again = replace(pod(1), uid="again", created=at(5))
    assert reason(pod(0), pod(1, deleted=at(4), gone=True), again, pod(0, True)) == "PodLost"
    assert reason(pod(0), again, launcher(CRASH)) == "PodLost"

    second_launcher = replace(launcher(passed()), uid="again", created=at(5))
    assert (
        reason(pod(0), pod(1), pod(0, True, deleted=at(4), gone=True), second_launcher) == "PodLost"
    )


@pytest.mark.parametrize(
    ("pods", "phase", "expected"),
    [
        ((pod(0), pod(1)), "Running", (False, False)),
        ((pod(0), pod(1), launcher(passed())), "Running", (False, False)),
        ((launcher(passed()),), "Running", (False, True)),
        ((pod(0), pod(1, disruption="Evicted")), "Running", (True, False)),
        ((pod(0), pod(1, disruption="Evicted")), "Failed", (False, False)),
    ],
)
def test_argo_is_stopped_after_a_forced_end_and_a_batch_closes_without_pods(pods, phase, expected):
    found = actions(*pods, phase=phase)

    assert (found.terminate, found.close) == expected


@pytest.mark.parametrize("host", ["g0-1", "g0-1.run.default.svc", "b", "b.example.com"])
def test_the_host_that_a_result_names_becomes_its_node(host):
    named = CRASH.model_copy(update={"fault": Fault.NODE, "host": host, "hosts": ["g0-0"]})

    result = actions(pod(0), pod(1), launcher(named)).ended[0].result

    assert (result.host, result.hosts) == ("b", ["a"])
