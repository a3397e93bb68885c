"""What an operator should know of a recipe before it runs: its downloads and its doubts."""

from nvcre.api.options import Options
from nvcre.api.text import listing
from nvcre.catalog.load import Catalog
from nvcre.catalog.network import Network
from nvcre.catalog.recipe import Site
from nvcre.catalog.schema import Category, Layer
from nvcre.catalog.tools import MEGATRON


def downloads(category: Category, options: Options) -> list[str]:
    if category.launch == "mpi":
        return ["openssh-server from the image's apt mirror, unless the image has /usr/sbin/sshd"]
    if category.traits.trains:
        # A user's URL may hold credentials.
        source = "sourceRepo" if options.source_repo else MEGATRON
        return [f"Megatron-LM from {source}, unless the image has /opt/megatron-lm"]
    return []


def assumptions(
    catalog: Catalog, site: Site, options: Options, releases: list[str], gpus: int, nics: int
) -> list[str]:
    found = []
    if site.architecture not in catalog.architectures and not options.gpus_per_node:
        found.append(
            f"the catalog has no defaults for {site.architecture}, so it assumes {gpus} GPUs and "
            f"{nics} NICs a node; set gpusPerNode and mlnxPerNode"
        )
    if releases and site.tcpxo_plugin and site.tcpxo_plugin not in releases:
        found.append(
            f"the TCPXO plugin is {site.tcpxo_plugin}, and the catalog knows "
            f"{listing(set(releases))}; the images of the nearest release are used"
        )
    return found


def nic_warnings(
    settings: Layer, options: Options, network: Network, site: Site, nics: int
) -> list[str]:
    where = f"{site.platform} {site.architecture}"
    if options.nic_resource_name and not settings.nic_resource:
        return [f"nicResourceName has no effect on this test on {where}; use networkAttachments"]
    if nics and not (network.has_rdma or settings.tcp_only):
        return [
            f"the catalog gives this test no NICs on {where}, so it may run over TCP; "
            "networkAttachments adds some"
        ]
    return []
