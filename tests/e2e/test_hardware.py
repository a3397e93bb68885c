"""The inventory program in a real pod, and its parts through a real kubelet."""

from tests.e2e.runs import Run, category

INVENTORY = "hardware/inventory"


def test_every_serial_reaches_the_report(installed):
    run = Run(installed, "inventory", category("inventory"))

    assert run.finish()["verdict"] == "Passed", run.message()
    parts = [part for node in run.report()["nodes"] for part in node["parts"][INVENTORY]]
    assert len({part["serial"] for part in parts if part["kind"] == "gpu"}) == 12


def test_a_gpu_with_a_link_down_is_named(installed):
    test = category("inventory", fault="nvlink-down")
    run = Run(installed, "link-down", test, target={"maxNodes": 1})

    assert run.finish()["verdict"] == "Failed"
    assert [(p["index"], p["reason"]) for p in run.report()["parts"]] == [(1, "LinkDegraded")]
