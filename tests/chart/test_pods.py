"""Where the controller's pods and the hooks' pods may run."""

import pytest

from tests.chart.helm import EVERYTHING, only, pod_specs, render

UNAVAILABLE = "node.kubernetes.io/network-unavailable"
NOT_READY = "node.kubernetes.io/not-ready"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def exists(key, effect=None, **more):
    return {"key": key, "operator": "Exists", **({"effect": effect} if effect else {}), **more}


NO_NETWORK = exists(UNAVAILABLE, "NoSchedule")
UNREADY = [exists(NOT_READY, "NoSchedule"), exists(NOT_READY, "NoExecute")]
GPU = exists("nvidia.com/gpu")
PATIENT = exists(NOT_READY, "NoExecute", tolerationSeconds=600)
OTHER_VALUE = {"key": UNAVAILABLE, "value": "x"}


def test_by_default_pods_have_no_tolerations_and_only_prefer_the_control_plane():
    for spec in pod_specs():
        ((kind, terms),) = spec["affinity"]["nodeAffinity"].items()

        assert not {"tolerations", "nodeSelector", "hostNetwork", "dnsPolicy"} & spec.keys()
        assert kind == PREFERRED
        assert [term["preference"]["matchExpressions"] for term in terms] == [
            [exists("node-role.kubernetes.io/control-plane")],
            [exists("node-role.kubernetes.io/master")],
        ]


def test_a_user_s_placement_reaches_every_pod_and_keeps_the_preference():
    terms = {"nodeSelectorTerms": [{"matchExpressions": [exists("pool")]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
    values = {"tolerations": [GPU], "nodeSelector": {"a": "b"}, "priorityClassName": "high"}

    for spec in pod_specs(**values, affinity={"nodeAffinity": required}):
        assert {key: spec[key] for key in values} == values
        assert spec["affinity"]["nodeAffinity"].keys() == {PREFERRED, *required}


@pytest.mark.parametrize(
    ("given", "rendered"),
    [
        ([], [NO_NETWORK, *UNREADY]),
        ([GPU], [GPU, NO_NETWORK, *UNREADY]),
        ([NO_NETWORK, NO_NETWORK], [NO_NETWORK, *UNREADY]),
        ([exists(UNAVAILABLE), exists(NOT_READY)], [exists(UNAVAILABLE), exists(NOT_READY)]),
        ([PATIENT], [PATIENT, NO_NETWORK, UNREADY[0]]),
        ([OTHER_VALUE], [OTHER_VALUE, NO_NETWORK, *UNREADY]),
    ],
)
def test_without_a_cni_tolerations_are_merged_and_never_doubled(given, rendered):
    for spec in pod_specs(noPrimaryCNI=True, tolerations=given):
        assert spec["tolerations"] == rendered


def test_without_a_cni_no_pod_needs_the_cluster_s_network_dns_or_services():
    for spec in pod_specs(noPrimaryCNI=True, apiServer={"host": "api.example.com", "port": 443}):
        environment = {item["name"]: item.get("value") for item in spec["containers"][0]["env"]}

        assert (spec["hostNetwork"], spec["dnsPolicy"]) == (True, "Default")
        assert environment["KUBERNETES_SERVICE_HOST"] == "api.example.com"
        assert environment["KUBERNETES_SERVICE_PORT"] == "443"


def test_on_the_host_network_ports_are_claimed_and_a_rollout_frees_them_first():
    deployment = only(render(noPrimaryCNI=True, tolerations=[]), "Deployment")["spec"]
    ports = deployment["template"]["spec"]["containers"][0]["ports"]

    assert [port["hostPort"] for port in ports] == [29081, 29080]
    assert deployment["strategy"]["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}


def test_every_pod_has_a_read_only_root_and_the_pull_secrets():
    for spec in pod_specs(**EVERYTHING):
        assert spec["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
        assert spec["imagePullSecrets"] == [{"name": "one"}, {"name": "two"}]


def test_the_disruption_budget_covers_the_controller_and_no_hook():
    objects = render(**EVERYTHING)
    selector = only(objects, "PodDisruptionBudget")["spec"]["selector"]["matchLabels"]

    assert [
        item["kind"]
        for item in objects
        if item["kind"] in ("Deployment", "Job")
        and selector.items() <= item["spec"]["template"]["metadata"]["labels"].items()
    ] == ["Deployment"]


def test_every_pod_meets_openshifts_restricted_v2():
    specs = pod_specs()
    assert len(specs) == 4
    for spec in specs:
        contexts = [spec["securityContext"], *(c["securityContext"] for c in spec["containers"])]
        fixed = {"runAsUser", "runAsGroup", "fsGroup", "seLinuxOptions", "privileged"}

        assert not any(fixed & context.keys() for context in contexts)
        assert contexts[0] == {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
        assert all(c["capabilities"] == {"drop": ["ALL"]} for c in contexts[1:])
        assert not any("hostPath" in volume for volume in spec.get("volumes", ()))
