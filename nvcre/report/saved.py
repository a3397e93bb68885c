"""Writes a report as a JSON file, and reads one back with checks for damage."""

import json
import re
from collections.abc import Sequence

from pydantic import ValidationError

from nvcre.api.base import Model
from nvcre.api.certification import Certification
from nvcre.api.documents import MAX_DEPTH, DocumentError, explain
from nvcre.api.report import Report
from nvcre.report.consistency import contradictions
from nvcre.report.masking import masked

MAX_BYTES = 256 * 2**20
_LARGEST, _SMALLEST = 1e18, 1e-18
_SURROGATE = re.compile("[\ud800-\udfff]")
_REMEDY = "Give a file that `nvcre report --results-file` wrote."


def render(reports: Sequence[Model]) -> str:
    """Returns one JSON object, or an array if there are several reports."""
    objects = [report.wire() for report in reports]
    return json.dumps(objects if len(objects) > 1 else objects[0], indent=2) + "\n"


def read(data: bytes, source: str) -> list[Report]:
    if len(data) > MAX_BYTES:
        raise DocumentError(f"{source} is over the limit of {MAX_BYTES >> 20} MiB")
    try:
        parsed = json.loads(data, parse_constant=_not_a_number)
    except (ValueError, RecursionError) as error:
        raise DocumentError(f"{source} is not JSON ({error}). {_REMEDY}") from None
    if problem := _unusable_value(parsed):
        raise DocumentError(f"{source} {problem}. {_REMEDY}")
    items = parsed if parsed and isinstance(parsed, list) else [parsed]
    return [_report(item, source) for item in items]


def _unusable_value(parsed: object) -> str | None:
    """Describes the first value that is valid JSON but that no form of a report could show."""
    level = [parsed]
    for _ in range(MAX_DEPTH):
        inner: list[object] = []
        for value in level:
            if isinstance(value, str):
                if not value.isascii() and _SURROGATE.search(value):
                    return "has a text that is not Unicode"
            elif isinstance(value, dict):
                inner += value
                inner += value.values()
            elif isinstance(value, list):
                inner += value
            elif isinstance(value, int | float) and value and not _SMALLEST < abs(value) < _LARGEST:
                return "has a number that no test could have measured"
        if not (level := inner):
            return None
    return f"is nested deeper than the limit of {MAX_DEPTH} levels"


def _not_a_number(name: str) -> None:
    raise ValueError(f"it holds {name}")


def _report(item: object, source: str) -> Report:
    version = item.get("schemaVersion") if isinstance(item, dict) else None
    if version is None:
        raise DocumentError(f"{source} is not a report, as it has no schemaVersion. {_REMEDY}")
    if version != 1:
        raise DocumentError(f"{source} has schemaVersion {version!r:.20}, not 1. Upgrade nvcre.")
    try:
        report = Report.model_validate(item)
    except ValidationError as error:
        raise DocumentError(f"{source}: {explain(Report, error.errors()[0])}. {_REMEDY}") from None
    if found := next(contradictions(report), None):
        raise DocumentError(f"{source} contradicts itself: {found}. {_REMEDY}")
    whole = (s for s in report.sections if s.nodes and (s.sign_off or not s.merged_from))
    if not all(map(_has_manifest, whole)):
        raise DocumentError(f"{source}: its manifest does not match its categories. {_REMEDY}")
    return masked(report)


def _has_manifest(report: Report) -> bool:
    """Returns whether the report has a manifest from which a retest can be made."""
    try:
        manifest = Certification.model_validate(report.manifest, by_name=False, extra="ignore")
    except ValidationError:
        return False
    named = manifest.metadata.name and manifest.metadata.namespace
    return bool(named) and len(manifest.spec.categories) == len(report.categories)
