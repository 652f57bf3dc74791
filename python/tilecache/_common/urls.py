"""Recognises URLs, and keeps the secrets of presigned ones out of messages."""

import contextlib
import ctypes
import os
import reprlib
from collections.abc import Mapping

from .._errors import InvalidArgumentError
from .._native import Bytes, call, lib


class Url(str):
    """A URL whose `repr`, which messages use, omits the query: that may be a signature."""

    __slots__ = ()

    def __repr__(self) -> str:
        return repr(redact(self))


def normalise(name: str) -> str:
    """Turn a remote URL into a `Url`, and a `file://` URL into a path. A path is unchanged."""
    # Most names cannot be URLs, and need no call. `C:/a.svs` is a path in a table from Windows.
    if ":/" not in name or name[1:3] == ":/":
        return name
    # A malformed URL is reported when it is opened. Until then, it may hold secrets.
    if "\0" not in name:
        with contextlib.suppress(InvalidArgumentError):
            is_url = ctypes.c_bool()
            arguments = os.fsencode(name), ctypes.byref(is_url)
            found = os.fsdecode(call(Bytes, lib.tilecache_path_normalise, *arguments).take())
            return Url(found) if is_url else found
    return Url(name)


def redact(name: str) -> str:
    """Remove the query and the user information from a URL, even a malformed one."""
    if ":/" not in name:
        return name
    text = name.replace("\0", "\\0").encode(errors="surrogatepass")
    return call(Bytes, lib.tilecache_path_redact, text).take().decode(errors="surrogatepass")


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
