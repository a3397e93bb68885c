"""Applies defaults, overlays and options to a category, which gives its Recipe."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from nvcre.api.base import Object
from nvcre.api.catalog import Architecture, Catalog, Layer, Vendor
from nvcre.api.certification import CertificationSpec
from nvcre.api.quantities import seconds
from nvcre.api.recipe import (
    CatalogError,
    Inapplicable,
    Installation,
    Mount,
    Process,
    Recipe,
    Sidecar,
    Site,
)
from nvcre.api.result import Expectation
from nvcre.api.text import listing, nearest
from nvcre.catalog import placement
from nvcre.catalog.network import (
    GPU_CLAIM,
    Network,
    claim_gpus,
    nic_count,
    nic_source,
    nic_warnings,
    plan_network,
)
from nvcre.catalog.overlays import (
    NO_SECRET,
    Case,
    Variables,
    environment,
    merged,
    secret_key,
    variables,
)
from nvcre.checks import CHECKS, metrics_of, reads_host
from nvcre.checks.check import Hardware, Setup, as_args
from nvcre.judge.path import on_card

_T = TypeVar("_T")
_MPIRUN = "/usr/local/mpi/bin/mpirun"
OTHER_GPU = Architecture.model_construct(
    kind="Architecture", name="other", gpus_per_node=4, mlnx_per_node=0
)
"""The defaults for an architecture that the catalog does not know."""
_DETECTED = Layer(nic_resource="detect")
# A pod's own sysfs has no port counters. All of /sys would bring the host's cgroups, writable.
_HOST_ACCESS = Layer.model_validate(
    {
        "capabilities": ["SYSLOG"],
        "mounts": {"/host/sys/devices": {"hostPath": "/sys/devices", "readOnly": True}},
    }
)
_PATHS = "PATH", "LD_LIBRARY_PATH"
_PATH_SETTINGS = "NCCL_DEBUG", "NCCL_IB_HCA", "NCCL_NET_GDR_LEVEL", "NCCL_MNNVL_ENABLE"
"""The variables that `_expected_path` reads."""
_SOURCE_REPO = "NVCRE_SOURCE_REPO"


@dataclass(frozen=True)
class _Choice(Setup):
    """A check's Setup, with what only the pods need."""

    vendor: Vendor
    network: Network
    nics: int
    env: Variables
    warnings: list[str]
    holds_gpus: bool


def resolve(
    catalog: Catalog,
    spec: CertificationSpec,
    index: int,
    site: Site,
    installation: Installation,
    nodes_per_job: int | None = None,
) -> Recipe:
    """Returns the Recipe of `spec.categories[index]`. Give `nodes_per_job` once it is known."""
    chosen = _choose(catalog, spec, index, site, nodes_per_job)
    category, settings, options = chosen.category, chosen.settings, chosen.options
    network, gpus = chosen.network, chosen.hardware.gpus
    held = gpus if chosen.holds_gpus else 0
    resources = placement.resources(category, settings, options, network, chosen.vendor, held)
    mounts = {path: Mount.stored(mount.wire()) for path, mount in settings.mounts.items()}
    if network.host_devices:
        mounts["/dev/infiniband"] = Mount(host_path="/dev/infiniband")
    test = _test(chosen)
    mounts |= test.pop("mounts", {})
    secrets = [secret.name for secret in options.image_pull_secrets or []]
    recipe = Recipe(
        **test,
        asks=network.asks,
        vendor=chosen.vendor.name,
        gpus_per_node=gpus,
        rack_key=settings.rack_key,
        packing_key=settings.rack_key if settings.pack_by_rack else None,
        topology_keys=catalog.platforms[site.platform].topology_keys,
        image=installation.mirrored(options.image or settings.image or ""),
        judge_image=installation.mirrored(installation.judge_image),
        nics_per_node=chosen.nics,
        nic_resources=dict(network.resources),
        network_resource=network.nad_resource,
        topology_xml=catalog.topologies[settings.topology].xml if settings.topology else None,
        without_gpus=not held or None,
        beside_jobs=(not held and options.beside_jobs) or None,
        runtime_class_name=_runtime_class(chosen),
        requests=placement.pod_requests(resources, category.launch),
        resources=resources,
        claims={name: c for name, c in network.claims.items() if held or name != GPU_CLAIM},
        compute_domain=settings.compute_domain and chosen.holds_gpus,
        annotations=settings.annotations | network.annotations,
        mounts=mounts,
        sidecars={
            name: Sidecar.stored(sidecar.wire() | {"image": installation.mirrored(sidecar.image)})
            for name, sidecar in settings.sidecars.items()
        },
        privileged=settings.privileged or network.host_devices,
        capabilities=sorted(set(settings.capabilities)),
        labels=placement.labels(spec, options),
        tolerations=placement.tolerations(spec, settings.tolerations, chosen.vendor),
        pull_secrets=list(dict.fromkeys(secrets + installation.pull_secrets)),
        scheduler_name=spec.gang_scheduler.scheduler_name if spec.gang_scheduler else None,
        pod_groups=placement.is_for_kueue(spec),
        priority_class_name=options.priority_class_name,
        argo_instance_id=installation.argo_instance_id,
    )
    _refuse_templates(recipe)
    return recipe


def _runtime_class(chosen: _Choice) -> str | None:
    """Returns the RuntimeClass that gives a container its GPUs, unless the pod is to see none."""
    blind = chosen.vendor.env_without_gpus
    if blind and blind.items() <= chosen.env.values.items():
        return None
    asked = chosen.options.runtime_class_name
    return (chosen.site.runtime_class if asked is None else asked) or None


def settings_of(catalog: Catalog, spec: CertificationSpec, index: int, site: Site) -> Layer:
    """Returns a category merged with the overlays that apply to it."""
    return _choose(catalog, spec, index, site, None).settings


def _choose(
    catalog: Catalog, spec: CertificationSpec, index: int, site: Site, nodes_per_job: int | None
) -> _Choice:
    options = spec.options_for(index)
    category = _find("category", spec.categories[index].name, catalog.categories)
    platform = _find("platform", site.platform, catalog.platforms)
    vendor = catalog.vendors.get(site.vendor) or catalog.vendor_of(site.architecture)
    site = site.model_copy(update={"vendor": vendor.name})
    category = _find(
        "category", category.instead.get(vendor.name, category.name), catalog.categories
    )
    gpu = catalog.architectures.get(site.architecture, OTHER_GPU)
    defaults = platform.defaults.get(site.architecture, gpu)
    gpus = options.gpus_per_node or site.gpus_per_node or defaults.gpus_per_node
    mnnvl = gpu.enable_mnnvl if options.enable_mnnvl is None else options.enable_mnnvl

    fabric = _fabric(catalog, site, site.fabric or spec.fabric)
    source = nic_source(options, site, defaults.mlnx_per_node)
    facts = category, site.architecture, fabric, gpus, nodes_per_job, site.tcpxo_plugin
    case = Case(*facts, source, vendor.name, site.allocation)
    overlays = [*category.overlays, *gpu.overlays, *platform.overlays]
    uses_nccl = CHECKS[category.tool].uses_nccl
    layers = [_DETECTED] if uses_nccl else []
    layers += [overlay for overlay in vendor.overlays if case.meets(overlay.when)]
    layers += [category, *(overlay for overlay in overlays if case.meets(overlay.when))]
    if merged(layers).host_access and reads_host(CHECKS[category.tool]):
        layers.insert(0, _HOST_ACCESS)
    settings = merged(layers)
    if settings.refusal:
        raise Inapplicable(settings.refusal)

    nics = nic_count(settings, options, site, defaults.mlnx_per_node)
    network = plan_network(settings, options, site, gpus, nics)
    if site.allocation == "claim":
        claim_gpus(network, vendor, gpus)
    hardware = Hardware(
        gpus,
        1 if category.launch == "pod" else nodes_per_job or 2,
        None if on_card(site.product) else catalog.gpus.get(site.architecture),
        site.gpu_memory_gib or gpu.memory_gib or 0,
        network.has_rdma and not settings.tcp_only,
        network.nics,
        options.nic_gbps or settings.nic_gbps,
    )

    warnings = []
    if gpu is OTHER_GPU and not (options.gpus_per_node or site.gpus_per_node):
        warnings.append(
            f"the catalog has no defaults for {site.architecture}, so it assumes {gpus} GPUs and "
            f"{nics} NICs a node; set gpusPerNode and mlnxPerNode"
        )
    releases = case.tcpxo_releases(overlays)
    if releases and site.tcpxo_plugin and site.tcpxo_plugin not in releases:
        warnings.append(
            f"the TCPXO plugin is {site.tcpxo_plugin}, but the catalog knows only "
            f"{listing(set(releases))}; the images of the nearest release are used"
        )
    if hardware.nodes > 1 or category.needs_network:
        warnings += nic_warnings(settings, options, network, site, nics)
    if releases and not site.tcpxo_plugin:
        network.asks.append("tcpxo_plugin")

    # The judge learns the transport from NCCL's debug lines.
    base = {"NCCL_DEBUG": "INFO", "NCCL_MNNVL_ENABLE": "1" if mnnvl else "0"} if uses_nccl else {}
    looks = bool(options.beside_jobs and vendor.env_to_look) and CHECKS[category.tool].can_look
    base |= vendor.env_to_look if looks else {} if category.holds_gpus else vendor.env_without_gpus
    env = variables(base | environment(catalog, layers), options, category.launch, settings)
    replaced = {f: env.values[name] for f, name in category.env_flags.items() if name in env.values}
    flags = settings.flags | replaced
    setup = catalog, category, settings, options, site, hardware, flags
    return _Choice(*setup, vendor, network, nics, env, warnings, category.holds_gpus and not looks)


def _test(chosen: _Choice) -> Object:
    """Returns the fields of the Recipe that say what runs, and what it is held to."""
    category, options, settings, env = chosen.category, chosen.options, chosen.settings, chosen.env
    check, gpus = CHECKS[category.tool], chosen.hardware.gpus
    call = check.invoke(chosen)

    program, *fixed = category.command
    argv, values = [settings.programs.get(program, program), *fixed], env.values | call.env
    read = {*_PATH_SETTINGS, *category.env_flags.values(), category.env_args}
    if hidden := env.secrets.keys() & {*read, *call.env, *call.probe_env}:
        raise CatalogError(f"env: {min(hidden)} {NO_SECRET}")
    secrets = dict(env.secrets)
    if options.source_repo_from and values.pop(_SOURCE_REPO, None):
        secrets[_SOURCE_REPO] = secret_key(options.source_repo_from)
    inherited = [*env.extended, *(name for name in _PATHS if name not in values), *secrets]
    own_args = [*settings.args, *as_args(chosen.flags)]
    own_args += env.values.get(category.env_args or "", "").split()
    mpirun = [settings.programs.get(_MPIRUN, _MPIRUN), "-N", str(gpus), "--allow-run-as-root"]
    measured = metrics_of(category.tool, category.stored_metrics)
    expectation = Expectation(
        tool=check.name,
        thresholds={
            key: text for key, text in (options.thresholds or {}).items() if key in measured
        },
        ranks_per_node=gpus,
        **(_expected_path(chosen, values) if check.uses_nccl else {}) | call.expects,
    )
    return {
        "category": category.name,
        "launch": category.launch,
        "expectation": expectation,
        "expected_seconds": round(seconds(category.takes)) if category.takes else None,
        "timeout_seconds": seconds(options.timeout_per_job or call.timeout or chosen.time_limit),
        "warnings": [*settings.warnings, *call.warnings, *chosen.warnings],
        "min_gpus": category.min_gpus,
        "host_network": settings.host_network,
        "process": Process(argv=argv + call.args + own_args, env=values),
        "probe": Process(
            argv=argv + (call.probe_args or call.args) + own_args,
            env=values | call.probe_env | env.users,
        ),
        "secret_env": secrets or None,
        "setup": env.setup + settings.setup,
        "mpirun": mpirun + settings.mpi_args if category.launch == "mpi" else [],
        "forwarded": list(dict.fromkeys(inherited)),
    } | call.recipe


def _expected_path(chosen: _Choice, env: Mapping[str, str]) -> Object:
    """Returns the fields of the Expectation that say which path NCCL's data must take."""
    category, hardware = chosen.category, chosen.hardware
    catalog, gpu = chosen.catalog, chosen.site.architecture
    # If the catalog lacks the architecture, the judge goes by the GPU's name.
    may_have_nvlink = gpu in catalog.gpus or gpu not in catalog.architectures
    # Without a ComputeDomain, multi-node NVLink is allowed but not required.
    mnnvl = True if chosen.settings.compute_domain and category.launch != "pod" else None
    return {
        # A user's own list of devices may leave some NICs out on purpose.
        "nics": None if "NCCL_IB_HCA" in chosen.env.users else hardware.nics,
        "loopback": category.needs_network and category.launch == "pod",
        "require_rdma": hardware.has_rdma and (hardware.nodes > 1 or category.needs_network),
        "require_nvlink": category.needs_nvlink and may_have_nvlink,
        "require_channels": env.get("NCCL_DEBUG", "").upper() in ("INFO", "TRACE"),
        "without_gpu_direct": env.get("NCCL_NET_GDR_LEVEL", "").upper() in ("0", "LOC"),
        "multi_node_nvlink": False if env.get("NCCL_MNNVL_ENABLE") == "0" else mnnvl,
    }


def _find(kind: str, name: str, known: Mapping[str, _T]) -> _T:
    if name not in known:
        raise CatalogError(f"{name} is not a {kind}; did you mean {nearest(name, known)}?")
    return known[name]


def _fabric(catalog: Catalog, site: Site, wanted: str | None) -> str | None:
    offered = catalog.fabrics(site.platform, site.architecture)
    if wanted and offered and wanted not in offered:
        raise CatalogError(
            f"fabric is {wanted}, but {site.platform} {site.architecture} has only "
            f"{listing(offered)}; change or remove it"
        )
    return wanted or next(iter(offered), None)


def _refuse_templates(recipe: Recipe) -> None:
    """Refuses `{{`, which Argo expands anywhere in a Workflow and has no way to escape."""
    for key, expression in recipe.expectation.thresholds.items():
        if "{{" in expression:
            raise CatalogError(f"thresholds.{key} must not contain '{{{{'; put a space between")
    if "{{" in recipe.model_dump_json():
        field = next(field for field, value in recipe.wire().items() if "{{" in repr(value))
        raise CatalogError(f"{field} must not contain '{{{{', which Argo would expand")
