"""Plans the Certification that would clear the open findings of a merged report."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from nvcre.api import names
from nvcre.api.base import Object
from nvcre.api.certification import MAX_CATEGORIES, CertificationSpec
from nvcre.api.documents import DocumentError
from nvcre.api.findings import Requirement
from nvcre.api.reasons import ExclusionReason, NodeReason
from nvcre.api.records import Rules
from nvcre.api.report import CategoryReport, PassedGroup, Report, SignOffFinding
from nvcre.api.status import NodeState
from nvcre.api.target import Target
from nvcre.api.text import hostlist
from nvcre.controller.admission import sets
from nvcre.controller.admission.taints import Tolerance
from nvcre.controller.model.nodes import Node
from nvcre.engine import criteria, retest
from nvcre.engine.coverage import Passes, Topology
from nvcre.engine.machines import is_same
from nvcre.engine.partners import FIND_PARTNERS
from nvcre.engine.retest import CLIQUE, Candidates, Retest
from nvcre.report import manifests, old_formats
from nvcre.report.history import criteria_of
from nvcre.report.merge import Cluster, Terms, merge, terms_by_set

if TYPE_CHECKING:
    from nvcre.cli.partners import Lenders

FOLLOWS, RERUN_OF = f"{names.GROUP}/follows", f"{names.GROUP}/rerun-of"
"""Annotations of a rerun: every run that it was planned from, and the run that gave its spec."""
_MOST_WARNINGS = 3
_LACKS_DEVICES = ExclusionReason.INSUFFICIENT_GPUS, ExclusionReason.INSUFFICIENT_NICS


@dataclass(frozen=True)
class Rerun:
    nodes: list[str]
    partners: list[str]
    manifest: Object
    warnings: list[str]
    """What the rerun cannot clear even if every test passes, and what makes it take long."""


def uncleared(report: Report) -> list[str]:
    """Returns the failed, suspect and untested nodes."""
    categories = old_formats.with_findings(report).categories
    findings = (each for category in categories for each in category.findings or ())
    return sorted({n for each in findings if each.result != NodeState.PASSED for n in each.nodes})


def to_name(merged: Report, cluster: Mapping[str, Node]) -> set[str]:
    """Returns the untested nodes that a taint keeps out of a rerun, unless the user names them.

    Pods tolerate the taints of a node that a run names, so the user alone may name such a node.
    """
    found = set[str]()
    for own in merged.sections:
        assert own.sign_off
        findings = [each for each in own.sign_off.findings if not each.cleared_by]
        tolerance = Tolerance.of(CertificationSpec.stored(own.manifest["spec"]), cluster.values())
        tested = {name for f in findings if f.result != NodeState.UNTESTED for name in f.nodes}
        for each in findings:
            for node in (cluster[n] for n in each.nodes if n in cluster and n not in tested):
                named, unnamed = (tolerance.tolerations([(node, how)]) for how in (True, False))
                if tolerance.obstacle(node) or (each.reason in _LACKS_DEVICES and named != unnamed):
                    found.add(node.name)
    return found


def sign_off_now(reports: Sequence[Report], terms: Terms) -> Report:
    """Returns the merged report to plan from. A saved one gains the nodes that are due again."""
    first = reports[0]
    if len(reports) > 1 or not (first.sign_off and first.nodes):
        return merge(reports, terms)
    if first.sets:
        withdrawn = terms.withdrawn | set(first.sign_off.withdrawn)
        known = {node.name for node in first.nodes}
        cluster = terms.cluster or Cluster(None)
        cluster = replace(cluster, targeted=set(cluster.targeted) - withdrawn)
        shared = replace(terms, cluster=cluster, withdrawn=withdrawn & known)
        sections = []
        for own, its in zip(
            first.sets, terms_by_set([[s] for s in first.sets], shared), strict=True
        ):
            assert its.cluster
            members = {node.name for node in own.nodes}
            unfit = {name: why for name, why in cluster.unfit.items() if name in members}
            sections.append(
                sign_off_now([own], replace(its, cluster=replace(its.cluster, unfit=unfit)))
            )
        return first.model_copy(update={"sets": sections})
    record, cluster = first.sign_off, terms.cluster or Cluster(None)
    terms, machines = (
        replace(terms, max_age=terms.max_age or record.max_age),
        cluster.machines or {},
    )
    withdrawn = terms.withdrawn | set(record.withdrawn)
    due = {*cluster.targeted} - {node.name for node in first.nodes} | cluster.unfit.keys()
    due.update(
        node.name
        for node in first.nodes
        if node.name not in machines or not is_same(node, machines[node.name])
    )
    passes = (each for category in first.categories for each in category.basis or ())
    due.update(name for each in passes if each.time < terms.oldest for name in each.nodes)
    findings = list(record.findings)
    if due:
        again = SignOffFinding(
            nodes=sorted(due),
            result=NodeState.UNTESTED,
            reason=NodeReason.NODE_REPLACED,
            run=first.name,
            time=first.report_time,
            test=first.categories[0].label,
            demand=Requirement(category=first.categories[0].name),
        )
        findings.append(again)
    findings = [
        each.model_copy(update={"nodes": nodes})
        for each in findings
        if (nodes := [name for name in each.nodes if name not in withdrawn])
    ]
    record = record.model_copy(update={"findings": findings, "withdrawn": sorted(withdrawn)})
    nodes_left = [node for node in first.nodes if node.name not in withdrawn]
    return first.model_copy(update={"sign_off": record, "nodes": nodes_left})


def plan(
    merged: Report,
    cluster: Mapping[str, Node],
    busy: Collection[str],
    name: str,
    chosen: Collection[str] = (),
    lenders: "Lenders | None" = None,
) -> Rerun | None:
    """Returns the rerun, or None if no finding is open. On `busy` nodes, other pods hold GPUs.

    With `lenders`, nodes from outside the sign-off are borrowed if too few of its own are free.
    """
    if not merged.sets:
        return _of_one_set(merged, cluster, busy, name, chosen, lenders)
    home = _homes(merged.sets, [cluster[node] for node in chosen], cluster)
    reruns, obstacles = [], []
    for own in merged.sets:
        mine = [node for node in chosen if home[node] is own]
        try:
            if (mine or not chosen) and (
                found := _of_one_set(own, cluster, busy, name, mine, lenders)
            ):
                reruns.append(found)
        except DocumentError as error:
            obstacles.append(str(error))
    if obstacles and not reruns:
        raise DocumentError("\n".join(obstacles))
    if not reruns:
        return None
    joint = _joined(reruns)
    joint.manifest["metadata"]["annotations"][FOLLOWS] = " ".join(merged.merged_from or ())
    return replace(joint, warnings=[*obstacles, *joint.warnings])


def _homes(
    sections: Sequence[Report], nodes: Sequence[Node], cluster: Mapping[str, Node]
) -> dict[str, Report]:
    """Returns the set of each node. A node that is in none gets the set that it most resembles."""
    home = {node.name: own for own in sections for node in own.nodes}
    members = ([cluster[n.name] for n in own.nodes if n.name in cluster] for own in sections)
    known = [sets.MachineSet("", each) for each in members if each]
    for node in (node for node in nodes if node.name not in home):
        home[node.name] = home[sets.closest(node, known).nodes[0].name] if known else sections[0]
    return home


def _joined(reruns: Sequence[Rerun]) -> Rerun:
    """Returns one rerun in which each set runs only the tests that were planned for it."""
    if not reruns[1:]:
        return reruns[0]
    specs = [each.manifest["spec"] for each in reruns]
    targets = [each["target"] for each in specs]
    target = {
        "nodeNames": sorted({name for each in targets for name in each["nodeNames"]}),
        "includeCordoned": True,
    }
    if partners := sorted({name for each in targets for name in each.get("partners", ())}):
        target["partners"] = partners
    selectors = [each.get("taintSelectors", []) for each in targets]
    if shared := [one for one in selectors[0] if all(one in each for each in selectors)]:
        target["taintSelectors"] = shared
    tolerations = (one for each in specs for one in each.get("tolerations", ()))
    spec = specs[0] | {
        "target": target,
        "tolerations": list({str(one): one for one in tolerations}.values()),
        "categories": [
            entry | {"forSetsOf": rerun.nodes, "whereApplicable": True}
            for rerun, own in zip(reruns, specs, strict=True)
            for entry in own["categories"]
        ],
    }
    if not all("deadline" in each for each in specs):
        spec.pop("deadline", None)
    if len(spec["categories"]) > MAX_CATEGORIES:
        raise DocumentError(
            f"the {len(reruns)} sets of machines need more than {MAX_CATEGORIES} tests in all. "
            "Test some of them at a time, with --node-names."
        )
    return Rerun(
        sorted(name for each in reruns for name in each.nodes),
        sorted(name for each in reruns for name in each.partners),
        reruns[0].manifest | {"spec": spec},
        [warning for each in reruns for warning in each.warnings],
    )


def _of_one_set(
    merged: Report,
    cluster: Mapping[str, Node],
    busy: Collection[str],
    name: str,
    chosen: Collection[str],
    lenders: "Lenders | None",
) -> Rerun | None:
    assert merged.sign_off
    open_findings = [each for each in merged.sign_off.findings if not each.cleared_by]
    uncleared_nodes = {node for each in open_findings for node in each.nodes}
    if not (wanted := set(chosen) or uncleared_nodes):
        return None
    spec = CertificationSpec.stored(merged.manifest["spec"])
    tolerance = Tolerance.of(spec, cluster.values())
    apart = {name for name, node in cluster.items() if tolerance.obstacle(node) or node.gpus.faults}
    spared = (wanted & to_name(merged, cluster)).difference(chosen)
    advice = (
        f"{hostlist(spared, 80)}: a taint on the node or on one of its devices keeps tests away. "
        f"Remove the taint, or give --node-names {shlex.quote(hostlist(spared))}."
    )
    if spared == wanted:
        raise DocumentError(advice)
    nodes, warnings = _testable(wanted - spared, cluster)
    warnings += [advice] if spared else []
    products = {cluster[node].product for node in nodes}
    free = [
        each.name
        for each in merged.nodes
        if (node := cluster.get(each.name))
        and node.has_gpus
        and node.product in products
        and not (node.cordoned or node.not_ready or node.name in busy)
        and not (node.deleting or node.slurm_use or node.name in apart)
        and not (node.name in uncleared_nodes or node.name in nodes)
    ]
    withdrawn, idle = set(merged.sign_off.withdrawn), list[str]()
    if lenders and spec.target.partners != [] and len(free) < Rules().partners:
        known = {each.name for each in merged.nodes} | withdrawn
        like = lenders.idle(spec, [cluster[node] for node in nodes], list(cluster.values()))
        idle = [each for each in like if each not in known]
    topology = _topology_now(merged, {*nodes, *idle}, cluster)
    pairs = _tests(merged, open_findings, nodes, nodes - uncleared_nodes)
    tests = [test for _, test in pairs]
    candidates = Candidates([*free, *idle], topology, merged.rack_key)
    partners = set(retest.partners(tests, nodes, candidates))
    outsiders = partners.intersection(idle)
    if not chosen and any(test.takes_all for test in tests):
        partners.update(free)

    ready = {node for node in nodes if not (cluster[node].not_ready or node in busy)}
    if waiting := nodes - ready:
        warnings.append(
            f"{hostlist(waiting, 80)} cannot be tested now: not Ready, or the GPUs are in use."
        )
    if len(ready) == 1 and not partners and any(test.min_nodes > 1 for test in tests):
        alone = f"no idle node can be a partner of {min(ready)}"
        if all(test.min_nodes > 1 for test in tests if any(who for who, _ in test.open)):
            raise DocumentError(f"{alone}, and only its network is left to test. {FIND_PARTNERS}")
        warnings.append(f"{alone}, so its network will not be tested. {FIND_PARTNERS}")
    retest.keep_groups(tests, ready | partners, topology)
    for category, test in pairs:
        best = _at_best(test, category, sorted(ready | partners), topology, withdrawn)
        warnings += _uncovered(test, best, ready)
    manifest = manifests.for_retest(merged.manifest, tests, nodes | partners - outsiders)
    if lenders and outsiders:
        lenders.lend(manifest["spec"], tests, outsiders)
    for test in (test for test in tests if test.longer):
        who = {name for names, each in test.open if each.longer for name in names}
        warnings.append(
            f"{hostlist(who, 80)} gave wrong values, so {test.entry['variant']} runs far longer "
            f"than it did, with {criteria.as_options(test.longer)}."
        )
        if manifest["spec"].pop("deadline", None):
            warnings.append("spec.deadline is left out, as it would not allow for that.")
    _keep_shared_taints(
        manifest["spec"]["target"], [cluster[n] for n in nodes | partners - outsiders]
    )
    if "tolerations" not in manifest["spec"]:
        # A rerun names its nodes, which would otherwise override the taints that spared some.
        blamed = (each for each in open_findings if each.result != NodeState.UNTESTED)
        named = {*chosen, *(node for each in blamed for node in each.nodes)}
        members = ((cluster[node], node in named) for node in nodes | partners)
        manifest["spec"]["tolerations"] = tolerance.tolerations(members)
    followed = " ".join(merged.merged_from or ())
    annotations = {RERUN_OF: merged.manifest["metadata"]["name"], FOLLOWS: followed}
    manifest["metadata"] = {"name": name, "annotations": annotations}
    return Rerun(sorted(nodes), sorted(partners - outsiders), manifest, warnings)


def _keep_shared_taints(target: Object, nodes: Sequence[Node]) -> None:
    """Drops the selectors of taints that a repair removed, which would leave those nodes out."""
    selectors = Target.stored(target).taint_selectors or []
    target.pop("taintSelectors", None)
    if kept := [s.wire() for s in selectors if all(any(map(s.selects, n.taints)) for n in nodes)]:
        target["taintSelectors"] = kept


def _testable(wanted: Set[str], cluster: Mapping[str, Node]) -> tuple[set[str], list[str]]:
    """Returns the nodes to test, and a warning on those that are gone."""
    gone = {name for name in wanted if name not in cluster}
    if gone == wanted:
        raise DocumentError(
            f"the cluster has no node {hostlist(gone, 80)}. Bring it back, or withdraw it from the "
            "sign-off with --without."
        )
    remedy = "Withdraw them from this sign-off with --without."
    warning = f"{hostlist(gone, 80)}: no longer in the cluster. {remedy}"
    return set(wanted) - gone, [warning] if gone else []


def _topology_now(merged: Report, nodes: Set[str], cluster: Mapping[str, Node]) -> Topology:
    """Returns the switches that each node is on today, for the new nodes too."""
    keys = {key for node in merged.nodes for key in node.topology}
    known = {name: dict[str, str]() for name in nodes} | {n.name: n.topology for n in merged.nodes}
    for name in known.keys() & cluster.keys():
        known[name] = known[name] | {k: v for k, v in cluster[name].labels.items() if k in keys}
    return known


def _tests(
    merged: Report, findings: Sequence[SignOffFinding], nodes: Set[str], new: Set[str]
) -> list[tuple[CategoryReport, Retest]]:
    """Returns each category to run, with a retest that has what the nodes must show in it."""
    pairs = [(each, manifests.retest_of(merged, at)) for at, each in enumerate(merged.categories)]
    for category, test in pairs:
        if category.name == "hardware/inventory":  # A look would clear nothing.
            test.options.pop("besideJobs", None)
    by_label = {category.label: test for category, test in pairs}
    for finding in findings:
        if own := [name for name in finding.nodes if name in nodes]:
            test = _test_for(finding.demand, by_label[finding.test], pairs)
            test.open.append((own, finding.demand))
            if finding.result != NodeState.UNTESTED and finding.reason != NodeReason.FABRIC_FAULT:
                test.suspects |= set(own)
    pairs[0][1].open.append((new, Requirement(category=merged.categories[0].name)))
    return [(category, test) for category, test in pairs if test.open or not category.retest]


def _test_for(
    requirement: Requirement, own: Retest, pairs: Sequence[tuple[CategoryReport, Retest]]
) -> Retest:
    """Returns a test that is a search or long already, so that no second one is made."""
    able = [
        (category, test)
        for category, test in pairs
        if category.name == requirement.category
        and not criteria.laxer(criteria_of(category), requirement.criteria)
    ]
    if own.needs_search(requirement) and not own.is_search:
        return next((test for _, test in able if test.is_search), own)
    longest = (test for category, test in reversed(able) if category.retest)
    return next(longest, own) if requirement.longer else own


def _at_best(
    test: Retest, category: CategoryReport, usable: list[str], topology: Topology, excused: Set[str]
) -> Passes:
    """Returns the passes that the test would give if every group passed at any speed."""
    own = criteria.raised(criteria_of(category), test.longer)
    if test.is_search:
        own = {"maxBelowMedianPercent": str(Rules().slow_percent)} | own | {"testScale": "diagnose"}
    metrics = {each.metric: each.scale.merit(1e12) for _, r in test.open for each in r.limits}
    given: list[list[str]] = test.entry.get("nodeGroups", [])
    groups = [PassedGroup(nodes=usable, metrics=metrics, probe=True)] if test.is_search else []
    for nodes in [*given, sorted(set(usable).difference(*given))]:
        cliques = {topology[name].get(CLIQUE) for name in nodes}
        is_inside = own.get("enableMNNVL") == "1" and len(cliques) == 1 and not test.per_rail
        transport = "multi-node NVLink" if is_inside else None
        groups.append(PassedGroup(nodes=nodes, metrics=metrics, transport=transport))
    return Passes(category.name, own, groups, topology, excused)


def _uncovered(test: Retest, best: Passes, ready: Set[str]) -> Iterator[str]:
    nodes: dict[str, set[str]] = defaultdict(set)
    for members, requirement in test.open:
        for name in members:
            if name in ready and (lack := best.gap(name, requirement)):
                nodes[lack].add(name)
    if len(nodes) > _MOST_WARNINGS:
        nodes = {
            f"more nodes or other settings, such as {min(nodes)}": set().union(*nodes.values())
        }
    for lack, who in nodes.items():
        yield (
            f"even if {test.entry['variant']} passes, {hostlist(who, 80)} will stay uncleared: "
            f"the retest needs {lack}."
        )
