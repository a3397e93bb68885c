"""What a stand-in tool is given, and what it leaves."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sandbox.names import Fault, faults, parts_with

_SLOW, SLOW_GPU, SLOW_NIC = 0.55, 0.75, 0.5


@dataclass(frozen=True)
class Host:
    """One node as a GPU-holding pod sees it."""

    name: str
    product: str
    gpus: int
    rdma: bool
    clique: str | None = None
    """Set only if the pod has also claimed a channel of the NVLink domain."""
    switch: str | None = None
    fault: str | None = None
    nics: int = 8
    nic_gbps: int = 400
    efa: bool = False
    machine: str = ""
    """Differs between machines, also of one name."""

    @property
    def vendor(self) -> str:
        return "amd" if self.product.startswith("AMD") else "nvidia"

    @property
    def card(self) -> str:
        """The `hca_type` of the NICs that have this rate as their top one, if there are any."""
        return (
            "" if self.efa else {200: "MT4123", 400: "MT4129", 800: "MT4131"}.get(self.nic_gbps, "")
        )

    def has(self, fault: Fault) -> bool:
        return fault in faults(self.fault)

    def parts_with(self, fault: Fault) -> set[int]:
        return parts_with(self.fault, fault)


@dataclass(frozen=True)
class Job:
    argv: Sequence[str]
    env: Mapping[str, str]
    hosts: Sequence[Host]
    rank: int = 0
    """Which of the hosts writes this output."""
    checkpoint: int = 0
    """The step of the checkpoint that the workspace holds."""
    chance: random.Random = field(default_factory=random.Random)
    pace: float = 1
    """Scales every speed that the tool reports, whatever the faults."""

    def option(self, *spellings: str, default: str = "") -> str:
        """The last value given as `--name value` or `--name=value`."""
        found = default
        for argument, following in zip(self.argv, [*self.argv[1:], ""], strict=True):
            name, joined, value = argument.partition("=")
            if name in spellings:
                found = value if joined else following
        return found

    def host_with(self, *any_of: Fault) -> Host | None:
        return next((host for host in self.hosts if any(map(host.has, any_of))), None)

    @property
    def crashed(self) -> Host | None:
        return self.host_with(Fault.CRASH, Fault.CRASH_ONCE)

    @property
    def _leaves_switch(self) -> bool:
        return len({host.switch for host in self.hosts}) > 1

    @property
    def slow_rails(self) -> set[int]:
        kinds = [Fault.SLOW_NIC, *[Fault.UPLINK] * self._leaves_switch]
        return {rail for host in self.hosts for kind in kinds for rail in host.parts_with(kind)}

    @property
    def speed(self) -> float:
        """The share of its normal speed that the group reaches: that of its slowest member."""
        slow = self.host_with(Fault.SLOW) or (self._leaves_switch and self.host_with(Fault.UPLINK))
        return self.pace * (_SLOW if slow else 1) * self.chance.gauss(1, 0.01)


@dataclass(frozen=True)
class Output:
    lines: list[str]
    exit_code: int | None = 0
    """None for a tool that never ends."""
    checkpoint: int = 0
    """The step of the newest checkpoint that it saved."""
