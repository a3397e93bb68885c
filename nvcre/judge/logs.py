"""Judges each of the logs in one file by itself, whether they are in turn or interleaved."""

from collections import defaultdict

from nvcre.api.result import Expectation, Outcome, Result
from nvcre.judge.lines import host_of, split_prefix
from nvcre.judge.path import is_amd
from nvcre.judge.reader import Reader, Runs
from nvcre.judge.reasons import Judgement, conclude, worded_for
from nvcre.judge.wording import AMD

_MAX_OPEN = 512
"""The most hosts whose lines may be interleaved. The host that is silent longest is closed."""


class Logs:
    """Gives each host's lines to a reader of its own, and starts a new reader with each log."""

    def __init__(self, reader: type[Reader], expected: Expectation) -> None:
        self._reader, self._expected = reader, expected
        self._sender = reader.senders() if reader.senders else None
        self._open: dict[str, Reader] = {}
        self._strays: dict[str, Result] = {}
        """The results of the hosts that printed something, but no log."""
        self._ended: list[tuple[str, Result]] = []
        self.runs = Runs(reader.speed_metric)

    def feed(self, line: str, whole: bool = True) -> None:
        prefix, text = split_prefix(line)
        host, opens = host_of(prefix), any(map(text.__contains__, self._reader.log_marks))
        if self._sender:
            host, line = self._sender(line)
        elif not (opens or host in self._open) and "" in self._open and self._open[""].has_log:
            host = ""  # A library may give its own lines a prefix, in a log that has none.
        reader = self._open.pop(host, None) or self._reader(self._expected)
        if opens and reader.is_followed_by(text):
            self._close(host, reader)
            reader = reader.successor()
        reader.has_log |= opens
        reader.feed(line, whole)
        self._open[host] = reader
        if len(self._open) > _MAX_OPEN:
            oldest = next(iter(self._open))
            self._close(oldest, self._open.pop(oldest))

    def result(self) -> Result:
        for host, reader in self._open.items():
            self._close(host, reader)
        most: dict[str, int] = defaultdict(int)
        for model, gpus in (_gpus(result) for _, result in self._ended):
            most[model] = max(most[model], gpus)
        for host, result in self._ended:
            model, gpus = _gpus(result)
            # A smaller machine would have one GPU or an even number.
            if result.verdict is Outcome.PASSED and model and gpus % 2 and 1 < gpus < most[model]:
                message = f"It has {gpus} GPUs, and others with the same model have {most[model]}."
                result = conclude(Judgement("TooFewGPUs", message), 1, result)
                result = worded_for(result, AMD if is_amd(model) else None)
            self.runs.add(result, {}, host)
        has_hosts = any("host" in run for run in self.runs.details)
        if not (self.runs.count or self._strays):
            return self._reader(self._expected).result()
        for host, result in self._strays.items():
            # Where the logs have hosts, a host without one gave no answer, which is no pass.
            if (host and has_hosts) or result.verdict is Outcome.FAILED or not self.runs.count:
                self.runs.add(result, {}, host)
        return self.runs.result()

    def _close(self, host: str, reader: Reader) -> None:
        if reader.has_log:
            self._ended.append((host, reader.result()))
        elif len(self._strays) < Runs.MAX_DETAILS:
            self._strays[host] = reader.result()


def _gpus(result: Result) -> tuple[str, int]:
    """Returns the model and the number of the GPUs that a log shows."""
    gpus = [each for each in result.parts or () if each.kind == "gpu"]
    return gpus[0].facts.get("product", "") if gpus else "", len(gpus)
