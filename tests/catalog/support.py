"""Short ways to get a Recipe and its objects, and to find things in them."""

from functools import cache
from itertools import product

from nvcre.api import names
from nvcre.api.certification import CertificationSpec
from nvcre.api.recipe import Installation, Site
from nvcre.catalog.load import load_catalog
from nvcre.catalog.resolve import resolve
from nvcre.catalog.workflow import WorkflowInput, sample_pods

CATALOG = load_catalog()
ALL_REDUCE = "communication/nccl-all-reduce"
LOOPBACK = "communication/nccl-loopback"
NVSWITCH = "communication/nccl-loopback-nvswitch"
DCGM = "diagnostics/dcgm-level4"
TRAINING = "training/nemotron5-8b"
LARGE_TRAINING = "training/nemotron5-56b"


def recipe(
    category=ALL_REDUCE,
    on="oci gb300",
    *,
    size=None,
    found=None,
    installation=None,
    catalog=CATALOG,
    own=None,
    **spec,
):
    """`found` is what was detected, `own` the category's options, and the rest the spec's."""
    domain, variant = category.split("/")
    platform, architecture = on.split()
    entry = {"domain": domain, "variant": variant, "options": own}
    parsed = CertificationSpec.model_validate({"target": {}, "categories": [entry], **spec})
    site = Site(platform=platform, architecture=architecture, **(found or {}))
    return resolve(catalog, parsed, 0, site, installation or Installation(), size)


def batch(groups=(("a", "b"),), name="run", namespace="team", network="net/rdma", **more):
    return WorkflowInput(
        name, namespace, names.owner_labels("cert", "uid-1"), groups, network, **more
    )


@cache
def every_recipe():
    """By category, platform, architecture and fabric, for all that the built-in catalog runs."""
    return {
        (category, platform, gpu, fabric): recipe(category, f"{platform} {gpu}", fabric=fabric)
        for category, platform, gpu in product(
            CATALOG.categories, CATALOG.platforms, CATALOG.architectures
        )
        if _runs(CATALOG.categories[category], platform, CATALOG.vendor_of(gpu).name)
        for fabric in CATALOG.fabrics(platform, gpu) or [None]
    }


def _runs(category, platform, vendor):
    is_offered = platform in ("azure", "oci", "onprem") and category.tool != "training"
    return vendor not in category.instead and (vendor == "nvidia" or is_offered)


def pods(made, **more):
    """The sample pods by role."""
    return {p["metadata"]["labels"][names.ROLE]: p for p in sample_pods(made, batch(**more))}


def container(pod, name):
    everything = [*pod["spec"]["initContainers"], *pod["spec"]["containers"]]
    return next(item for item in everything if item["name"] == name)


def workload(made, **more):
    """The container that runs the tool."""
    found = pods(made, **more)
    return container(found.get("launcher") or found["test"], names.WORKLOAD)


def of_kind(objects, kind):
    return [obj for obj in objects if obj["kind"] == kind]


def after(words, flag):
    assert words.count(flag) == 1
    return words[words.index(flag) + 1]


def env(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def secret_env(*variables):
    return [
        {"name": name, "valueFrom": {"secretKeyRef": {"name": "logins", "key": name}}}
        for name in variables
    ]
