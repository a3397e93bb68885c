"""The manual's pages on the catalog are held to its data."""

import re
from collections import defaultdict
from pathlib import Path

import pytest

from nvcre.api.quantities import seconds
from nvcre.catalog.load import load_catalog
from tests.catalog import support
from tests.catalog.support import CATALOG, every_recipe, recipe
from tests.catalog.test_scripts import Pod

DOCS = Path(__file__).parents[2] / "docs"
MARK = "<!-- Generated: pytest tests/catalog/test_docs.py --regen-all -->\n"
COLUMNS = {
    "Collectives": support.ALL_REDUCE,
    "Loopback": support.LOOPBACK,
    "NVSwitch": support.NVSWITCH,
    "8B": support.TRAINING,
    "56B": support.LARGE_TRAINING,
}


def nics(made):
    gke = [name for name in made.nic_resources if name.startswith("networking.gke.io")]
    attached = made.annotations.get("networking.gke.io/interfaces", "").count('"rdma-')
    parts = [f"{attached} GKE networks"] if attached else []
    for name, count in made.nic_resources.items():
        if name not in gke:
            amount = "as found" if "efa_devices" in made.asks else f"× {count}"
            parts.append(f"{name.removeprefix('nvidia.com/').split('.com/')[-1]} {amount}")
    parts += [f"{name} claim × {c.count}" for name, c in made.claims.items() if name != "gpu"]
    traits = {
        "detected": "nic_resource" in made.asks,
        "TCPXO": "tcpxo-daemon" in made.sidecars,
        "NAD": made.network_resource,
        "topology file": made.topology_xml,
    }
    parts += [name for name, has in traits.items() if has]
    doubted = any("over TCP" not in warning for warning in made.warnings)
    return (", ".join(parts) or "none") + (" ⚠" if doubted else "")


def table():
    rows = defaultdict(list)
    for (category, platform, gpu, fabric), made in every_recipe().items():
        if category == support.ALL_REDUCE:
            recipes = (every_recipe().get((c, platform, gpu, fabric)) for c in COLUMNS.values())
            cells = [nics(each) if each else "refused" for each in recipes]
            gpus = f"{made.gpus_per_node}{' by claim' if 'gpu' in made.claims else ''}"
            chosen = len(CATALOG.fabrics(platform, gpu)) > 1
            rows[platform, gpus, *cells].append(f"{gpu} on {fabric}" if chosen else gpu)
    lines = [["Platform", "Architectures", "GPUs", *COLUMNS], ["---"] * (3 + len(COLUMNS))]
    lines += [[platform, ", ".join(gpus), *rest] for (platform, *rest), gpus in rows.items()]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def test_the_table_of_combinations_is_current(file_regression):
    prose = (DOCS / "catalog.md").read_text().partition(MARK)[0]
    file_regression.check(
        f"{prose}{MARK}\n{table()}", fullpath=DOCS / "catalog.md", encoding="utf-8"
    )


def test_every_category_is_listed_with_its_timeout():
    rows = re.findall(r"^\| `(\w+/\S+)` .* \| (\w+) \|$", (DOCS / "catalog.md").read_text(), re.M)
    listed = {name: seconds(timeout) for name, timeout in rows}
    assert listed == {key[0]: made.timeout_seconds for key, made in every_recipe().items()}


@pytest.fixture
def site(tmp_path):
    examples = re.findall(r"```yaml\n(.*?)```", (DOCS / "site-catalog.md").read_text(), re.S)
    assert len(examples[0].splitlines()) < 40
    (tmp_path / "site").mkdir()
    (tmp_path / "site/ours.yaml").write_text("---\n".join(examples))
    return load_catalog(tmp_path / "site")


@pytest.mark.parametrize(
    ("on", "gpus", "verdict"),
    [("onprem h100", 8, "Passed"), ("onprem h100", 7, "Failed"), ("oci gb300", 4, "Passed")],
)
def test_the_sites_own_test_runs_and_is_judged(site, tmp_path, on, gpus, verdict):
    pod = Pod(tmp_path, recipe("site/gpu-count", on, catalog=site))
    (tmp_path / "bin/bash").unlink()
    pod.program("nvidia-smi", f"#!/bin/bash\nseq {gpus}\n")
    assert pod.result().verdict == verdict


def test_the_sites_own_platform_claims_its_nodes(site):
    assert site.platform_of("metal3://a/b", {}) == "our-lab"
    assert recipe(on="our-lab b200", catalog=site).asks == ["nic_resource"]
