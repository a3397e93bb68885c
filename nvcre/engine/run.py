"""Takes a plan through its categories: which round comes next, and what the ended ones found."""

from collections.abc import Collection, Mapping
from typing import get_args

from nvcre.api.options import TestScale
from nvcre.api.recipe import Launch
from nvcre.api.records import RULES_VERSION, Assessment, Exclusion, Ledger, Plan, Round
from nvcre.checks import CHECKS
from nvcre.engine import causes, partners
from nvcre.engine.assess import assess, with_findings
from nvcre.engine.rounds import repeats


def can_carry_out(plan: Plan) -> bool:
    """Returns False for the plan of a later release that this one could not follow."""
    return all(
        each.rules.version <= RULES_VERSION
        and each.scale in get_args(TestScale)
        and each.recipe.launch in get_args(Launch)
        and each.recipe.expectation.tool in CHECKS
        for own in plan.each_set
        for each in own.categories
    )


class Course:
    """The course of one run. It holds nothing that the ledger cannot give back."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.ended: list[Assessment] = []
        """The categories that are over. A later category may still explain their failures."""
        self._chosen: tuple[object, Round | None] = None, None

    def current(self) -> int | None:
        """Returns the first category that is not over, once it has assessed those before it."""
        ledger, running = self._ledger, self._ledger.open_batches
        for index in range(len(self.ended), len(ledger.plan.categories)):
            if (running and running[0].category == index) or not ledger.batches_of(index):
                return index
            stored = ledger.assessments.get(index)
            if stored and stored.findings is not None and stored.next is None:
                self.ended.append(stored)
            elif self._upcoming(ledger.absent(index)):
                return index
            else:
                self.ended = self._linked([*self.ended, assess(ledger, index, self.ended)])
        return None

    def every(self) -> list[Assessment]:
        """Returns the assessment of every category, as far as its closed rounds go."""
        self.current()
        every = list(self.ended)
        for index in range(len(every), len(self._ledger.plan.categories)):
            every.append(assess(self._ledger, index, every))
        return self._linked(every)

    def next_round(self, gone: Mapping[str, Exclusion]) -> tuple[Round, dict[str, Exclusion]]:
        """Returns the current category's next round, and the nodes that leave it now.

        `gone` has the nodes that can no longer run it. A round without groups ends the category.
        """
        plan, absent = self._ledger.plan, self._ledger.absent(len(self.ended))
        if plan.manifest.get("spec", {}).get("onNodeFailure") == "Exclude":
            gone = {**gone, **causes.left_out(plan, self.ended)}
        gone = {**gone, **partners.released(plan, {*absent, *gone})}
        left = {name: why for name, why in gone.items() if name not in absent}
        return self._upcoming(absent | left) or Round("none", []), left

    def _upcoming(self, absent: Collection[str]) -> Round | None:
        """The last choice is remembered, since a search of a large fleet takes seconds."""
        plan, index = self._ledger.plan, len(self.ended)
        question = index, len(self._ledger.batches), set(absent)
        if question != self._chosen[0]:
            known, rounds = causes.known_before(plan, self.ended), self._ledger.rounds(index)
            *_, last = repeats(plan.nodes, plan.categories[index], rounds, absent, known)
            self._chosen = question, last.next
        return self._chosen[1]

    def _linked(self, assessments: list[Assessment]) -> list[Assessment]:
        whole = partners.alike(assessments)
        findings = causes.linked([each.findings or () for each in whole])
        return [
            old if new == old.findings else with_findings(self._ledger, index, whole[index], new)
            for index, (old, new) in enumerate(zip(assessments, findings, strict=True))
        ]
