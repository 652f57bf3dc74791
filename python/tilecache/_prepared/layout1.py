"""Finds the entries of layout 1. They have no checksums, and are neither written nor evicted."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from .entry import key_of, read_fields
from .source_files import Stamp, Stamps, digest, files_among, with_companions

# After a folder's path, this stands for the names in it.
_LISTING = "/*"


class Layout1:
    """`texts` are those of the transforms."""

    def __init__(self, store: Path, recipe: str, texts: Iterable[str], stamps: Stamps) -> None:
        self._folder = store.with_name("prepared-1")
        self._recipe = recipe
        self._stamps = stamps
        files = files_among(texts) if self._folder.is_dir() else []
        self._real_paths = set(map(os.path.realpath, files))
        self._named = [[*own, path] for path in with_companions(files) if (own := stamps.of(path))]

    def find(self, item: str) -> Path | None:
        """Only an entry knows its files. If they have changed, their stamps give the next key."""
        key = key_of(self._recipe, item)
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            while True:
                fields = read_fields(self._folder / key)
                sources = {path: self._stamp(path) for path in fields["sources"]}
                # The files that the transforms name count, but for those that they write.
                written = sorted(self._real_paths.intersection(fields["named"][1:]))
                named = [digest([own for own in self._named if own[0] not in written]), *written]
                if (sources, named) == (fields["sources"], fields["named"]):
                    return self._folder / key
                key = key_of(key, sources, named)
        return None

    def _stamp(self, path: str) -> Stamp:
        if not path.endswith(_LISTING):
            return self._stamps.of(path)
        with contextlib.suppress(OSError):
            folder = path.removesuffix(_LISTING)
            return [os.path.realpath(folder), digest(sorted(os.listdir(folder)))]
        return None
