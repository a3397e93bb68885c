"""Plans the Certification that would cover what stands in a merged report."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field

from nvcre.api import names
from nvcre.api.base import Object
from nvcre.api.documents import DocumentError
from nvcre.api.metrics import RAIL
from nvcre.api.reasons import NodeReason
from nvcre.api.report import Category, Demand, Finding, PassedGroup, Report
from nvcre.api.report import Node as Tested
from nvcre.api.status import NodeState
from nvcre.api.text import hostlist
from nvcre.catalog.load import architecture_of
from nvcre.controller.isolation.evidence import WITNESSES
from nvcre.controller.isolation.outliers import FAR
from nvcre.controller.model.machines import is_same
from nvcre.controller.model.nodes import Node
from nvcre.controller.report import retest
from nvcre.controller.report.evidence import Passes, criteria_of
from nvcre.controller.report.merge import Terms, merge
from nvcre.controller.results import coverage, criteria

_CLIQUE = "nvidia.com/gpu.clique"


@dataclass(frozen=True)
class Rerun:
    nodes: list[str]
    partners: list[str]
    manifest: Object
    warnings: list[str]
    """What it cannot cover, even if every test passes."""


@dataclass
class _Test:
    category: Category
    entry: Object
    findings: list[Finding] = field(default_factory=list)

    @property
    def options(self) -> Object:
        options: Object = self.entry["options"]
        return options

    @property
    def is_search(self) -> bool:
        return self.category.test_scale == "diagnose"

    @property
    def is_in_pairs(self) -> bool:
        return any(figure.name == RAIL for figure in self.category.figures or ())

    @property
    def takes_all(self) -> bool:
        """Its manifest asks in so many words for one group of every node."""
        return self.options.get("testScale") == "full-scale" and "nodesPerJob" not in self.options

    def make_search(self) -> None:
        """A search has a shorter time limit by default, which the same sweep may not fit."""
        self.entry["options"] = {"timeoutPerJob": "1h"} | self.options | {"testScale": "diagnose"}
        harder = {"maxBelowMedianPercent": str(FAR)} | self.category.criteria
        change = {"test_scale": "diagnose", "criteria": harder | {"testScale": "diagnose"}}
        self.category = self.category.model_copy(update=change)


def standing(reports: Sequence[Report], terms: Terms) -> Report:
    """The merged report to plan from. A saved one is taken as it is, but for what has changed."""
    first = reports[0]
    if reports[1:] or not first.sign_off:
        return merge(reports, terms)
    record, machines = first.sign_off, terms.machines or {}
    withdrawn = terms.withdrawn | set(record.withdrawn)
    due = {
        node.name
        for node in first.nodes
        if node.name not in machines or not is_same(node, machines[node.name])
    }
    passes = (each for category in first.categories for each in category.basis or ())
    due.update(name for each in passes if each.time < terms.oldest for name in each.nodes)
    test = first.categories[0]
    again = Finding(
        nodes=sorted(due) or [""],
        result=NodeState.UNTESTED,
        reason=NodeReason.NODE_REPLACED,
        run=first.name,
        time=first.report_time,
        test=test.label,
        demand=Demand(category=test.name),
    )
    findings = [
        each.model_copy(update={"nodes": nodes})
        for each in [*record.findings, *[again] * bool(due)]
        if (nodes := [name for name in each.nodes if name not in withdrawn])
    ]
    record = record.model_copy(update={"findings": findings, "withdrawn": sorted(withdrawn)})
    nodes_left = [node for node in first.nodes if node.name not in withdrawn]
    return first.model_copy(update={"sign_off": record, "nodes": nodes_left})


def plan(
    merged: Report,
    cluster: Mapping[str, Node],
    busy: Set[str],
    name: str,
    chosen: Collection[str] = (),
) -> Rerun | None:
    """None if nothing stands. `busy` are the nodes on which other pods hold GPUs."""
    assert merged.sign_off
    standing = [each for each in merged.sign_off.findings if not each.cleared_by]
    withdrawn = set(merged.sign_off.withdrawn)
    doubtful = {node for each in standing for node in each.nodes}
    if not (wanted := set(chosen) or doubtful):
        return None
    nodes, warnings = _testable(wanted, cluster, merged.gpu)
    merged = _as_now(merged, nodes, cluster)
    products = {_product(cluster[node]) for node in nodes}
    free = {
        each.name
        for each in merged.nodes
        if (node := cluster.get(each.name))
        and node.has_gpus
        and _product(node) in products
        and not (node.cordoned or node.not_ready or node.name in busy)
    }
    free -= doubtful | nodes
    tests = _tests(merged, [each for each in standing if not nodes.isdisjoint(each.nodes)])
    partners = free if not chosen and any(t.takes_all for t in tests) else set()
    partners = partners or _partners(merged, tests, nodes, free)

    ready = {node for node in nodes if not (cluster[node].not_ready or node in busy)}
    if waiting := nodes - ready:
        warnings.append(f"{hostlist(waiting, 80)}: not Ready, or other pods hold the GPUs.")
    if len(ready | partners) == 1 and any(test.category.min_nodes > 1 for test in tests):
        warnings.append("no node that passed is free to be a partner, so the network is untested.")
    by_name = {node.name: node for node in merged.nodes}
    for test in tests:
        _keep_groups(test, ready | partners, by_name)
    warnings += _uncovered(tests, ready, partners, by_name, withdrawn)
    manifest = retest.with_entries(merged.manifest, [test.entry for test in tests])
    return Rerun(
        sorted(nodes), sorted(partners), retest.manifest(manifest, nodes | partners, name), warnings
    )


def _product(node: Node) -> str:
    return node.labels.get(names.GPU_PRODUCT, "")


def _gpu(node: Node) -> str:
    return _product(node) and architecture_of(_product(node))


def _testable(
    wanted: Set[str], cluster: Mapping[str, Node], gpu: str
) -> tuple[set[str], list[str]]:
    """A Certification is of one GPU, and that of the earlier runs comes first."""
    gone = {name for name in wanted if name not in cluster}
    if gone == wanted:
        raise DocumentError(
            f"the cluster has no node {hostlist(gone, 80)}; bring it back, or withdraw it from the "
            "sign-off with --without"
        )
    gpus = {name: _gpu(cluster[name]) or gpu for name in sorted(wanted - gone)}
    votes = Counter(gpus.values())
    kind = gpu if gpu in votes else votes.most_common(1)[0][0]
    nodes = {name for name in gpus if gpus[name] == kind}
    others = gpus.keys() - nodes if kind == gpu else gpus.keys()
    said = {
        "no longer in the cluster; withdraw it with --without": gone,
        f"not {gpu.upper()}, so it needs a sign-off of its own; withdraw it with --without": others,
    }
    return nodes, [f"{hostlist(who, 80)}: {what}." for what, who in said.items() if who]


def _as_now(merged: Report, nodes: Set[str], cluster: Mapping[str, Node]) -> Report:
    """With the new nodes, and each node on the switches that it is on today."""
    keys = {key for node in merged.nodes for key in node.topology}
    known = {name: Tested(name=name, result=NodeState.UNTESTED, reason="") for name in nodes}
    known |= {node.name: node for node in merged.nodes}
    for name in known.keys() & cluster.keys():
        labels = {key: value for key, value in cluster[name].labels.items() if key in keys}
        known[name] = known[name].model_copy(update={"topology": known[name].topology | labels})
    return merged.model_copy(update={"nodes": list(known.values())})


def _tests(merged: Report, findings: Sequence[Finding]) -> list[_Test]:
    """Every test again. One becomes a search where only pairs can cover a finding."""
    tests = {
        category.label: _Test(category, retest.entry(merged, index))
        for index, category in enumerate(merged.categories)
    }
    for finding in findings:
        test = tests[finding.test]
        if _needs_search(finding.demand, test) and not test.is_search:
            able = (
                each
                for each in tests.values()
                if each.is_search
                and each.category.name == finding.demand.category
                and not criteria.laxer(criteria_of(each.category), finding.demand.criteria)
            )
            test = next(able, test)
            if not test.is_search:
                test.make_search()
        test.findings.append(finding)
    return list(tests.values())


def _needs_search(demand: Demand, test: _Test) -> bool:
    in_pairs = any(limit.probe for limit in demand.limits)
    # Small groups are packed into NVLink domains, and only a search's pairs turn that off.
    packed = _has_nvlink(test) and "nodesPerJob" in test.options and not demand.together
    hidden = demand.over_network and packed and test.category.domain == "communication"
    return bool(demand.across) or in_pairs or hidden


def _has_nvlink(test: _Test) -> bool:
    return test.category.criteria.get("enableMNNVL") == "1"


def _partners(merged: Report, tests: Sequence[_Test], nodes: Set[str], free: Set[str]) -> set[str]:
    """The rest of each failed group, nodes beyond each switch in doubt, and enough peers."""
    topology = {node.name: node.topology for node in merged.nodes}
    chosen: set[str] = set()
    switches = set()
    for test in tests:
        for finding in test.findings:
            demand = finding.demand
            chosen |= free & set(demand.together)
            key = demand.across or (_CLIQUE if demand.over_network and _has_nvlink(test) else "")
            switches |= {(key, topology[n].get(key)) for n in finding.nodes if key and n in nodes}
    unavailable = topology.keys() - free
    categories = [test.category for test in tests]
    categories += [c.model_copy(update={"test_scale": "intra-rack"}) for c in _by_rack(tests)]
    chosen |= set(retest.partners(merged, nodes | chosen, categories, unavailable))
    for key, value in sorted(switches, key=str):
        beyond = (n for n in sorted(free) if topology[n].get(key) not in (None, value))
        chosen |= set(sorted(beyond, key=lambda name: name not in chosen)[:WITNESSES])
    # Groups of a fixed size must come out even.
    return chosen | set(retest.partners(merged, nodes | chosen, _sizes(tests), unavailable))


def _by_rack(tests: Iterable[_Test]) -> list[Category]:
    """Those that ran rack by rack, also where they have become a search."""
    return [
        test.category
        for test in tests
        if any(each.demand.criteria.get("testScale") == "intra-rack" for each in test.findings)
    ]


def _sizes(tests: Iterable[_Test]) -> list[Category]:
    """The tests, as far as they ask for a multiple of some number of nodes."""
    return [
        test.category.model_copy(
            update={"criteria": {"nodesPerJob": ""}, "min_nodes": 1, "nodes_per_job": least}
        )
        for test in tests
        if (least := test.category.min_nodes) > 2
    ]


def _keep_groups(test: _Test, usable: Set[str], nodes: Mapping[str, Tested]) -> None:
    """Where the nodes are cut into several groups, those that failed together stay together."""
    if test.is_search and _by_rack([test]):
        racks = defaultdict(list)
        for name in sorted(usable):
            racks[nodes[name].topology.get(_CLIQUE)].append(name)
        test.entry["nodeGroups"] = list(racks.values())
    elif "nodesPerJob" in test.options or test.category.min_nodes > 2 or test.is_in_pairs:
        taken: set[str] = set()
        failed = {tuple(finding.demand.together) for finding in test.findings} - {()}
        for group in sorted(failed, key=lambda group: (-len(group), group)):
            present = [name for name in group if name in usable]
            if present[1:] and taken.isdisjoint(present):
                test.entry.setdefault("nodeGroups", []).append(present)
                taken.update(present)


def _uncovered(
    tests: Sequence[_Test],
    ready: Set[str],
    partners: Set[str],
    nodes: Mapping[str, Tested],
    withdrawn: Set[str],
) -> Iterator[str]:
    """Asks the covering rule about the best that could come of each test."""
    topology = {name: node.topology for name, node in nodes.items()}
    why = defaultdict(set)
    for test in tests:
        best = _at_best(test, sorted(ready | partners), topology)
        passes = Passes(best, topology, withdrawn)
        for finding in test.findings:
            for name in filter(ready.__contains__, finding.nodes):
                if gap := coverage.gap(finding.demand, nodes[name], passes.of(name, nodes[name])):
                    why[test.category.variant, gap.words].add(name)
    for (variant, words), who in why.items():
        yield f"this run cannot clear {hostlist(who, 80)}, which may pass {variant}, but {words}."


def _at_best(test: _Test, usable: list[str], topology: Mapping[str, Mapping[str, str]]) -> Category:
    limits = [limit for finding in test.findings for limit in finding.demand.limits]
    metrics = {limit.metric: limit.scale.merit(1e12) for limit in limits}
    given: list[list[str]] = test.entry.get("nodeGroups", [])
    rest = sorted(set(usable).difference(*given))
    groups = []
    for nodes in [*given, rest]:
        inside = _has_nvlink(test) and len({topology[n].get(_CLIQUE) for n in nodes}) == 1
        transport = "multi-node NVLink" if inside else None
        groups.append(PassedGroup(nodes=nodes, metrics=metrics, transport=transport))
    groups += [PassedGroup(nodes=usable, metrics=metrics, probe=True)] * test.is_search
    return test.category.model_copy(update={"passed_groups": groups})
