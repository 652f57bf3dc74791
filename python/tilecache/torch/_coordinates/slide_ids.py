"""Finds the slides that the cells of a table name, by path or by id."""

import os
import re
from collections.abc import Hashable, Iterable
from contextlib import suppress

from ..._cohort.cohort import as_list
from ..._cohort.matching import parse_integer_id, slide_names
from ..._common.paths import PathLike, absolute, expand_listings, find_slides
from ..._common.urls import Url, normalise, redact, safe_repr
from ..._errors import InvalidArgumentError, NotFoundError, UnsupportedFormatError

_EXTENSION = re.compile(r"(?i)\.(?!ome$)[a-z][a-z0-9]{1,6}$")


class _NameIndex:
    """Finds a slide's path by any of the slide's names."""

    def __init__(self, paths: list[str]) -> None:
        #: Maps a name to the paths that have it, each with a rank: 0 is the most exact match.
        self._slides: dict[Hashable, dict[str, int]] = {}
        for path in paths:
            for rank, name in enumerate(slide_names(path)):
                self._slides.setdefault(name, {}).setdefault(path, rank)

    def find(self, name: str) -> str | None:
        found = self._slides.get(name) or self._slides.get(parse_integer_id(name))
        if not found:
            return None
        best = [path for path, rank in found.items() if rank == min(found.values())]
        if len(best) > 1:
            raise InvalidArgumentError(
                f"{safe_repr(name)} could be {best[0]!r} or {best[1]!r}: write its path, or pass "
                "slides="
            )
        return best[0]


class SlideResolver:
    """Resolves the cells of one table. Ids are sought in `slides`, or under the table's folder."""

    def __init__(self, table: str, slides: PathLike | Iterable[PathLike] | None) -> None:
        folder = os.path.dirname(absolute(redact(table)))
        self._folder = normalise(folder)
        self._given = None
        if slides is not None:
            self._given = _NameIndex(list(map(absolute, expand_listings(as_list(slides)))))
        self._by_folder: dict[str, _NameIndex] = {}
        #: Maps a slide to the first cell that matched it by name, though its path does not exist.
        self._moved: dict[str, str] = {}

    def _relative_to_table(self, name: str) -> str:
        if not isinstance(self._folder, Url) or os.path.isabs(name):
            return absolute(os.path.join(self._folder, os.path.expanduser(name)))
        scheme, _, rest = self._folder.partition("://")
        return Url(f"{scheme}://{os.path.normpath(os.path.join(rest, name))}")

    def _by_id(self, path: str) -> str | None:
        folder, name = os.path.split(path)
        if folder not in self._by_folder:
            found = []
            # A web server cannot be listed.
            with suppress(NotFoundError, UnsupportedFormatError):
                found = find_slides(folder)
            self._by_folder[folder] = _NameIndex(found)
        return self._by_folder[folder].find(name)

    def _find_among_given(self, given: _NameIndex, cell: str) -> str:
        local_path, (folder, name) = self._relative_to_table(cell), os.path.split(cell)
        found = given.find(local_path) or given.find(os.path.normpath(cell)) or given.find(name)
        # A table from another machine has paths that do not exist here. Those match by file name.
        exists = folder and os.path.exists(local_path)
        if not found or (exists and os.path.realpath(found) != os.path.realpath(local_path)):
            raise NotFoundError(f"there is no slide {safe_repr(cell)} among the given slides")
        if folder and not exists:
            other = self._moved.setdefault(found, cell)
            if os.path.normpath(os.path.dirname(other)) != os.path.normpath(folder):
                raise InvalidArgumentError(
                    f"{safe_repr(other)} and {safe_repr(cell)} would both be {found!r}"
                )
        return found

    def path(self, cell: str) -> str:
        cell = normalise(cell)
        if isinstance(cell, Url):
            return cell
        spellings = [cell, cell.replace("\\", "/")]
        if self._given:
            return self._find_among_given(self._given, spellings[1])
        paths = [self._relative_to_table(spelling) for spelling in spellings]
        if isinstance(paths[1], Url):
            # A cell that ends in a short file extension is a path. Any other may be an id.
            return (None if _EXTENSION.search(cell) else self._by_id(paths[1])) or paths[1]
        found = next(filter(os.path.isfile, paths), None) or (cell and self._by_id(paths[1]))
        if not found:
            raise NotFoundError(
                f"there is no slide {safe_repr(cell)} (from {self._folder!r}): if the slides are "
                "elsewhere, pass their folder as slides="
            )
        return found
