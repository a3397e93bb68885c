"""The GitHub Actions workflow."""

import subprocess

from sandbox import tools
from tests.chart.helm import ROOT


def test_actionlint_accepts_the_workflow_and_its_scripts():
    programs = tools.conda_environment("actionlint", "actionlint==1.7.12", "shellcheck==0.11.0")
    command = [programs / "bin/actionlint", ROOT / ".github/workflows/ci.yaml"]

    result = subprocess.run(command, capture_output=True, text=True, env={"PATH": programs / "bin"})

    assert (result.returncode, result.stdout + result.stderr) == (0, "")
