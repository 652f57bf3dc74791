"""Pairs slides with the labels and files that bear their names."""

import collections
import glob
import numbers
import os
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from ._arguments import is_missing
from ._errors import InvalidArgumentError, NotFoundError
from ._find import absolute, find_files, in_home, is_path
from ._image import PathLike
from ._masks import ENDINGS
from ._slide import Slide
from ._url import Url, shown, without_secrets

_SUFFIX = re.compile(r"(?i)[-_. ](masks?|annotations?|labels?|tissue|patches)$")
_MASK_WORD = re.compile(
    r"(?i)(?<![a-z])(mask|annotation|label|seg|segmentation|gt|truth)s?(?![a-z])"
)
_SEPARATOR = re.compile(r"[-_. ]")
# pandas writes the ids of a column that has gaps as 17.0.
_INTEGER = re.compile(r"([0-9]{1,200})(\.0*)?")
# Digits after a dot, as in a UID or in `S-1.2`, are part of the name.
_EXTENSION = re.compile(r"\.(?![0-9]*(\.|$))[^./]*$")
_AFTER_THE_NAME = re.compile(r"\.(?![0-9]+(\.|$)).*")


def _stems(name: str) -> list[str]:
    """`a.ome` and `a` for `a.ome.tif`."""
    stem = _EXTENSION.sub("", name.removesuffix(".gz"))
    return [stem, stem.removesuffix(".ome")]


def names_of(path: str) -> list[Hashable]:
    """All that a table may call a slide, the most exact first."""
    plain = without_secrets(path)
    name = os.path.basename(plain.rstrip("/"))
    # TCGA's files have an id after the first dot.
    stems = [*_stems(name), _AFTER_THE_NAME.sub("", name)]
    # A table that is read with integer ids has lost their leading zeros.
    ids = [int(stem) for stem in stems if stem.isascii() and stem.isdecimal()]
    # As in `tumour/a.svs`, from any folder above it.
    tails = [plain[slash.end() :] for slash in re.finditer("/(?=[^/]+/.)", plain)]
    paths = [each for whole in (plain, *tails) for each in (whole, *_stems(whole))]
    return [path, *paths, name, *stems, *ids]


def as_id(name: str) -> int | None:
    """17 for `17`, `017` and `17.0`."""
    found = _INTEGER.fullmatch(name)
    return int(found[1]) if found else None


def _names_of_key(key: Any) -> list[Hashable]:
    if isinstance(key, Slide):
        return [key.path]
    if isinstance(key, numbers.Real) and not isinstance(key, bool) and float(key).is_integer():
        return [int(key)]  # type: ignore[call-overload]
    name = (os.fsdecode(key) if is_path(key) else str(key)).strip()
    if os.sep in name:
        return [absolute(in_home(name)), os.path.normpath(name)]
    return [name, as_id(name)]


def _is_same(first: Any, second: Any) -> bool:
    if is_missing(first) or is_missing(second):
        return is_missing(first) and is_missing(second)
    return first is second or bool(np.array_equal(first, second))


class Lookup:
    """Finds each slide's value among entries, each of which has one or more names."""

    def __init__(
        self, entries: Iterable[tuple[Iterable[Hashable], Any]], kind: str, missing: str
    ) -> None:
        self._kind = kind
        self._missing = missing
        #: For each name, the number and the value of each entry that has it.
        self._entries: dict[Hashable, list[tuple[int, Any]]] = {}
        self._owners: dict[int, str] = {}
        for number, (names, value) in enumerate(entries):
            for name in set(names):
                self._entries.setdefault(name, []).append((number, value))

    def name(self, slide: Slide) -> Hashable | None:
        return next((name for name in names_of(slide.path) if name in self._entries), None)

    def __call__(self, slide: Slide) -> Any:
        if (name := self.name(slide)) is None:
            raise NotFoundError(f"{slide.path!r}: {self._missing}")
        (number, value), *repeats = self._entries[name]
        if not all(_is_same(value, other) for _, other in repeats):
            values = [value for _, value in self._entries[name]]
            raise InvalidArgumentError(
                f"{slide.path!r}: its {self._kind} could be any of {shown(values)}: name only one"
            )
        if (other := self._owners.setdefault(number, slide.path)) != slide.path:
            raise InvalidArgumentError(
                f"{other!r} and {slide.path!r} would share the {self._kind} of {shown(name)}: "
                "pass a mapping by their paths, or a function of the slide"
            )
        return value


def _is_xarray(table: Any) -> bool:
    return hasattr(table, "to_pandas") and hasattr(table, "coords")


def is_keyed(table: Any) -> bool:
    """Whether it has keys or an index, as a dict and the tables of pandas and xarray do."""
    return hasattr(table, "items") or _is_xarray(table)


def _rows(table: Any) -> list[tuple[Any, Any]]:
    if getattr(table, "ndim", 1) != 2:
        return list(table.items())
    # The items of a DataFrame are its columns. Numbers stay rows of targets.
    values = table.to_numpy()
    is_one_text = values.shape[1] == 1 and values.dtype.kind not in "biuf"
    return list(zip(table.index, values[:, 0] if is_one_text else values, strict=True))


def _lookup(rows: list[tuple[Any, Any]], kind: str) -> Lookup:
    entries = ((_names_of_key(key), value) for key, value in rows)
    return Lookup(entries, kind, f"no key of the {kind}s is its path or its name: give it one")


def _may_number_rows(table: Any, keys: list[Any]) -> bool:
    has_name = isinstance(table, Mapping) or getattr(getattr(table, "index", None), "name", None)
    return not has_name and all(isinstance(key, numbers.Integral) for key in keys)


def _numbers_rows(table: Any, keys: list[Any], slides: Collection[Slide]) -> bool:
    """Row numbers would pass for the ids of the slides that happen to be called 1, 2 and so on."""
    if not (_may_number_rows(table, keys) and 0 in keys):
        return False
    is_range_index = hasattr(getattr(table, "index", None), "step")
    return is_range_index or not any(0 in names_of(slide.path) for slide in slides)


def _as_pandas(table: Any) -> Any:
    return table.to_pandas() if _is_xarray(table) else table


def in_table(table: Any, slides: Collection[Slide], kind: str) -> Callable[[Slide], Any]:
    """The keys are slides' paths, or their names with or without the extension."""
    table = _as_pandas(table)
    rows = _rows(table)
    keys = [key for key, _ in rows]
    lookup = _lookup(rows, kind)
    if not slides:
        return lookup
    if _numbers_rows(table, keys, slides):
        fault = "their keys look like row numbers"
    elif all(lookup.name(slide) is None for slide in slides):
        fault = f"no key names {next(iter(slides)).path!r}"
    else:
        return lookup
    raise InvalidArgumentError(
        f"the {kind}s go by name, and {fault}: the keys start with {shown(keys[:3])}. Index them "
        "by the slides' names, as with `set_index`, or pass a dict, or a list in the slides' order"
    )


def has_a_row_for_each(table: Any, slides: Collection[Slide]) -> bool:
    """Whether it is a table whose keys are just these slides' names."""
    if not is_keyed(table) or len(table) != len(slides):
        return False
    table = _as_pandas(table)
    rows = _rows(table)
    names = set(map(_lookup(rows, "value").name, slides)) - {None}
    return len(names) == len(slides) and not _may_number_rows(table, [key for key, _ in rows])


def _files_in(name: str) -> list[str]:
    if isinstance(name, Url):
        return find_files(name)
    pattern = os.path.join(glob.escape(name), "**") if os.path.isdir(name) else name
    return sorted(map(absolute, glob.glob(pattern, recursive=True)))


def in_folder(
    place: PathLike, slides: Iterable[Slide], kind: str, endings: tuple[str, ...] = ENDINGS
) -> Callable[[Slide], Any]:
    """Files in a folder or a glob have their slides' names, perhaps with `_mask` or the like."""
    name = in_home(place)
    own = {slide.path for slide in slides}
    entries = []
    for path in _files_in(name):
        if path.lower().endswith(endings) and path not in own:
            stems = _stems(os.path.basename(path))
            entries.append(([*stems, *(_SUFFIX.sub("", stem) for stem in stems)], path))
    if not entries:
        raise NotFoundError(
            f"there is no {kind} in {shown(name)}: no file ends in {', '.join(endings)}"
        )
    return Lookup(
        entries, kind, f"{shown(name)} has no {kind} of its name: add one, or pass a list"
    )


def may_be_masks(paths: Collection[str]) -> list[str]:
    """The TIFFs whose paths have a word such as `mask`, or whose names start as another's does."""
    plain = {path: without_secrets(path) for path in paths}
    stems = {path: _stems(os.path.basename(plain[path]))[-1] for path in paths}
    counts = collections.Counter(stems.values())
    # The folder that all share says nothing of any one.
    shared = len(os.path.dirname(os.path.commonprefix(list(plain.values()))))

    def is_suspect(path: str) -> bool:
        stem = stems[path]
        starts = (stem[: found.start()] for found in _SEPARATOR.finditer(stem))
        has_partner = counts[stem] > 1 or any(counts[start] for start in starts)
        return has_partner or bool(_MASK_WORD.search(plain[path][shared:]))

    tiffs = (path for path in paths if plain[path].lower().endswith((".tif", ".tiff")))
    return list(filter(is_suspect, tiffs))
