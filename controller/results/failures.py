"""What the failures of one repeat are evidence against: some nodes, or nothing but the set-up."""

from collections.abc import Callable, Collection, Iterator
from functools import cached_property

from nvcre.api.reasons import SLOW, NodeReason
from nvcre.api.result import Fault, Outcome, Result
from nvcre.api.status import NodeResult
from nvcre.api.text import count
from nvcre.controller.model.records import Group, Rules
from nvcre.controller.rounds.next_round import Pass, is_declined
from nvcre.judge.reasons import REASONS

_OF_THE_ENGINE = ("DiagnosticError", "DiagnosticNotRun")


class Failures:
    def __init__(
        self, one: Pass, rules: Rules, common_earlier: Callable[[], Collection[str]] = tuple
    ) -> None:
        """`common_earlier` gives the reasons that had a common cause in earlier categories."""
        self._one, self._rules, self._common_earlier = one, rules, common_earlier
        ran = [(group, group.result) for group in (*one.groups, *one.trials) if group.result]
        if one.search and one.search.by_rail and not one.search.common_cause:
            ran = []
        self._failed = [(g, result) for g, result in ran if result.verdict == Outcome.FAILED]
        self._passed = sum(result.verdict == Outcome.PASSED for _, result in ran)

    @property
    def reasons(self) -> set[str]:
        return {result.reason for _, result in self._failed}

    @cached_property
    def common_cause(self) -> str | None:
        """Said where the test failed alike on all of several nodes."""
        results = [result for _, result in self._failed]
        if self._one.search and (found := self._one.search.common_cause):
            return f"{found.rstrip('.')}. {_advice(results[0]) if results else ''}".rstrip()
        if self._passed or len(self.reasons) != 1 or any(map(_is_proof, results)):
            return None
        members = [set(group.nodes) for group, _ in self._failed]
        if len(nodes := set.union(*members)) < 2:
            return None
        # A node that was in every failed group could explain them all.
        if set.intersection(*members) and not self._is_everyones(*self._failed[0]):
            return None
        said = (results[0].message or results[0].reason).rstrip(".")
        return f"All {count(len(nodes), 'node')} failed alike: {said}. {_advice(results[0])}"

    @cached_property
    def blamed(self) -> dict[str, Result]:
        """The nodes with evidence of their own against them, and the result that holds it."""
        return {
            name: result for group, result in self._failed for name in self._named(group, result)
        }

    @cached_property
    def bystanders(self) -> dict[str, str]:
        """The nodes whose every failure was another's, with that other."""
        found = {}
        unexplained = {name for group, _ in self._one.outliers for name in group.nodes}
        for group, result in self._failed:
            if culprit := next(self._named(group, result), None):
                found.update(dict.fromkeys(group.nodes, culprit))
            else:
                unexplained.update(group.nodes)
        return {name: found[name] for name in found.keys() - unexplained - self.blamed.keys()}

    @cached_property
    def declined(self) -> set[str]:
        """The nodes on which the tool would not start, which says nothing of them."""
        groups = (group for group, result in self._failed if is_declined(result))
        return {name for group in groups for name in group.nodes}

    def covers(self, node: NodeResult) -> bool:
        """Whether the common cause explains its failure. A search may have found more."""
        search = self._one.search
        return not (search and search.common_cause) or node.reason == NodeReason.COMMON_CAUSE

    def _is_everyones(self, group: Group, result: Result) -> bool:
        if result.fault == Fault.NODE:
            return set(group.nodes) <= {result.host, *result.hosts}
        return result.fault == Fault.CONFIGURATION or result.reason in self._common_earlier()

    def _named(self, group: Group, result: Result) -> Iterator[str]:
        if self.common_cause and not _is_proof(result):
            return
        if len(group.nodes) > 1:
            hosts = {result.host, *result.hosts} if result.fault == Fault.NODE else set()
            yield from (name for name in group.nodes if name in hosts)
        elif result.fault == Fault.NODE or self._peers_passed(result):
            yield group.nodes[0]

    def _peers_passed(self, result: Result) -> bool:
        """A mistake in the set-up is the likelier cause, so it takes more peers to rule out."""
        if result.reason not in REASONS or result.reason in _OF_THE_ENGINE or is_declined(result):
            return False
        return self._passed >= (self._rules.witnesses if result.fault == Fault.CONFIGURATION else 1)


def _is_proof(result: Result) -> bool:
    return result.corrupt or (result.reason in REASONS and REASONS[result.reason].proof)


def _advice(result: Result) -> str:
    if result.reason in SLOW:
        cause = "a threshold that does not suit this test, or a setting that slows every node"
    elif result.fault in (Fault.CONFIGURATION, Fault.NODE):
        cause = "a set-up that the nodes share"
    else:
        cause = "the image, the test's options or the network that the nodes share"
    remedy = "" if result.reason in SLOW or result.fault == Fault.FABRIC else result.remedy or ""
    return f"No node is blamed, as the likely cause is {cause}. {remedy}".rstrip()
