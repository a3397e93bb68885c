"""Makes a Certification from a file, a profile or categories, and the flags that change it."""

from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime
from typing import Any, get_args

import click
from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from nvcre.api import names
from nvcre.api.base import Object
from nvcre.api.catalog import Catalog, Category
from nvcre.api.certification import Certification, Fabric
from nvcre.api.documents import MAX_BYTES, explain
from nvcre.api.manifest import read_certification
from nvcre.api.options import TestScale
from nvcre.api.target import Toleration
from nvcre.api.text import listing, nearest
from nvcre.catalog.load import load_catalog, threshold_keys
from nvcre.checks import CHECKS, metrics_of
from nvcre.cli.common import InputError, checked, node_names, note, options, read_file

Flags = Mapping[str, Any]

_NUMBERS = {
    "nodes_per_job": "Nodes in a group. Default: all.",
    "gpus_per_node": "GPUs to test on each node. Default: all.",
    "repeat_count": "How many times each group runs.",
    "max_steps": "Training steps.",
    "exit_duration_mins": "Minutes after which training ends.",
    "max_restarts": "Restarts of training from a checkpoint.",
    "startup_stall_timeout_seconds": "Time allowed until the first training step.",
}


def _flag(name: str, help: str, **more: Any) -> Callable[[Any], Any]:
    return click.option(f"--{name.replace('_', '-')}", help=help, **more)


def _several(name: str, metavar: str, help: str) -> Callable[[Any], Any]:
    return _flag(name, help, metavar=metavar, multiple=True)


def _switch(name: str, help: str) -> Callable[[Any], Any]:
    """Returns a flag that takes both `--name` and `--name=false`, as Go's flags do."""
    return _flag(name, help, type=bool, is_flag=False, flag_value=True, metavar="[=BOOL]")


taint_options = options(
    _several("tolerate", "KEY[=VALUE][:EFFECT],...", "Tolerate these taints, and no pool's own."),
    _flag("respect_taints", "Tolerate not even a pool's own taint.", is_flag=True),
)
source_options = options(
    click.argument("file", type=click.File("rb"), required=False),
    _flag("cert_file", "The same as FILE.", type=click.File("rb")),
    _flag("profile", "quick, smoke, acceptance, or one of your catalog.", metavar="NAME"),
    _several("category", "NAME,...", "Tests to run in order, after those of --profile."),
    _flag("name", "Default: the name in the file, or a name with the time in it."),
    click.option(
        "-l", "--selector", metavar="KEY=VALUE,...", multiple=True, help="Select by labels."
    ),
    _several("node_names", "NAME,...", "Only these nodes. Ranges such as gpu-[01-16] work."),
    _flag("max_nodes", "At most this many nodes.", type=int),
    _flag("expect_nodes", "Refuse the run if the target has fewer GPU machines.", type=int),
    _flag("include_cordoned", "Test cordoned nodes too.", is_flag=True),
    _flag("no_partners", "Borrow no idle nodes for a run on one or two nodes.", is_flag=True),
    taint_options,
    _several("threshold", "[CATEGORY:]KEY=EXPR", "Such as 'busBandwidthGBps=value >= 300'."),
    _flag("test_scale", "How nodes are grouped.", type=click.Choice(get_args(TestScale))),
    _switch("diagnose_on_failure", "After a collective fails, search for the fault."),
    _several("topology_key", "LABEL,...", "Node labels that name switches, narrowest first."),
    _flag("oversubscription", "How much slower rails may be across switches.", type=float),
    _flag("fabric", "Default: by platform, or detected.", type=click.Choice(get_args(Fabric))),
    _flag("deadline", "Stop the run after this long, such as 8h.", metavar="DURATION"),
    _switch("beside_jobs", "Run the inventory without holding a GPU. It then certifies no node."),
    _flag("burn_in_duration", "How long burn-in loads each GPU. Default: 5m.", metavar="DURATION"),
    *(_flag(name, help, type=int) for name, help in _NUMBERS.items()),
    _switch("enable_checkpoint", "Save training's checkpoints to a volume."),
    _flag("storage_class", "The class of the checkpoint volume."),
    _switch("enable_mnnvl", "Use multi-node NVLink."),
    _several("network_attachments", "NET=RESOURCE,...", "Multus networks, in place of detection."),
    _several("multus_networks", "NET,...", "Multus networks, paired with --extended-resources."),
    _several("extended_resources", "RESOURCE,...", "One for each of --multus-networks."),
    _several("workload_pull_secret", "NAME,...", "Existing pull secrets for the test pods."),
)


def certification_from(flags: Flags) -> tuple[Certification, Catalog]:
    """Returns the Certification and its catalog. A flag overrides the file, in every category."""
    catalog = checked(load_catalog, flags["catalog_dir"])
    manifest = _base(flags, catalog)
    spec = manifest["spec"]
    if flags["name"]:
        manifest["metadata"] |= {"name": flags["name"], "generateName": None}
    _set_target(spec["target"], flags)
    spec |= tolerations(flags)
    changes = _changes(flags)
    for key, value in changes.items():
        _warn_if_unused(key, spec, catalog)
        spec[key] = value
        for category in spec["categories"]:
            category.get("options", {}).pop(key, None)
    if "networkAttachments" in changes:
        for block in (spec, *(category.get("options", {}) for category in spec["categories"])):
            block.pop("nicResourceName", None)
    # A threshold for one category is set last, so that it overrides a threshold for all.
    for threshold in sorted(flags["threshold"], key=lambda text: ":" in text.partition("=")[0]):
        _set_threshold(threshold, spec, catalog)
    try:
        return Certification.model_validate(manifest, by_name=False), catalog
    except ValidationError as error:
        problems = (explain(Certification, problem) for problem in error.errors()[:10])
        raise InputError("\n".join(f"a flag sets {problem}" for problem in problems)) from None


def _base(flags: Flags, catalog: Catalog) -> Object:
    sources = {"FILE": "file", "--cert-file": "cert_file"}
    sources |= {"--profile": "profile", "--category": "category"}
    given = [shown for shown, key in sources.items() if flags[key]]
    if len(given) != 1 and given != ["--profile", "--category"]:
        found = f"; found {' and '.join(given)}" if given else ", such as --profile smoke"
        raise click.UsageError(f"give one of FILE, --profile and --category{found}")
    if file := flags["file"] or flags["cert_file"]:
        return read_file(file, read_certification, MAX_BYTES).wire()

    if (profile := flags["profile"]) and profile not in catalog.profiles:
        raise InputError(f"--profile {profile} is unknown. Use one of {listing(catalog.profiles)}.")
    spec = catalog.profiles[profile].wire()["spec"] if profile else {"categories": []}
    named = [_category(name, catalog) for name in _items(flags["category"])]
    for entry in spec["categories"]:
        if {key: entry[key] for key in ("domain", "variant")} not in named:
            entry.setdefault("whereApplicable", True)
    included = [{key: each[key] for key in ("domain", "variant")} for each in spec["categories"]]
    look = {"domain": "hardware", "variant": "inventory"}
    if profile and flags["beside_jobs"] and look not in included:
        spec["categories"].insert(0, look)  # The burn-in's inventory cannot run beside a job.
        included.append(look)
    for category in (_category(name, catalog) for name in _items(flags["category"])):
        if category in included:
            note(f"Note: the profile {profile} has {category['variant']} already.")
        else:
            spec["categories"].append(category)
    name = f"{profile or 'nvcre'}-{datetime.now(UTC):%Y%m%d-%H%M%S}"
    return {
        "metadata": {"name": name, "labels": {names.MANAGED_BY: "nvcre"}},
        "spec": {"target": {"nodeSelector": {names.GPU_PRESENT: "true"}}} | spec,
    }


def _category(name: str, catalog: Catalog) -> Object:
    """Returns the manifest entry for a category's name, in which the domain is optional."""
    found = [full for full in catalog.categories if name in (full, full.partition("/")[2])]
    if len(found) != 1:
        advice = f"Did you mean {nearest(name, catalog.categories)}?"
        known = listing(catalog.categories, 100)
        raise InputError(f"--category {name} is unknown. {advice} The catalog has {known}.")
    return dict(zip(("domain", "variant"), found[0].split("/"), strict=True))


def _items(values: tuple[str, ...]) -> list[str]:
    return [item.strip() for value in values for item in value.split(",")]


def _pairs(flags: Flags, name: str, example: str) -> list[tuple[str, str]]:
    pairs = []
    for item in _items(flags[name]):
        key, sign, value = item.replace("==", "=").partition("=")
        if not (key and sign) or key.endswith("!"):
            raise InputError(f"--{name.replace('_', '-')} {item!r} is not a pair like {example}")
        pairs.append((key.strip(), value.strip()))
    return pairs


def _set_target(target: Object, flags: Flags) -> None:
    if labels := dict(_pairs(flags, "selector", f"{names.GPU_PRODUCT}=NVIDIA-GB300")):
        target["nodeSelector"] = target.get("nodeSelector", {}) | labels
    if flags["node_names"]:
        target["nodeNames"] = node_names("--node-names", flags["node_names"])
    if flags["max_nodes"] is not None:
        target["maxNodes"] = flags["max_nodes"]
    if flags["expect_nodes"] is not None:
        target["expectedNodes"] = flags["expect_nodes"]
    if flags["include_cordoned"]:
        target["includeCordoned"] = True
    if flags["no_partners"]:
        target["partners"] = []


def tolerations(flags: Flags) -> Object:
    """Returns the spec's `tolerations` field, or nothing if no flag for taints was given."""
    found = []
    for text in _items(flags["tolerate"]):
        pair, _, effect = text.partition(":")
        key, _, value = pair.partition("=")
        fields = {"key": key, "value": value, "effect": effect}
        given = {name: part for name, part in fields.items() if part or name == "key"}
        try:
            found.append(Toleration(**given, operator="Equal" if value else "Exists").wire())
        except ValidationError as error:
            problem = explain(Toleration, error.errors()[0])
            raise InputError(f"--tolerate {text!r}: {problem}") from None
    return {"tolerations": found} if found or flags["respect_taints"] else {}


def _changes(flags: Flags) -> Object:
    # As in NVCRE (Go), 0 leaves an option unset, except where 0 is one of its values.
    numbers = {to_camel(n): flags[n] for n in _NUMBERS if flags[n] or n == "max_restarts"}
    same = ["test_scale", "diagnose_on_failure", "fabric", "deadline", "enable_checkpoint"]
    same += ["burn_in_duration", "oversubscription", "beside_jobs"]
    changes = numbers | {to_camel(name): flags[name] for name in same}
    changes |= {
        "enableMNNVL": flags["enable_mnnvl"],
        "storageClassName": flags["storage_class"],
        "topologyKeys": _items(flags["topology_key"]) or None,
        "networkAttachments": _attachments(flags) or None,
        "imagePullSecrets": [{"name": n} for n in _items(flags["workload_pull_secret"])] or None,
    }
    return {key: value for key, value in changes.items() if value is not None}


def _attachments(flags: Flags) -> list[Object]:
    pairs = _pairs(flags, "network_attachments", "rdma-net=nvidia.com/mlnxnics")
    networks, resources = _items(flags["multus_networks"]), _items(flags["extended_resources"])
    if pairs and (networks or resources):
        raise InputError("give --network-attachments or --multus-networks, not both")
    if len(networks) != len(resources):
        raise InputError(
            f"--multus-networks has {len(networks)} entries and --extended-resources has "
            f"{len(resources)}. They are paired by position, so give as many of each."
        )
    pairs += zip(networks, resources, strict=True)
    return [{"network": network, "resourceName": resource} for network, resource in pairs]


def _entry(category: Object, catalog: Catalog) -> Category | None:
    """Returns None for an unknown category, which the controller's catalog may still have."""
    return catalog.categories.get(f"{category['domain']}/{category['variant']}")


def _reads(entry: Category, option: str) -> bool:
    """Returns whether an option has any effect on a category."""
    check = CHECKS[entry.tool]
    if any(option in each.options for each in CHECKS.values()):
        return option in check.options
    return {
        "nodesPerJob": entry.launch != "pod" and not check.per_rail,
        "testScale": entry.launch == "mpi",
        "diagnoseOnFailure": entry.launch == "mpi",
        "enableMNNVL": check.uses_nccl,
        "networkAttachments": check.uses_network,
    }.get(option, True)


def _warn_if_unused(key: str, spec: Object, catalog: Catalog) -> None:
    entries = [_entry(category, catalog) for category in spec["categories"]]
    if not any(entry is None or _reads(entry, key) for entry in entries):
        note(f"Warning: the flag for {key} has no effect, as no category of this run reads it.")


def _set_threshold(text: str, spec: Object, catalog: Catalog) -> None:
    """Sets a threshold on each category that measures its metric."""
    where, _, expression = text.partition("=")
    scope, _, key = where.strip().rpartition(":")
    keys = threshold_keys(catalog)
    if key not in keys or not expression.strip():
        example = f"'{nearest(key, keys)}=value >= 300'"
        raise InputError(f"--threshold {text!r} should be like {example}. Keys: {listing(keys)}")

    chosen: list[tuple[Object, Collection[str]]] = []
    loopbacks: list[tuple[Object, Collection[str]]] = []
    for category in spec["categories"]:
        entry = _entry(category, catalog)
        measured: Collection[str] = metrics_of(entry.tool, entry.stored_metrics) if entry else keys
        called = ("", category["variant"], f"{category['domain']}/{category['variant']}")
        if key in measured and scope in called:
            through_one_nic = entry and entry.needs_network and entry.launch == "pod"
            (loopbacks if through_one_nic else chosen).append((category, measured))
    for category, _ in loopbacks if chosen else []:
        name = category["variant"]
        note(f"{name} uses one NIC, so it takes only its own --threshold '{name}:{key}=...'.")
    for category, measured in chosen or loopbacks:
        own = category.setdefault("options", {})
        # A category's thresholds replace those under `spec`, so copy the inherited ones.
        inherited = {k: v for k, v in spec.get("thresholds", {}).items() if k in measured}
        own["thresholds"] = (own.get("thresholds") or inherited) | {key: expression.strip()}
    if not (chosen or loopbacks):
        among = listing({category["variant"] for category in spec["categories"]})
        which = f"category called {scope}" if scope else "category"
        raise InputError(f"--threshold {text!r}: no {which} measures {key}. The run has {among}.")
