"""Read-only access to a cluster, for admission."""

import asyncio
import json
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any, Protocol, TypeVar

from nvcre.api import kinds
from nvcre.api.base import Object
from nvcre.api.errors import Forbidden, NotFound
from nvcre.api.kinds import Kind
from nvcre.controller.model.nodes import Node
from nvcre.controller.model.slices import Slice

T = TypeVar("T")


class Unrecorded(Forbidden):
    """A snapshot lacks the answer, so the check is skipped as if a permission were missing."""


class ClusterSource(Protocol):
    """The requests that admission makes. Errors are those of `api.errors`."""

    async def get(self, kind: Kind, name: str, namespace: str | None = None) -> Object | None: ...

    async def serves(self, kind: Kind) -> bool: ...

    def items(
        self, kind: Kind, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> AsyncIterator[Object]: ...

    async def create(self, obj: Object, *, dry_run: bool = False) -> Object: ...


async def with_devices(source: ClusterSource, nodes: Iterable[Node]) -> list[Node]:
    """Returns the nodes with their DRA devices, or as they are if slices cannot be listed."""
    by_node = defaultdict(list)
    with suppress(Forbidden, NotFound):
        async for item in source.items(kinds.RESOURCE_SLICE):
            if found := Slice.of(item):
                by_node[found.node].append(found)
    return [node.with_slices(by_node.get(node.name, ())) for node in nodes]


async def read_nodes(source: ClusterSource) -> list[Node]:
    return await with_devices(source, [Node.of(each) async for each in source.items(kinds.NODE)])


class ClusterReader:
    """Makes each request once, however many categories and Certifications need the answer."""

    def __init__(
        self, source: ClusterSource, nodes: Sequence[Node], *, preview: bool = False
    ) -> None:
        self._source = source
        self._answers: dict[Hashable, asyncio.Future[Any]] = {}
        self.nodes = nodes
        self.begun = monotonic()
        self.preview = preview
        """The credentials are a user's, so the controller may be allowed what is forbidden here."""

    def once(self, question: Hashable, ask: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        if question not in self._answers:
            self._answers[question] = asyncio.ensure_future(ask())
        return self._answers[question]

    async def get(self, kind: Kind, name: str, namespace: str | None = None) -> Object | None:
        return await self.once(
            (kind, name, namespace), lambda: self._source.get(kind, name, namespace)
        )

    async def serves(self, kind: Kind) -> bool:
        return await self.once(kind, lambda: self._source.serves(kind))

    async def all(self, kind: Kind, namespace: str | None = None, labels: str = "") -> list[Object]:
        async def ask() -> list[Object]:
            return [item async for item in self._source.items(kind, namespace, labels=labels)]

        return await self.once(("all", kind, namespace, labels), ask)

    def scan(
        self, kind: Kind, namespace: str | None = None, fields: str = "", labels: str = ""
    ) -> AsyncIterator[Object]:
        """Lists objects without keeping them, for lists that are too long to cache."""
        return self._source.items(kind, namespace, labels=labels, fields=fields)

    async def may_list(self, kind: Kind) -> None:
        """Raises Forbidden if the kind is served, and may not be listed."""

        async def ask() -> None:
            with suppress(NotFound):
                async for _ in self.scan(kind, fields="metadata.name=nvcre"):
                    pass

        await self.once(("may list", kind), ask)

    async def dry_run(self, obj: Object) -> None:
        async def ask() -> None:
            await self._source.create(obj, dry_run=True)

        await self.once(json.dumps(obj), ask)
