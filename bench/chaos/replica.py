"""The body of one controller process. Replicas are forked from a process that has imported this."""

import asyncio
import gc
import multiprocessing
import os
import threading
from datetime import timedelta
from pathlib import Path
from typing import Any

from bench.chaos import guards
from bench.chaos.faults import WATCH_SECONDS
from nvcre.api import names
from nvcre.api.base import Model
from nvcre.api.certification import CertificationSpec
from nvcre.api.recipe import Installation
from nvcre.api.records import Owner
from nvcre.catalog.load import load_catalog
from nvcre.controller import logs, main, preview, queue
from nvcre.controller.admission.category import Request
from nvcre.controller.admission.targets import Overrides
from nvcre.controller.certification import restore
from nvcre.controller.kube import lease
from nvcre.controller.kube.client import Client
from nvcre.controller.preview import made_up_nodes
from nvcre.controller.settings import Settings
from nvcre.engine import groups

_SETTINGS = Settings(load_catalog(), Installation(), marks_limit_percent=100)


def serve(kubeconfig: str, log: Path, leader_elect: bool, without: str | None) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), 2)
    logs.configure("info", as_json=True)
    _shorten_waits()
    # So that small rounds are split too.
    groups.NODES_PER_WORKFLOW = 2
    if without:
        getattr(guards, without.replace("-", "_"))()
    asyncio.run(main.run(_SETTINGS, main.ProcessOptions(kubeconfig, leader_elect=leader_elect)))


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(0)


def _shorten_waits() -> None:
    """A half-open watch, a dead leader and a row of errors then cost seconds each."""
    construct = Client.__init__

    def with_short_watches(self: Client, *arguments: Any, **options: Any) -> None:
        construct(self, *arguments, **options)
        self.watch_seconds = WATCH_SECONDS

    Client.__init__ = with_short_watches  # type: ignore[method-assign]
    lease.DURATION_SECONDS, lease.TERM_SECONDS = 8, 6
    queue.MAX_BACKOFF_SECONDS = 2
    restore.QUIET = timedelta(seconds=10)


def _warm_up() -> None:
    """Models are built on first use, which would cost each replica more than the rest of it."""
    models: list[type[Model]] = [Model]
    for model in models:
        models += model.__subclasses__()
        model.model_rebuild(raise_errors=False)
    category = {"domain": "communication", "variant": "nccl-all-reduce"}
    target = {"nodeSelector": {names.GPU_PRODUCT: "NVIDIA-H100-80GB-HBM3"}}
    spec = CertificationSpec.model_validate({"target": target, "categories": [category]})
    request = Request(Owner("a", "b", "c"), spec, _SETTINGS.catalog, _SETTINGS.installation)
    if fleet := made_up_nodes(request, Overrides(), None):
        asyncio.run(preview.offline(request, fleet))
    gc.freeze()


_warm_up()
