"""Keeps the secrets of presigned URLs out of messages."""

import os
import re
import reprlib
from collections.abc import Mapping
from urllib.parse import unquote_to_bytes

_REMOTE = re.compile(r"(?i)(s3|gs|az|https?)://?(.*)", re.DOTALL)
_FILE = re.compile(r"(?i)file:(?://(?:localhost)?)?(/.*)", re.DOTALL)


class Url(str):
    """A URL whose `repr`, which messages use, omits the query: that may be a signature."""

    __slots__ = ()

    def __repr__(self) -> str:
        return repr(redact(self))


def normalise(name: str) -> str:
    """Turn a remote URL into a `Url`, and a `file://` URL into a path. A path is unchanged."""
    if found := _FILE.fullmatch(name):
        return os.fsdecode(unquote_to_bytes(os.fsencode(found[1])))
    if found := _REMOTE.fullmatch(name):
        return Url(f"{found[1].lower()}://{found[2]}")
    return name


def redact(name: str) -> str:
    """Remove the query and the user information from a URL, even a malformed one."""
    if ":/" not in name:
        return name
    plain, mark, query = re.sub(r"(?<=://)[^/?]*@", "", name).partition("?")
    # In a bucket's URL, a question mark may be part of a glob.
    is_query = ":/" in plain and ("=" in query or re.search("(?i)https?:/", plain))
    return plain if is_query else plain + mark + query


def redact_keys(by_path: Mapping[str, str]) -> dict[str, str]:
    """Redact each key. Keys that then collide get a number, as in "a.svs (2)"."""
    public: dict[str, str] = {}
    counts: dict[str, int] = {}
    for path, value in by_path.items():
        name = redact(path)
        counts[name] = counts.get(name, 0) + 1
        public[name if counts[name] == 1 else f"{name} ({counts[name]})"] = value
    return public


class _RedactingRepr(reprlib.Repr):
    def repr_str(self, value: str, level: int) -> str:
        return super().repr_str(redact(value), level)

    def repr_instance(self, value: object, level: int) -> str:
        if isinstance(value, str | os.PathLike):
            return self.repr_str(os.fsdecode(value), level)
        # An arbitrary object's `repr` may hold a URL in a form that cannot be redacted.
        may_hold_query = "?" in (text := repr(value)) or ":/" in text
        return f"a {type(value).__name__}" if may_hold_query else text[: self.maxother]


_REPR = _RedactingRepr()
_REPR.maxstring = 200
_REPR.maxother = 80


def safe_repr(value: object) -> str:
    """A short `repr` of a user's argument, for a message, with any URL in it redacted."""
    return _REPR.repr(value)
