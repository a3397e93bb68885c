"""The hardware behind a node's name."""

from typing import Protocol


class Machine(Protocol):
    """Any of the records of a node."""

    @property
    def system_uuid(self) -> str | None: ...

    @property
    def provider_id(self) -> str | None: ...


def is_same(one: Machine, other: Machine) -> bool:
    """A name and a Node's UID say nothing of the hardware. An ID that is not known is no change."""
    pairs = (one.system_uuid, other.system_uuid), (one.provider_id, other.provider_id)
    return not any(before and after and before != after for before, after in pairs)
