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


def _is_same(first: str, second: str) -> bool:
    return os.path.realpath(first) == os.path.realpath(second)


class _Index:
    """Slides by all their names."""

    def __init__(self, paths: list[str]) -> None:
        #: For each name, the slides that have it, each with how exact a name it is for that slide.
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


class SlideIds:
    """Ids are looked up in `slides`, or else in the folder of the `table` and below it."""

    def __init__(self, table: str, slides: PathLike | Iterable[PathLike] | None) -> None:
        folder = os.path.dirname(absolute(redact(table)))
        self._folder = normalise(folder)
        self._given = (
            None
            if slides is None
            else _Index(list(map(absolute, expand_listings(as_list(slides)))))
        )
        self._by_folder: dict[str, _Index] = {}
        #: For each slide that a path to no file stands for, that path.
        self._moved: dict[str, str] = {}

    def _beside(self, name: str) -> str:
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
            self._by_folder[folder] = _Index(found)
        return self._by_folder[folder].find(name)

    def _among(self, given: _Index, cell: str) -> str:
        beside, (folder, name) = self._beside(cell), os.path.split(cell)
        found = given.find(beside) or given.find(os.path.normpath(cell)) or given.find(name)
        # A table from another machine has paths that lead nowhere here, so only their names count.
        is_another = found and folder and os.path.exists(beside) and not _is_same(found, beside)
        if not found or is_another:
            raise NotFoundError(f"there is no slide {safe_repr(cell)} among the given slides")
        if folder and not os.path.exists(beside):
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
            return self._among(self._given, spellings[1])
        paths = [self._beside(spelling) for spelling in spellings]
        if isinstance(paths[1], Url):
            # An id has no extension, or else goes on after a dot with more than a few letters.
            return (None if _EXTENSION.search(cell) else self._by_id(paths[1])) or paths[1]
        found = next(filter(os.path.isfile, paths), None) or (cell and self._by_id(paths[1]))
        if not found:
            raise NotFoundError(
                f"there is no slide {safe_repr(cell)} (from {self._folder!r}): if the slides are "
                "elsewhere, pass their folder as slides="
            )
        return found
