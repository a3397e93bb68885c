"""The wording and the table rows that the text, HTML, JUnit and bundle forms of a report share."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from nvcre.api.certification import FABRICS
from nvcre.api.parts import Part
from nvcre.api.quantities import format_duration
from nvcre.api.reasons import SLOW, ExclusionReason, NodeReason
from nvcre.api.report import Baseline, Basis, CategoryReport, Report, SignOff, Slowdown, Speed
from nvcre.api.status import NodeState, Verdict
from nvcre.api.text import count, hostlist, listing, rounded
from nvcre.engine import entries
from nvcre.engine.criteria import THRESHOLD
from nvcre.engine.entries import Entry
from nvcre.judge.path import P2P, is_amd
from nvcre.judge.transport import SOCKET, is_rdma
from nvcre.judge.wording import without_arithmetic
from nvcre.report import old_formats
from nvcre.report.terminal import NAMES_WIDTH, NodeMessage

_WAITING = (ExclusionReason.NOT_RUN, NodeReason.UNFINISHED)
_XGMI = "xGMI"


class FindingRow(NamedTuple):
    nodes: list[str]
    test: str
    message: str
    is_about_speed: bool = False
    remedy: str | None = None


def verdict(report: Report) -> str:
    word = (report.verdict or "Running").upper()
    unended = (each for each in report.categories if each.status in ("Running", "Pending"))
    if report.set and report.categories and not report.verdict and not any(unended):
        return "ENDED"  # A set gets its verdict when the whole run does.
    if report.baseline and report.baseline.regressions:
        return f"{word}, BUT SLOWER"
    return f"{word}, BUT NOT CLEARED" if report.uncleared else word


def of_all_sets(report: Report) -> list[str]:
    """Returns the warnings of a mixed fleet's report that none of its sets gives."""
    shown = {line for own in report.sections for line in warnings(own)}
    return [line for line in warnings(report) if line not in shown]


def oldest_pass(report: Report) -> str:
    """Returns the date of a sign-off's oldest pass as a phrase, or nothing for any other report."""
    moment = report.sign_off and report.sign_off.oldest_pass_time
    return f"oldest pass {moment.astimezone(UTC):%Y-%m-%d}" if moment else ""


def warnings(report: Report) -> list[str]:
    """Returns the warnings of a sign-off, or of a rerun that did not clear its nodes."""
    if report.uncleared:
        return [f"The earlier findings on {hostlist(report.uncleared, 200)} still stand."]
    return report.sign_off.warnings if report.sign_off else []


def utc(moment: datetime | None) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}" if moment else "-"


def minute(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def hardware(report: Report) -> str:
    """Returns a phrase such as `512 GB300 nodes, RoCE`, or nothing if no node was planned."""
    if not report.counts.total:
        return ""
    if report.sets:
        return f"{count(report.counts.total, 'node')} in {len(report.sets)} sets"
    nodes = count(report.counts.total, f"{report.set or report.gpu.upper()} node".strip())
    network = FABRICS.get(report.fabric or "", report.fabric)
    if report.verdict and not report.is_format1:
        used = set[str]()
        for category in report.categories:
            ways = transports(report, category.transport)
            # A node that fell back to TCP has its own finding, and is not the fleet's network.
            used.update(
                set(ways) - {SOCKET} if any(map(is_rdma, category.transport or ())) else ways
            )
        if not (network and any(map(is_rdma, used - {_XGMI}))):
            network = listing(used)
    return f"{nodes}, {network}" if network else nodes


def transports(report: Report, lists: Iterable[str] | None) -> list[str]:
    """Returns each transport once. RCCL logs xGMI, which joins AMD's modules, as P2P."""
    direct = _XGMI if is_amd(report.gpu.upper()) else P2P
    names = (name for each in lists or () for name in each.split(", "))
    return list(dict.fromkeys(direct if name == P2P else name for name in names))


def reduced_links(report: Report) -> str:
    """Returns a phrase such as `Reduced links: PCIe x8 on all nodes`, or nothing."""
    links = [
        f"{each.link} on {_some(report, each.nodes, True)}" for each in report.reduced_links or ()
    ]
    return f"Reduced links: {'; '.join(links)}" if links else ""


def not_checked(report: Report, brief: bool) -> list[str]:
    """Returns a sentence for each thing that was not checked. Tests with the same gap share one.

    If `brief`, they share it even where their nodes differ, and many nodes are only counted.
    """
    alike = defaultdict(list)
    for each in report.not_checked or ():
        alike[each.what, each.why, () if brief else tuple(each.nodes)].append(each)
    lines = []
    for (what, why, _), gaps in alike.items():
        tests = listing({each.category.partition("/")[2] for each in gaps}, 2 if brief else 64)
        nodes = _some(report, {name for each in gaps for name in each.nodes}, brief)
        lines.append(f"{what}, in {tests}, on {nodes}: {why.rstrip('.')}")
    return lines


def _some(report: Report, nodes: Collection[str], brief: bool) -> str:
    if len(nodes) == len(report.nodes) > 1:
        return "all nodes"
    names = hostlist(nodes)
    return count(len(nodes), "node") if brief and len(names) > NAMES_WIDTH else names


def duration(report: Report) -> str:
    end = report.completion_time or report.report_time
    return format_duration(max(0, (end - report.start_time).total_seconds()))


def counts(report: Report) -> dict[NodeState, str]:
    states = (NodeState.PASSED, NodeState.FAILED, NodeState.SUSPECT, NodeState.UNTESTED)
    names = {state: state.lower() for state in states}
    if report.verdict is None:
        names[NodeState.UNTESTED] = "not finished"
    return {state: f"{getattr(report.counts, state.lower())} {names[state]}" for state in states}


def category_table(report: Report, brief: bool = False) -> list[list[str]]:
    """Returns a header and a row per category. If `brief`, the ceilings are left out."""
    rows = [["CATEGORY", "PASSED", "MEDIAN", "WORST", "FLOOR", "CEILING", "OVER"]]
    for category in report.categories:
        passed = f"{category.passed}/{category.tested}"
        if category.status == "Running":
            passed = "running"
        elif category.status == "Pending" and report.sign_off and category.speed:
            passed = "not counted"
        elif category.status == "Pending":
            passed = "not run" if report.verdict else "waiting"
        cells = _speed_cells(report, category.speed, category.criteria, brief)
        rows.append([category.label, passed, *cells])
        if category.network_speed:
            rows.append(
                ["- in pairs", "", *_speed_cells(report, category.network_speed, {}, brief)]
            )
    if report.is_format1:
        return [row[:-2] for row in rows]
    return [[*row[:-2], row[-1]] for row in rows] if brief else rows


def _speed_cells(
    report: Report, speed: Speed | None, criteria: dict[str, str], brief: bool
) -> list[str]:
    if speed is None:
        return [""] * 5
    floor = criteria.get(f"{THRESHOLD}{speed.metric}", "none")
    if speed.floor is not None:
        floor = rounded(speed.floor) if speed.ceiling else f"{speed.floor:g}"
        floor += f" {speed.unit}" if brief else ""
    ceiling = f"{rounded(speed.ceiling)} ({speed.basis})" if speed.ceiling else ""
    transport = ", ".join(transports(report, speed.transport))
    return [
        f"{rounded(speed.median)} {speed.unit}",
        rounded(speed.worst),
        floor,
        ceiling,
        transport,
    ]


def causes(report: Report) -> list[Entry]:
    """Returns an entry for each cause. A report of format 1 or 2 has none."""
    return entries.causes((each.name, each.findings or ()) for each in report.categories)


def findings(report: Report, brief: bool) -> dict[NodeState, list[FindingRow]]:
    """Returns the rows of each state, without the faults of switches.

    If `brief`, many devices with one fault share a row, and a floor's arithmetic is left out.
    """
    found, rows = causes(report), dict[NodeState, list[FindingRow]]()
    of_node = {name: each for each in reversed(found) for name in each.nodes}
    for state in NodeState:
        if report.has_findings and state in (NodeState.FAILED, NodeState.SUSPECT):
            own = [e for e in found if e.first.result == state and not e.first.fabric_fault]
            own_rows = list(map(_row, entries.brief(own) if brief else entries.alike(own)))
        else:
            own_rows = [*_of_failed_parts(report, state), *_of_nodes(report, state, of_node)]
        by_remedy = defaultdict(list)
        for row in own_rows:
            message = without_arithmetic(row.message) if brief else row.message
            by_remedy[row.remedy].append(row._replace(message=message))
        rows[state] = [row for alike in by_remedy.values() for row in alike]
    return rows


def switch_remedies(report: Report) -> dict[object, str | None]:
    """Returns the remedy of each of the report's fabric faults, by the fault's identity."""
    every = (each for category in report.categories for each in category.findings or ())
    return {f.identity: entries.remedy(each) for each in every if (f := each.fabric_fault)}


def _row(entry: Entry) -> FindingRow:
    is_about_speed = entry.first.reason in SLOW and not entry.devices
    test = entry.category.partition("/")[2]
    return FindingRow(entry.nodes, test, entry.text, is_about_speed, entry.remedy)


def _of_failed_parts(report: Report, state: NodeState) -> Iterator[FindingRow]:
    """Yields the failed devices of a report that stores no findings."""
    for each in report.parts or ():
        if each.result == state == NodeState.FAILED:
            name = Part(kind=each.kind, index=each.index, id=each.id, serial=each.serial).name
            message = f"{name}: {each.message or each.reason}"
            yield FindingRow([each.node], each.category.partition("/")[2], message)


def _of_nodes(report: Report, state: NodeState, cause: dict[str, Entry]) -> Iterator[FindingRow]:
    """Yields the nodes in one state. Nodes with one message share a row.

    A node is left out if a failed device or a fabric fault explains its result.
    """
    failed_parts = [part for part in report.parts or () if part.result == NodeState.FAILED]
    behind_fault = {name for fault in report.fabric_faults for name in fault.nodes}
    with_failed_part = {(part.node, part.category) for part in failed_parts}
    by_message = defaultdict(list)
    # A sign-off names every test that a node has yet to run.
    not_run = [
        (c, {n for p in c.problems if p.reason == ExclusionReason.NOT_RUN for n in p.nodes})
        for c in (report.categories if report.sign_off else ())
    ]
    for node in report.nodes:
        is_explained = (node.name, node.category) in with_failed_part or (
            node.reason == NodeReason.FABRIC_FAULT and node.name in behind_fault
        )
        is_waiting = report.verdict is None and node.reason in _WAITING
        is_plain_pass = state == NodeState.PASSED and not node.message
        if node.result != state or is_explained or is_waiting or is_plain_pass:
            continue
        message = node.message or node.reason
        if node.reason == ExclusionReason.NOT_RUN:
            missed = (c.label for c, names in not_run if node.name in names)
            message = f"did not run {', '.join(missed) or node.category}"
        by_message[node.category or "", message].append(node)
    for (category, message), nodes in by_message.items():
        first, entry = nodes[0], cause.get(nodes[0].name)
        # A pass that another test's failure has voided keeps that failure's reason.
        is_slow = first.reason in SLOW and state != NodeState.UNTESTED
        slow = old_formats.is_about_speed(message) if report.is_format1 else is_slow
        is_own = entry and entry.first.reason == first.reason != NodeReason.COMMON_CAUSE
        remedy = entry.remedy if entry and is_own else None
        names = [node.name for node in nodes]
        yield FindingRow(names, category.partition("/")[2], message, slow, remedy)


def explanations(report: Report) -> Iterator[str]:
    """Yields the reasons for the verdict that the nodes' results do not show."""
    refusals = [check for check in report.checks if check.status == "False"]
    for check in refusals:
        yield from (f"{check.type}: {line}" for line in check.message.splitlines())
    has_gaps = report.result == "INCOMPLETE" and report.counts.untested
    message = "" if refusals else report.message
    if report.verdict == Verdict.PASSED:
        message = report.notice or ""
    elif message and (_has_failures(report) or has_gaps):
        message = old_formats.format1_notice(report) if report.notice is None else report.notice
    if message.strip() and not _housekeeping(report):
        yield message.strip()
    yield from _of_partners(report)
    for each in report.categories:
        if each.common_cause:
            yield f"{each.label}: {each.common_cause}"


def _of_partners(report: Report) -> Iterator[str]:
    """Yields that the nodes that were asked for passed, if only their partners failed the run."""
    borrowed = {each.name for each in report.partners or ()}
    own = [node for node in report.nodes if node.name not in borrowed]
    if not (report.verdict and own) or any(node.result != NodeState.PASSED for node in own):
        return
    faults = []
    for state, one, several in (
        (NodeState.FAILED, "failed", "failed"),
        (NodeState.SUSPECT, "is suspect", "are suspect"),
    ):
        if names := [node.name for node in report.nodes if node.result == state]:
            noun, verb = ("partners", several) if names[1:] else ("partner", one)
            faults.append(f"the borrowed {noun} {hostlist(names, 80)} {verb}")
    if faults:
        yield f"{hostlist((node.name for node in own), 80)} passed, but {' and '.join(faults)}."


def notes(report: Report) -> list[str]:
    """Returns what follows the findings: the run's notice and its notes."""
    return [*_housekeeping(report), *report.notes]


def _housekeeping(report: Report) -> list[str]:
    """Returns the notice of a run that found faults, since the faults must be read first."""
    return (
        [report.notice] if report.notice and report.has_findings and _has_failures(report) else []
    )


def _has_failures(report: Report) -> bool:
    has_common_cause = any(each.common_cause for each in report.categories)
    return bool(
        report.verdict and (report.counts.failed or report.counts.suspect or has_common_cause)
    )


def regression(baseline: Baseline) -> str | None:
    """Returns why --max-slowdown is not met, or None if it is."""
    if baseline.is_void:
        return f"No speed can be compared with {baseline.name}, so --max-slowdown is not met."
    if not baseline.regressions:
        return None
    tests = listing({each.category for each in baseline.regressions}, 3)
    return f"More than {baseline.max_slowdown:g}% slower than {baseline.name}: {tests}."


def slowdown(change: Slowdown) -> str:
    speeds = f"{rounded(change.before)} to {rounded(change.after)} {change.unit}"
    return f"{change.category}: {speeds}, {change.percent:.0f}% slower"


def program_versions(categories: Iterable[CategoryReport]) -> dict[str, list[str]]:
    """Returns the versions of each program that the categories ran."""
    versions = defaultdict(set)
    for category in categories:
        for program, seen in category.versions.items():
            versions[program].update(seen)
    return {program: sorted(seen) for program, seen in versions.items()}


def versions(report: Report) -> list[list[str]]:
    """Returns a row for each program and image, with its versions or digests."""
    found = defaultdict(set, {"nvcre": {report.nvcre_version}})
    found["driver label"] = {node.driver for node in report.nodes if node.driver}
    for category in report.categories:
        for program, seen in category.versions.items():
            found[program].update(seen)
        for image, digest in category.images.items():
            found[image].add(digest)
    return [
        [name, ", ".join(sorted(seen - {""})) or "not reported"]
        for name, seen in found.items()
        if seen
    ]


def merged_runs(sign_off: SignOff) -> Iterator[str]:
    for run in sign_off.runs:
        yield f"{run.name}  {minute(run.start_time)}, {count(run.nodes, 'node')}, {run.verdict}"


def sign_off_checks(sign_off: SignOff, local: bool | None = None) -> Iterator[str]:
    if checked_at := sign_off.cluster_checked_at:
        yield f"The machines were compared with the cluster's on {minute(checked_at)}."
    elif local:
        yield "Only the machines that have a file count. --expect-nodes requires a number of them."
    else:
        yield (
            "Not checked against a cluster: a machine may have been replaced since, or a run left "
            "out. Give -n or --context to check."
        )
    if sign_off.max_age:
        yield f"A pass counts for {sign_off.max_age}."
    if sign_off.expected_nodes:
        yield f"{count(sign_off.expected_nodes, 'node')} expected."
    if sign_off.withdrawn:
        yield f"Withdrawn from this sign-off: {hostlist(sign_off.withdrawn)}."


def passes_table(report: Report, brief: bool = False) -> list[list[str]]:
    """Returns a header and a sign-off's passes. If `brief`, nodes are counted and not named."""
    rows = [["TEST", "NODES", "PASSED IN", "ON", "LARGEST GROUP", "CRITERIA"]]
    for category in report.categories:
        for each in category.basis or ():
            nodes = str(len(each.nodes)) if brief else hostlist(each.nodes)
            group = str(each.largest_group or "not known")
            if each.largest_group_run not in (None, each.run) and each.largest_group != 1:
                group += f" in {each.largest_group_run}"
            rows.append([category.label, nodes, each.run, minute(each.time), group, criteria(each)])
    return [row[:-1] for row in rows] if brief else rows


def criteria(basis: Basis) -> str:
    return "; ".join(f"{key}: {value}" for key, value in basis.criteria.items())


def cleared(sign_off: SignOff) -> list[NodeMessage]:
    """Returns the cleared findings. Those of one run on the same nodes share the first message."""
    alike = defaultdict(list)
    for each in sign_off.findings:
        if each.cleared_by:
            how = "replaced, as seen by" if each.replaced else "cleared by"
            ending = f"{how} {each.cleared_by}" + (f": {each.repair}" if each.repair else "")
            alike[each.run, ending, tuple(each.nodes)].append(each)
    messages: list[NodeMessage] = []
    for (run, ending, nodes), found in alike.items():
        tests = ", ".join(dict.fromkeys(each.test for each in found))
        message = (found[0].message or found[0].reason).rstrip(".")
        messages.append((nodes, f"{tests} in {run}: {message}; {ending}"))
    return messages
