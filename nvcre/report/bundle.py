"""Writes the evidence bundle: one archive with every form of a report, its tables and logs."""

import csv
import io
import re
import tarfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import sha256

from nvcre.api import names
from nvcre.api.documents import dump_yaml
from nvcre.api.report import CategoryReport, FailedGroup, Node, Problem, Report, SignOff
from nvcre.api.status import NodeState
from nvcre.api.text import hostlist
from nvcre.report import devices, junit, old_formats, page, parts, saved, text, tickets, words
from nvcre.report.compatible import size_text
from nvcre.report.manifests import Reproductions
from nvcre.report.terminal import one_line, plain, table

_GROUPS_PER_FILE = 8
_FORMULA = re.compile(r"^(?=[-=+@])")


def render(reports: Sequence[Report], raw: Mapping[str, bytes] | None = None) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=6) as archive:
        for report in reports:
            for path, data in _with_checksums([*_files(report), *(raw or {}).items()]):
                member = tarfile.TarInfo(f"{_file_name(report.name)}/{path}")
                member.size, member.mode = len(data), 0o644
                member.mtime = int(report.report_time.timestamp())
                archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def _with_checksums(files: Iterable[tuple[str, str | bytes]]) -> Iterator[tuple[str, bytes]]:
    """Yields the files, and then their checksums in the format of `sha256sum --check`."""
    sums = []
    for path, content in files:
        data = content.encode() if isinstance(content, str) else content
        sums.append(f"{sha256(data).hexdigest()}  {path}\n")
        yield path, data
    yield "SHA256SUMS", "".join(sums).encode()


def _files(report: Report) -> Iterator[tuple[str, str | bytes]]:
    yield "report.txt", text.uncoloured(report) + "\n"
    yield "report.json", saved.render([report])
    yield "report.html", page.render([report])
    yield "junit.xml", junit.render([report])
    yield "manifest.yaml", dump_yaml([report.manifest])
    yield "nodes.csv", _csv(_nodes(report))
    for kind, rows in devices.inventory(report).items():
        yield "memory.csv" if kind == "memory" else f"{kind}s.csv", _csv(rows)
    for number, ticket in enumerate(tickets.of_report(report), 1):
        yield f"tickets/{number:02}-{_file_name(ticket.subject)}.txt", ticket.text
    if links := parts.links(report, each_node=True):
        yield "links.csv", _csv([[title.lower() for title in links[0]], *links[1:]])
    if gaps := report.not_checked:
        cells = ([name, each.category, each.what, each.why] for each in gaps for name in each.nodes)
        yield "not-checked.csv", _csv([["node", "category", "what", "why"], *cells])
    if report.sign_off:
        yield "passes.csv", _csv(_passes(report))
        yield "findings.csv", _csv(_findings(report.sign_off))
    yield "versions.txt", _lines(_versions(report))
    for own in report.sections:
        for index in range(len(own.categories)):
            yield from _failures(own, index)


def _failures(report: Report, index: int) -> Iterator[tuple[str, str]]:
    """Yields a log for each result of a category that has evidence, and a manifest to repeat it."""
    category, machines = report.categories[index], {node.name: node for node in report.nodes}
    logs_of = defaultdict(list)
    for group in category.failed_groups or []:
        entry = not group.failure_log, _lines(_group(group))  # Groups with a log sort first.
        for name in group.nodes:
            logs_of[name].append(entry)
    found = defaultdict(set)
    for finding in old_formats.unpassed_findings(category):
        found[finding.result].update(finding.nodes)
    with_evidence = logs_of.keys() | found[NodeState.FAILED] | found[NodeState.SUSPECT]
    # A merged report of format 1 has only its first run's manifest, so it cannot be repeated.
    repeats = Reproductions(report, index) if report.sign_off or not report.merged_from else None
    for problem in category.problems:
        if with_evidence.isdisjoint(problem.nodes):
            continue
        # Each failed node gets its own file. Suspects have the same evidence, so they share one.
        has_failed = found[NodeState.FAILED].issuperset(problem.nodes)
        for nodes in [[name] for name in problem.nodes] if has_failed else [problem.nodes]:
            more = f"+{len(nodes) - 2}-more" if len(nodes) > 2 else ""
            stem = "+".join(map(_file_name, nodes[:2])) + more
            path = f"failures/{stem}.{_file_name(category.label)}"
            lines = list(_failure(report, category, problem, [machines[name] for name in nodes]))
            if manifest := repeats and repeats.of(nodes):
                lines.append(f"Reproduce:  nvcre run {path}.yaml --wait")
                yield f"{path}.yaml", dump_yaml([manifest])
            entries = dict.fromkeys(entry for name in nodes for entry in logs_of.get(name, ()))
            logs = [log for _, log in sorted(entries, key=lambda entry: entry[0])]
            if left := logs[_GROUPS_PER_FILE:]:
                logs[_GROUPS_PER_FILE:] = [f"\nreport.json has {len(left)} more of their groups.\n"]
            yield f"{path}.log", _lines(lines) + "".join(logs)


def _file_name(name: str) -> str:
    safe = re.sub(r"[^-.A-Za-z0-9]+", "_", name).strip("._-") or "_"
    return safe if len(safe) <= 80 else f"{safe[:71]}-{names.digest(safe)}"


def _lines(lines: Iterable[str]) -> str:
    return "".join(f"{plain(line)}\n" for line in lines)


def _csv(rows: Iterable[Sequence[str | None]]) -> str:
    """Returns CSV text. A leading quote keeps a spreadsheet from running a cell as a formula."""
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(
        [_FORMULA.sub("'", one_line(cell or "")) for cell in row] for row in rows
    )
    return output.getvalue()


def _nodes(report: Report) -> Iterator[list[str | None]]:
    seen = words.program_versions(report.categories)
    # Format 1 kept versions only by category. There, a node gets those that all nodes share.
    by_node = any(node.versions for node in report.nodes)
    shared = {} if by_node else {key: min(each) for key, each in seen.items() if len(each) == 1}
    programs = sorted(seen.keys() - {"driver"})
    head = ["node", "result", "reason", "message", "run", "rack", "providerID", "systemUUID"]
    yield [*head, "driver", "product", *programs, "serial", "labels"]
    for node in report.nodes:
        result = [node.name, node.result, node.reason, node.message, node.run or report.name]
        rack, known = node.topology.get(report.rack_key or ""), node.versions or shared
        machine = [node.provider_id, node.system_uuid, node.driver or known.get("driver")]
        labels = " ".join(f"{key}={value}" for key, value in (node.labels or {}).items())
        place = [(node.machine or {}).get("serial"), labels]
        yield [*result, rack, *machine, node.product, *map(known.get, programs), *place]


def _passes(report: Report) -> Iterator[list[str | None]]:
    machines = {node.name: [node.provider_id, node.system_uuid] for node in report.nodes}
    yield ["node", "test", "run", "time", "providerID", "systemUUID", "largestGroup", "criteria"]
    for category in report.categories:
        for each in category.basis or ():
            test = [category.label, each.run, words.utc(each.time)]
            how = [str(each.largest_group or ""), words.criteria(each)]
            yield from ([name, *test, *machines.get(name, ["", ""]), *how] for name in each.nodes)


def _findings(sign_off: SignOff) -> Iterator[list[str | None]]:
    head = ["node", "test", "run", "time", "result", "reason", "message"]
    yield [*head, "clearedBy", "clearedAt", "replacedMachine", "repair"]
    for each in sign_off.findings:
        found = [each.test, each.run, words.utc(each.time), each.result, each.reason, each.message]
        end = [each.cleared_by, words.utc(each.cleared_at) if each.cleared_at else None]
        for name in each.nodes:
            yield [name, *found, *end, (each.replaced or {}).get(name), each.repair]


def _versions(report: Report) -> Iterator[str]:
    yield f"Started:  {words.utc(report.start_time)}"
    yield f"Ended:    {words.utc(report.completion_time)}"
    yield f"Reported: {words.utc(report.report_time)}\n"
    yield from table(words.versions(report))


def _failure(
    report: Report, category: CategoryReport, problem: Problem, nodes: Sequence[Node]
) -> Iterator[str]:
    yield f"Nodes:      {hostlist(node.name for node in nodes)}"
    yield f"Test:       {category.name} of {report.name}"
    yield f"Result:     {problem.result} ({problem.reason}): {problem.message}"
    for node in nodes:
        known = {
            "providerID": node.provider_id,
            "systemUUID": node.system_uuid,
            "driver": node.driver or (node.versions or {}).get("driver"),
        }
        facts = (f"{key}={value}" for key, value in (known | node.topology).items() if value)
        yield f"Machine:    {' '.join([node.name, *facts])}"


def _group(group: FailedGroup) -> Iterator[str]:
    yield f"\n=== {group.name} ({group.stage}) on {hostlist(group.nodes)}"
    yield f"Ran:        {words.utc(group.start_time)} to {words.utc(group.completion_time)}"
    yield f"Result:     {group.reason}: {group.message}"
    yield f"Each rank:  {group.command}"
    if group.curve:
        points = (f"{size_text(size)}: {value:g}" for size, value in group.curve)
        yield f"Bus GB/s:   {', '.join(points)}"
    yield f"\n{group.failure_log.tail}" if group.failure_log else "No log was kept."
