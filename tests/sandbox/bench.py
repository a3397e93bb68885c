"""A namespace and nodes of one test's own, with short ways to make and read pods."""

from sandbox.rest import manifest


class Bench:
    def __init__(self, cluster, name):
        self.cluster, self.api, self.name = cluster, cluster.api, name
        self.wait_for = cluster.wait_for
        cluster.enable_namespace(name)

    def close(self):
        self.cluster.remove_nodes(self.name)
        self.api.delete("Namespace", self.name)

    def nodes(self, count=1, fleet="onprem-h100", **more):
        return self.cluster.add_nodes(fleet, count, prefix=self.name, **more)

    def start(self, name, node, containers=None, labels=None, **spec):
        pod = manifest("v1", "Pod", name, self.name)
        pod["metadata"]["labels"] = labels or {}
        pod["spec"] = {
            "nodeSelector": {"kubernetes.io/hostname": node},
            "restartPolicy": "Never",
            "containers": containers or [{"name": "main", "image": "example.test/idle:1"}],
            **spec,
        }
        return self.api.create(pod)

    def pod(self, name):
        return self.api.get("Pod", name, self.name)

    def reaches(self, name, *phases):
        def look():
            pod = self.pod(name)
            return pod if pod["status"]["phase"] in phases else None

        return self.wait_for(f"pod {name} to be {' or '.join(phases)}", look)

    def gone(self, name):
        self.wait_for(f"pod {name} to go", lambda: self.pod(name) is None)

    def warnings(self):
        events = self.api.items("Event", self.name)
        return {event["reason"]: event["message"] for event in events if event["type"] == "Warning"}


def state(pod, container="main"):
    statuses = pod["status"].get("containerStatuses", [])
    return next((item["state"] for item in statuses if item["name"] == container), {})
