"""What the chart grants. tests/controller shows that the grants are enough, and all used."""

from nvcre.api import names
from tests.chart.helm import EVERYTHING, only, render

READS = {"get", "list", "watch"}


def grants(objects, account):
    """(namespace, resource, verb); the namespace is None for the whole cluster."""
    roles = {
        (item["kind"], item["metadata"].get("namespace"), item["metadata"]["name"]): item["rules"]
        for item in objects
        if "rules" in item
    }
    return {
        (namespace, resource, verb)
        for item in objects
        if account in [subject["name"] for subject in item.get("subjects", [])]
        for namespace in [item["metadata"].get("namespace")]
        for rule in roles[item["roleRef"]["kind"], namespace, item["roleRef"]["name"]]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def runner_namespaces(objects):
    accounts = (item["metadata"] for item in objects if item["kind"] == "ServiceAccount")
    return [account["namespace"] for account in accounts if account["name"] == names.RUNNER]


def test_runs_are_enabled_in_the_release_s_namespace_unless_others_are_named():
    assert runner_namespaces(render()) == ["home"]
    assert runner_namespaces(render(rbac={"runNamespaces": ["a", "123", "a"]})) == ["a", "123"]


def test_outside_run_namespaces_the_controller_writes_only_certifications_events_and_its_lease():
    granted = grants(render(rbac={"runNamespaces": ["a"]}), "nvcre")

    assert {(at, what) for at, what, verb in granted if verb not in READS and at != "a"} == {
        (None, "certifications"),
        (None, "certifications/status"),
        (None, "events"),
        ("home", "leases"),
    }


def test_secrets_are_never_read_and_nothing_is_a_wildcard_or_aggregated():
    objects = render(**EVERYTHING)
    rules = [rule for item in objects for rule in item.get("rules", [])]

    assert {verb for r in rules if "secrets" in r["resources"] for verb in r["verbs"]} == {
        "create",
        "delete",
    }
    assert "*" not in str(rules)
    assert "aggregate-to" not in str(objects)


def test_node_marks_alone_bring_the_right_to_patch_nodes():
    patch = (None, "nodes", "patch")

    assert patch not in grants(render(), "nvcre")
    assert patch in grants(render(**EVERYTHING), "nvcre")


def test_a_test_pod_may_only_report_to_argo():
    assert grants(render(), names.RUNNER) == {
        ("home", "workflowtaskresults", "create"),
        ("home", "workflowtaskresults", "patch"),
    }


def test_the_hook_may_change_no_other_crd():
    (rule,) = only(render(), "ClusterRole", "nvcre-install-crd")["rules"]

    assert rule["resourceNames"] == [
        f"{plural}.{names.GROUP}" for plural in ("certifications", "certificationpolicies")
    ]
