"""One test's corner of the shared cluster: a namespace, nodes, and a controller to run them."""

import asyncio
import base64
import gzip
import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from nvcre.api import kinds, names
from nvcre.api.conditions import PHASES
from nvcre.api.errors import NotFound
from nvcre.api.recipe import Installation
from nvcre.api.records import Owner
from nvcre.catalog.load import load_catalog
from nvcre.controller.kube.client import connect
from nvcre.controller.ledger import LedgerStore, read_node_results
from nvcre.controller.manager import Controller
from nvcre.controller.settings import Settings
from sandbox import fleets
from sandbox import names as sandbox
from sandbox.rest import claiming_pod
from tests.controller import rights

DOMAINS = {"nccl": "communication", "dcgm": "diagnostics", "nemotron5": "training"}
DOMAINS |= {"inventory": "hardware", "rails": "communication", "disk": "storage"}
CATALOG = load_catalog()


def category(variant, **options):
    entry = {"domain": DOMAINS.get(variant.split("-")[0], "compute"), "variant": variant}
    return entry | ({"options": options} if options else {})


def condition(status, type_):
    return next((c for c in status.get("conditions", []) if c["type"] == type_), None)


def clock_ahead(seconds):
    """A clock for the controller."""
    return lambda: datetime.now(UTC) + timedelta(seconds=seconds)


async def eventually(check, what="a state", seconds=200):
    """The first true value of the coroutine function `check`."""
    deadline = asyncio.get_running_loop().time() + seconds
    while not (value := await check()):
        assert asyncio.get_running_loop().time() < deadline, f"timed out waiting for {what}"
        await asyncio.sleep(0.1)
    return value


class Lab:
    """`admin` acts as the operator. The controller has only the chart's rights."""

    def __init__(self, cluster, admin, name, controller_kubeconfig):
        self.cluster, self.admin, self.name = cluster, admin, name
        self.namespace = name
        self.kubeconfig = controller_kubeconfig
        self.nodes = []
        self.requests = []
        """The controller's method, path and query of each request but watches."""
        self.before_request = None
        self.after_request = None
        self._task = None
        self._undo = []

    def fleet(self, fleet="oci-gb300", count=2, *, network=True, **more):
        self.nodes = self.cluster.add_nodes(fleet, count, prefix=self.name, **more)
        if network:
            self.cluster.add_network(fleet)
        return self.nodes

    def fault(self, node, fault):
        self.cluster.annotate(node, sandbox.FAULT, fault)

    async def claim_gpus(self, name, node, count, *, admin=False, **spec):
        """Creates somebody else's pod, which claims GPUs through DRA and can run only on `node`."""
        template, pod = claiming_pod(name, self.namespace, node, count, admin=admin, **spec)
        if admin:
            labels = {"resource.kubernetes.io/admin-access": "true"}
            change = {"metadata": {"labels": labels}}
            await self.admin.patch(kinds.NAMESPACE, self.namespace, None, change)
        await self.create(template)
        return await self.create(pod)

    async def create(self, obj):
        """An object that is deleted when the test ends."""
        created = await self.admin.create(obj)
        self._undo.append(created)
        return created

    async def nad(self, namespace, name, resource="nvidia.com/mlnxnics", **config):
        nad = fleets.network(resource, namespace, name)
        nad["spec"]["config"] = json.dumps(json.loads(nad["spec"]["config"]) | config)
        await self.admin.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
        )
        await self.create(nad)

    async def patch_node(self, node, change, subresource=""):
        await self.admin.patch(kinds.NODE, node, None, change, subresource)

    async def allocate(self, node, resources):
        await self.patch_node(node, {"status": {"allocatable": resources}}, "status")

    async def start(self, **settings):
        """Returns once the controller has seen the cluster as it is now."""
        settings = {"catalog": CATALOG, "installation": Installation()} | settings
        ready = asyncio.get_running_loop().create_future()
        self._task = asyncio.create_task(self._serve(Settings(**settings), ready))
        await asyncio.wait([ready, self._task], return_when=asyncio.FIRST_COMPLETED)
        for cache in ready.result().caches:
            await asyncio.wait_for(cache.synced.wait(), 60)
        return ready.result()

    async def stop(self):
        """As a kill: nothing is flushed or finished."""
        if self._task:
            self._task.cancel()
            with suppress(asyncio.CancelledError):
                await self._task
            self._task = None

    async def _serve(self, settings, ready):
        async with connect(self.kubeconfig) as client:
            client.namespace = rights.HOME
            send, watch = client.request, client.watch

            async def request(method, path, query, *rest):
                self.requests.append((method, path, dict(query)))
                rights.note(method, path)
                if self.before_request:
                    await self.before_request(method, path, query)
                reply = await send(method, path, query, *rest)
                if self.after_request:
                    await self.after_request(method, path, query)
                return reply

            def watching(kind, *arguments, **selectors):
                rights.note("WATCH", kind.path())
                return watch(kind, *arguments, **selectors)

            client.request, client.watch = request, watching
            ready.set_result(controller := Controller(client, settings))
            await controller.run()

    def manifest(self, *categories, name="cert", target=None, **spec):
        target = {"nodeSelector": {sandbox.FLEET: self.name}} | (target or {})
        entries = [category(c) if isinstance(c, str) else c for c in categories]
        return {
            "apiVersion": names.API_VERSION,
            "kind": "Certification",
            "metadata": {"name": name, "namespace": self.namespace},
            "spec": {"target": target, "categories": entries, **spec},
        }

    async def submit(self, *categories, **spec):
        """Starts the controller too, if the test has not."""
        if self._task is None:
            await self.start()
        return await self.admin.create(self.manifest(*categories, **spec))

    async def certify(self, *categories, name="cert", **spec):
        await self.submit(*categories, name=name, **spec)
        return await self.finished(name)

    async def cancel(self, name="cert"):
        change = {"metadata": {"annotations": {names.CANCEL: "true"}}}
        await self.admin.patch(kinds.CERTIFICATION, name, self.namespace, change)

    async def get(self, name="cert"):
        return await self.admin.get(kinds.CERTIFICATION, name, self.namespace)

    async def until(self, check, name="cert"):
        """The first status that `check` accepts. Each one seen must keep the invariants."""
        seen = {}

        async def look():
            nonlocal seen
            seen = (await self.get(name)).get("status", {})
            if seen:
                assert [condition(seen, t)["status"] for t in PHASES].count("True") == 1
                assert len(json.dumps(seen)) < 64 * 1024
                assert bool(seen.get("verdict")) != (
                    condition(seen, "InProgress")["status"] == "True"
                )
                succeeded = condition(seen, "Succeeded")["status"] == "True"
                assert succeeded == (seen.get("verdict") == "Passed")
            if seen and check(seen):
                return seen
            assert not seen.get("verdict"), f"it ended first: {seen}"
            return None

        try:
            return await eventually(look, "the status")
        except AssertionError as error:
            raise AssertionError(f"{error}\nThe last status was {seen}") from None

    async def finished(self, name="cert"):
        return await self.until(lambda status: status.get("verdict"), name)

    async def all(self, kind, labels=""):
        return [item async for item in self.admin.items(kind, self.namespace, labels=labels)]

    async def live_pods(self):
        pods = await self.all(kinds.POD, names.ROLE)
        return [p for p in pods if p["status"]["phase"] not in ("Succeeded", "Failed")]

    async def running(self, role, number=1):
        """The pods of a role, once that many run."""

        async def look():
            pods = await self.all(kinds.POD, f"{names.ROLE}={role}")
            pods = [pod for pod in pods if pod["status"]["phase"] == "Running"]
            return (
                sorted(pods, key=lambda pod: pod["spec"]["nodeName"])
                if len(pods) >= number
                else None
            )

        return await eventually(look, f"{number} running {role} pods")

    async def events(self, reason):
        """Waits for the first."""

        async def look():
            return [e for e in await self.all(kinds.EVENT) if e["reason"] == reason]

        return await eventually(look, f"the Event {reason}")

    async def results(self, status):
        """Each node's result, by name."""
        found = await read_node_results(
            self.admin, self.namespace, status["nodeResultsRef"]["name"]
        )
        return {result.name: result for result in found}

    async def states(self, status):
        """Each node's state, in the order of the names."""
        return [result.result for _, result in sorted((await self.results(status)).items())]

    async def ledger(self, name="cert"):
        return await LedgerStore(self.admin, Owner.of(await self.get(name))).load()

    async def unzipped(self, reference, key):
        found = await self.admin.get(kinds.CONFIG_MAP, reference["name"], self.namespace)
        return gzip.decompress(base64.b64decode(found["binaryData"][key])).decode()

    async def close(self):
        await self.stop()
        for item in await self.all(kinds.CERTIFICATION):
            name = item["metadata"]["name"]
            change = {"metadata": {"finalizers": None}}
            with suppress(NotFound):  # It went with its policy.
                await self.admin.patch(kinds.CERTIFICATION, name, self.namespace, change)
            await self.admin.delete(kinds.CERTIFICATION, name, self.namespace)
        for pod in await self.live_pods():
            await self.admin.delete(
                kinds.POD, pod["metadata"]["name"], self.namespace, grace_seconds=0
            )
        for obj in self._undo:
            metadata = obj["metadata"]
            await self.admin.delete(kinds.Kind.of(obj), metadata["name"], metadata.get("namespace"))
        self.cluster.remove_nodes(self.name)
        self.cluster.remove_network()
