"""Everything that a release offers to programs: names, parameters, flags, fields and values."""

import ast
import inspect
import pkgutil
from enum import Enum
from importlib import import_module
from pathlib import Path

import click
import yaml
from pydantic import BaseModel

import nvcre
from nvcre.api.crd import crd
from nvcre.cli.main import main

VALUES = Path(__file__).parents[2] / "helm" / "nvcre" / "values.yaml"


def surface():
    modules = [found.name for found in pkgutil.walk_packages(nvcre.__path__, "nvcre.")]
    return {
        "names": {name: _names(import_module(name)) for name in modules if "._" not in name},
        **settings(),
    }


def settings():
    schema = crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    return {
        "flags": sorted(_flags(main, "nvcre")),
        "fields": sorted(_fields(schema, "")),
        "values": sorted(_keys(yaml.safe_load(VALUES.read_text()), "")),
    }


def parameters(thing):
    """`a, b=, *, c` for what can be called, with `=` for a default; an enum's member by value."""
    if isinstance(thing, Enum):
        return f"= {thing.value}"
    if isinstance(thing, type) and issubclass(thing, BaseModel):
        fields = thing.model_fields.items()
        return ", ".join(["*", *(name + "=" * (not f.is_required()) for name, f in fields)])
    made = isinstance(thing, type) and not issubclass(thing, Enum | Exception)
    if not (made or (inspect.isroutine(thing) and callable(thing))):
        return ""
    words = []
    for name, each in inspect.signature(thing).parameters.items():
        if each.kind == each.KEYWORD_ONLY and not any(word[0] == "*" for word in words):
            words.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        words.append(stars + name + "=" * (each.default is not each.empty))
    return ", ".join(words)


def members(kind):
    """Of a class of nvcre's, with the attributes that its methods give an instance."""
    found = set()
    for base in (base for base in kind.__mro__ if base.__module__.startswith("nvcre.")):
        (tree,) = ast.parse(inspect.getsource(base)).body
        found.update(_defined(tree.body))
        found.update(
            node.attr
            for node in ast.walk(tree)
            if isinstance(node, ast.Attribute)
            and isinstance(node.ctx, ast.Store)
            and getattr(node.value, "id", "") == "self"
        )
    return sorted(name for name in found if name[0] != "_" and name != "model_config")


def _names(module):
    found = {}
    statements = ast.parse(inspect.getsource(module)).body
    defined = [*_defined(statements), *vars(module).get("__all__", ())]
    for name in sorted(name for name in set(defined) if name[0] != "_"):
        thing = getattr(module, name)
        found[name] = parameters(thing)
        if isinstance(thing, type) and thing.__module__ == module.__name__:
            for member in members(thing):
                found[f"{name}.{member}"] = parameters(getattr(thing, member, None))
    return found


def _defined(statements):
    for node in statements:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.ImportFrom):
            yield from (each.name for each in node.names if each.asname == each.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in getattr(node, "targets", None) or [node.target]:
                yield from (each.id for each in ast.walk(target) if isinstance(each, ast.Name))


def _flags(command, path):
    yield path
    yield from (f"{path} {flag}" for each in command.params for flag in each.opts if flag[0] == "-")
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from _flags(command.get_command(context, name), f"{path} {name}")


def _fields(schema, path):
    for name, inner in schema.get("items", schema).get("properties", {}).items():
        yield f"{path}.{name}"
        yield from _fields(inner, f"{path}.{name}")


def _keys(values, path):
    for name, inner in values.items() if isinstance(values, dict) else ():
        yield f"{path}.{name}"
        yield from _keys(inner, f"{path}.{name}")
