"""URLs, which stand wherever a path does. The library checks them; this only names them."""

import os
import re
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
    """A path as it is, or a URL without its query and its user."""
    if "://" not in name:
        return name
    name = re.sub(r"(?<=://)[^/]*@", "", name)
    plain, _, query = name.partition("?")
    # In a bucket's URL, a question mark may be part of a glob.
    return plain if "=" in query or plain.lower().startswith("http") else name
