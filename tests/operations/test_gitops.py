"""The health checks in deploy/, evaluated by real Lua and real CEL."""

import json
import subprocess
from datetime import UTC, datetime

import pytest
import yaml
from cel_expr_python import cel

from nvcre.api.conditions import Condition
from nvcre.api.status import CertificationStatus, Verdict
from sandbox import tools
from tests.chart.helm import ROOT


def status(verdict, phase, complete=True):
    states = {kind: kind == phase for kind in ("InProgress", "Succeeded", "Failed")}
    conditions = [
        Condition(
            type=kind,
            status=str(state),
            reason="Any",
            message=f"about {kind}",
            last_transition_time=datetime.now(UTC),
        )
        for kind, state in (states | {"Complete": complete, "GPUsReady": True}).items()
    ]
    return {"status": CertificationStatus(verdict=verdict, conditions=conditions).wire()}


CASES = [
    ({}, "Progressing: Waiting for the controller", None),
    ({"status": {}}, "Progressing: Waiting for the controller", "inProgress"),
    (status(None, "InProgress"), "Progressing: about InProgress", "inProgress"),
    (status(Verdict.PASSED, "Succeeded"), "Healthy: about Succeeded", "current"),
    (
        status(Verdict.INCOMPLETE, "Succeeded", False),
        "Degraded: Incomplete: about Complete",
        "failed",
    ),
    (status(Verdict.INCOMPLETE, "Failed"), "Degraded: Incomplete: about Failed", "failed"),
    (status(Verdict.FAILED, "Failed", False), "Degraded: Failed: about Failed", "failed"),
    (status(Verdict.REFUSED, "Failed"), "Degraded: Refused: about Failed", "failed"),
]


def lua_literal(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}={lua_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "{" + ",".join(map(lua_literal, value)) + "}"
    return json.dumps(value)


@pytest.mark.parametrize(("certification", "health"), [case[:2] for case in CASES])
def test_in_argo_cd_only_passed_is_healthy(certification, health):
    data = yaml.safe_load((ROOT / "deploy/argocd-health.yaml").read_text())["data"]
    script = data["resource.customizations.health.nvcre.nvidia.com_Certification"]
    # Argo CD embeds Lua 5.1, by default without the string library.
    program = f"""
        local function check() {script} end
        local health = setfenv(check, {{obj = {lua_literal(certification)}, ipairs = ipairs}})()
        io.write(health.status .. ": " .. health.message)
    """
    lua = tools.conda_environment("lua", "lua==5.1.5") / "bin/lua"

    assert subprocess.check_output([lua, "-"], input=program, text=True) == health


@pytest.mark.parametrize(("certification", "state"), [case[::2] for case in CASES])
def test_in_flux_only_passed_is_current(certification, state):
    kustomization = yaml.safe_load((ROOT / "deploy/flux-health.yaml").read_text())
    (checks,) = kustomization["spec"]["healthCheckExprs"]
    environment = cel.NewEnv(variables={"status": cel.Type.DYN})

    # Flux takes the first that is true, in this order, and waits on after an error.
    true = (
        name
        for name in ("inProgress", "failed", "current")
        if environment.compile(checks[name]).eval(data=certification).value() is True
    )

    assert next(true, None) == state
