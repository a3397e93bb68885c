"""The base of every check's reader, which takes lines of output and gives a result."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Self

from nvcre.api.base import Object
from nvcre.api.metrics import Metric
from nvcre.api.result import EXIT_MARK, Expectation, Fault, Outcome, Result
from nvcre.judge import proof
from nvcre.judge.host import MARK, Hosts
from nvcre.judge.reasons import Judgement, first, severity, worded_for
from nvcre.judge.symptoms import Symptoms

Clock = Callable[[], float]

LINE_LIMIT = 4096
"""No line of interest is longer, except JSON."""

_EXIT = re.compile(rf"(?:\S+ )?{EXIT_MARK} (\d{{1,3}})\s*")


class Reader(ABC):
    """Reads one tool's output. `clock` is given only while that output is still being written."""

    strict = False
    """Whether an error line fails a run that exited with 0."""
    skip_flood = True
    """Whether to skip the NCCL INFO lines that say nothing about the data's path."""
    speed_metric: Metric | None = None
    """The metric that picks the worst of several runs that have the same reason."""
    proves: Sequence[Metric] = ()
    """The speeds that a pass needs, each measured on every planned device and held to a limit."""
    log_marks: tuple[str, ...] = ()
    """If one reader takes only one log, the texts that show a line to be part of a log."""
    senders: Callable[[], Callable[[str], tuple[str, str]]] | None = None
    """If a saved file names its hosts in its own way, makes what splits a line's host from it."""

    def __init__(self, expected: Expectation, in_pod: bool = False, clock: Clock | None = None):
        self.expected = expected
        self.in_pod = in_pod
        self.clock = clock
        self.runs = Runs(self.speed_metric)
        self.exit_code: int | None = None
        self.stopped: Judgement | None = None
        """Why the output was not read to its end."""
        self.troubled = False
        """Whether the latest line is the first sign of a failure."""
        self.has_log = False
        """Whether a line with one of `log_marks` has come."""
        self.hosts = Hosts()
        """What the kernel logs and the error counters of the test's hosts show."""
        self.start()

    def feed(self, line: str, whole: bool = True) -> None:
        """Takes one line. `whole` is false if the output ended in the middle of it."""
        self.troubled = False
        if EXIT_MARK in line and (mark := _EXIT.fullmatch(line)):
            self.exit_code = int(mark[1])
        elif MARK in line:
            self.hosts.feed(line)
        else:
            self.read(line, whole)

    def start(self) -> None:  # noqa: B027
        """Sets up what the reader collects, before the first line."""

    @abstractmethod
    def read(self, line: str, whole: bool) -> None: ...

    @abstractmethod
    def finish(self) -> Result:
        """Returns what the output shows, once there are no more lines."""

    def result(self) -> Result:
        """Returns the final result, which passes only with all that the check `proves`."""
        found = proof.held(self.finish(), self.proves, self.expected, self.in_pod)
        found = self.hosts.added_to(found, self.expected)
        return worded_for(found, self.expected.vendor or self.vendor())

    def vendor(self) -> str | None:
        """Returns the maker of the GPUs, if the output shows that it is not NVIDIA."""
        return None

    def is_followed_by(self, text: str) -> bool:
        """Returns whether a line with one of `log_marks` begins another log in a saved file."""
        return False

    def successor(self) -> Self:
        """Returns a reader for the next log of the same host."""
        return type(self)(self.expected)

    def early_failure(self) -> Judgement | None:
        """Returns a failure that is certain already, so that there is no need to read on."""
        return None

    def ending(self, symptoms: Symptoms) -> Judgement | None:
        """Returns what is wrong with the way that the workload ended."""
        if self.in_pod and self.exit_code is None:
            cut = Judgement("Interrupted", "The output ended without the workload's exit code.")
            stop = self.stopped or cut
            stop = stop._replace(message=f"{stop.message} {symptoms.evidence()}".strip())
            if stop.reason.endswith("Stalled"):
                # When one rank dies the others stall, so report the cause of its death if known.
                stop = first([stop, symptoms.unfinished(stop)]) or stop
            return first([stop, symptoms.hardware_error and symptoms.death(None)])
        if not self.in_pod and self.exit_code is None:
            # A saved file may join the output of several hosts, with nothing to tell them apart.
            return symptoms.death(None) or symptoms.refusal
        if self.exit_code == 0 and not symptoms.hardware_error and not self.strict:
            return None
        return symptoms.death(self.exit_code)


class Runs:
    """Collects the runs of a log that may hold several. The worst run gives the log's result."""

    MAX_DETAILS = 1000

    def __init__(self, speed: Metric | None) -> None:
        self._speed = speed
        self.count = 0
        self.details: list[Object] = []
        self._bad = 0
        self._worst: tuple[tuple[int, int, bool, float, bool], int, str, Result] | None = None

    def add(self, result: Result, detail: Object, host: str = "") -> None:
        self.count += 1
        self._bad += result.verdict is not Outcome.PASSED
        if self.count <= self.MAX_DETAILS:
            self.details.append(result.wire() | detail | ({"host": host} if host else {}))
        speed = self._speed
        merit = speed.merit(result.metrics.get(speed.key, 0)) if speed else 0
        is_clean = not any(part.warnings for part in result.parts or ())
        key = (*severity(result), result.speed_judged, merit, is_clean)
        if self._worst is None or key < self._worst[0]:
            self._worst = key, self.count, host, result

    def result(self) -> Result:
        assert self._worst is not None
        _, number, host, result = self._worst
        if self.count == 1:
            return result
        tally = f"{self._bad} of {self.count} runs did not pass" if self._bad else "All runs passed"
        where = f", on {host}" if host else ""
        message = f"Run {number} of {self.count}{where}: {result.message} {tally}."
        blamed = host if host and result.fault is Fault.NODE else None
        return result.model_copy(update={"message": message, "host": result.host or blamed})
