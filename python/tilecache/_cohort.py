"""The slides that a dataset is given, what goes with each, and those that are left out."""

import collections
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from typing import Any, TypeVar

import numpy as np

from . import _by_name, _masks, _places, _tissue
from ._annotations import Classes
from ._cache import Cache, default_cache
from ._errors import DaemonError, InvalidArgumentError, TileCacheError, WaitTimeoutError
from ._find import absolute, expand, is_listing, is_path, is_url
from ._image import PathLike
from ._places import Placing
from ._pool import thread_pool
from ._progress import Progress
from ._slide import Slide
from ._tissue import Tissue
from ._warn import warn

Source = Slide | PathLike
Sources = Source | Iterable[Source]
T = TypeVar("T")

# These are the fault of no file.
_FATAL = (DaemonError, InvalidArgumentError, WaitTimeoutError)
_MOST_THREADS = 16
_SHOWN_REASONS = 3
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
        self._sources = expand(listed(sources))
        self._damage: list[str] = []
        self._coarse: list[str] = []
        self.skipped: dict[str, str] = {}
        self.slides: dict[int, Slide] = {}
        opened = self._open(cache)
        if default_mpp is not None:
            lacking = {source: slide for source, slide in opened.items() if slide.mpp is None}
            opened |= {source: slide._with_mpp(default_mpp) for source, slide in lacking.items()}
        self.slides = {at: opened[each] for at, each in enumerate(self._sources) if each in opened}

    def _open(self, cache: Cache | None) -> dict[Source, Slide]:
        """A path that repeats is opened once."""
        for source in self._sources:
            if not _is_source(source):
                raise InvalidArgumentError(
                    "slides must be a folder, a glob, paths or slides from tilecache.open, "
                    f"not {source!r:.80}"
                )
        distinct = dict.fromkeys(self._sources)
        opened: dict[Source, Slide] = {each: each for each in distinct if isinstance(each, Slide)}
        paths = [each for each in distinct if not isinstance(each, Slide)]
        with closing((cache or default_cache())._open_each(paths)) as results:
            for path, result in zip(paths, results, strict=True):
                if isinstance(result, Slide):
                    opened[path] = result
                elif isinstance(result, DaemonError):
                    raise result
                else:
                    self._skip(absolute(path), result)
        return opened

    def _skip(self, path: str, error: TileCacheError) -> None:
        if self._skip_bad is None:
            raise error
        if not self._skip_bad:
            raise type(error)(f"{error}. To leave such slides out, pass skip_bad=True") from None
        self.skipped[path] = str(error)

    def _each(
        self, work: Callable[[int], T], fatal: tuple[type[Exception], ...] = _FATAL
    ) -> dict[int, T]:
        """A slide whose work fails is left out."""
        results = {}
        for at in list(self.slides):
            try:
                results[at] = work(at)
            except fatal:
                raise
            except TileCacheError as error:
                self._skip(self.slides.pop(at).path, error)
        return results

    def _in_parallel(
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

                return self._each(result)

    def kept(self, values: Mapping[int, T]) -> list[T]:
        return [values[at] for at in self.slides]

    def _values(self, given: Any, kind: str) -> dict[int, Any]:
        """From a mapping by name, a function of the slide, or a list."""
        if isinstance(given, Mapping) or _by_name.names_any(given, self.slides.values()):
            given = _by_name.in_mapping(given, kind)
        if callable(given):
            return self._each(lambda at: given(self.slides[at]))
        values = np.asarray(given) if hasattr(given, "__array__") else given
        return dict(enumerate(one_each(list(values), len(self._sources), f"{kind}s")))

    def labels(self, given: Any) -> dict[int, Any]:
        is_one = isinstance(given, str | bytes) or getattr(given, "ndim", None) == 0
        is_one = is_one or not (isinstance(given, Iterable) or callable(given))
        return self._values([given] if is_one else given, "label")

    def _mask_sources(self, given: Any, kind: str) -> dict[int, Any]:
        if is_path(given) and is_listing(given):
            given = _by_name.in_folder(given, self.slides.values(), kind)
        return self._values([given] if not callable(given) and _is_one_mask(given) else given, kind)

    def masks(self, given: Any, classes: Classes | None) -> dict[int, Slide]:
        slides = dict(self.slides)
        sources = dict.fromkeys(slides, given)
        if not callable(given):
            sources = self._mask_sources(given, "mask")

        def pair(at: int) -> tuple[Slide, Any]:
            return slides[at], sources[at] if is_path(sources[at]) else id(sources[at])

        def work(at: int) -> _masks.Opened:
            return _masks.Opened.of(sources[at], slides[at], classes)

        opened = self._in_parallel("opening masks", work, pair)
        distinct = {pair(at): each for at, each in opened.items()}
        alike = dict(zip(distinct, _masks.alike(list(distinct.values())), strict=True))
        return {at: alike[pair(at)] for at in opened}

    def suit(self, placing: Placing) -> None:
        """Leaves out the slides that lack the resolution, or that no batch could hold."""
        self._each(lambda at: placing.check(self.slides[at]), fatal=())
        kinds = {at: (slide.channels, slide.dtype) for at, slide in self.slides.items()}
        counts = collections.Counter(kinds.values())
        if self._skip_bad and len(counts) > 1:
            self._keep_usual(kinds, counts)
        self._coarse = [
            f"{slide.path!r} has {slide.mpp:.4g} mpp"
            for slide in self.slides.values()
            if placing.downsample(slide) < 1 / _MOST_ENLARGED
        ]

    def _keep_usual(self, kinds: dict[int, Any], counts: Mapping[Any, int]) -> None:
        # Masks that lie among the slides may outnumber them.
        usual = max(counts, key=lambda kind: (kind[0] > 1, counts[kind], kind[0] == 3))
        for at, (channels, dtype) in kinds.items():
            if (channels, dtype) != usual:
                path = self.slides.pop(at).path
                self.skipped[path] = (
                    f"{path!r} has {channels} channels of {dtype}, and the other slides have "
                    f"{usual[0]} of {usual[1]}"
                )

    def in_tissue(
        self, given: Any, finest: Placing, work: Callable[[Slide, Tissue | None], T]
    ) -> dict[int, T]:
        """What `work` makes of each slide and its tissue."""
        _places.check_tissue(given)
        slides = dict(self.slides)
        is_for_all = given is None or _places.is_otsu(given) or callable(given)
        sources = dict.fromkeys(slides, given)
        if not is_for_all:
            sources = self._mask_sources(given, "tissue mask")

        def find(at: int) -> tuple[T, str]:
            tissue, damage = finest.tissue(sources[at], slides[at])
            return work(slides[at], tissue), damage

        found = self._in_parallel("placing patches" if given is None else "finding tissue", find)
        self._damage += [damage for _, damage in found.values() if damage]
        return {at: result for at, (result, _) in found.items()}

    def note_empty(self, empty: list[int], placing: Placing) -> None:
        """Without `skip_bad`, the slides that give no patches keep their numbers."""
        leaves_out = self._skip_bad and len(empty) < len(self.slides)
        for at in empty:
            slide = self.slides.pop(at) if leaves_out else self.slides[at]
            self.skipped[slide.path] = f"{slide.path!r}: {placing.why_empty(slide)}"

    def report(self) -> None:
        """Gives one warning for all that was left out."""
        reasons = list(self.skipped.values())
        if reasons and not self.slides:
            raise InvalidArgumentError(f"none of the slides can be used: {_some(reasons)}")
        parts = []
        if reasons:
            parts.append(
                f"{len(reasons)} of {len(self._sources)} slides are skipped, as `dataset.skipped` "
                f"tells: {_some(reasons)}"
            )
        if self._damage:
            parts.append(f"in {len(self._damage)} slides {_tissue.DAMAGED}: {_some(self._damage)}")
        if self._coarse:
            parts.append(
                f"{len(self._coarse)} slides are enlarged over {_MOST_ENLARGED} times, into many "
                f"blurred patches: {_some(self._coarse)}"
            )
        if parts:
            warn("\n".join(parts))


def _some(reasons: list[str]) -> str:
    rest = len(reasons) - _SHOWN_REASONS
    shown = reasons[:_SHOWN_REASONS] + ([f"and {rest} more"] if rest > 0 else [])
    return "".join(f"\n  {line}" for line in shown)
