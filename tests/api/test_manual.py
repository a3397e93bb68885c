import re
from pathlib import Path

from nvcre.api.conditions import Reason
from nvcre.api.reasons import CategoryReason, ExclusionReason, GroupReason, NodeReason
from nvcre.controller.supervision.actions import REMEDIES

PAGE = (Path(__file__).parents[2] / "docs" / "conditions.md").read_text()


def rows(section):
    body = PAGE.split(f"## {section}\n")[1].split("\n## ")[0]
    return [line.strip("|").split("|") for line in body.splitlines() if line.startswith("| `")]


def names(table):
    return sorted(name for row in table for name in re.findall(r"`(\w+)`", row[0]))


def test_the_manual_has_every_condition_reason_with_a_remedy():
    table = rows("Progress and outcome") + rows("Checks")
    assert names(table) == sorted(Reason)
    assert all(len(row) == 4 and row[3].strip() for row in table)


def test_the_manual_has_every_reason_that_the_controller_gives_a_group():
    assert names(rows("While it runs")) == sorted(REMEDIES) == sorted(GroupReason)


def test_the_manual_has_every_reason_of_a_node_and_a_category():
    table = rows("Results of nodes and categories")
    assert names(row for row in table if len(row) == 3) == sorted(NodeReason)
    assert names(row for row in table if len(row) == 2) == sorted(CategoryReason)
    assert names(rows("Nodes left out")) == sorted(ExclusionReason)
