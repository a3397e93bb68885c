import re
from pathlib import Path

from nvcre.api.conditions import Reason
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
    assert names(rows("While it runs")) == sorted(REMEDIES)
