"""Takes possible credentials out of a whole report, whichever release made its records."""

import shlex
from collections.abc import Iterable

from nvcre.api import privacy
from nvcre.api.recipe import Process
from nvcre.api.report import CategoryReport, Report


def masked(report: Report, values: Iterable[str] = ()) -> Report:
    """Returns the report without these values, or those that its commands and manifest show."""
    commands = {group.command for each in report.categories for group in each.failed_groups or ()}
    processes = {command: _process(command) for command in commands}
    found = (value for each in processes.values() for value in privacy.in_process(each))
    mask = privacy.Mask([*values, *found, *privacy.in_spec(report.manifest.get("spec"))])
    shown = {command: privacy.command(process) for command, process in processes.items()}
    change = {
        "categories": [_category(each, shown) for each in report.categories],
        "manifest": privacy.withhold(report.manifest),
        "sets": report.sets and list(map(masked, report.sets)),
    }
    return mask.record(report.model_copy(update=change))


def _category(category: CategoryReport, commands: dict[str, str]) -> CategoryReport:
    groups = category.failed_groups and [
        group.model_copy(update={"command": commands[group.command]})
        for group in category.failed_groups
    ]
    settings = {
        key: privacy.value_of(key.removeprefix("env."), value) if key.startswith("env.") else value
        for key, value in category.settings.items()
    }
    return category.model_copy(update={"failed_groups": groups, "settings": settings})


def _process(command: str) -> Process:
    """Returns the process that `privacy.command` wrote as this command line."""
    try:
        words = shlex.split(command)
    except ValueError:
        return Process(argv=[privacy.WITHHELD])
    if words[:1] != ["env"] or "=" not in "".join(words[1:2]):
        return Process(argv=words)
    program = next((at for at, word in enumerate(words) if at and "=" not in word), len(words))
    return Process(argv=words[program:], env=dict(word.split("=", 1) for word in words[1:program]))
