"""Judges nccl-tests."""

import re

from nvcre.api.base import Object
from nvcre.api.result import HOST_MARK, Expectation, Result, Unread
from nvcre.api.text import count
from nvcre.checks.nccl import floors
from nvcre.checks.nccl.json_output import table_lines
from nvcre.checks.nccl.run import ALGORITHM, AT_LARGEST_SIZE, BUS, RCCL_TESTS, NcclRun, comment
from nvcre.judge import hardware, path, thresholds
from nvcre.judge.lines import INFO, JSON_BYTES, JsonText, split_prefix
from nvcre.judge.reader import LINE_LIMIT, Reader
from nvcre.judge.reasons import Judgement, conclude, first, worded_for
from nvcre.judge.wording import AMD

STARTUP_SECONDS = 1200
STALL_SECONDS = 300
_GROWTH = 10
"""A wait this many times the slowest row is a stall. Each row takes about twice the last."""
_CYCLE_NOISE = 10
"""By how many percent a cycle may be behind the mean before a threshold is applied to it."""
_JSON_PART = re.compile(r'"\s*+(?:[],:]|$)')


class NcclReader(Reader):
    strict = True
    speed_metric = BUS

    def start(self) -> None:
        # A lone GPU has no link whose speed could be proven.
        self.proves = () if _expected_ranks(self.expected) == 1 else (AT_LARGEST_SIZE,)
        self._run = NcclRun()
        self._json = JsonText()
        self._last_row_at = self.clock() if self.clock else 0
        self._slowest_row: float | None = None

    def read(self, line: str, whole: bool) -> None:
        text = split_prefix(line)[1].strip() if self._json.size or "{" in line else ""
        if not text or not self._json.wants(text):
            self._read_text(line[:LINE_LIMIT], whole)
        elif self._json.add(text) or self._json.size > JSON_BYTES:
            self._read_json()

    def _read_json(self) -> None:
        for line in table_lines(self._json.take()):
            self._read_text(line[:LINE_LIMIT], True)

    def _read_text(self, line: str, whole: bool) -> None:
        if HOST_MARK in line:
            self._run.transport.feed(line)
            return
        if fields := comment(line):
            self._read_comment(fields, line, whole)
            return
        run = self._run
        is_row = run.table.feed(line, run.hosts)
        if is_row:
            self._note_row()
        elif "l-tests: V" in line and (banner := RCCL_TESTS.search(line)):
            run.is_rccl, run.version = True, banner[1]
        if "NCCL " in line or " version" in line:
            run.transport.feed(line, is_row)
        if INFO not in line and (not is_row or ":" in line[-120:]):
            in_json = bool(self._json.size or _JSON_PART.search(line))
            self.troubled = run.symptoms.feed(line, secret=in_json)

    def _read_comment(self, fields: dict[str, str], line: str, whole: bool) -> None:
        self._run.table.close()
        if self._run.is_followed_by(fields):
            # A pod runs the tool once, so a second start is a process that ran by itself.
            self._run.unjoined |= self.in_pod and (self.expected.nodes or 1) > 1
            self._close(self._run.symptoms.death(None) or self._run.symptoms.refusal)
            self._run = NcclRun()
        if not self._run.started or "header" in fields:
            self._run.symptoms.causes.pop("PeerUnreachable", None)
        self._run.note(fields, line, whole)

    def vendor(self) -> str | None:
        return AMD if self._run.is_rccl or "rccl" in self._run.transport.versions else None

    def _note_row(self) -> None:
        if not self._run.symptoms.fatal:
            self._run.symptoms.survived()
        if self.clock:
            now = self.clock()
            took = 0 if self._slowest_row is None else now - self._last_row_at
            self._slowest_row, self._last_row_at = max(self._slowest_row or 0, took), now

    def early_failure(self) -> Judgement | None:
        return self._run.transport.fallback(self.expected.require_rdma) or self._stall()

    def _stall(self) -> Judgement | None:
        waited = self.clock() - self._last_row_at if self.clock else 0
        if self._slowest_row is None:
            limit = self.expected.startup_stall_seconds or STARTUP_SECONDS
            stall = Judgement("StartupStalled", f"No result row within {limit} s of the start.")
            return stall if waited > limit else None
        if waited > max(self.expected.stall_seconds or STALL_SECONDS, _GROWTH * self._slowest_row):
            rows = count(self._run.table.rows, "row")
            return Judgement("WorkloadStalled", f"No progress for {waited:.0f} s, after {rows}.")
        return None

    def finish(self) -> Result:
        self._read_json()
        self._run.table.close()
        self._close(self.ending(self._run.symptoms))
        return self.runs.result()

    def _close(self, ending: Judgement | None) -> None:
        run, expected = self._run, self.expected
        if expected.vendor == AMD and len(models := expected.gpu_links) == 1:
            # Some builds of rccl-tests do not name the GPU, so the plan does.
            for host in run.transport.hosts.values():
                host.gpu = host.gpu if path.is_amd(host.gpu) else min(models).upper()
        paths, tool = run.transport.paths, "rccl-tests" if self.vendor() else "nccl-tests"
        detail, unused = run.detail(), path.unused(paths, expected)
        metrics = _metrics(run, detail)
        fallback = run.transport.fallback(expected.require_rdma)
        judgement = (
            first([_wrong_values(run), fallback, _ranks(run, expected), ending])
            or _unfinished(run)
            or run.transport.unproven(expected.require_rdma)
            or path.shortfall(paths, expected, self.in_pod)
        )
        about_speed: Object = {}
        if judgement is None:
            speed, about_speed = self._speed(_summary(run, detail, unused), metrics)
            judgement = first([speed, _own_floor(run), self._coverage()]) or speed
        result = conclude(
            judgement,
            expected.nodes or len(run.hosts),
            **about_speed,
            metrics=metrics,
            unused=unused,
            not_checked=self._not_checked() or None,
            reduced_links=floors.reduced_links(run, expected) or None,
            corrupt=run.corrupt,
            transport=run.transport.name(),
            gpu_direct=run.transport.gpu_direct,
            data_checked=run.table.checked if run.table.rows else None,
            curve=run.table.curve(),
            versions=run.transport.versions | ({tool: run.version} if run.version else {}),
        )
        result = worded_for(result, self.vendor())
        self.runs.add(result, detail, min(run.hosts) if len(run.hosts) == 1 else "")

    def _speed(self, summary: str, metrics: dict[str, float]) -> tuple[Judgement, Object]:
        """Judges the speed. Also returns the fields of the Result that say what it was held to."""
        run, expected = self._run, self.expected
        floor, lacks = floors.Limit(None, thresholds.NONE_SET)
        if expected.speed_floors:
            floor, lacks = floors.limit(run, expected, self.in_pod)
        speed = run.table.low_at_largest()
        met = floor is None or speed >= floor.value
        against = f"{round(speed, 1):g} GB/s at the largest size {'meets' if met else 'misses'}"
        against += f" {floors.describe(floor)}." if floor else ""
        judged: Object = {"speed_judged": True}

        if expected.thresholds:
            verdict = thresholds.verdict(summary, expected.thresholds, metrics)
            if verdict.reason == "Passed" and (miss := _in_slow_cycles(run, expected, metrics)):
                return miss, judged
            if floor and met and verdict.reason == "ThresholdViolated":
                # Mention the floor, since the threshold may have been meant for another test.
                verdict = verdict._replace(message=f"{verdict.message} {against}")
            return verdict, judged
        if met and lacks:
            return thresholds.verdict(summary, {}, metrics, lacks), {"unjudged": lacks}
        if met:
            return Judgement("Passed", f"{summary} {against}"), judged | {"floor": floor}
        if expected.waivers and not thresholds.check(expected.waivers, metrics):
            return thresholds.verdict(summary, expected.waivers, metrics), judged
        return Judgement("ThresholdViolated", against), judged | {"floor": floor}

    def _coverage(self) -> Judgement | None:
        run, expected = self._run, self.expected
        if len(run.ranks) == 1 and not _expected_ranks(expected):
            return Judgement("SingleRank", "One rank ran by itself, so no link was measured.")
        largest = run.table.largest
        if len(run.ranks) > 1 and largest >= 1 << 20 and not run.table.low_at_largest():
            return Judgement("Unproven", "The bus bandwidth at the largest size is 0 GB/s.")
        asked = expected.max_bytes or run.max_bytes or 0
        end = min(asked, run.size_limit or asked)
        # Only sweeps of 1 MiB or more are checked, as small sizes may be rounded down as far as 0.
        if end >= 1 << 20 and largest * run.factor <= end:
            return Judgement(
                "SweepCutShort", f"The sweep ended at {largest} bytes, short of {end}."
            )
        if self.in_pod and not run.table.checked:
            return Judgement("Unproven", "The tool did not check its data. Remove its flag -c 0.")
        return None

    def _not_checked(self) -> list[Unread]:
        run, expected = self._run, self.expected
        unread = path.not_checked(run.transport.paths, expected)
        if run.table.rows and not run.table.checked:
            unread.append(Unread(what="wrong values", why="the tool did not check its data"))
        used_tcp = run.transport.sockets and path.NET in path.routes_of(run.transport.paths)
        if used_tcp and self.in_pod and expected.speed_floors and not expected.nic_gbps:
            unread.append(hardware.TCP_RATE)
        return unread


def _metrics(run: NcclRun, detail: Object) -> dict[str, float]:
    """Returns no metrics for a sweep that died, since it measured only its small sizes."""
    if not run.table.rows or not run.completed or run.table.damaged:
        return {}
    return {
        BUS.key: detail["peakBusbw"],
        ALGORITHM.key: run.table.peak_algbw(),
        AT_LARGEST_SIZE.key: detail["busbwAtLargestSize"],
    }


def _in_slow_cycles(
    run: NcclRun, expected: Expectation, metrics: dict[str, float]
) -> Judgement | None:
    """Holds the slow cycles to the thresholds too, since the metrics are means over all cycles."""
    mean, speed = metrics[AT_LARGEST_SIZE.key], run.table.low_at_largest()
    if BUS.loss(mean, speed) < _CYCLE_NOISE:
        return None
    slow = {key: round(value * speed / mean, 2) for key, value in metrics.items()}
    miss = thresholds.check(expected.thresholds, slow)
    return miss and miss._replace(message=f"In the slow cycles, {miss.message}")


def _summary(run: NcclRun, detail: Object, unused: str | None) -> str:
    ranks = f" on {count(run.size, 'rank')}" if run.ranks else ""
    over = f" over {transport}" if (transport := run.transport.name()) else ""
    data = "no wrong values" if run.table.checked else "data was not checked"
    cut = " GPU memory cut the sweep short." if run.size_limit else ""
    idle = f" The test did not use {unused}." if unused else ""
    return f"Peak bus bandwidth {detail['peakBusbw']:g} GB/s{ranks}{over}; {data}.{cut}{idle}"


def _wrong_values(run: NcclRun) -> Judgement | None:
    if run.table.wrong:
        wrong = count(run.table.wrong, "wrong value")
        return Judgement("WrongValues", f"{wrong}, first at {run.table.first_wrong_size} bytes.")
    if run.out_of_bounds:
        message = f"The footer counts {run.out_of_bounds} out-of-bounds values."
        return Judgement("WrongValues", message)
    return None


def _expected_ranks(expected: Expectation) -> int | None:
    if expected.ranks or not (expected.nodes and expected.ranks_per_node):
        return expected.ranks
    return expected.nodes * expected.ranks_per_node


def _ranks(run: NcclRun, expected: Expectation) -> Judgement | None:
    wanted = _expected_ranks(expected)
    # The list of ranks is complete once the table has begun.
    listed = bool(run.ranks) and run.has_header
    if run.unjoined or (listed and len(run.ranks) == 1 and (wanted or 1) > 1):
        message = "Each process ran as its own rank 0, so no network was measured."
        return Judgement("RanksNotJoined", message)
    if listed and wanted and len(run.ranks) != wanted:
        return Judgement("RankMismatch", f"{count(len(run.ranks), 'rank')} ran, not {wanted}.")
    if listed and expected.nodes and len(run.hosts) != expected.nodes:
        hosts = count(len(run.hosts), "host")
        return Judgement("RankMismatch", f"The ranks ran on {hosts}, not {expected.nodes}.")
    if run.completed and not listed and (wanted or expected.nodes):
        return Judgement("RanksUnknown", "The output lists no ranks, so they cannot be counted.")
    return None


def _unfinished(run: NcclRun) -> Judgement | None:
    if run.completed and run.table.damaged:
        return Judgement("OutputTruncated", "The table's lines are wrapped or cut.")
    if run.completed and run.table.rows:
        return None
    if run.completed:
        return Judgement("NoOutput", "The table has no row that could be read.")
    if not run.started and not run.table.rows:
        return run.symptoms.unfinished(Judgement("NoOutput", "There is no nccl-tests output."))
    message = f"The output ends after {count(run.table.rows, 'row')}, without the footer."
    if run.symptoms.first_warning:
        message += f" {run.symptoms.evidence()}"
    return run.symptoms.unfinished(Judgement("OutputTruncated", message))


def _own_floor(run: NcclRun) -> Judgement | None:
    message = f"Mean bus bandwidth {run.mean_busbw} GB/s is under NCCL_TESTS_MIN_BW."
    return Judgement("ThresholdViolated", message) if run.under_own_floor else None
