"""Merges a category with the overlays that apply, and their variables with the user's."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nvcre.api.catalog import Catalog, Category, Layer, Overlay, When
from nvcre.api.options import Options, ValueSource
from nvcre.api.recipe import CatalogError, Launch, SecretKey

NO_SECRET = (
    "decides how the test runs or is judged, so it cannot come from a Secret; give its value"
)
_MAX_BYTES = 16 * 1024
"""Argo stops expanding arguments at 128 KiB of JSON, in which one byte can take six."""
_SHELL_NAMES = re.compile(
    r"(?i:nvcre_).*|_|BASH.*|COMP_WORDBREAKS|DIRSTACK|EPOCH(REALTIME|SECONDS)|E?UID|FUNCNAME"
    r"|GROUPS|HISTCMD|IFS|LINENO|(OLD)?PWD|OPT(ERR|IND)|PIPESTATUS|PPID|PS[0-4]|S?RANDOM|SECONDS"
    r"|SHELLOPTS|SHLVL"
)
"""Names that the wrapper script, or the bash that runs it, would change or obey."""


@dataclass(frozen=True)
class Case:
    """The facts that an overlay's conditions are matched with."""

    category: Category
    architecture: str
    fabric: str | None
    gpus_per_node: int
    nodes_per_job: int | None
    tcpxo_plugin: str | None
    nics: str
    vendor: str
    allocation: str

    def meets(self, when: When) -> bool:
        tests = {self.category.name.partition("/")[2], *self.category.tags}
        return (
            (not when.tests or not tests.isdisjoint(when.tests))
            and tests.isdisjoint(when.except_tests)
            and (not when.vendors or self.vendor in when.vendors)
            and when.allocation in (None, self.allocation)
            and (not when.architectures or self.architecture in when.architectures)
            and self.architecture not in when.except_architectures
            and when.nics in (None, self.nics)
            and when.fabric in (None, self.fabric)
            and (not when.gpus_per_node or self.gpus_per_node in when.gpus_per_node)
            and self.gpus_per_node >= when.min_gpus_per_node
            and when.nodes_per_job in (None, self.nodes_per_job)
            and _release(self.tcpxo_plugin) >= _release(when.tcpxo_from)
        )

    def tcpxo_releases(self, overlays: Iterable[Overlay]) -> list[str]:
        """Returns the TCPXO plugin releases that have their own settings for this case."""
        return [
            release
            for overlay in overlays
            if (release := overlay.when.tcpxo_from)
            and replace(self, tcpxo_plugin=release).meets(overlay.when)
        ]


def _release(name: str | None) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", name or "")]


def merged(layers: Sequence[Layer]) -> Layer:
    """Returns the layers merged into one. For the variables, use `environment` instead."""
    fields: dict[str, Any] = {}
    for layer in layers:
        for name in layer.model_fields_set & Layer.model_fields.keys():
            value = getattr(layer, name)
            if isinstance(value, dict):
                value = fields.get(name, {}) | value
            elif isinstance(value, list):
                value = fields.get(name, []) + value
            fields[name] = value
    return Layer.unchecked(fields)


def environment(catalog: Catalog, layers: Sequence[Layer]) -> dict[str, str]:
    env: dict[str, str] = {}
    for layer in layers:
        dropped = {key for name in layer.drop_env_sets for key in catalog.environments[name].env}
        env = {key: value for key, value in env.items() if key not in dropped}
        for name in layer.env_sets:
            env |= catalog.environments[name].env
        env |= layer.env
    return env


@dataclass(frozen=True)
class Variables:
    values: dict[str, str]
    users: dict[str, str]
    """The variables that the user set. They are also in `values`."""
    extended: list[str]
    """The variables that `setup` extends. They have no entry in `values`."""
    setup: list[str]
    secrets: dict[str, SecretKey]
    """The user's variables that come from Secrets. They are in neither `values` nor `users`."""


def _users_env(options: Options, launch: Launch) -> dict[str, str]:
    env = {var.name: var.value for var in options.env or [] if not var.value_from}
    if (size := sum(len(f"{name}={value}".encode()) for name, value in env.items())) > _MAX_BYTES:
        raise CatalogError(f"env holds {size} bytes, but the limit is {_MAX_BYTES}; shorten it")
    for var in options.env or []:
        # MPI ranks get a plain value as an argument of mpirun, which no shell reads.
        if (launch != "mpi" or var.value_from) and _SHELL_NAMES.fullmatch(var.name):
            message = "belongs to the shell that starts the test; rename it"
            raise CatalogError(f"env: {var.name} {message}")
    return env


def secret_key(source: ValueSource) -> SecretKey:
    return SecretKey(name=source.secret_key_ref.name, key=source.secret_key_ref.key)


def variables(
    catalogs: Mapping[str, str], options: Options, launch: Launch, layer: Layer
) -> Variables:
    users = _users_env(options, launch)
    secrets = {var.name: secret_key(var.value_from) for var in options.env or [] if var.value_from}
    catalogs = {name: value for name, value in catalogs.items() if name not in secrets}
    extended = {
        name: value
        for name, value in catalogs.items()
        if name not in users and f"${name}" in value.split(":")
    }
    given = {*catalogs, *users, *secrets}
    setup = [f"unset {name}" for name in layer.unset_env if name not in given]
    for name, value in extended.items():
        parts = value.split(":")
        at = parts.index(f"${name}")
        before, after = (shlex.quote(":".join(side)) for side in (parts[:at], parts[at + 1 :]))
        setup.append(f"nvcre_extend {name} {before} {after}")
    values = {name: value for name, value in catalogs.items() if name not in extended}
    return Variables(values | users, users, list(extended), setup, secrets)
