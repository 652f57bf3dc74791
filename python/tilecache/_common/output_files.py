"""Writes files that appear whole or not at all."""

import contextlib
import os
import re
import secrets
import tempfile
from collections.abc import Iterable, Iterator

from .arguments import bad_value
from .paths import PathLike, absolute, expand_user, is_path, is_url

_PARTIAL_NAME = re.compile(r"(?s)\.(.*)\.[0-9a-f]{8}\.partial")


def local_path(path: object, name: str) -> str:
    """The absolute form of a path that will be written. `name` is the argument's."""
    if not is_path(path) or is_url(path) or not os.fspath(path):
        raise bad_value(f"{name} must be a local path", path)
    return absolute(expand_user(path))


def make_folder(folder: PathLike) -> str:
    """Create a folder for output if it is missing, and check that it can be written."""
    path = local_path(folder, "the folder")
    if os.path.isfile(path):
        raise bad_value("pass a folder for the files", path)
    os.makedirs(path, exist_ok=True)
    tempfile.TemporaryFile(dir=path).close()
    return path


@contextlib.contextmanager
def replacing(path: str, keeps_existing: bool = False) -> Iterator[str]:
    """Yield a hidden path to write. Unless an error occurs, that file then replaces `path`.

    With `keeps_existing`, the file is dropped if `path` exists by then.
    """
    folder, name = os.path.split(path)
    partial = os.path.join(folder, f".{name}.{secrets.token_hex(4)}.partial")
    try:
        yield partial
        with open(partial, "rb+") as file:
            os.fsync(file.fileno())
        if not (keeps_existing and os.path.exists(path)):
            os.replace(partial, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(partial)


def remove_partials(folder: str, paths: Iterable[str]) -> None:
    """Remove what killed processes left of these files, all of which are in `folder`."""
    names = set(map(os.path.basename, paths))
    for found in filter(None, map(_PARTIAL_NAME.fullmatch, os.listdir(folder))):
        if found[1] in names:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(os.path.join(folder, found[0]))
