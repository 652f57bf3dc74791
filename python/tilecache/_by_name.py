"""Pairs slides with the labels and files that bear their names."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ._errors import InvalidArgumentError, NotFoundError
from ._find import absolute, find_files, in_home, is_path
from ._image import PathLike
from ._masks import ENDINGS
from ._slide import Slide
from ._url import Url, without_secrets

_SUFFIX = re.compile(r"(?i)[-_. ](masks?|annotations?|labels?|tissue|patches)$")


def _stem(name: str) -> str:
    return os.path.splitext(name.removesuffix(".gz"))[0].removesuffix(".ome")


def _names(slide: Slide) -> list[str]:
    """The most exact comes first. TCGA's files have an id after the dot."""
    plain = without_secrets(slide.path)
    name = os.path.basename(plain)
    return [slide.path, plain, name, _stem(name), name.partition(".")[0]]


def _finder(entries: Iterable[tuple[str, Any]], kind: str, missing: str) -> Callable[[Slide], Any]:
    table: dict[str, list[Any]] = {}
    for name, value in entries:
        table.setdefault(name, []).append(value)
    owners: dict[str, str] = {}

    def find(slide: Slide) -> Any:
        name = next((name for name in _names(slide) if name in table), None)
        if name is None:
            raise NotFoundError(f"{slide.path!r}: {missing}")
        if len(table[name]) > 1:
            raise InvalidArgumentError(
                f"{slide.path!r}: its {kind} could be any of {table[name]!r:.300}: name only one"
            )
        if (other := owners.setdefault(name, slide.path)) != slide.path:
            raise InvalidArgumentError(
                f"{other!r} and {slide.path!r} would share the {kind} of {name!r}: "
                "pass a mapping by their paths, or a function of the slide"
            )
        return table[name][0]

    return find


def in_mapping(mapping: Mapping[Any, Any], kind: str) -> Callable[[Slide], Any]:
    """Its keys are slides' paths, or their names with or without the extension."""
    entries = []
    for key, value in mapping.items():
        name = (
            os.fsdecode(key) if is_path(key) else key.path if isinstance(key, Slide) else str(key)
        )
        entries.append((absolute(name) if os.sep in name else name, value))
    return _finder(entries, kind, f"no key of the {kind}s is its path or its name: give it one")


def names_any(table: Any, slides: Iterable[Slide]) -> bool:
    """Whether it is a column, as of pandas, whose index names some of the slides."""
    if getattr(table, "ndim", 1) != 1 or not hasattr(table, "items"):
        return False
    keys = {os.path.basename(key) for key, _ in table.items() if isinstance(key, str)}
    return any(not keys.isdisjoint(_names(slide)) for slide in slides)


def _files_in(name: str) -> list[str]:
    if isinstance(name, Url):
        return find_files(name)
    pattern = os.path.join(glob.escape(name), "**") if os.path.isdir(name) else name
    return sorted(map(os.path.abspath, glob.glob(pattern, recursive=True)))


def in_folder(
    place: PathLike, slides: Iterable[Slide], kind: str, endings: tuple[str, ...] = ENDINGS
) -> Callable[[Slide], Any]:
    """Files in a folder or a glob have their slides' names, perhaps with `_mask` or the like."""
    name = in_home(place)
    own = {slide.path for slide in slides}
    entries = []
    for path in _files_in(name):
        if path.lower().endswith(endings) and path not in own:
            stem = _stem(os.path.basename(path))
            entries += [(each, path) for each in {stem, _SUFFIX.sub("", stem)}]
    if not entries:
        raise NotFoundError(f"there is no {kind} in {name!r}: no file ends in {', '.join(endings)}")
    return _finder(entries, kind, f"{name!r} has no {kind} of its name: add one, or pass a list")
