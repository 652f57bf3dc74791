"""URLs, which stand wherever a path does. The library checks them; this only names them."""

import os
import re
import reprlib
from collections.abc import Mapping
from urllib.parse import unquote_to_bytes

_REMOTE = re.compile(r"(?i)(s3|gs|az|https?)://?(.*)", re.DOTALL)
_FILE = re.compile(r"(?i)file:(?://(?:localhost)?)?(/.*)", re.DOTALL)


class Url(str):
    """Its query may be a signature, so its `repr`, which messages use, leaves that out."""

    __slots__ = ()

    def __repr__(self) -> str:
        return repr(without_secrets(self))


def spelled(name: str) -> str:
    """A `Url` for what is on a server, and a path for a `file://` URL. A path stays as it is."""
    if found := _FILE.fullmatch(name):
        return os.fsdecode(unquote_to_bytes(os.fsencode(found[1])))
    if found := _REMOTE.fullmatch(name):
        return Url(f"{found[1].lower()}://{found[2]}")
    return name


def without_secrets(name: str) -> str:
    """A path as it is, or a URL without its query and its user, however it is spelled."""
    if ":/" not in name:
        return name
    plain, mark, query = re.sub(r"(?<=://)[^/?]*@", "", name).partition("?")
    # In a bucket's URL, a question mark may be part of a glob.
    is_query = ":/" in plain and ("=" in query or re.search("(?i)https?:/", plain))
    return plain if is_query else plain + mark + query


def with_public_keys(by_path: Mapping[str, str]) -> dict[str, str]:
    """The same with no query in a key. URLs that differ only in theirs are numbered."""
    public: dict[str, str] = {}
    counts: dict[str, int] = {}
    for path, value in by_path.items():
        name = without_secrets(path)
        counts[name] = counts.get(name, 0) + 1
        public[name if counts[name] == 1 else f"{name} ({counts[name]})"] = value
    return public


class _Brief(reprlib.Repr):
    def repr_str(self, value: str, level: int) -> str:
        return super().repr_str(without_secrets(value), level)

    def repr_instance(self, value: object, level: int) -> str:
        if isinstance(value, str | os.PathLike):
            return self.repr_str(os.fsdecode(value), level)
        # Nothing is known of how it prints the URLs that it holds.
        may_hold_query = "?" in (text := repr(value)) or ":/" in text
        return f"a {type(value).__name__}" if may_hold_query else text[: self.maxother]


_BRIEF = _Brief()
_BRIEF.maxstring = 200
_BRIEF.maxother = 80


def shown(value: object) -> str:
    """A short `repr` of a caller's argument, for a message. Any text in it may be a signed URL."""
    return _BRIEF.repr(value)
