"""Writes to one Certification: its status, its finalizer and its Events."""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime

import structlog

from nvcre.api import kinds, names
from nvcre.api.base import Object
from nvcre.api.conditions import Condition, ConditionType, Reason
from nvcre.api.errors import ApiError
from nvcre.api.status import CertificationStatus
from nvcre.api.text import clip
from nvcre.controller.admission.findings import Note
from nvcre.controller.kube.client import Client
from nvcre.controller.model.records import Owner
from nvcre.controller.results.verdict import Phase, with_phase

log = structlog.get_logger()


class CertificationWriter:
    """Each write carries the resource version, so nothing is written on a stale view."""

    def __init__(self, client: Client, certification: Object) -> None:
        self._client = client
        self.object = certification
        self.owner = Owner.of(certification)
        self.notes: list[Note] = []
        """Published as Events once the status that they belong to is written."""

    @property
    def metadata(self) -> Object:
        metadata: Object = self.object["metadata"]
        return metadata

    @property
    def created(self) -> datetime:
        return datetime.fromisoformat(self.metadata["creationTimestamp"])

    @property
    def status(self) -> CertificationStatus:
        return CertificationStatus.model_validate(self.object.get("status") or {})

    def refresh(self, certification: Object) -> None:
        """Take the cache's copy, unless our own last write is newer."""
        if int(certification["metadata"]["resourceVersion"]) > int(
            self.metadata["resourceVersion"]
        ):
            self.object = certification

    async def write_status(
        self, phase: Phase, checks: Sequence[Condition], now: datetime, **fields: object
    ) -> None:
        """One write, and none if nothing changed. Events follow it."""
        old = self.status
        generation = self.metadata.get("generation", 1)
        new = with_phase(old.model_copy(update=fields), phase, checks, generation, now)
        if (status := new.wire()) != old.wire():
            self.object = await self._client.replace(self.object | {"status": status}, "status")
        if phase.reason != old.reason:
            log.info("status", certification=self._key, reason=phase.reason, verdict=new.verdict)
            blocked = phase.reason == Reason.START_BLOCKED
            if blocked or old.phase is None or old.phase.type != phase.type:
                warning = blocked or phase.type == ConditionType.FAILED
                self.notes.insert(0, Note(phase.message, phase.reason, warning))
        while self.notes:
            await self.publish(self.notes.pop(0))

    async def add_finalizer(self) -> None:
        if names.FINALIZER not in (current := self.metadata.get("finalizers", [])):
            await self._set_finalizers([*current, names.FINALIZER])

    async def remove_finalizer(self) -> None:
        if names.FINALIZER in (current := self.metadata.get("finalizers", [])):
            await self._set_finalizers([name for name in current if name != names.FINALIZER])

    async def hold(self, held: bool) -> None:
        """The released name of the two above."""
        await (self.add_finalizer() if held else self.remove_finalizer())

    async def _set_finalizers(self, finalizers: list[str]) -> None:
        change = {"finalizers": finalizers, "resourceVersion": self.metadata["resourceVersion"]}
        self.object = await self._client.patch(
            kinds.CERTIFICATION, self.owner.name, self.owner.namespace, {"metadata": change}
        )

    @property
    def _key(self) -> str:
        return f"{self.owner.namespace}/{self.owner.name}"

    async def publish(self, note: Note) -> None:
        if note.reason is None:
            return
        event = {
            "apiVersion": kinds.EVENT.api_version,
            "kind": "Event",
            "metadata": {
                "name": f"{self.owner.stem}.{secrets.token_hex(8)}",
                "namespace": self.owner.namespace,
            },
            "eventTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "type": "Warning" if note.warning else "Normal",
            "reason": note.reason,
            "action": note.reason,
            "note": clip(note.message, 1024),
            "regarding": self.owner.reference | {"namespace": self.owner.namespace},
            "reportingController": f"{names.GROUP}/controller",
            "reportingInstance": "nvcre",
        }
        try:
            await self._client.create(event)
        except ApiError as error:  # The status says the same, so an Event may be lost.
            log.warning("event lost", certification=self._key, error=str(error))
