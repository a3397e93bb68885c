"""Applies defaults, overlays and options to a category, which gives its Recipe."""

from collections.abc import Mapping
from typing import Any

from nvcre.api.certification import CertificationSpec
from nvcre.api.metrics import measured_by
from nvcre.api.options import Options
from nvcre.api.quantities import seconds
from nvcre.api.result import Expectation
from nvcre.api.text import listing, nearest
from nvcre.catalog import notes, placement
from nvcre.catalog.environment import users_env, variables
from nvcre.catalog.load import Catalog
from nvcre.catalog.network import Network, plan_network
from nvcre.catalog.overlays import Case, environment, merged
from nvcre.catalog.recipe import CatalogError, HostMount, Installation, Process, Recipe, Site
from nvcre.catalog.schema import Architecture, Category, Layer
from nvcre.catalog.tools import invocation

_MPIRUN = "/usr/local/mpi/bin/mpirun"
OTHER_GPU = Architecture.model_construct(
    kind="Architecture", name="other", gpus_per_node=4, mlnx_per_node=0
)
"""Stands for one that the catalog does not know."""


def resolve(
    catalog: Catalog,
    spec: CertificationSpec,
    index: int,
    site: Site,
    installation: Installation,
    nodes_per_job: int | None = None,
) -> Recipe:
    """The Recipe of `spec.categories[index]`. Give `nodes_per_job` once the group size is known."""
    options = spec.options_for(index)
    category: Category = _find("category", spec.categories[index].name, catalog.categories)
    platform = _find("platform", site.platform, catalog.platforms)
    gpu = catalog.architectures.get(site.architecture, OTHER_GPU)

    defaults = platform.defaults.get(site.architecture, gpu)
    gpus = options.gpus_per_node or defaults.gpus_per_node
    nics = defaults.mlnx_per_node if options.mlnx_per_node is None else options.mlnx_per_node
    mnnvl = gpu.enable_mnnvl if options.enable_mnnvl is None else options.enable_mnnvl

    fabric = _fabric(catalog, site, site.fabric or spec.fabric)
    case = Case(category, site.architecture, fabric, gpus, nodes_per_job, site.tcpxo_plugin)
    overlays = [*category.overlays, *gpu.overlays, *platform.overlays]
    layers = [category, *(overlay for overlay in overlays if case.meets(overlay.when))]
    settings = merged(layers)
    if settings.refusal:
        raise CatalogError(settings.refusal)
    network = plan_network(settings, options, site, gpus, nics)
    releases = case.tcpxo_releases(overlays)

    users = users_env(options, category.launch)
    env = variables(_base_env(category, mnnvl) | environment(catalog, layers), users, settings)
    call = invocation(category, settings, options, env.values, gpus)
    program = [settings.programs.get(category.command[0], category.command[0])]
    program += category.command[1:]
    values = env.values | call.env

    several = category.launch != "pod" and nodes_per_job != 1
    networked = several or category.needs_network
    resources = placement.resources(category, settings, options, network, gpus)
    host_devices = {"/dev/infiniband": HostMount(host_path="/dev/infiniband")}
    diagnose = options.test_scale == "diagnose"
    recipe = Recipe(
        category=category.name,
        launch=category.launch,
        expectation=Expectation(
            tool=category.tool,
            thresholds=_thresholds(category, options),
            ranks_per_node=gpus,
            require_rdma=networked and network.has_rdma and category.traits.uses_nccl,
            **call.expects,
        ),
        timeout_seconds=seconds(
            options.timeout_per_job or category.timeout or ("15m" if diagnose else "1h")
        ),
        warnings=[
            *settings.warnings,
            *call.warnings,
            *notes.assumptions(catalog, site, options, releases, gpus, nics),
            *(notes.nic_warnings(settings, options, network, site, nics) if networked else []),
        ],
        downloads=notes.downloads(category, options),
        asks=network.asks + (["tcpxo_plugin"] if releases and not site.tcpxo_plugin else []),
        gpus_per_node=gpus,
        min_gpus=category.min_gpus,
        rack_key=settings.rack_key,
        packing_key=settings.rack_key if settings.pack_by_rack else None,
        topology_keys=platform.topology_keys,
        image=installation.mirrored(options.image or settings.image or ""),
        judge_image=installation.mirrored(installation.judge_image),
        process=Process(argv=program + call.args, env=values),
        probe=Process(
            argv=program + (call.probe_args or []),
            env=values | _probe_env(category, settings, network) | users,
        ),
        setup=env.setup + settings.setup,
        mpirun=_mpirun(settings, gpus) if category.launch == "mpi" else [],
        forwarded=env.extended,
        nics_per_node=nics,
        nic_resources=dict(network.resources),
        network_resource=network.nad_resource,
        host_network=settings.host_network,
        topology_xml=catalog.topologies[settings.topology].xml if settings.topology else None,
        requests=placement.pod_requests(resources, category.launch),
        resources=resources,
        claims=network.claims,
        compute_domain=settings.compute_domain,
        annotations=settings.annotations | network.annotations,
        mounts=settings.mounts | (host_devices if network.host_devices else {}),
        sidecars={
            name: sidecar.model_copy(update={"image": installation.mirrored(sidecar.image)})
            for name, sidecar in settings.sidecars.items()
        },
        privileged=settings.privileged or network.host_devices,
        capabilities=sorted(set(settings.capabilities)),
        **_for_every_pod(spec, options, settings, category, installation),
        **call.recipe,
    )
    _refuse_templates(recipe)
    return recipe


def _for_every_pod(
    spec: CertificationSpec,
    options: Options,
    settings: Layer,
    category: Category,
    installation: Installation,
) -> dict[str, Any]:
    secrets = [secret.name for secret in options.image_pull_secrets or []]
    return {
        "labels": placement.labels(spec, options),
        "tolerations": placement.tolerations(spec, settings, category.launch),
        "pull_secrets": list(dict.fromkeys(secrets + installation.pull_secrets)),
        "scheduler_name": spec.gang_scheduler.scheduler_name if spec.gang_scheduler else None,
        "priority_class_name": options.priority_class_name,
        "argo_instance_id": installation.argo_instance_id,
    }


def _find(kind: str, name: str, known: Mapping[str, Any]) -> Any:
    if name not in known:
        raise CatalogError(f"{name} is not a {kind}; did you mean {nearest(name, known)}?")
    return known[name]


def _fabric(catalog: Catalog, site: Site, wanted: str | None) -> str | None:
    offered = catalog.fabrics(site.platform, site.architecture)
    if wanted and offered and wanted not in offered:
        raise CatalogError(
            f"fabric is {wanted}, and {site.platform} {site.architecture} has only "
            f"{listing(offered)}; change or remove it"
        )
    return wanted or next(iter(offered), None)


def _base_env(category: Category, mnnvl: bool) -> dict[str, str]:
    """The judge learns the transport from NCCL's debug lines."""
    if not category.traits.uses_nccl:
        return {}
    return {"NCCL_DEBUG": "INFO", "NCCL_MNNVL_ENABLE": str(int(mnnvl))}


def _probe_env(category: Category, settings: Layer, network: Network) -> dict[str, str]:
    """A ring sends every byte over the link under test, where other algorithms spare it."""
    if not (category.traits.sweeps and category.launch == "mpi"):
        return {}
    ring = {} if settings.fixed_algorithm else {"NCCL_ALGO": "Ring"}
    # Without NICs, NVLink is the only fast path between nodes, and so the one to test.
    return ring | ({"NCCL_MNNVL_ENABLE": "0"} if network.has_rdma else {})


def _mpirun(settings: Layer, gpus: int) -> list[str]:
    program = settings.programs.get(_MPIRUN, _MPIRUN)
    return [program, "-N", str(gpus), "--allow-run-as-root", *settings.mpi_args]


def _thresholds(category: Category, options: Options) -> dict[str, str]:
    measured = measured_by(category.tool)
    return {key: text for key, text in (options.thresholds or {}).items() if key in measured}


def _refuse_templates(recipe: Recipe) -> None:
    """Argo expands `{{` anywhere in a Workflow, and has no way to escape it."""
    for key, expression in recipe.expectation.thresholds.items():
        if "{{" in expression:
            raise CatalogError(f"thresholds.{key} must not contain '{{{{'; put a space between")
    if "{{" in recipe.model_dump_json():
        field = next(field for field, value in recipe.wire().items() if "{{" in repr(value))
        raise CatalogError(f"{field} must not contain '{{{{', which Argo would expand")
