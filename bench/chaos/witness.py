"""Every version of every object of a run, as the administrator's own watches saw it."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from nvcre.api import kinds, names
from nvcre.api.base import Object
from nvcre.api.errors import Forbidden, NotFound, Unavailable
from nvcre.api.kinds import Kind
from nvcre.controller.kube.client import Client

CHILDREN = (
    kinds.WORKFLOW,
    kinds.POD,
    kinds.CONFIG_MAP,
    kinds.SECRET,
    kinds.SERVICE,
    kinds.VOLUME_CLAIM,
)


@dataclass
class Life:
    """One object, by UID."""

    versions: list[Object] = field(default_factory=list)
    gone: bool = False

    @property
    def last(self) -> Object:
        return self.versions[-1]

    @property
    def kind(self) -> Kind:
        return Kind.of(self.last)

    @property
    def name(self) -> str:
        return str(self.last["metadata"]["name"])

    @property
    def uid(self) -> str:
        return str(self.last["metadata"]["uid"])

    @property
    def going(self) -> bool:
        return self.gone or "deletionTimestamp" in self.last["metadata"]

    def label(self, key: str) -> str:
        return str(self.last["metadata"].get("labels", {}).get(key, ""))


def revision(obj: Object) -> int:
    """One etcd holds every kind, so this orders all changes."""
    return int(obj["metadata"]["resourceVersion"])


class Witness:
    """It never lists again, which would skip versions. If it cannot resume, the run ends."""

    def __init__(self) -> None:
        self._lives: dict[str, dict[str, Life]] = defaultdict(lambda: defaultdict(Life))
        self.restored: set[str] = set()
        """What comes with the label of one of these Certifications is kept under `restored/UID`."""
        self.latest = 0
        self.compacted = 1
        """It has been sent every change up to this revision."""

    def of(self, owner: str, kind: Kind | None = None) -> list[Life]:
        """By the UID of a Certification, itself included. Nodes and others' pods have ""."""
        return [life for life in self._lives[owner].values() if kind in (None, life.kind)]

    def see(self, event: str, obj: Object) -> None:
        metadata = obj["metadata"]
        metadata.pop("managedFields", None)
        owner = metadata.get("labels", {}).get(names.CERTIFICATION_UID, "")
        if owner in self.restored and metadata["uid"] not in self._lives[owner]:
            owner = f"restored/{owner}"
        if Kind.of(obj) == kinds.CERTIFICATION:
            owner = metadata["uid"]
        elif Kind.of(obj) == kinds.WORKFLOW:
            obj = {key: obj[key] for key in ("apiVersion", "kind", "metadata")}
        life = self._lives[owner][metadata["uid"]]
        life.versions.append(obj)
        self.latest = max(self.latest, revision(obj))
        life.gone = event == "DELETED"

    async def follow(self, client: Client, kind: Kind) -> None:
        version = 0
        labels = names.CERTIFICATION_UID if kind in CHILDREN and kind != kinds.POD else ""
        while True:
            with suppress(Unavailable, NotFound, Forbidden):  # The API server is starting.
                since = str(max(version, self.compacted))
                async for event, obj in client.watch(kind, since, labels=labels):
                    version = revision(obj)
                    if event != "BOOKMARK":
                        self.see(event, obj)
            await asyncio.sleep(0.2)
