"""The evidence for a vendor, as one archive."""

import csv
import io
import re
import tarfile
from collections import defaultdict
from collections.abc import Iterator, Sequence

from nvcre.api import names
from nvcre.api.documents import dump_yaml
from nvcre.api.report import Category, FailedGroup, Problem, Report
from nvcre.api.status import NodeState
from nvcre.api.text import hostlist
from nvcre.cli.report import junit, page, saved, text, words
from nvcre.cli.terminal import one_line, plain, table
from nvcre.controller.report import retest
from nvcre.controller.report.compatible import size_text

_GROUPS_PER_FILE = 8


def render(reports: Sequence[Report]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=6) as archive:
        for report in reports:
            for path, content in _files(report):
                data = content.encode() if isinstance(content, str) else content
                member = tarfile.TarInfo(f"{_file_name(report.name)}/{path}")
                member.size, member.mode = len(data), 0o644
                member.mtime = int(report.report_time.timestamp())
                archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def _files(report: Report) -> Iterator[tuple[str, str | bytes]]:
    yield "report.txt", text.uncoloured(report) + "\n"
    yield "report.json", saved.render([report])
    yield "report.html", page.render([report])
    yield "junit.xml", junit.render([report])
    yield "manifest.yaml", dump_yaml([report.manifest])
    yield "nodes.csv", _nodes(report)
    yield "versions.txt", _lines(_versions(report))
    for index, category in enumerate(report.categories):
        groups = defaultdict(list)
        for group in category.failed_groups or []:
            for name in group.nodes:
                groups[name].append(group)
        for problem in category.problems:
            if problem.result == NodeState.UNTESTED and groups.keys().isdisjoint(problem.nodes):
                continue
            # A blamed node has its own file. Suspects share the evidence, and so the file.
            blamed = problem.result == NodeState.FAILED
            for nodes in [[name] for name in problem.nodes] if blamed else [problem.nodes]:
                more = f"+{len(nodes) - 2}-more" if nodes[2:] else ""
                stem = "+".join(map(_file_name, nodes[:2])) + more
                path = f"failures/{stem}.{_file_name(category.label)}"
                own = {group.name: group for name in nodes for group in groups.get(name, ())}
                lines = list(_failure(report, category, problem, nodes))
                if not report.merged_from:
                    lines.append(f"Reproduce:  nvcre run {path}.yaml --wait")
                    yield f"{path}.yaml", _reproduction(report, index, nodes)
                yield f"{path}.log", _lines([*lines, *_groups(list(own.values()))])


def _file_name(name: str) -> str:
    safe = re.sub(r"[^-.A-Za-z0-9]+", "_", name).strip("._-") or "_"
    return safe if len(safe) <= 80 else f"{safe[:71]}-{names.digest(safe)}"


def _lines(lines: Sequence[str] | Iterator[str]) -> str:
    return "".join(f"{plain(line)}\n" for line in lines)


def _nodes(report: Report) -> str:
    """A spreadsheet takes a cell that begins like a formula for one, unless it is quoted."""
    rows = [
        ["node", "result", "reason", "message", "run", "rack", "providerID", "systemUUID", "driver"]
    ]
    for node in report.nodes:
        said = [node.name, node.result, node.reason, node.message, node.run or report.name]
        rack = node.topology.get(report.rack_key or "")
        cells = [*said, rack, node.provider_id, node.system_uuid, node.driver]
        rows.append([re.sub(r"^(?=[-=+@])", "'", one_line(cell or "")) for cell in cells])
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(rows)
    return output.getvalue()


def _versions(report: Report) -> Iterator[str]:
    yield f"Started:  {words.utc(report.start_time)}"
    yield f"Ended:    {words.utc(report.completion_time)}"
    yield f"Reported: {words.utc(report.report_time)}\n"
    yield from table(words.versions(report))


def _failure(
    report: Report, category: Category, problem: Problem, nodes: Sequence[str]
) -> Iterator[str]:
    yield f"Nodes:      {hostlist(nodes)}"
    yield f"Test:       {category.name} of {report.name}"
    yield f"Result:     {problem.result} ({problem.reason}): {problem.message}"
    chosen = set(nodes)
    for node in (node for node in report.nodes if node.name in chosen):
        known = {
            "providerID": node.provider_id,
            "systemUUID": node.system_uuid,
            "driver": node.driver,
        }
        facts = (f"{key}={value}" for key, value in (known | node.topology).items() if value)
        yield f"Machine:    {' '.join([node.name, *facts])}"


def _groups(groups: Sequence[FailedGroup]) -> Iterator[str]:
    for group in sorted(groups, key=lambda group: not group.failure_log)[:_GROUPS_PER_FILE]:
        yield f"\n=== {group.name} ({group.stage}) on {hostlist(group.nodes)}"
        yield f"Ran:        {words.utc(group.start_time)} to {words.utc(group.completion_time)}"
        yield f"Result:     {group.reason}: {group.message}"
        yield f"Each rank:  {group.command}"
        if group.curve:
            points = (f"{size_text(size)}: {value:g}" for size, value in group.curve)
            yield f"Bus GB/s:   {', '.join(points)}"
        yield f"\n{group.failure_log.tail}" if group.failure_log else "No log was kept."
    if len(groups) > _GROUPS_PER_FILE:
        yield f"\nreport.json has {len(groups) - _GROUPS_PER_FILE} more of their groups."


def _reproduction(report: Report, index: int, nodes: Sequence[str]) -> str:
    """That one category, on the nodes and enough good partners."""
    partners = retest.partners(report, nodes, [report.categories[index]])
    manifest = retest.manifest(report.manifest, [*nodes, *partners], "")
    manifest["metadata"] = {"generateName": "reproduce-"}
    spec = manifest["spec"]
    spec["categories"] = spec["categories"][index : index + 1]
    # A threshold that none of the categories measures would be refused.
    own = report.categories[index].criteria
    kept = {k: v for k, v in spec.pop("thresholds", {}).items() if f"thresholds.{k}" in own}
    return dump_yaml([manifest | {"spec": spec | ({"thresholds": kept} if kept else {})}])
