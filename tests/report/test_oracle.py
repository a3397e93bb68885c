"""No world is signed off while a fault that a run found remains, and every repaired one is."""

from dataclasses import replace

import pytest

from nvcre.engine import coverage
from nvcre.report import history, merge
from tests.report import oracle
from tests.report.oracle import play

SEEDS = [5, 6, 7, 18, 36, 59, 92, 99, 157, 321, 356, 1043, *range(400, 690)]
"""Each weakened rule below shows in one of the first eleven, which keeps those tests short."""


def test_a_sign_off_comes_when_the_faults_are_gone_and_no_sooner():
    stories = list(map(play, SEEDS))

    assert [story.seed for story in stories if story.false_sign_off] == []
    assert [story.seed for story in stories if story.reruns is None] == []
    places = {"gpu", "values", "node", "switch", "scale"}
    assert set().union(*(story.found for story in stories)) == places
    assert sum(story.withheld for story in stories) > 20


WEAKER = {
    "any group": {"together": []},
    "any path": {"across": None},
    "any speed": {"limits": []},
    "any criteria": {"criteria": {}},
    "any length": {"longer": None},
}


@pytest.mark.parametrize("rule", WEAKER)
def test_a_weaker_rule_signs_off_a_fault(rule, monkeypatch):
    whole = coverage.Passes.gap

    def weaker(passes, name, requirement):
        return whole(passes, name, requirement.model_copy(update=WEAKER[rule]))

    monkeypatch.setattr(coverage.Passes, "gap", weaker)

    assert any(play(seed).false_sign_off for seed in SEEDS)


def blind_to(**ignored):
    whole = oracle.cluster_of
    return oracle, "cluster_of", lambda *given: replace(whole(*given), **ignored)


def require_only_the_largest_run(self, whole=history.History.require_every_test):
    every = self.origin
    largest = max((each.report for each in every.values()), key=lambda run: len(run.nodes))
    self.origin = {test: each for test, each in every.items() if each.report is largest}
    whole(self)
    self.origin = every


OMITTED = {
    "the same machine": (history, "is_same", lambda one, other: True),
    "every test": (history.History, "require_every_test", require_only_the_largest_run),
    "a moved GPU": (history.History, "_follow_gpus", lambda self, node: None),
    "the age of a pass": (merge, "DEFAULT_MAX_AGE", "36500d"),
    "runs that were left off": (merge.left_out, "apply", lambda *_: []),
    "nodes that joined": blind_to(targeted=()),
    "nodes that cannot work": blind_to(unfit={}),
}


@pytest.mark.parametrize("rule", OMITTED)
def test_a_sign_off_that_omits_a_rule_is_false_in_some_world(rule, monkeypatch):
    monkeypatch.setattr(*OMITTED[rule])

    assert any(play(seed).false_sign_off for seed in SEEDS)
