import pytest
from pydantic import ValidationError

from nvcre.api import names
from nvcre.api.certification import CertificationSpec
from nvcre.api.options import Options
from nvcre.api.quantities import format_duration, quantity, seconds, size_in_bytes
from nvcre.api.text import clip, elide

RAILS = [{"network": "a/b", "resourceName": "a.b/c"}]


def env(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


@pytest.mark.parametrize(
    ("outer", "inner", "expected"),
    [
        (
            {"mlnxPerNode": 4, "enableMNNVL": True},
            {"mlnxPerNode": 0, "enableMNNVL": False},
            "inner",
        ),
        ({"storageClassName": "a"}, {"storageClassName": ""}, "outer"),
        ({"thresholds": {"a": "1"}}, {"thresholds": {"b": "2"}}, "inner"),
        ({"thresholds": {"a": "1"}}, {"thresholds": {}}, "outer"),
        ({"imagePullSecrets": [{"name": "a"}]}, {"imagePullSecrets": []}, "outer"),
        ({"resources": {"limits": {"cpu": 1}}}, {"resources": {"requests": {"cpu": 1}}}, "inner"),
        ({"networkAttachments": RAILS}, {"nicResourceName": "a.b/c"}, "inner"),
        ({"nicResourceName": "a.b/c"}, {"networkAttachments": RAILS}, "inner"),
        ({"env": env(A="1", B="2")}, {"env": env(C="3", A="4")}, {"env": env(A="4", B="2", C="3")}),
        (
            {"workloadMetadata": {"labels": {"a": "1", "b": "2"}}},
            {"workloadMetadata": {"labels": {"b": "3"}}},
            {"workloadMetadata": {"labels": {"a": "1", "b": "3"}}},
        ),
    ],
)
def test_a_categorys_options_combine_with_the_specs(outer, inner, expected):
    entry = {"domain": "d", "variant": "v", "options": inner}
    spec = CertificationSpec.model_validate({"target": {}, "categories": [entry]} | outer)
    if isinstance(expected, str):
        expected = inner if expected == "inner" else outer
    assert spec.options_for(0).wire() == expected


@pytest.mark.parametrize(
    "options",
    [
        {"nodesPerJob": True},
        {"nodesPerJob": "010"},
        {"nodesPerJob": 2**31},
        {"timeoutPerJob": "1d"},
        {"timeoutPerJob": "1h\n"},
        {"maxBytes": "1Gi"},
        {"dcgmHost": "host:05555"},
        {"dcgmHost": "host:65536"},
        {"dcgmHost": "$(id)"},
        {"sourceRepo": "https://host/a;b"},
        {"image": "a b"},
        {"nicResourceName": "kubernetes.io/nic"},
        {"rdmaDeviceAccess": "hostpath"},
        {"networkAttachments": []},
        {"networkAttachments": RAILS, "rdmaDeviceAccess": "hostPath"},
        {"env": env(PET_NNODES="1")},
        {"env": env(A="\0")},
        {"env": [{"name": "A", "valueFrom": {}}]},
        {"workloadMetadata": {"labels": {"nvcre.nvidia.com/role": "x"}}},
        {"resources": {"limits": {"memory": "1K"}}},
    ],
)
def test_values_that_are_refused(options):
    with pytest.raises(ValidationError):
        Options.model_validate(options)


def test_quantities_durations_and_sizes():
    assert [quantity(q) for q in ("500m", "1.5Ki", "1e3", "2E", 7)] == [0.5, 1536, 1000, 2e18, 7]
    assert [seconds(d) for d in ("1h30m", "1m500ms")] == [5400, 60.5]
    assert [format_duration(s) for s in (0.2, 60, 245, 11529)] == ["0s", "1m", "4m5s", "3h12m"]
    assert [size_in_bytes(s) for s in ("8", "16G")] == [8, 2**34]


def test_eliding_keeps_the_cause_at_the_end():
    said = elide("failed: " + "é" * 400 + ": Link not found", 100)
    assert said.startswith("failed: é") and said.endswith("é: Link not found")
    assert len(said.encode()) <= 100 and elide("é" * 50, 100) == "é" * 50


def test_clipping_keeps_whole_characters():
    assert clip("é" * 20, 40) == "é" * 20
    assert clip("é" * 21, 40) == "é" * 12 + "... [truncated]"


@pytest.mark.parametrize("name", ["a", "9.lives", "x" * 253, "ends-at-a-dash-here"])
def test_child_names_are_valid_for_a_service_and_differ_by_uid(name):
    first, second = (
        names.workflow_name(names.stem(name, uid), "v" * 63, 63, 9999, 19) for uid in "ab"
    )
    assert first != second and len(first) <= 52
    assert first[0].isalpha() and first.replace("-", "").isalnum()
