"""An API server in memory, which feeds a controller's caches and counts its requests."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from itertools import count
from typing import Any

from nvcre.api.base import Object
from nvcre.api.errors import AlreadyExists, Conflict, NotFound
from nvcre.api.kinds import Kind
from nvcre.controller.kube.cache import Cache, Key, key_of


class MemoryApi:
    namespace = "nvcre"

    def __init__(self, now: Callable[[], str]) -> None:
        self.objects: dict[Kind, dict[Key, Object]] = defaultdict(dict)
        self.requests: Counter[str] = Counter()
        self.after_write: Callable[[Object | None, Object | None], None] = lambda old, new: None
        self._now, self._numbers = now, count(1)
        self._caches: dict[Kind, Cache[Any]] = {}

    def feed(self, caches: dict[Kind, Cache[Any]]) -> None:
        self._caches = caches
        for kind, cache in caches.items():
            for key, obj in self.objects[kind].items():
                self._tell(kind, key, obj)
            cache.synced.set()

    def put(self, obj: Object) -> Object:
        """As somebody other than the controller."""
        number = str(next(self._numbers))
        born = {"uid": f"uid-{number}", "creationTimestamp": self._now(), "generation": 1}
        obj = obj | {"metadata": born | obj["metadata"] | {"resourceVersion": number}}
        self.objects[Kind.of(obj)][key_of(obj)] = obj
        self._tell(Kind.of(obj), key_of(obj), obj)
        return obj

    def change(self, kind: Kind, key: Key, change: Object) -> Object:
        return self.put(merged(self.objects[kind][key], change))

    def remove(self, kind: Kind, key: Key) -> None:
        if self.objects[kind].pop(key, None):
            self._tell(kind, key, None)

    async def get(self, kind: Kind, name: str, namespace: str | None = None) -> Object | None:
        self.requests["read"] += 1
        return self.objects[kind].get((namespace or "", name))

    async def items(self, kind: Kind, namespace: str, labels: str) -> AsyncIterator[Object]:
        self.requests["read"] += 1
        wanted = {tuple(term.split("=")) for term in labels.split(",") if "=" in term}
        for (where, _), obj in list(self.objects[kind].items()):
            if where == namespace and wanted <= obj["metadata"]["labels"].items():
                yield obj

    async def create(self, obj: Object) -> Object:
        if key_of(obj) in self.objects[Kind.of(obj)]:
            raise AlreadyExists("it exists")
        return self._write(None, obj)

    async def replace(self, obj: Object, subresource: str = "") -> Object:
        return self._write(self._existing(Kind.of(obj), key_of(obj), obj), obj)

    async def patch(self, kind: Kind, name: str, namespace: str | None, change: Object) -> Object:
        old = self._existing(kind, (namespace or "", name), change)
        return self._write(old, merged(old, change))

    async def patch_condition(self, kind: Kind, name: str, uid: str, condition: Object) -> None:
        old = self._existing(kind, ("", name), {})
        others = [each for each in old["status"]["conditions"] if each["type"] != condition["type"]]
        every = others if "$patch" in condition else [*others, merged({}, condition)]
        self._write(old, merged(old, {"status": {"conditions": every}}))

    async def delete(self, kind: Kind, name: str, namespace: str, uid: str) -> None:
        self.requests["write"] += 1
        old = self.objects[kind].get((namespace, name))
        self.remove(kind, (namespace, name))
        self.after_write(old, None)

    def _existing(self, kind: Kind, key: Key, change: Object) -> Object:
        if (old := self.objects[kind].get(key)) is None:
            raise NotFound("it is gone")
        version = change.get("metadata", {}).get("resourceVersion")
        if version not in (None, old["metadata"]["resourceVersion"]):
            raise Conflict("it has changed")
        return old

    def _write(self, old: Object | None, obj: Object) -> Object:
        self.requests["write"] += 1
        self.after_write(old, new := self.put(obj))
        return new

    def _tell(self, kind: Kind, key: Key, obj: Object | None) -> None:
        for cache in self._caches[kind]._fed if kind in self._caches else ():
            cache._store(key, obj and cache._trim(obj))


def merged(old: Object, change: Object) -> Object:
    """A JSON merge patch."""
    new = dict(old)
    for key, value in change.items():
        if value is None:
            new.pop(key, None)
        else:
            new[key] = merged(new.get(key) or {}, value) if isinstance(value, dict) else value
    return new
