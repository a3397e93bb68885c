"""The tools whose output nvcre reads, and what sets each apart."""

from dataclasses import dataclass
from typing import Literal

Tool = Literal["nccl", "dcgm", "training", "command", "inventory", "burn-in", "rails"]
"""Whose output is read. `command` is a site's own test, judged by a line that it must print."""


@dataclass(frozen=True)
class Traits:
    launch: str | None = None
    """The only way in which it can be started, if there is only one."""
    uses_network: bool = True
    uses_nccl: bool = False
    """Its output names the transport, and has a speed."""
    needs_whole_node: bool = False
    """It fails in a pod that holds only some of the node's GPUs."""
    sweeps: bool = False
    """It runs a collective over a range of message sizes."""
    trains: bool = False
    """It runs Megatron-LM, and may be restarted from a checkpoint."""
    in_pairs: bool = False
    """It measures each rail of two nodes, and the search chooses every pair."""
    programs: tuple[str, ...] = ()
    """The files of `catalog/programs` that its pod is given."""


TRAITS: dict[str, Traits] = {
    "nccl": Traits(uses_nccl=True, sweeps=True),
    "dcgm": Traits(launch="pod", uses_network=False, needs_whole_node=True),
    "training": Traits(launch="torchrun", uses_nccl=True, trains=True),
    "command": Traits(),
    "inventory": Traits(launch="pod", uses_network=False, programs=("inventory.py",)),
    "burn-in": Traits(launch="pod", uses_network=False, programs=("burn_in.py", "inventory.py")),
    "rails": Traits(launch="torchrun", uses_nccl=True, in_pairs=True, programs=("rails.py",)),
}


def traits(tool: str) -> Traits:
    """A stored record may name a tool of a later release."""
    return TRAITS.get(tool, TRAITS["command"])
