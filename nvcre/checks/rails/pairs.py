"""Judges each of the pairs that one pod of the rails has run."""

import re

from nvcre.api.result import Result
from nvcre.checks.rails.reader import MARK, RailsReader
from nvcre.judge import schedule
from nvcre.judge.reader import Reader
from nvcre.judge.reasons import Judgement, conclude, severity

_PAIRING = re.compile(rf'{MARK}{{"test": "\w+", "pairing": (\d{{1,2}}),')
_UNREACHED = Judgement("OutputTruncated", "The program ended in one of its node's earlier pairs.")


class PairsReader(Reader):
    """Gives each pair's records to a reader of its own, and every other line to all of them."""

    skip_flood = False

    def start(self) -> None:
        rank = self.expected.node_rank or 0
        self._readers = {
            turn.pairing: RailsReader(
                self.expected.model_copy(update={"nodes": 2, "node_rank": turn.ranks.index(rank)}),
                in_pod=True,
            )
            for turn in schedule.read(self.expected.pairs or "", rank)
        }
        self.results: dict[int, Result] = {}
        """By pairing, once the output has ended."""

    def feed(self, line: str, whole: bool = True) -> None:
        own = self._readers.get(int(found[1])) if (found := _PAIRING.search(line)) else None
        for reader in [own] if own else self._readers.values():
            reader.feed(line, whole)
        super().feed(line, whole)
        self.troubled = not own and any(reader.troubled for reader in self._readers.values())

    def read(self, line: str, whole: bool) -> None:
        pass

    def finish(self) -> Result:
        """One crash is one piece of evidence, so it fails only the pair that was running."""
        unended = (number for number, reader in self._readers.items() if not reader.has_ended)
        running = next(unended, max(self._readers))
        for number, reader in self._readers.items():
            reader.stopped, reader.exit_code = self.stopped, self.exit_code
            if self.exit_code and number < running:
                reader.exit_code = 0
            is_unreached = self.exit_code and number > running and not reader.has_ended
            self.results[number] = conclude(_UNREACHED, 2) if is_unreached else reader.result()
        return min(self.results.values(), key=severity)

    def result(self) -> Result:
        """Returns the verdict of the worst pair, without its measurements."""
        worst = self.finish()
        kept = "verdict", "reason", "message", "fault", "remedy", "corrupt"
        return Result(**{name: getattr(worst, name) for name in kept})
