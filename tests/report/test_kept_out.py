"""A finding that a pass does not clear is named everywhere, with advice that can end it."""

from dataclasses import replace
from datetime import timedelta

import click

from nvcre.api.parts import REPLACE_IT, FailedPart, Reading
from nvcre.cli.sign_off import cluster_of
from nvcre.controller.node_marks.rules import RESULT
from nvcre.report import one_node, text, tickets
from nvcre.report.merge import Cluster, Terms, merge
from tests.cli.support import START, nvcre, play, save
from tests.report.fleet import certify, machines
from tests.report.test_sign_off import HELD, cluster, states
from tests.report.test_tickets import failing, judged
from tests.report.test_whole import FOUR, held, shown

ONE = "gpu-0001"
GPU = Reading(kind="gpu", index=7, serial="A")
DAYS = [START - timedelta(days=days) for days in (14, 7, 0)]
KEPT_OUT = FailedPart(part=GPU.part(ONE), failures=DAYS, message="ECC errors", kept_out=True)
HISTORY = f"keeps failing, so no pass clears it. It has failed 3 times, on {DAYS[0]:%Y-%m-%d}, "


def with_part_kept_out(results):
    run = judged(results)
    run.certification["status"]["keptOut"] = [KEPT_OUT.wire()]
    return run.report()


def marked(label):
    nodes = cluster(FOUR)
    nodes[ONE] = replace(nodes[ONE], labels=nodes[ONE].labels | {RESULT: label})
    return nodes


def test_a_sign_off_repeats_the_message_of_a_marked_node():
    run = play(HELD, 4)
    state = cluster_of(marked("suspect").values(), [run], {ONE: "NIC 6 is slow."})
    merged = merge([run], Terms(START, state))

    assert states(merged) == {ONE: "NotCleared"}
    assert f"{RESULT}=suspect: NIC 6 is slow. `nvcre node {ONE}`" in shown(merged)
    assert "did not run" not in shown(merged)
    assert f"`nvcre node {ONE}`" in tickets.render(merged)


def test_the_pass_of_a_part_that_is_kept_out_signs_nothing_off(tmp_path):
    file = str(save(tmp_path, with_part_kept_out({})))

    alone, merged = nvcre("report", file), nvcre("report", file, "--merge")

    assert (alone.exit_code, "PASSED, BUT NOT CLEARED" in alone.stdout) == (3, True)
    assert (merged.exit_code, "INCOMPLETE" in merged.stdout) == (3, True)
    for more in ([], ["--merge"]):
        ticket = nvcre("report", file, *more, "-o", "tickets").stdout
        assert ticket.count(HISTORY) == ticket.count(f"Remedy:   {REPLACE_IT}") == 1
    known = nvcre("node", ONE, file)
    assert (known.exit_code, HISTORY in " ".join(known.stdout.split())) == (1, True)
    assert "Replace:  GPU 7, serial A" in known.stdout


def test_a_later_run_or_an_operator_lets_the_node_back_in():
    first = with_part_kept_out({})
    later = judged({}, name="replaced", day=1).report()
    assert merge([first, later], Terms(START + timedelta(days=2))).exit_code == 0

    run = play(HELD, 4).model_copy(update={"kept_out": [KEPT_OUT], "uncleared": [ONE]})
    assert held([run], marked("failed")).kept_out == [KEPT_OUT]
    assert held([run], cluster(FOUR)).exit_code == 0


def test_a_saved_rerun_that_cleared_nothing_does_not_merge_to_a_pass():
    run = play(HELD, 4).model_copy(update={"uncleared": [ONE]})
    assert states(merge([run], Terms(START))) == {ONE: "NotCleared"}


def test_the_third_failure_has_one_ticket_that_asks_for_a_new_part():
    report = with_part_kept_out({ONE: failing(GPU.failing("GPUError", "ECC errors"))})

    (ticket,) = tickets.of_report(report)

    assert HISTORY in ticket.text and f"Remedy:   {REPLACE_IT}" in ticket.text
    assert "Retest:   once the part is replaced: nvcre rerun" in ticket.text


def test_the_ticket_of_a_run_under_way_says_so():
    report = judged({ONE: failing(GPU.failing("GPUError", "ECC errors"))}).report()
    assert "has not ended" not in tickets.render(report)
    assert "has not ended" in tickets.render(report.model_copy(update={"verdict": None}))


def test_a_node_lists_one_last_pass_for_each_category():
    known = one_node.build(ONE, [judged({}).report()])
    older = known.passes[0].model_copy(update={"run": "older", "time": DAYS[0]})
    known = known.model_copy(update={"passes": [*known.passes, older]})
    assert "older" not in click.unstyle(one_node.render(known))


def test_a_slow_nic_in_an_earlier_run_that_was_left_out_stands():
    bad, _ = certify(machines(8, {1: "slow-nic:6"}), "rails", name="earlier")
    good, _ = certify(machines(8), "inventory", day=1)

    merged = merge([good], Terms(good.start_time, Cluster(None, others=[bad])))

    assert list(states(merged)) == ["n-0001"]
    assert "which no later pass clears" in merged.sign_off.warnings[0]
    assert merged.sign_off.left_out == ["earlier"]
    assert "Retest:   nvcre rerun earlier quick" in text.render(merged, "quick --merge")
