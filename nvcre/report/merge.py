"""Merges several runs into a sign-off: each node's current result in each test."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from nvcre.api.base import Object
from nvcre.api.documents import DocumentError
from nvcre.api.parts import REPLACE_IT, FailedPart
from nvcre.api.quantities import seconds
from nvcre.api.reasons import ExclusionReason, NodeReason
from nvcre.api.records import Exclusion
from nvcre.api.report import CategoryReport, Report, Run, SignOff
from nvcre.api.status import Verdict
from nvcre.api.text import count, hostlist
from nvcre.engine import verdict
from nvcre.engine.history import Entry, Test
from nvcre.engine.machines import Machine
from nvcre.report import (
    build,
    left_out,
    local_peers,
    manifests,
    merged_results,
    not_checked,
    old_formats,
    parts,
    sets,
)
from nvcre.report.history import History, key_of

DEFAULT_MAX_AGE = "90d"


@dataclass(frozen=True)
class Cluster:
    """What a cluster says of a sign-off's nodes at this moment."""

    machines: Mapping[str, Machine] | None
    """By node name. None if the Nodes could not be read."""
    targeted: Collection[str] = ()
    """The GPU nodes that the runs' targets select now."""
    unfit: Mapping[str, Exclusion] = field(default_factory=dict)
    """The nodes that cannot work now."""
    others: Sequence[Report] = ()
    """The runs that were left out of the merge, with each set of a mixed one by itself."""
    unread: Sequence[str] = ()
    """A sentence on each thing that could not be read. Any of them withholds the sign-off."""
    products: Mapping[str, str] = field(default_factory=dict)
    """The GPU product of each targeted node, which places a node that is in no run."""


@dataclass(frozen=True)
class Terms:
    """The conditions that a sign-off must meet, besides the results of its runs."""

    now: datetime | None = None
    cluster: Cluster | None = None
    """None if there is no cluster to ask."""
    max_age: str | None = None
    """Such as `30d` or `12h`. Default: 90d."""
    expected_nodes: int | None = None
    withdrawn: Set[str] = frozenset()
    warns_of_settled: bool = True
    """Whether to warn of an omitted run's failure even if that failure no longer counts."""

    @property
    def oldest(self) -> datetime:
        """The time of the oldest pass that still counts."""
        now = self.now or datetime.now(UTC)
        age = _seconds(self.max_age or DEFAULT_MAX_AGE)
        return now - timedelta(seconds=min(age, now.timestamp()))


_NO_TERMS = Terms()


def merge(reports: Sequence[Report], terms: Terms = _NO_TERMS) -> Report:
    """Returns the sign-off of finished runs. Raises DocumentError if they cannot be merged."""
    if not reports:
        raise DocumentError("there is no run to merge")
    if all(each.local for each in reports):
        return _of_one_kind(reports, terms)
    for report in sorted((each for each in reports if not each.local), key=_end):
        _check(report, min(reports, key=_end))
    families = sets.families([each for each in reports if each.nodes])
    if len(families) > 1:
        return _of_several_kinds(reports, families, terms)
    return _of_one_kind(reports, terms)


def terms_by_set(families: Sequence[Sequence[Report]], terms: Terms) -> list[Terms]:
    """Returns the terms of each kind of machine, under which every node belongs to one kind."""
    home, cluster = sets.homes(families), terms.cluster
    by_product = {sets.product_of(runs[0]): at for at, runs in reversed(list(enumerate(families)))}
    for name in cluster.targeted if cluster else ():
        home.setdefault(name, by_product.get(cluster.products.get(name, "") if cluster else "", 0))
    if unknown := terms.withdrawn - home.keys():
        raise DocumentError(f"{hostlist(unknown, 80)} cannot be withdrawn: no run has it")
    found = []
    for at, runs in enumerate(families):
        own = {name for name in home if home[name] == at}
        moved = {node.name for run in runs for node in run.nodes} - own
        part = cluster and replace(cluster, targeted=own.intersection(cluster.targeted), unread=())
        withdrawn = own & terms.withdrawn | moved
        found.append(replace(terms, cluster=part, expected_nodes=None, withdrawn=withdrawn))
    return found


def _of_several_kinds(
    reports: Sequence[Report], families: Sequence[Sequence[Report]], terms: Terms
) -> Report:
    """Returns a sign-off with a section for each kind of machine, which is merged by itself."""
    sections, records = [], []
    products = [re.sub(r"^(NVIDIA|AMD)-", "", sets.product_of(runs[0])) for runs in families]
    titles = [r[0].set or p or r[0].gpu.upper() for r, p in zip(families, products, strict=True)]
    each_kind = zip(families, terms_by_set(families, terms), build.labels(titles), strict=True)
    for runs, own, title in each_kind:
        members = {node.name for run in runs for node in run.nodes}
        if members.union(own.cluster.targeted if own.cluster else ()) - own.withdrawn:
            merged = _of_one_kind(runs, own)
            assert merged.sign_off
            withdrawn = sorted(own.withdrawn & terms.withdrawn)
            records.append(merged.sign_off.model_copy(update={"withdrawn": withdrawn}))
            sections.append(merged.model_copy(update={"set": title, "sign_off": records[-1]}))
    if not sections:
        raise DocumentError("every node is withdrawn, so there is nothing to sign off")
    runs, about = sorted(reports, key=_end), build.about_sets(sections)
    warnings = _shortfalls(terms, about["counts"].total)
    best = Verdict.INCOMPLETE if warnings else Verdict.PASSED
    joint = verdict.strongest([best, *(each.verdict for each in sections if each.verdict)])
    change = {
        "runs": _listed(runs),
        "oldest_pass_time": min(filter(None, (r.oldest_pass_time for r in records)), default=None),
        "expected_nodes": terms.expected_nodes,
        "withdrawn": sorted(terms.withdrawn),
        "findings": [each for record in records for each in record.findings],
        "left_out": sorted({run for record in records for run in record.left_out or ()}) or None,
        "warnings": [*warnings, *(each for record in records for each in record.warnings)],
    }
    return Report(
        **_about_runs(runs, joint, terms) | about,
        verdict=joint,
        merged_from=[run.name for run in runs],
        kept_out=[each for own in sections for each in own.kept_out or ()] or None,
        manifest=_reference(runs).manifest,
        sign_off=records[0].model_copy(update=change),
    )


def _shortfalls(terms: Terms, nodes: int) -> list[str]:
    """Returns the warnings that withhold a sign-off, whatever its nodes' results."""
    warnings = list(terms.cluster.unread if terms.cluster else ())
    if nodes < (expected := terms.expected_nodes or 0):
        warnings.append(f"The runs have {count(nodes, 'node')}, and {expected} are expected.")
    return warnings


def _about_runs(runs: Sequence[Report], joint: Verdict, terms: Terms) -> Object:
    return {
        "schema_version": 1,
        "name": " + ".join(run.name for run in _listed(runs)),
        "namespace": runs[0].namespace,
        "result": "FAILED" if joint == Verdict.REFUSED else joint.upper(),
        "notice": "",
        "platform": runs[0].platform,
        "start_time": runs[0].start_time,
        "completion_time": runs[-1].completion_time,
        "report_time": terms.now or max(run.report_time for run in runs),
        "nvcre_version": runs[-1].nvcre_version,
    }


def _of_one_kind(reports: Sequence[Report], terms: Terms) -> Report:
    checks = local_peers.prepared(sorted(reports, key=_end))
    if not checks.runs:
        raise DocumentError("every machine refused its check. Their own reports say why.")
    for report in checks.runs:
        _check(report, checks.runs[0])
    runs, cluster = _in_order(checks.runs), terms.cluster or Cluster(None)
    history, remarks = _history(runs, terms, cluster, checks.refused)
    if unknown := terms.withdrawn - {*history.topology, *cluster.targeted, *checks.refused}:
        raise DocumentError(f"{hostlist(unknown, 80)} cannot be withdrawn: no run has it")
    if not history.nodes:
        raise DocumentError("every node is withdrawn, so there is nothing to sign off")

    by_node = {name: history.nodes[name].current() for name in sorted(history.nodes)}
    rows: dict[Test, dict[str, list[Entry]]] = {test: {} for test in history.tests}
    for name, tests in by_node.items():
        for test, entries in tests.items():
            rows[test][name] = entries
    rows = {test: row for test, row in rows.items() if row}
    labels = dict(zip(rows, build.labels([history.tests[t].variant for t in rows]), strict=True))
    nodes = [merged_results.node(history, name, tests.values()) for name, tests in by_node.items()]
    warnings = _shortfalls(terms, len(nodes))
    still_open = [each for node in history.nodes.values() for each in node.open]
    best = Verdict.INCOMPLETE if warnings else Verdict.PASSED
    joint = verdict.strongest([best, *(each.verdict for each in still_open)])
    decided = build.about_nodes(nodes) | {
        "verdict": joint,
        "uncleared": None,
        "kept_out": [p for name in by_node for p in _kept_out(history, name, cluster)] or None,
        "merged_from": [run.name for run in sorted(reports, key=_end)],
        "sign_off": _sign_off(runs, history, labels, terms, [*warnings, *remarks]),
    }
    if len(reports) == 1 and (joint, decided["counts"]) == (runs[0].verdict, runs[0].counts):
        bases = {test: history.basis(test, row) for test, row in rows.items()}
        kept = [c.model_copy(update={"basis": bases[key_of(c)]}) for c in runs[0].categories]
        return runs[0].model_copy(update=decided | {"categories": kept})

    categories = [merged_results.category(history, test, rows[test], labels[test]) for test in rows]
    statements = [note for run in runs for note in run.statements or ()]
    # What a run that did not pass advised is out of date once all its findings are cleared.
    unsettled = {id(history.origin[each.source].report) for each in still_open}
    statements += (
        f"{run.name}: {run.notice}"
        for run in runs
        if run.notice and (run.verdict == Verdict.PASSED or id(run) in unsettled)
    )
    return Report(
        **_about_runs(runs, joint, terms),
        local=all(run.local for run in runs) or None,
        gpu="/".join(sorted({run.gpu for run in runs} - {""})),
        fabric=runs[0].fabric,
        total_nodes=len(nodes),
        parts=parts.faulty(categories) if any(node.parts for node in nodes) else None,
        fabric_faults=parts.distinct(
            f for c in reversed(categories) for each in c.findings or () if (f := each.fabric_fault)
        ),
        notes=[
            *history.insufficient_passes(),
            *dict.fromkeys(statements),
            *(_caveats(categories, len(nodes)) if joint == Verdict.PASSED else ()),
            *build.hints(categories),
            *parts.warnings(nodes),
        ],
        categories=categories,
        rack_key=next((run.rack_key for run in runs if run.rack_key), None),
        manifest=_manifest(runs, rows),
        **not_checked.of_merge(history, by_node),
        **decided,
    )


def _reference(runs: Sequence[Report]) -> Report:
    """Returns the run that gives a merge its manifest: that with the most nodes, then tests."""
    return max(runs, key=lambda run: (len(run.nodes), len(run.categories)))


def _in_order(reports: Iterable[Report]) -> list[Report]:
    return sorted(map(old_formats.with_findings, reports), key=_end)


def _end(run: Report) -> tuple[datetime, datetime]:
    """Sorts runs by their ends, as one that waited for another's nodes may start first."""
    return run.completion_time or run.start_time, run.start_time


def _listed(runs: Sequence[Report]) -> list[Run]:
    """Returns the runs as a sign-off lists them. The checks of many machines count as one run."""
    alike = defaultdict(list)
    for run in runs:
        alike[run.name if run.local else id(run)].append(run)
    return [
        Run(
            name=same[0].name,
            start_time=min(run.start_time for run in same),
            completion_time=same[-1].completion_time,
            verdict=verdict.strongest(run.verdict for run in same if run.verdict),
            nodes=sum(len(run.nodes) for run in same),
        )
        for same in alike.values()
    ]


def _history(
    runs: Sequence[Report], terms: Terms, cluster: Cluster, refused: Mapping[str, Exclusion]
) -> tuple[History, list[str]]:
    """Returns the nodes' histories under the terms, and warnings on the runs that were left out."""
    history, warnings = _up_to_now(runs, terms, cluster), []
    history.add_untested({*cluster.targeted, *refused})
    history.require_every_test()
    fleet = runs[0].platform, runs[0].gpu
    others = [r for r in cluster.others if r.verdict and r.nodes and (r.platform, r.gpu) == fleet]
    if others:
        whole = _up_to_now(_in_order([*runs, *others]), terms, cluster)
        warnings = left_out.apply(history, whole, runs, terms.warns_of_settled)
    for name, node in history.nodes.items():
        if unfit := cluster.unfit.get(name):
            node.void(unfit.reason, unfit.message)
        elif kept_out := _kept_out(history, name, cluster):
            node.void(NodeReason.NOT_CLEARED, f"{kept_out[0].keeps_failing} {REPLACE_IT}")
        elif cluster.machines is None and not node.open:
            last = history.last_run(name)
            if last and name in (last.uncleared or ()):
                message = (
                    f"passed {last.name}, which did not clear its earlier findings. Merge the "
                    f"runs that `nvcre node {name}` names too."
                )
                node.void(NodeReason.NOT_CLEARED, message)
        # A busy machine keeps its earlier passes. One that has lost its GPUs does not.
        why = refused.get(name)
        if why and not (node.passes and why.reason == ExclusionReason.GPUS_IN_USE):
            node.void(why.reason, why.message, [each for each in node.open if each.is_gap])
        node.expire(terms.oldest, terms.max_age or DEFAULT_MAX_AGE)
    history.drop_missed_retests()
    return history, warnings


def _kept_out(history: History, name: str, cluster: Cluster) -> list[FailedPart]:
    """Returns the parts that a node's last run found kept out, unless its marks are gone since."""
    last = history.last_run(name)
    if last is None or (cluster.machines is not None and name not in cluster.unfit):
        return []
    return [each for each in last.kept_out or () if each.part.node == name]


def _up_to_now(runs: Sequence[Report], terms: Terms, cluster: Cluster) -> History:
    history = History(runs, terms.withdrawn)
    if cluster.machines is not None:
        history.compare_with_cluster(cluster.machines, terms.now or datetime.now(UTC))
    return history


def _seconds(age: str) -> float:
    """Returns the length of a Go duration that may begin with days, such as `1d12h`."""
    days, rest = re.fullmatch(r"(?:([0-9]{1,9})d)?(.*)", age, re.S).groups()  # type: ignore[union-attr]
    return int(days or 0) * 86400 + (seconds(rest) if rest or not days else 0)


def _caveats(categories: Sequence[CategoryReport], nodes: int) -> Iterator[str]:
    """Yields notes on what a passed sign-off may seem to prove, but does not."""
    passes = [each for category in categories for each in category.basis or ()]
    largest = max((each.largest_group or 0 for each in passes), default=0)
    if 1 < largest < nodes:
        yield f"No test passed on all {nodes} nodes together; the largest group had {largest}."


def _manifest(runs: Sequence[Report], tests: Iterable[Test]) -> Object:
    """Returns the reference run's manifest with every test in it, for planning a rerun."""
    reference, entries = _reference(runs), dict[Test, Object]()
    for run in [reference, *runs]:
        for index, category in enumerate(run.categories):
            entries.setdefault(key_of(category), manifests.entry(run, index))
    return manifests.with_entries(reference.manifest, [entries[test] for test in tests])


def _sign_off(
    runs: Sequence[Report],
    history: History,
    labels: Mapping[Test, str],
    terms: Terms,
    warnings: Sequence[str],
) -> SignOff:
    is_checked = terms.cluster is not None and terms.cluster.machines is not None
    passes = (each[-1] for node in history.nodes.values() for each in node.passes.values())
    gaps = (each for node in history.nodes.values() for each in node.open)
    expired = (e for e in gaps if e.finding and e.finding.reason == NodeReason.PASS_EXPIRED)
    return SignOff(
        runs=_listed(runs),
        cluster_checked_at=terms.now if is_checked else None,
        max_age=terms.max_age or DEFAULT_MAX_AGE,
        oldest_pass_time=min((each.source.time for each in [*passes, *expired]), default=None),
        expected_nodes=terms.expected_nodes,
        withdrawn=sorted(terms.withdrawn),
        findings=history.findings(labels),
        left_out=sorted(history.left_out) or None,
        warnings=list(warnings),
    )


def _check(report: Report, first: Report) -> None:
    if report.merged_from:
        raise DocumentError(f"{report.name} is merged already. Give the reports of its runs.")
    if report.verdict is None:
        raise DocumentError(
            f"{report.name} has not ended. Wait for it with `nvcre report --watch`."
        )
    if not (report.nodes and report.categories):
        refused = "was refused, so it " if report.verdict == Verdict.REFUSED else ""
        raise DocumentError(
            f"{report.name} {refused}has no results for nodes. Its own report says why. Leave "
            f"{report.name} out, and name only runs that tested nodes."
        )
    are_checks = report.local and first.local
    if report.platform != first.platform and not are_checks:
        fleets = (f"{each.name} tested {each.gpu} on {each.platform}" for each in (first, report))
        raise DocumentError(f"{', and '.join(fleets)}. Merge the runs of one fleet only.")
