"""The slides that a dataset is given, what goes with each, and those that are left out."""

import collections
import os
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import closing
from typing import Any, TypeVar

import numpy as np

from . import _by_name, _masks, _places, _tissue
from ._annotations import Classes
from ._arguments import is_missing
from ._cache import Cache, default_cache
from ._errors import (
    OUTAGES,
    InvalidArgumentError,
    NotFoundError,
    TileCacheError,
    UnsupportedFormatError,
)
from ._find import absolute, expand, is_listing, is_path, is_url
from ._image import PathLike
from ._places import Placing
from ._pool import thread_pool
from ._progress import Progress
from ._slide import Slide
from ._tissue import Tissue
from ._url import shown, with_public_keys
from ._warn import first_few, warn

Source = Slide | PathLike
Sources = Source | Iterable[Source]
T = TypeVar("T")

_FATAL = (*OUTAGES, InvalidArgumentError)
_MOST_THREADS = 16
_MOST_ENLARGED = 4


def _is_source(given: object) -> bool:
    return isinstance(given, Slide) or is_path(given)


def listed(sources: Any) -> list[Any]:
    return [sources] if _is_source(sources) else list(sources)


def one_each(values: list[T], count: int, name: str) -> list[T]:
    if len(values) != count:
        raise InvalidArgumentError(f"there are {count} slides, but {len(values)} {name}")
    return values


def _is_one_mask(given: Any) -> bool:
    is_array = hasattr(given, "__array__") or hasattr(given, "__array_interface__")
    is_one = is_path(given) or not isinstance(given, Iterable)
    return is_one or (is_array and np.asarray(given).dtype.kind in "biuf")


def check_exists(given: Any) -> None:
    """Fails for a local file or folder that is not there, before any slide is opened."""
    is_local = is_path(given) and not is_url(given)
    if is_local and not is_listing(given) and not os.path.exists(absolute(given)):
        raise NotFoundError(f"{absolute(given)!r}: no such file or folder")


class Cohort:
    """Slides are numbered by their place among all that were given, left out or not.

    `skip_bad` is None for a caller that has no such option.
    """

    def __init__(
        self,
        sources: Sources,
        cache: Cache | None,
        default_mpp: float | None = None,
        skip_bad: bool | None = None,
    ) -> None:
        if default_mpp is not None:
            _places.check_mpp(default_mpp, "default_mpp")
        self._skip_bad = skip_bad
        given = listed(sources)
        self._sources = expand(given)
        self._damage: list[str] = []
        self._coarse: list[str] = []
        self._skipped: dict[str, str] = {}
        self.slides: dict[int, Slide] = {}
        opened = self._open(cache)
        if default_mpp is not None:
            lacking = {source: slide for source, slide in opened.items() if slide.mpp is None}
            opened |= {source: slide._with_mpp(default_mpp) for source, slide in lacking.items()}
        self.slides = {at: opened[each] for at, each in enumerate(self._sources) if each in opened}
        named = set(given)
        self._found = [at for at, each in enumerate(self._sources) if each not in named]
        self._refuse_masks()

    @property
    def skipped(self) -> dict[str, str]:
        """Why each slide is left out, by its path."""
        return with_public_keys(self._skipped)

    def _refuse_masks(self) -> None:
        """Catches the masks in a folder that `find_slides` cannot tell by their names alone."""
        found = {self.slides[at].path: at for at in self._found if at in self.slides}
        suspects = {found[path] for path in _by_name.may_be_masks(found)}

        def check(at: int) -> None:
            if at in suspects and _masks.holds_labels(self.slides[at]):
                raise UnsupportedFormatError(
                    f"{self.slides[at].path!r} looks like a mask, by its path and its pixels. If "
                    "it is a slide, pass its path in a list"
                )

        if suspects:
            self.in_parallel("telling masks from slides", check)

    def _open(self, cache: Cache | None) -> dict[Source, Slide]:
        """A path that repeats is opened once."""
        for source in self._sources:
            if not _is_source(source):
                raise InvalidArgumentError(
                    "slides must be a folder, a glob, paths or slides from tilecache.open, "
                    f"not {shown(source)}"
                )
        distinct = dict.fromkeys(self._sources)
        opened: dict[Source, Slide] = {each: each for each in distinct if isinstance(each, Slide)}
        paths = [each for each in distinct if not isinstance(each, Slide)]
        with closing((cache or default_cache())._open_each(paths)) as results:
            for path, result in zip(paths, results, strict=True):
                if isinstance(result, Slide):
                    opened[path] = result
                elif isinstance(result, OUTAGES):
                    raise result
                else:
                    self._skip(absolute(path), result)
        return opened

    def _skip(self, path: str, error: TileCacheError) -> None:
        if self._skip_bad is None:
            raise error
        if not self._skip_bad:
            raise type(error)(f"{error}. To leave such slides out, pass skip_bad=True") from None
        self._skipped[path] = str(error)

    def each(
        self, work: Callable[[int], T], fatal: tuple[type[Exception], ...] = _FATAL
    ) -> dict[int, T]:
        """The result of `work` for each slide's number. A slide whose work fails is left out."""
        results = {}
        for at in list(self.slides):
            try:
                results[at] = work(at)
            except fatal:
                raise
            except TileCacheError as error:
                self._skip(self.slides.pop(at).path, error)
        return results

    def in_parallel(
        self, action: str, work: Callable[[int], T], key: Callable[[int], Any] = int
    ) -> dict[int, T]:
        """Slides with the same `key` share one result."""
        threads = min(_MOST_THREADS, 2 * len(os.sched_getaffinity(0)))
        if any(is_url(slide.path) for slide in self.slides.values()):
            threads = _MOST_THREADS
        tasks = {key(at): at for at in self.slides}
        places = {at: place for place, at in enumerate(self.slides, 1)}
        with thread_pool(threads, "tilecache-slides") as pool:
            futures = {name: pool.submit(work, at) for name, at in tasks.items()}
            with Progress(action, len(places)) as progress:

                def result(at: int) -> T:
                    future = futures[key(at)]
                    future.exception()
                    progress.show(places[at])
                    return future.result()

                return self.each(result)

    def kept(self, values: Mapping[int, T]) -> list[T]:
        return [values[at] for at in self.slides]

    def values(self, given: Any, kind: str) -> dict[int, Any]:
        """Each slide's value, from a table by name, a function of the slide, or a list."""
        if _by_name.is_keyed(given):
            given = _by_name.in_table(given, self.slides.values(), kind)
        if callable(given):
            return self.each(lambda at: given(self.slides[at]))
        if isinstance(given, Set):
            raise InvalidArgumentError(f"the {kind}s are a set, which has no order: pass a dict")
        values = np.asarray(given) if hasattr(given, "__array__") else given
        return dict(enumerate(one_each(list(values), len(self._sources), f"{kind}s")))

    def labels(self, given: Any) -> dict[int, Any]:
        """With `skip_bad`, a slide whose label is None, NaN or blank is left out."""
        is_one = isinstance(given, str | bytes) or getattr(given, "ndim", None) == 0
        is_one = is_one or not (isinstance(given, Iterable) or callable(given))
        labels = self.values([given] if is_one else given, "label")
        for at in list(self.slides) if self._skip_bad else ():
            if is_missing(labels[at]) or (isinstance(labels[at], str) and not labels[at].strip()):
                self._leave_out(at, f"its label is missing ({labels[at]!r})")
        return labels

    def _leave_out(self, at: int, reason: str) -> None:
        path = self.slides.pop(at).path
        self._skipped[path] = f"{path!r}: {reason}"

    def files(self, given: Any, kind: str, endings: tuple[str, ...]) -> dict[int, Any]:
        """As `values`, and also from a folder or a glob, or from one file or array."""
        if is_path(given) and is_listing(given):
            given = _by_name.in_folder(given, self.slides.values(), kind, endings)
        is_one = not (callable(given) or _by_name.is_keyed(given)) and _is_one_mask(given)
        found = self.values([given] if is_one else given, kind)

        def check(at: int) -> None:
            # An empty cell of a table is NaN. None may have a meaning of its own.
            is_scalar = not hasattr(found[at], "__len__") and found[at] is not None
            if is_scalar and is_missing(found[at]):
                raise NotFoundError(f"{self.slides[at].path!r}: its {kind} is missing")

        self.each(check)
        return found

    def masks(self, given: Any, classes: Classes | None) -> dict[int, Slide]:
        slides = dict(self.slides)
        sources = dict.fromkeys(slides, given)
        if not callable(given):
            sources = self.files(given, "mask", _masks.ENDINGS)

        def pair(at: int) -> tuple[Slide, Any]:
            return slides[at], sources[at] if is_path(sources[at]) else id(sources[at])

        def work(at: int) -> _masks.Opened:
            return _masks.Opened.of(sources[at], slides[at], classes)

        opened = self.in_parallel("opening masks", work, pair)
        distinct = {pair(at): each for at, each in opened.items()}
        alike = dict(zip(distinct, _masks.alike(list(distinct.values())), strict=True))
        return {at: alike[pair(at)] for at in opened}

    def suit(self, placing: Placing) -> None:
        """Leaves out the slides that lack the resolution, or that no batch could hold."""
        self.each(lambda at: placing.check(self.slides[at]), fatal=OUTAGES)
        self.keep_usual_kind()
        self._coarse = [
            f"{slide.path!r} has {slide.mpp:.4g} mpp"
            for slide in self.slides.values()
            if placing.downsample(slide) < 1 / _MOST_ENLARGED
        ]

    def keep_usual_kind(self) -> None:
        """With `skip_bad`, leaves out the slides with other channels or another type than most."""
        kinds = {at: (slide.channels, slide.dtype) for at, slide in self.slides.items()}
        counts = collections.Counter(kinds.values())
        if not self._skip_bad or len(counts) < 2:
            return
        # Masks that lie among the slides may outnumber them.
        usual = max(counts, key=lambda kind: (kind[0] > 1, counts[kind], kind[0] == 3))
        for at, (channels, dtype) in kinds.items():
            if (channels, dtype) != usual:
                path = self.slides.pop(at).path
                self._skipped[path] = (
                    f"{path!r} has {channels} channels of {dtype}, and the other slides have "
                    f"{usual[0]} of {usual[1]}"
                )

    def tissue_sources(self, given: Any) -> dict[int, Any]:
        """What stands for each slide's tissue."""
        if given is None or _places.is_otsu(given) or callable(given):
            return dict.fromkeys(self.slides, given)
        return self.files(given, "tissue mask", _masks.ENDINGS)

    def in_tissue(
        self, sources: dict[int, Any], finest: Placing, work: Callable[[Slide, Tissue | None], T]
    ) -> dict[int, T]:
        """What `work` makes of each slide and its tissue."""
        slides = dict(self.slides)

        def find(at: int) -> tuple[T, str]:
            tissue, damage = finest.tissue(sources[at], slides[at])
            return work(slides[at], tissue), damage

        has_tissue = any(source is not None for source in sources.values())
        found = self.in_parallel("finding tissue" if has_tissue else "placing patches", find)
        self._damage += [damage for _, damage in found.values() if damage]
        return {at: result for at, (result, _) in found.items()}

    def note_empty(self, empty: list[int], why: Callable[[Slide], str]) -> None:
        """Without `skip_bad`, the slides that give no patches keep their numbers."""
        leaves_out = self._skip_bad and len(empty) < len(self.slides)
        for at in empty:
            slide = self.slides.pop(at) if leaves_out else self.slides[at]
            self._skipped[slide.path] = f"{slide.path!r}: {why(slide)}"

    def report(self) -> None:
        """Gives one warning for all that was left out."""
        reasons = list(self._skipped.values())
        if reasons and not self.slides:
            raise InvalidArgumentError(f"none of the slides can be used: {first_few(reasons)}")
        parts = []
        if reasons:
            parts.append(
                f"{len(reasons)} of {len(self._sources)} slides are skipped, as `dataset.skipped` "
                f"tells: {first_few(reasons)}"
            )
        if self._damage:
            parts.append(
                f"in {len(self._damage)} slides {_tissue.DAMAGED}: {first_few(self._damage)}"
            )
        if self._coarse:
            parts.append(
                f"{len(self._coarse)} slides are enlarged over {_MOST_ENLARGED} times, into many "
                f"blurred patches: {first_few(self._coarse)}"
            )
        found = (self.slides[at] for at in self._found if at in self.slides)
        series = [slide for slide in found if slide.format == "dicom" and slide.image_count > 1]
        if series:
            parts.append(
                f"{len(series)} DICOM series hold further images, such as other scanned regions. "
                "To use those too, pass `tilecache.open(path, image=1)` and so on: "
                + first_few([f"{slide.path!r} has {slide.image_count}" for slide in series])
            )
        if parts:
            warn("\n".join(parts))
