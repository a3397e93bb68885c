"""The references are generated. To write them again: pytest tests/cli --force-regen -k reference"""

import click

from nvcre.api.crd import crd
from nvcre.api.fields import HINTS
from nvcre.api.options import Options
from nvcre.cli.main import main
from tests.cli.support import REPOSITORY

CLI = """\
# CLI reference

This page is generated from the commands' `--help`. `kubectl nvcre` is the same program.

Data goes to stdout and everything else to stderr. `-` as a file is stdin, or stdout for a file \
that is written. `NO_COLOR` turns colour off. [Reading results](results.md) explains the exit \
statuses.
"""
API = """\
# API reference

`Certification`, in `nvcre.nvidia.com/v1alpha1`. This page is generated from the CRD, which \
`nvcre crd` prints. The spec cannot change after creation. [A first \
certification](first-certification.md) has an example, and [Conditions](conditions.md) explains \
the reasons in the status.
"""


def helps(command, parent=None, name="nvcre"):
    settings = {"terminal_width": 96, "max_content_width": 96} | command.context_settings
    context = click.Context(command, parent, name, **settings)
    yield context.command_path, command.get_help(context)
    if isinstance(command, click.Group) and name != "certification":
        for each in command.list_commands(context):
            yield from helps(command.get_command(context, each), context, each)


def kind_of(schema):
    if schema.get("type") == "array":
        return f"list of {kind_of(schema['items'])}"
    if "additionalProperties" in schema:
        return f"map to {kind_of(schema['additionalProperties'])}"
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"] if value)
    if "minimum" in schema:
        upper = f" to {schema['maximum']}" if schema["maximum"] < 2**31 - 1 else ""
        return f"integer from {schema['minimum']}{upper}"
    plain = "time" if schema.get("format") == "date-time" else schema.get("type", "quantity")
    return HINTS.get(schema.get("pattern"), plain)


def rows(schema, wanted=lambda name: True, prefix=""):
    for name, field in schema.get("properties", {}).items():
        if wanted(name):
            required = " Required." * (name in schema.get("required", []))
            meaning = " ".join((field.get("description", "") + required).split())
            yield f"| `{prefix}{name}` | {kind_of(field)} | {meaning} |"
            if name != "options":
                step = f"{prefix}{name}{'[]' * ('items' in field)}."
                yield from rows(field.get("items", field), prefix=step)


def test_the_cli_reference_is_current(file_regression):
    sections = (f"\n## {path}\n\n```text\n{text}\n```\n" for path, text in helps(main))
    page = CLI + "".join(sections)
    file_regression.check(page, fullpath=REPOSITORY / "docs" / "cli.md", encoding="utf-8")


def test_every_command_has_an_example():
    leaves = [(path, text) for path, text in helps(main) if "Commands:" not in text]
    assert [path for path, text in leaves if "Example" not in text] == []


def test_the_api_reference_is_current(file_regression):
    schema = crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
    options = {field.alias for field in Options.model_fields.values()}
    both = "Each is valid under `spec` and under a category's `options`, which beats it.\n\n"
    page = API
    for title, lead, lines in (
        ("Spec", "", rows(schema["spec"], lambda name: name not in options)),
        ("Options", both, rows(schema["spec"], options.__contains__)),
        ("Status", "", rows(schema["status"])),
    ):
        page += f"\n## {title}\n\n{lead}| Field | Value | Meaning |\n|---|---|---|\n"
        page += "".join(f"{line}\n" for line in lines)
    file_regression.check(page, fullpath=REPOSITORY / "docs" / "api.md", encoding="utf-8")
