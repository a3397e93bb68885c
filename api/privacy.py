"""Hides values that may be credentials, since reports and logs are shared with others.

There is one rule, whether a value came from a manifest or from a catalog: a value is shown only if
its name or its shape says that it is harmless. Every other value is withheld, and so is any copy
of it in a log or a message.
"""

import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from pydantic import BaseModel

from nvcre.api.recipe import Process, Recipe

M = TypeVar("M", bound=BaseModel)

WITHHELD = "WITHHELD"

_TUNING = re.compile(
    r"(NCCL|UCX|UCC|FI|OMPI|PMIX|SHARP|CUDA|NVTE|GLOO|LD|OMP|NVCRE|TRITON|TORCHINDUCTOR"
    r"|PYTORCH_CUDA|TORCH_(NCCL|DISTRIBUTED|CUDA|CUDNN|CPP|SHOW))_.*"
    r"|(PYTHON)?PATH|ATTENTION_BACKEND|RECOMPUTE_ARGS|SEQ_LENGTH"
)
"""The variables of the libraries that the tests use, and of the built-in training categories."""
_CREDENTIAL = (
    r"passw(?:or)?d|passphrase|token|secret|credentials?|(?:api|access|private|secret)[-_]?key"
)
_SECRET_NAME = re.compile(
    rf"(?i)(?:{_CREDENTIAL})(?![a-z])|(?<![a-z])"
    r"(?:secrets|key|pass|pwd?|pin|pat|auth|authorization|cookie|session|signature|licen[sc]e"
    r"|bearer|creds?|login|jwt|otp|psk|oauth|sas|dsn|webhook)(?![a-z])"
)

_SMALL = r"\d{0,4}|(?i:true|false|on|off|yes|no)"
_ARGUMENT = (
    rf"{_SMALL}|[-+]?\d{{1,9}}(\.\d{{1,9}})?(e-?\d\d?|[a-zA-Z]{{1,3}})?|[a-z]{{1,5}}|nvidia-[a-z]+"
    r"|(u?int|b?float)\d\d?|\.?(/[-.a-z0-9_]+)+/?|[-\w]+\.(py|sh|json|ya?ml|xml|txt)"
)
"""A number or a size, a short word, a data type, a path or a file's name."""
_SETTING = (
    rf"{_ARGUMENT}|[A-Za-z_]{{1,16}}|[a-z]{{1,4}}\d\d?"
    r"|[-a-z0-9]+(\.[-a-z0-9]+)+|[-.\w$()\[\]:]+:\d{2,5}"
)
"""After a name that is no credential's, also a longer word, or a host."""
_URL = re.compile(r"([a-z][a-z0-9+]{1,15}://[^\s/?]*(?:/[-.a-z0-9_]{0,24}(?=[/?]|$))*[/?]?)(\S*)")
"""The second group is the query, or the rest of a path that could hold a token."""
_NAMED = re.compile(r"(-{0,2}[A-Za-z][-.\w]*=)(.*)", re.S)
_FLAG = re.compile(r"--[a-zA-Z][-.\w]*|-[A-Za-z]|-[a-z]{2,3}|--?")

_VALUE = r"""("(?:[^"\\\n]|\\.)*"|'[^'\n]*'|[^\s"',;&]+)"""
_IN_TEXT = [
    re.compile(pattern)
    for pattern in (
        r"(://(?!git@))([^\s\"'/]+|[^\s\"'/:]*:(?!\d+/)[^\s\"']{1,256})(?=@)",
        r"(?i)([?&](?:sig|[-\w]{0,20}(?:signature|key|auth))=)([^\s\"'&]+)",
        r"(Bearer |(?i:authorization[\"']?: ?[\"']?(?:basic|bearer|token) ))([^\s\"']+)",
        r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)([\s\S]*?)(?=-----END|\Z)",
        rf"(?i)((?:{_CREDENTIAL})=){_VALUE}",
        rf"(?i)((?:passw(?:or)?d|[-_](?:{_CREDENTIAL})|(?:{_CREDENTIAL})[\"']): ?){_VALUE}",
        rf"(?i)(--[-\w]{{0,30}}(?<!pull-)(?:{_CREDENTIAL}) +)(?!-){_VALUE}",
    )
]
"""Credentials that show by their shape. Each pattern's second group is the credential."""
_SIGNS = (
    "://",
    "bearer",
    "authorization",
    "key",
    "passw",
    "passphrase",
    "token",
    "secret",
    "credential",
)
"""Text that has none of these matches no pattern, and most text has none."""

_CUT = "... [truncated]"
_SHORTEST, _SHORTEST_PIECE = 4, 6
_TEXTS = {"message", "tail", "why", "notice", "notes", "statements", "warnings", "unjudged"}
_TEXTS |= {"failure_reason", "status_detail", "common_cause", "exclusion_reason", "differences"}
"""The fields of records and reports that may quote a test's output."""
_HOLDERS = {"groups", "result", "parts", "not_checked", "categories", "nodes", "checks", "sign_off"}
_HOLDERS |= {"findings", "problems", "failed_groups", "failure_log", "failed_node_details"}
_HOLDERS |= {"fabric_faults", "baseline"}
"""The fields that hold records with such texts."""
_ALL_FIELDS = _TEXTS | _HOLDERS


def scrub(text: str, mark: str = WITHHELD) -> str:
    """Returns the text without what looks like a credential, such as a password in a URL."""
    lower = text.lower()
    for pattern in _IN_TEXT if any(sign in lower for sign in _SIGNS) else ():
        text = pattern.sub(lambda match: match[1] + mark, text)
    return text


def value_of(name: str, value: str) -> str:
    """Returns the value to show for a variable. An empty one, as that of a Secret, stays empty."""
    is_harmless = _TUNING.fullmatch(name) or re.fullmatch(_SMALL, value)
    if value and (not is_harmless or _is_secret(name)):
        return WITHHELD
    return _URL.sub(lambda url: url[1] + (url[2] and WITHHELD), scrub(value))


def arguments(argv: Sequence[str]) -> list[str]:
    """Returns the words to show for a command line."""
    return [*argv[:1], *(_argument(word, before) for before, word in pairwise(argv))]


def command(process: Process) -> str:
    """Returns the shell command line to show for a process."""
    env = (item for item in process.env.items() if not item[0].startswith("NVCRE_"))
    settings = [f"{name}={value_of(name, value)}" for name, value in env]
    return shlex.join([*(["env", *settings] if settings else []), *arguments(process.argv)])


def withhold(spec: Any) -> Any:
    """Returns a copy of a spec, or of any part of one, with possible credentials hidden."""
    if isinstance(spec, list):
        return [withhold(item) for item in spec]
    if not isinstance(spec, dict):
        return scrub(spec) if isinstance(spec, str) and "://" in spec else spec
    if variable := _variable(spec):
        return spec | {"value": value_of(*variable)}
    return {key: withhold(value) for key, value in spec.items()}


def in_spec(spec: Any) -> Iterator[str]:
    """Yields the values that `withhold` hides."""
    if isinstance(spec, str):
        yield from _in_text(spec)
    elif isinstance(spec, dict) and (variable := _variable(spec)):
        yield from _in_env(dict([variable]))
    elif isinstance(spec, list | dict):
        for inner in spec.values() if isinstance(spec, dict) else spec:
            yield from in_spec(inner)


def in_process(process: Process) -> Iterator[str]:
    """Yields the values that `command` hides."""
    yield from _in_env(process.env)
    for word, shown in zip(process.argv, arguments(process.argv), strict=True):
        if word != shown:
            yield from _in_script(word)
        yield from _in_url(word)
        if shown.endswith(WITHHELD) and shown.count(WITHHELD) == 1:
            yield word[len(shown) - len(WITHHELD) :]


def in_recipe(recipe: Recipe) -> Iterator[str]:
    """Yields the possible credentials in all that a category's pods run."""
    sidecars = (Process(argv=each.command, env=each.env) for each in recipe.sidecars.values())
    for process in (recipe.process, recipe.probe, *sidecars):
        yield from in_process(process)
    for script in (*recipe.setup, shlex.join(recipe.mpirun)):
        yield from _in_script(script)


class Mask:
    """Removes known values from text, and whatever else looks like a credential."""

    def __init__(self, values: Iterable[str]) -> None:
        forms = {form for value in values for form in _forms(value)}
        self._known = sorted(
            (f for f in forms if len(f) >= _SHORTEST and f not in WITHHELD), key=len, reverse=True
        )
        # A short value may be part of a harmless word by chance.
        patterns = (
            re.escape(each) if len(each) > 6 else rf"(?<![^\W_]){re.escape(each)}(?![^\W_])"
            for each in self._known
        )
        self._pattern = re.compile("|".join(patterns)) if self._known else None
        self._clean: dict[int, BaseModel] = {}
        """The groups with nothing to mask, by `id`. A batch is masked each time that one ends."""

    def text(self, text: str) -> str:
        if self._pattern:
            *cut, last = self._pattern.sub(WITHHELD, text).split(_CUT)
            pieces = [*map(self._end_of, cut), last]
            text = _CUT.join(map(self._start_of, pieces))
        return scrub(text)

    def record(self, record: M) -> M:
        """Returns the record with its messages and logs masked. It is the same one if none was."""
        fields, change = record.__dict__, {}
        for name in fields.keys() & _ALL_FIELDS:
            if (old := fields[name]) and (new := self._any(old, name in _TEXTS)) is not old:
                change[name] = new
        if "result" in fields and not change:
            self._clean[id(record)] = record
        return record.model_copy(update=change) if change else record

    def _any(self, value: Any, is_text: bool) -> Any:
        if isinstance(value, str):
            return value if not is_text or (new := self.text(value)) == value else new
        if isinstance(value, BaseModel):
            return value if id(value) in self._clean else self.record(value)
        old = list(value.values()) if isinstance(value, dict) else value
        items = [self._any(each, is_text) for each in old]
        if all(each is before for each, before in zip(items, old, strict=True)):
            return value
        return dict(zip(value, items, strict=True)) if isinstance(value, dict) else items

    def _start_of(self, piece: str) -> str:
        """A log's tail, or the text after a cut, may begin in the middle of a value."""
        text = piece.lstrip(" ")
        size = max(_overlap(value, text) for value in self._known)
        return piece.removesuffix(text) + WITHHELD + text[size:] if size else piece

    def _end_of(self, piece: str) -> str:
        size = max(_overlap(value[::-1], piece[::-1]) for value in self._known)
        return piece[:-size] + WITHHELD if size else piece


def _overlap(value: str, text: str) -> int:
    """Returns the length of the end of `value` that `text` begins with, if it is not by chance."""
    at = value.find(text[:_SHORTEST_PIECE]) if len(text) >= _SHORTEST_PIECE else -1
    return len(value) - at if at >= 0 and text.startswith(value[at:]) else 0


def _forms(value: str) -> Iterator[str]:
    """Yields the ways in which a program may print a value."""
    yield from (value, value.strip(), unquote(value), json.dumps(value)[1:-1])
    yield quote(value, safe="", errors="replace")
    yield from (line.strip() for line in value.splitlines() if len(line.strip()) >= 16)


def _is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)))


def _variable(entry: Mapping[str, Any]) -> tuple[str, str] | None:
    """Returns the name and the value of an entry of `env`. No other part of a spec has both."""
    name, value = entry.get("name"), entry.get("value")
    return (name, value) if isinstance(name, str) and isinstance(value, str) else None


def _argument(word: str, before: str) -> str:
    name = before if _FLAG.fullmatch(before) else ""
    if _is_secret(name) and not word.startswith("--"):
        return WITHHELD if word else word
    if _FLAG.fullmatch(word):
        return word
    prefix, value = (
        named.groups() if (named := _NAMED.fullmatch(word)) and named[2].strip("=") else ("", word)
    )
    if prefix[:-1].isupper():
        return prefix + value_of(prefix[:-1], value)
    if _is_secret(prefix):
        return prefix + WITHHELD
    if url := _URL.fullmatch(scrub(value)):
        return prefix + url[1] + (url[2] and WITHHELD)
    harmless = _SETTING if prefix or name.startswith("--") else _ARGUMENT
    if re.fullmatch(harmless, value):
        return word
    # A short flag may have its value attached, as in `-pPASSWORD`.
    return (prefix or (word[:2] if re.match(r"-[A-Za-z]", word) else "")) + WITHHELD


def _in_env(env: Mapping[str, str]) -> Iterator[str]:
    for name, value in env.items():
        if value_of(name, value) == WITHHELD:
            yield value
        yield from _in_text(value)
        yield from _in_url(value)


def _in_url(text: str) -> Iterator[str]:
    for url in _URL.finditer(text):
        yield from (each for each in re.split("[/?&=]", url[2]) if len(each) >= 8)


def _in_text(text: str) -> Iterator[str]:
    for pattern in _IN_TEXT:
        for match in pattern.finditer(text):
            if not (found := match[2].strip("\"'")).startswith("$"):
                user, _, password = found.partition(":")
                yield from (found, password, user if len(user) >= 12 else "")  # It may be a token.


def _in_script(script: str) -> Iterator[str]:
    """Yields the values that a script gives to variables and to the flags of credentials."""
    yield from _in_text(script)
    for name, value in re.findall(
        rf"(?<![-\w])(--?[-\w]{{1,40}} +|[-\w]{{1,60}}=)(?!-)(?={_VALUE})", script
    ):
        is_variable, value = name.isupper() and name[0] != "-", value.strip("\"'")
        is_hidden = value_of(name[:-1], value) == WITHHELD if is_variable else _is_secret(name)
        if is_hidden and "$" not in value[:1]:
            yield value
