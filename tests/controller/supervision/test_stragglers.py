"""A group that hangs is ended once its peers are long done, and no healthy one is."""

from dataclasses import replace

import pytest

from nvcre.api.records import Group, Round
from nvcre.controller.model.children import Pod, Workflow
from nvcre.controller.supervision.actions import BatchView
from nvcre.controller.supervision.supervise import supervise
from nvcre.engine.rounds import as_batches
from tests.controller.builders import NOW, OWNER, passed, planned, recipe
from tests.controller.supervision.test_supervision import CRASH, at


def category(name="communication/nccl-loopback", expected=23, **options):
    built = recipe(name, timeoutPerJob="1h", **options)
    return planned(1, built.model_copy(update={"expected_seconds": expected}))


LOOPBACK = category()


def done(number=5, took=25, ended=30, size=1, result=None):
    times = {"started_at": at(ended - took), "ended_at": at(ended), "ended_by_itself": True}
    return [
        Group(nodes=[f"p{took}-{n}-{k}" for k in range(size)], result=result or passed(), **times)
        for n in range(number)
    ]


def look(now, peers, planned_as=LOOPBACK, size=1, waiting=0, elsewhere=(), **pod):
    """Supervises one running group, which is the first, beside its peers."""
    own = Group(nodes=[f"n{rank}" for rank in range(size)])
    others = [Group(nodes=[f"w{n}"]) for n in range(waiting)]
    round_ = Round("test", [own, *peers, *others])
    (batch,) = as_batches(OWNER, 0, planned_as, round_, 0, None, {}, NOW)
    running = Pod("a", "a", "uid", "run", 0, 0, True, "n0", "Running", NOW, started=at(5))
    pods = [replace(running, **pod)]
    if planned_as.recipe.launch == "mpi":
        pods += (replace(running, name=f"w{r}", rank=r, is_judged=False) for r in range(size))
    workflow = Workflow("run", "uid", "Running", "", False)
    view = BatchView(batch, planned_as, pods, workflow, {}, at(now), NOW, rest_of_round=elsewhere)
    return supervise(view)


def is_ended(*arguments, **more):
    return 0 in look(*arguments, **more).ended


def test_a_hung_node_is_ended_a_minute_after_its_peers():
    early, late = look(89, done()), look(90, done())

    assert (early.ended, early.wake_at) == ({}, at(90))
    assert late.ended[0].result.message == (
        "nccl-loopback was still running after 1m25s, where 5 other nodes took 25s at most"
    )
    assert [pod.name for pod, _ in late.remove] == ["a"] and 0 in late.log_pods


@pytest.mark.parametrize(
    ("name", "size"), [("communication/nccl-loopback", 1), ("communication/nccl-all-reduce", 2)]
)
def test_the_blame_is_that_of_a_timeout(name, size):
    early = look(90, done(size=size), category(name), size).ended[0].result
    timeout = look(3605, [], category(name), size).ended[0].result

    assert (early.verdict, early.reason, early.fault) == (
        timeout.verdict,
        timeout.reason,
        timeout.fault,
    )


def test_the_slowest_peer_is_the_yardstick_and_a_long_test_gets_twice_its_time():
    peers = done() + done(1, took=600, ended=605)

    assert not is_ended(1204, peers) and is_ended(1205, peers)


def test_no_group_is_ended_within_the_time_that_its_test_is_expected_to_take():
    slow = category(expected=300)

    assert not is_ended(364, done(), slow) and is_ended(365, done(), slow)


@pytest.mark.parametrize(
    "late",
    [
        {"started": at(460)},
        {"started": at(-3000), "created": at(460)},
        {"started": None, "phase": "Pending"},
        {"started": None, "phase": "Pending", "gated": True, "node": ""},
        {"phase": "Pending"},
    ],
    ids=["late", "slow clock", "pulling", "queued", "pulling another container"],
)
def test_a_group_that_started_late_or_not_at_all_is_left_alone(late):
    assert is_ended(500, done()) and not is_ended(500, done(), **late)


def test_too_few_peers_leave_the_limit_as_it_is():
    assert not is_ended(500, done(3)) and is_ended(500, done(4))
    assert not is_ended(500, done(5), waiting=4) and is_ended(500, done(5), waiting=3)


def test_peers_that_failed_are_no_yardstick():
    assert not is_ended(500, done(3) + done(9, took=2, result=CRASH))


def test_smaller_groups_are_no_yardstick():
    across = category("communication/nccl-all-reduce")

    assert not is_ended(500, done(size=2), across, 3) and is_ended(500, done(size=3), across, 3)


def test_the_other_workflows_of_the_round_have_peers_too():
    assert is_ended(500, [], elsewhere=done())


@pytest.mark.parametrize(
    ("name", "own_patience"), [("hardware/inventory", 90), ("compute/burn-in", 180)]
)
def test_a_program_that_names_what_hangs_gets_the_time_to_do_so(name, own_patience):
    assert not is_ended(30 + own_patience, done(), category(name))
    assert is_ended(60 + own_patience, done(), category(name))


def test_groups_that_may_resume_from_a_checkpoint_are_not_compared():
    name = "training/nemotron5-8b"

    assert is_ended(500, done(), category(name))
    assert not is_ended(500, done(), category(name, enableCheckpoint=True))


def test_a_pair_of_the_rails_may_wait_for_its_partners():
    def pair_is_ended(name):
        return is_ended(500, done(), category(name))

    assert pair_is_ended("training/nemotron5-8b") and not pair_is_ended("communication/rails")
