"""Matches slides to their labels and files by name."""

import collections
import numbers
import os
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from .._common.arguments import is_missing
from .._common.paths import PathLike, absolute, expand_user, find_files, is_path, is_url, outer_path
from .._common.urls import redact, safe_repr
from .._errors import InvalidArgumentError, NotFoundError
from .._reading.slide import Slide

_SUFFIX = re.compile(r"(?i)[-_. ](masks?|annotations?|labels?|tissue|patches)$")
_MASK_WORD = re.compile(
    r"(?i)(?<![a-z])(mask|annotation|label|seg|segmentation|gt|truth)s?(?![a-z])"
)
_SEPARATOR = re.compile(r"[-_. ]")
# pandas turns the id 17 into 17.0 if its column has missing values.
_INTEGER = re.compile(r"([0-9]{1,200})(\.0*)?")
# Digits after a dot, as in a UID or in `S-1.2`, are part of the name.
_EXTENSION = re.compile(r"\.(?![0-9]*(\.|$))[^./]*$")
_FROM_FIRST_DOT = re.compile(r"\.(?![0-9]+(\.|$)).*")


def stems_of(name: str) -> list[str]:
    """A file name without its extension, and also without `.ome`: `a.ome` and `a`."""
    stem = _EXTENSION.sub("", name.removesuffix(".gz"))
    return [stem, stem.removesuffix(".ome")]


def slide_names(path: str) -> list[Hashable]:
    """Every key by which a table may refer to a slide, the most specific first."""
    plain = redact(path)
    name = os.path.basename(plain.rstrip("/"))
    # TCGA file names have a UUID after the first dot.
    stems = [*stems_of(name), _FROM_FIRST_DOT.sub("", name)]
    # A table that is read with integer ids has lost their leading zeros.
    ids = [int(stem) for stem in stems if stem.isascii() and stem.isdecimal()]
    # Relative paths, such as `tumour/a.svs`, from each folder above the slide.
    tails = [plain[slash.end() :] for slash in re.finditer("/(?=[^/]+/.)", plain)]
    paths = [each for whole in (plain, *tails) for each in (whole, *stems_of(whole))]
    return [path, *paths, name, *stems, *ids]


def parse_integer_id(name: str) -> int | None:
    """Parse `17`, `017` or `17.0` as 17. Returns None for any other kind of name."""
    found = _INTEGER.fullmatch(name)
    return int(found[1]) if found else None


def _key_names(key: object) -> list[Hashable]:
    if isinstance(key, Slide):
        return [key.path]
    if isinstance(key, numbers.Real) and not isinstance(key, bool) and float(key).is_integer():
        return [int(key)]  # type: ignore[call-overload]
    name = (os.fsdecode(key) if is_path(key) else str(key)).strip()
    if os.sep in name:
        return [absolute(expand_user(name)), os.path.normpath(name)]
    return [name, parse_integer_id(name)]


def _is_same(first: Any, second: Any) -> bool:
    if is_missing(first) or is_missing(second):
        return is_missing(first) and is_missing(second)
    return first is second or bool(np.array_equal(first, second))


class NameLookup:
    """Looks a slide up among (names, value) entries, and rejects an ambiguous match."""

    def __init__(
        self, entries: Iterable[tuple[Iterable[Hashable], Any]], kind: str, missing: str
    ) -> None:
        self._kind = kind
        self._missing = missing
        #: Maps a name to the (entry number, value) of each entry with that name.
        self._entries: dict[Hashable, list[tuple[int, Any]]] = {}
        #: Maps an entry number to the path of the slide that matched it.
        self._owners: dict[int, str] = {}
        for number, (names, value) in enumerate(entries):
            for name in set(names):
                self._entries.setdefault(name, []).append((number, value))

    def name(self, slide: Slide) -> Hashable | None:
        return next((name for name in slide_names(slide.path) if name in self._entries), None)

    def __call__(self, slide: Slide) -> Any:
        if (name := self.name(slide)) is None:
            raise NotFoundError(f"{slide.path!r}: {self._missing}")
        (number, value), *repeats = self._entries[name]
        if not all(_is_same(value, other) for _, other in repeats):
            values = [value for _, value in self._entries[name]]
            raise InvalidArgumentError(
                f"{slide.path!r}: its {self._kind} could be any of {safe_repr(values)}: "
                "name only one"
            )
        if (other := self._owners.setdefault(number, slide.path)) != slide.path:
            raise InvalidArgumentError(
                f"{other!r} and {slide.path!r} would share the {self._kind} of {safe_repr(name)}: "
                "pass a mapping by their paths, or a function of the slide"
            )
        return value


def _is_xarray(table: object) -> bool:
    return hasattr(table, "to_pandas") and hasattr(table, "coords")


def is_keyed(table: object) -> bool:
    """Whether `table` has keys or an index, like a dict or a pandas or xarray object."""
    return hasattr(table, "items") or _is_xarray(table)


def _rows(table: Any) -> list[tuple[Any, Any]]:
    if getattr(table, "ndim", 1) != 2:
        return list(table.items())
    # `DataFrame.items` yields columns, not rows. A numeric row stays a vector of targets.
    values = table.to_numpy()
    is_one_text = values.shape[1] == 1 and values.dtype.kind not in "biuf"
    return list(zip(table.index, values[:, 0] if is_one_text else values, strict=True))


def _row_lookup(rows: list[tuple[Any, Any]], kind: str) -> NameLookup:
    entries = ((_key_names(key), value) for key, value in rows)
    return NameLookup(entries, kind, f"no key of the {kind}s is its path or its name: give it one")


def _has_unnamed_integer_keys(table: Any, keys: list[Any]) -> bool:
    has_name = isinstance(table, Mapping) or getattr(getattr(table, "index", None), "name", None)
    return not has_name and all(isinstance(key, numbers.Integral) for key in keys)


def _keys_are_row_numbers(table: Any, keys: list[Any], slides: Collection[Slide]) -> bool:
    """Detect a default index, which would wrongly match slides that are called 1, 2 and so on."""
    if not (_has_unnamed_integer_keys(table, keys) and 0 in keys):
        return False
    is_range_index = hasattr(getattr(table, "index", None), "step")
    return is_range_index or not any(0 in slide_names(slide.path) for slide in slides)


def _as_pandas(table: Any) -> Any:
    return table.to_pandas() if _is_xarray(table) else table


def table_lookup(table: Any, slides: Collection[Slide], kind: str) -> Callable[[Slide], Any]:
    """Match slides to a table whose keys are paths, or names with or without the extension."""
    table = _as_pandas(table)
    rows = _rows(table)
    keys = [key for key, _ in rows]
    lookup = _row_lookup(rows, kind)
    if not slides:
        return lookup
    if _keys_are_row_numbers(table, keys, slides):
        fault = "their keys look like row numbers"
    elif all(lookup.name(slide) is None for slide in slides):
        fault = f"no key names {next(iter(slides)).path!r}"
    else:
        return lookup
    raise InvalidArgumentError(
        f"the {kind}s go by name, and {fault}: the keys start with {safe_repr(keys[:3])}. "
        "Index them by the slides' names, as with `set_index`, or pass a dict, or a list in the "
        "slides' order"
    )


def is_indexed_by_slide(table: Any, slides: Collection[Slide]) -> bool:
    """Whether `table` has exactly one key for each slide, which is that slide's name."""
    if not is_keyed(table) or len(table) != len(slides):
        return False
    table = _as_pandas(table)
    rows = _rows(table)
    names = set(map(_row_lookup(rows, "value").name, slides)) - {None}
    keys = [key for key, _ in rows]
    return len(names) == len(slides) and not _has_unnamed_integer_keys(table, keys)


def _files_in(place: str) -> list[str]:
    found = find_files(place)
    if is_url(place) or "**" in place or os.path.isdir(place):
        return found
    # The library also searches the folders that a glob matches. `masks/*` must omit `masks/old/`.
    return [path for path in found if len(PurePath(path).parts) == len(PurePath(place).parts)]


def listed_files(
    place: PathLike, slides: Iterable[Slide], kind: str, endings: tuple[str, ...]
) -> list[str]:
    """The files in a folder or a glob that have one of the `endings`, and are not the slides."""
    name, own = expand_user(place), {slide.path for slide in slides}
    paths = (path for path in map(absolute, _files_in(name)) if path not in own)
    if found := [path for path in paths if outer_path(path).lower().endswith(endings)]:
        return found
    raise NotFoundError(
        f"there is no {kind} in {safe_repr(name)}: no file ends in {', '.join(endings)}"
    )


def folder_lookup(place: PathLike, paths: list[str], kind: str) -> Callable[[Slide], Any]:
    """Match slides to the `paths` in `place` of the same name, or with a suffix such as `_mask`."""
    entries = []
    for path in paths:
        stems = stems_of(os.path.basename(outer_path(path)))
        entries.append(([*stems, *(_SUFFIX.sub("", stem) for stem in stems)], path))
    missing = f"{safe_repr(expand_user(place))} has no {kind} of its name: add one, or pass a list"
    return NameLookup(entries, kind, missing)


def suspected_masks(paths: Collection[str]) -> list[str]:
    """The TIFFs with a word such as `mask` in their path, or named after another file."""
    plain = {path: redact(path) for path in paths}
    stems = {path: stems_of(os.path.basename(plain[path]))[-1] for path in paths}
    counts = collections.Counter(stems.values())
    # Ignore the parent folder that all paths share: a word there singles out none of them.
    shared = len(os.path.dirname(os.path.commonprefix(list(plain.values()))))

    def is_suspect(path: str) -> bool:
        stem = stems[path]
        starts = (stem[: found.start()] for found in _SEPARATOR.finditer(stem))
        has_partner = counts[stem] > 1 or any(counts[start] for start in starts)
        return has_partner or bool(_MASK_WORD.search(plain[path][shared:]))

    tiffs = (path for path in paths if plain[path].lower().endswith((".tif", ".tiff")))
    return list(filter(is_suspect, tiffs))
