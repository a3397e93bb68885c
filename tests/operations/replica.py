"""A real `nvcre controller` process, seen through its log and its port."""

import json
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families

from sandbox.processes import wait_for


class Replica:
    def __init__(self, name, folder, port, flags):
        self.name, self.port, self.log = name, port, folder / f"{name}.log"
        addresses = [f"--{what}-address=127.0.0.1:{port}" for what in ("health", "metrics")]
        command = [sys.executable, "-m", "nvcre", "controller", *addresses, *flags]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env={"POD_NAME": name})

    def lines(self):
        """Every whole line, each of which must be JSON."""
        return [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]

    def logged(self, event):
        return next((line for line in self.lines() if line["event"] == event), None)

    def wait_for(self, event):
        return wait_for(f"{self.name} to log {event!r}", lambda: self.logged(event))

    def get(self, path):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def wait_until_ready(self):
        wait_for(f"{self.name} to start", lambda: self.lines())
        wait_for(f"{self.name} to be ready", lambda: self.get("/readyz")[0] == 200)

    def samples(self):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return [sample for family in families for sample in family.samples]

    def value(self, name, **labels):
        found = (s for s in self.samples() if s.name == name and labels.items() <= s.labels.items())
        return next((sample.value for sample in found), None)
