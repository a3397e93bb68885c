"""The inventory program in a real pod, and its parts through a real kubelet."""

from tests.e2e.runs import Run, category

INVENTORY = "hardware/inventory"


def test_every_serial_reaches_the_report(installed):
    report = Run(installed, "inventory", category("inventory")).finish()

    serials = {part["serial"] for node in report["nodes"] for part in node["parts"][INVENTORY]}
    assert (report["verdict"], len(serials)) == ("Passed", 12)


def test_a_gpu_with_a_link_down_is_named(installed):
    test = category("inventory", fault="nvlink-down")
    report = Run(installed, "link-down", test, nodes=kind_node(installed)).finish()

    assert [(part["index"], part["reason"]) for part in report["parts"]] == [(1, "LinkDegraded")]
