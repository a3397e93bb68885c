"""Writes a result as a container's termination message, and reads it back.

Argo shows the message of a pod that failed. Such a message therefore begins with what is wrong,
has the remedy on its next line, and ends with a line of short JSON. A pass is only the JSON.

The results of a pod with several pairs do not fit. They are one line of the pod's log, and the
message has that line's digest, so that no other line and no part of the line can stand for them.
"""

import json
import math
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256

from nvcre.api.base import Object
from nvcre.api.result import Fault, Outcome, Result
from nvcre.api.text import clip
from nvcre.judge import compression
from nvcre.judge.reasons import REASONS
from nvcre.judge.wording import for_one_node, sentences, without_arithmetic

LIMIT = 1024
LIMIT_WITH_PARTS = 2000
"""A kubelet shares 12 KiB among a pod's containers, and a test pod has five."""
LOG_MARK = "NVCRE_RESULTS "
_CURVE, _COMPRESSED = "busbw", "figures"
_PROOF = ("host", "hosts", "speedJudged", "floor", "unjudged", "unused", "transport", "path")
"""The fields that a verdict rests on. They are dropped only after the other details."""
_VALUES = ("metrics", "devices", "parts", "notChecked", "reducedLinks", "machine")
"""The fields that may be compressed, and without which a pass is withheld."""
_HOSTS, _REMEDY_BYTES = 8, 160
_EXIT_WITH_0 = Outcome.PASSED, Outcome.INCOMPLETE


def exit_code(result: Result) -> int:
    return 0 if result.verdict in _EXIT_WITH_0 else 1


def encode(result: Result) -> str:
    limit = LIMIT_WITH_PARTS if result.parts else LIMIT
    texts = (_text(form, result) for form in _forms(result))
    return next(text for text in texts if len(text.encode(errors="replace")) <= limit)


def _text(form: Object, result: Result) -> str:
    lines = []
    if form["verdict"] not in _EXIT_WITH_0:
        remedy = result.remedy
        remedy = remedy and (for_one_node(remedy) if result.fault == Fault.NODE else remedy)
        lines = [form["message"], clip(" ".join((remedy or "").split()), _REMEDY_BYTES)]
        form = {key: value for key, value in form.items() if key != "message"}
    return "\n".join([*lines, json.dumps(form, separators=(",", ":"), ensure_ascii=False)])


def words(text: str) -> str | None:
    """Returns a text that ends with a failure's termination message, without that one's JSON."""
    head, _, record = text.rpartition("\n")
    if not (head and record.startswith('{"reason":')):
        return None
    return sentences(*without_arithmetic(head).rsplit("\n", 1))


def decode(text: str) -> Result | None:
    """Returns the result in a termination message, or None if the message holds no valid one."""
    *lines, record = text.rstrip().rsplit("\n", 2)
    try:
        data = json.loads(record)
        if not isinstance(data, dict) or "version" not in data:
            return None
        if lines:
            data["message"] = lines[0]
        if _CURVE in data:
            data["curve"] = list(_unpack_curve(str(data[_CURVE])))
        if _COMPRESSED in data:
            data |= json.loads(compression.unpacked(b64decode(data[_COMPRESSED])))
        result = Result.model_validate(data)
    except (ValueError, TypeError, RecursionError, zlib.error):
        return None
    numbers = [*result.metrics.values(), *(speed for _, speed in result.curve)]
    numbers += (value for each in result.devices.values() for value in each if value)
    if not all(map(math.isfinite, numbers)):
        return None
    known = REASONS.get(result.reason)
    return result.model_copy(update={"remedy": result.remedy or (known and known.remedy)})


def for_log(results: Mapping[int, Result]) -> tuple[str, str]:
    """Returns the line of a log that holds these results, and its digest."""
    forms = {
        str(key): result.model_dump(mode="json", exclude_defaults=True)
        for key, result in results.items()
    }
    line = LOG_MARK + _compress(forms)[_COMPRESSED]
    return line, _digest(line)


def from_log(log: str, digest: str) -> dict[int, Result] | None:
    """Returns the results in a log, or None if the log lacks the whole line with this digest."""
    for line in log.splitlines():
        if line.startswith(LOG_MARK) and _digest(line) == digest:
            with suppress(ValueError, TypeError, AttributeError, zlib.error):
                forms = json.loads(compression.unpacked(b64decode(line.removeprefix(LOG_MARK))))
                return {int(key): Result.model_validate(form) for key, form in forms.items()}
    return None


def _digest(line: str) -> str:
    return sha256(line.encode(errors="replace")).hexdigest()[:32]


def _forms(result: Result) -> Iterator[Object]:
    """Yields ever shorter forms of the result. The last has no measurements, and always fits."""
    form: Object = {"reason": clip(result.reason, 40), "message": clip(result.message, LIMIT)}
    form |= result.model_dump(
        mode="json", exclude_defaults=True, exclude={"reason", "message", "curve"}
    )
    form["version"] = result.version
    if result.reason in REASONS and result.remedy == REASONS[result.reason].remedy:
        form.pop("remedy", None)
    curve = result.curve[-64:]
    # The smallest message sizes matter least, so they are dropped first.
    while curve:
        yield form | {_CURVE: " ".join(_pack_curve(curve))}
        curve = curve[1:]
    yield form
    values: Object = {key: form.pop(key) for key in _VALUES if key in form}
    compressed = _compress(values)
    yield form | compressed
    form.pop("versions", None)
    kept = ("reason", "message", "verdict", "fault", "corrupt", "version", "figure", "inLog")
    core = {key: form[key] for key in kept if key in form}
    proof = core | {key: form[key] for key in _PROOF if key in form}
    fewer = proof | {"hosts": result.hosts[:_HOSTS]}
    for rest in form, proof, fewer, core:
        for limit in range(900, 0, -50):
            shorter = rest | {"message": clip(result.message, limit)}
            yield from (shorter | values, shorter | compressed)
    # If the readings of all devices do not fit, keep only those of the faulty ones.
    failed = [reading for reading in values.get("parts", ()) if "reason" in reading]
    while failed:
        yield core | {"message": clip(result.message, 400)} | _compress(values | {"parts": failed})
        failed = failed[: len(failed) // 2]
    if not exit_code(result):
        core |= {"reason": "ResultTooLarge", "verdict": Outcome.NO_RESULT}
    yield core | {"message": f"{clip(result.message, 100)} The measurements do not fit in 1 KiB."}


def _compress(values: Object) -> Object:
    text = json.dumps(values, separators=(",", ":"))
    return {_COMPRESSED: b64encode(compression.packed(text.encode())).decode()}


def _pack_curve(curve: Sequence[tuple[int, float]]) -> Iterator[str]:
    """Yields `SIZE:SPEED`, or only the speed if the size is twice the previous one."""
    previous = None
    for size, speed in curve:
        yield f"{speed:.6g}" if previous and size == 2 * previous else f"{size}:{speed:.6g}"
        previous = size


def _unpack_curve(text: str) -> Iterator[tuple[int, float]]:
    size = 0
    for point in text.split():
        given, _, speed = point.rpartition(":")
        size = int(given) if given else 2 * size
        yield size, float(speed)
