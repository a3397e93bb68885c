"""A result as a container's termination message: JSON of at most 1 KiB, its cause first."""

import json
import math
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence

from nvcre.api.base import Object
from nvcre.api.result import Outcome, Result
from nvcre.api.text import clip
from nvcre.judge.reasons import REASONS

LIMIT = 1024
_CURVE, _FIGURES = "busbw", "figures"
_PROOF = ("host", "hosts", "speedJudged", "floor", "unjudged", "unused", "transport", "path")
"""What a verdict rests on. It outlasts the other details."""
_HOSTS = 8


def exit_code(result: Result) -> int:
    return 0 if result.verdict in (Outcome.PASSED, Outcome.INCOMPLETE) else 1


def encode(result: Result) -> str:
    texts = (json.dumps(form, separators=(",", ":"), ensure_ascii=False) for form in _forms(result))
    return next(text for text in texts if len(text.encode(errors="replace")) <= LIMIT)


def decode(text: str) -> Result | None:
    """The result in a termination message, or None if there is no valid one."""
    try:
        data = json.loads(text)
        if not isinstance(data, dict) or "version" not in data:
            return None
        if _CURVE in data:
            data["curve"] = list(_unpack(str(data[_CURVE])))
        if _FIGURES in data:
            data |= json.loads(zlib.decompress(b64decode(data[_FIGURES])))
        result = Result.model_validate(data)
    except (ValueError, TypeError, RecursionError, zlib.error):
        return None
    numbers = [*result.metrics.values(), *(speed for _, speed in result.curve)]
    numbers += (value for values in result.devices.values() for value in values if value)
    if not all(map(math.isfinite, numbers)):
        return None
    known = REASONS.get(result.reason)
    return result.model_copy(update={"remedy": result.remedy or (known and known.remedy)})


def _forms(result: Result) -> Iterator[Object]:
    """Ever shorter forms of the result. The last always fits, and says that it lacks figures."""
    form: Object = {"reason": clip(result.reason, 40), "message": clip(result.message, LIMIT)}
    form |= result.model_dump(
        mode="json", exclude_defaults=True, exclude={"reason", "message", "curve"}
    )
    form["version"] = result.version
    if result.reason in REASONS and result.remedy == REASONS[result.reason].remedy:
        form.pop("remedy", None)
    curve = result.curve[-64:]
    # The smallest sizes tell least, so they go first.
    while curve:
        yield form | {_CURVE: " ".join(_pack(curve))}
        curve = curve[1:]
    yield form
    form.pop("versions", None)
    figures = {key: form.pop(key) for key in ("metrics", "devices") if key in form}
    packed = {_FIGURES: b64encode(zlib.compress(json.dumps(figures).encode(), 9)).decode()}
    kept = ("reason", "message", "verdict", "fault", "corrupt", "version")
    core = {key: form[key] for key in kept if key in form}
    proof = core | {key: form[key] for key in _PROOF if key in form}
    fewer = proof | {"hosts": result.hosts[:_HOSTS]}
    for rest in form, proof, fewer, core:
        for limit in range(900, 0, -50):
            shorter = rest | {"message": clip(result.message, limit)}
            yield from (shorter | figures, shorter | packed)
    if not exit_code(result):
        core |= {"reason": "ResultTooLarge", "verdict": Outcome.NO_RESULT}
    yield core | {"message": f"{clip(result.message, 100)} Its figures do not fit in 1 KiB."}


def _pack(curve: Sequence[tuple[int, float]]) -> Iterator[str]:
    """`SIZE:SPEED`, or only the speed where the size is twice the one before."""
    previous = None
    for size, speed in curve:
        yield f"{speed:.6g}" if previous and size == 2 * previous else f"{size}:{speed:.6g}"
        previous = size


def _unpack(text: str) -> Iterator[tuple[int, float]]:
    size = 0
    for point in text.split():
        given, _, speed = point.rpartition(":")
        size = int(given) if given else 2 * size
        yield size, float(speed)
