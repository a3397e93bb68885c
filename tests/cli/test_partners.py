"""A run on one node borrows partners, which are named and never certified."""

import asyncio

import pytest

from nvcre.api import kinds
from nvcre.api.certification import Certification
from nvcre.api.documents import DocumentError
from nvcre.api.errors import Forbidden
from nvcre.api.records import Owner
from nvcre.cli import rerun_plan
from nvcre.cli.partners import Lenders, with_partners
from nvcre.cli.progress import Follower
from nvcre.controller.node_marks import rules
from nvcre.report import page, text
from nvcre.report.consistency import contradictions
from nvcre.report.merge import Terms, merge
from sandbox import fleets
from sandbox.rest import gpu_pod
from tests.cli import support
from tests.cli.support import CATALOG, DCGM, START, all_reduce, gpu, machine, nvcre, spec_of
from tests.controller.admission.shapes import offering

ONE, *OTHERS = NAMES = gpu(*range(6))
PAIRS = all_reduce(diagnoseOnFailure=True)


class Cluster:
    namespace = "gpus"

    def __init__(self):
        self.nodes = [fleets.node(fleets.named("onprem-h100"), "gpu", n, 0) for n in range(6)]
        self.pods, self.forbidden = [], None

    async def items(self, kind, namespace=None, **_):
        if kind == self.forbidden:
            raise Forbidden("no", 403)
        for each in {kinds.NODE: self.nodes, kinds.POD: self.pods}.get(kind, ()):
            yield each

    async def get(self, kind, name):
        return {"value": -1000}

    def occupy(self, *nodes):
        for name in nodes:
            pod = gpu_pod(f"job-{name}", "users", name, 8)
            resources = pod["spec"]["containers"][0]["resources"]
            resources["requests"], pod["spec"]["nodeName"] = resources["limits"], name
            self.pods.append(pod)

    def borrow(self, *categories, **target):
        spec = spec_of(*categories or (DCGM, all_reduce()), target=target or {"nodeNames": [ONE]})
        asked = Certification.model_validate({"metadata": {"name": "one"}, "spec": spec})
        return asyncio.run(with_partners(self, asked, CATALOG)).spec


def test_a_lone_node_gets_two_partners_whose_tests_yield_to_jobs():
    spec = Cluster().borrow()
    assert (spec.target.node_names, spec.target.partners) == ([ONE], OTHERS[:2])
    alone, shared = spec.options_for(0), spec.options_for(1)
    assert (alone.priority_class_name, shared.priority_class_name) == (None, "nvcre-idle")
    assert shared.diagnose_on_failure


def test_only_idle_and_sound_nodes_are_borrowed():
    cluster = Cluster()
    cluster.occupy(NAMES[1])
    cluster.nodes[2]["metadata"]["labels"][rules.RESULT] = "suspect"
    cluster.nodes[3]["spec"]["taints"] = [{"key": "team", "effect": "NoSchedule"}]
    cluster.nodes[4]["spec"]["unschedulable"] = True
    assert cluster.borrow().target.partners == [NAMES[5]]


def test_partners_come_from_the_pool_that_the_labels_select():
    cluster = Cluster()
    for at in 0, 4, 5:
        cluster.nodes[at]["metadata"]["labels"]["pool"] = "new"
    cluster.nodes[0]["metadata"]["labels"]["only"] = "this"
    in_pool = cluster.borrow(nodeNames=[ONE], nodeSelector={"pool": "new"})
    assert in_pool.target.partners == NAMES[4:]
    assert cluster.borrow(nodeSelector={"only": "this"}).target.partners == OTHERS[:2]


@pytest.mark.parametrize(
    ("category", "target", "number"),
    [
        (DCGM, {"nodeNames": [ONE]}, 0),
        (PAIRS, {"nodeNames": NAMES[:2]}, 2),
        (all_reduce(), {"nodeNames": NAMES[:2]}, 0),
        (PAIRS, {"nodeNames": NAMES[:3]}, 0),
        (all_reduce(nodesPerJob=4), {"nodeNames": [ONE]}, 3),
        (PAIRS, {"nodeNames": [ONE], "partners": []}, 0),
        (PAIRS, {"nodeNames": [ONE], "expectedNodes": 2}, 0),
        (PAIRS, {"maxNodes": 1}, 0),
        (PAIRS, {"nodeNames": ["unknown"]}, 0),
    ],
)
def test_a_run_borrows_only_what_it_needs(category, target, number):
    assert len(Cluster().borrow(category, **target).target.partners or ()) == number


def test_with_no_idle_node_the_run_says_what_to_do(capsys):
    cluster = Cluster()
    cluster.occupy(*OTHERS)
    assert cluster.borrow().target.partners is None
    assert "Free two more nodes of the same type" in capsys.readouterr().err


def test_a_node_that_is_as_short_as_the_runs_own_is_not_borrowed():
    for resource in "nvidia.com/gpu", "rdma/ib":
        cluster = Cluster()
        for node in cluster.nodes[:4]:
            offering(node, {resource: 7})
        assert cluster.borrow().target.partners == NAMES[4:]


def test_a_set_borrows_though_another_is_large_unless_it_has_no_rdma(capsys):
    cluster = Cluster()
    cluster.nodes = [fleets.node(fleets.named("onprem-h100"), "gpu", n, 0) for n in range(9)]
    for at, node in enumerate(cluster.nodes[3:]):
        product = "NVIDIA-B200" if at < 3 else "NVIDIA-L40S"
        node["metadata"]["labels"]["nvidia.com/gpu.product"] = product
        for field in ("capacity", "allocatable") if at >= 3 else ():
            node["status"][field] = {
                k: v for k, v in node["status"][field].items() if k != "rdma/ib"
            }

    assert cluster.borrow(nodeNames=gpu(0, 1, 2, 3, 6)).target.partners == gpu(4, 5)
    assert "Warning" not in capsys.readouterr().err


def test_a_user_who_may_not_list_nodes_can_still_run():
    cluster = Cluster()
    cluster.forbidden = kinds.NODE
    assert cluster.borrow().target.partners is None


def played(faults=None, partners=OTHERS[:2]):
    spec = spec_of(DCGM, PAIRS, target={"partners": partners}, onNodeFailure="Exclude")
    run = support.simulate(spec, 1 + len(partners), faults)
    return run.run(support.hardware(run.ledger, faults))


def ran(run, category):
    return {name for b in run.ledger.batches_of(category) for g in b.groups for name in g.nodes}


def test_partners_run_only_the_tests_across_nodes_and_get_no_result():
    run = played()
    report = run.report()
    assert (ran(run, 0), ran(run, 1)) == ({ONE}, set(NAMES[:3]))
    assert (report.verdict, [node.name for node in report.nodes]) == ("Passed", [ONE])
    assert [each.name for each in report.partners] == OTHERS[:2]
    assert "not certified: gpu-[0001-0002]" in report.notes[0]
    assert list(run.marks) == [ONE] and not list(contradictions(report))
    assert [node.name for node in merge([report], Terms(START)).nodes] == [ONE]


def test_the_node_is_blamed_and_its_partners_are_not():
    report = played({ONE: "crash"}).report()
    assert [(node.name, node.result) for node in report.nodes] == [(ONE, "Failed")]


def test_partners_are_let_go_once_the_node_is_out():
    assert ran(played({ONE: "ecc"}), 1) == set()


def test_a_bad_partner_is_reported_and_passes_nothing_that_it_did_not_run():
    run = played({NAMES[1]: "crash"}, OTHERS[:3])
    report = run.report()
    assert [(n.name, n.result) for n in report.nodes] == [(ONE, "Passed"), (NAMES[1], "Failed")]
    assert report.categories[0].problem_by_node()[NAMES[1]].reason == "Partner"
    assert not list(contradictions(report))
    assert run.marks[NAMES[1]].result == "failed"


def test_a_rerun_borrows_too_and_does_not_repeat_a_run_that_cannot_do_better():
    alone = support.play(spec_of(DCGM, PAIRS), 1)
    merged = rerun_plan.sign_off_now([alone], Terms(START))
    cluster = {name: machine(name) for name in NAMES}

    planned = rerun_plan.plan(merged, cluster, (), "again", (), Lenders())
    target = planned.manifest["spec"]["target"]
    assert (target["nodeNames"], target["partners"]) == ([ONE], OTHERS[:2])
    with pytest.raises(DocumentError, match="Free two more nodes"):
        rerun_plan.plan(merged, cluster, OTHERS, "again", (), Lenders(busy=OTHERS))


def test_a_pass_says_which_earlier_findings_it_leaves_open():
    marks = support.simulate(spec_of(DCGM), 3, name="first")
    marks = marks.run(support.hardware(marks.ledger, {ONE: "ecc"})).marks
    for category, is_open in (PAIRS, True), (DCGM, False):
        later = support.simulate(spec_of(category), 3, name="later")
        ledger = later.run(support.hardware(later.ledger)).ledger
        message = rules.still_open(marks, Owner("later", "gpus", "uid-later"), ledger, START)
        assert (f"{ONE}: {support.ECC} (in first)" in message) == is_open


def test_the_mark_of_a_node_behind_a_faulty_switch_leads_with_the_switch():
    search = all_reduce(testScale="diagnose", thresholds=support.floor(340))
    run, faults = support.simulate(spec_of(search), 48), support.uplink(1)
    message = run.run(support.hardware(run.ledger, faults)).marks["gpu-0020"].message
    assert message.startswith(f"On {support.BLOCK}=block-1: the uplinks are slow")


def test_categories_add_to_a_profile():
    added = ("--category", "dcgm-level2,inventory", "--beside-jobs", "-o", "manifest")
    done = nvcre("render", "--profile", "quick", *added)
    assert done.stdout.count("variant: inventory") == 1
    assert done.stdout.rindex("variant:") == done.stdout.index("variant: dcgm-level2")
    assert "besideJobs: true" in done.stdout


def test_the_report_says_that_the_node_passed_and_names_its_partners_once():
    report = played({NAMES[1]: "crash"}, OTHERS[:3]).report()
    for shown in text.render(report), page.render([report]):
        assert f"{ONE} passed, but the borrowed partner {NAMES[1]} failed." in shown
        assert shown.count("Borrowed as partners") == 1
    assert "passed, but" not in text.render(played({ONE: "crash"}).report())


def test_progress_does_not_take_back_a_test_that_a_failed_partner_never_ran(capsys):
    run = support.simulate(spec_of(DCGM, PAIRS, target={"partners": OTHERS[:3]}), 4)
    follower = Follower(run.certification)

    def show():
        follower.latest = run.certification
        follower._show()

    run.run(support.hardware(run.ledger, {NAMES[1]: "crash"}), show)
    show()
    said = capsys.readouterr().err
    assert said.count(": done") == 1 and "incomplete" not in said


def test_a_partner_is_not_suspect_because_the_other_was_lost():
    run = support.simulate(spec_of(PAIRS, target={"partners": OTHERS[:2]}), 3)
    run.fleet.lose(NAMES[1])
    report = run.run(support.hardware(run.ledger, {ONE: "crash"})).report()

    assert [(node.name, node.result) for node in report.nodes] == [(ONE, "Suspect")]
    assert report.nodes[0].message.endswith(f"the search lost the partner {NAMES[1]}")
    assert any(each.startswith(f"Lost the partner {NAMES[1]} in ") for each in report.notes)
    assert list(run.marks) == [ONE] and not list(contradictions(report))

    # Any partners will do for the retest.
    spec = spec_of(PAIRS, target={"nodeNames": [ONE, *NAMES[3:5]]})
    assert merge([report, support.play(spec, name="again", day=1)], Terms()).verdict == "Passed"
