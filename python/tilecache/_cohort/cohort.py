"""Opens a dataset's slides, pairs each with its label, mask and tissue, and skips bad ones."""

import collections
import functools
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from contextlib import closing
from typing import Any, TypeVar

import numpy as np

from .._common.arguments import bad_value, is_missing
from .._common.launcher import rank_and_world_size
from .._common.paths import PathLike, absolute, expand_listings, is_listing, is_path, is_url
from .._common.progress import progress_bar
from .._common.urls import redact_keys
from .._common.warn import abridged_list, warn
from .._errors import (
    FATAL,
    OUTAGES,
    InvalidArgumentError,
    NotFoundError,
    TileCacheError,
    UnsupportedFormatError,
)
from .._native.threads import count_cpus, run_ahead, thread_pool
from .._reading import tissue_mask
from .._reading.cache import Cache, default_cache
from .._reading.opening import open_each
from .._reading.slide import Slide
from .._reading.tissue_mask import Tissue
from . import label_masks, matching, placement
from .annotations import Classes
from .markers import Markers
from .placement import Placing

Source = Slide | PathLike
Sources = Source | Iterable[Source]
T = TypeVar("T")

_MAX_THREADS = 16
# Enough tasks to keep the threads busy behind a slow slide. Each takes about 2 kB while it waits.
_QUEUED_TASKS = 4096
_MAX_UPSCALE = 4


def _is_source(given: object) -> bool:
    return isinstance(given, Slide) or is_path(given)


def as_list(sources: Any) -> list[Any]:
    return [sources] if _is_source(sources) else list(sources)


def check_one_per_slide(values: list[T], count: int, name: str) -> list[T]:
    if len(values) != count:
        raise InvalidArgumentError(f"there are {count} slides, but {len(values)} {name}")
    return values


def _is_single_mask(given: object) -> bool:
    is_array = hasattr(given, "__array__") or hasattr(given, "__array_interface__")
    is_one = is_path(given) or not isinstance(given, Iterable)
    return is_one or (is_array and np.asarray(given).dtype.kind in "biuf")


def check_exists(given: Any) -> None:
    """Raise for a local path that does not exist, so that a typo is caught before slow work."""
    is_local = is_path(given) and not is_url(given)
    if is_local and not is_listing(given) and not os.path.exists(absolute(given)):
        raise NotFoundError(f"{absolute(given)!r}: no such file or folder")


class Cohort:
    """The slides of a dataset that is being built.

    A slide's number is its position among all the slides that were given, so skipping one does not
    renumber the others. `skip_bad` is None for a caller that has no such option.
    """

    def __init__(
        self,
        sources: Sources,
        cache: Cache | None,
        default_mpp: float | None = None,
        skip_bad: bool | None = None,
    ) -> None:
        if default_mpp is not None:
            placement.check_mpp(default_mpp, "default_mpp")
        self._skip_bad = skip_bad
        given = as_list(sources)
        self._sources = expand_listings(given)
        self._damage: list[str] = []
        self._upscaled: list[str] = []
        self._skipped: dict[str, str] = {}
        #: The slides that are usable, but have no patches.
        self.empty: list[Slide] = []
        opened = self._open(cache)
        if default_mpp is not None:
            lacking = {source: slide for source, slide in opened.items() if slide.mpp is None}
            opened |= {source: slide._with_mpp(default_mpp) for source, slide in lacking.items()}
        self.slides = {at: opened[each] for at, each in enumerate(self._sources) if each in opened}
        named = set(given)
        #: The slides that were found in a folder or by a glob, and not named by the user.
        self._discovered = [at for at, each in enumerate(self._sources) if each not in named]
        self._refuse_masks()

    @property
    def skipped(self) -> dict[str, str]:
        """Maps each skipped slide's path to the reason."""
        return redact_keys(self._skipped)

    def _refuse_masks(self) -> None:
        """Reject the masks in a folder that `find_slides` could not recognise by name alone."""
        found = {self.slides[at].path: at for at in self._discovered if at in self.slides}
        suspects = {found[path] for path in matching.suspected_masks(found)}

        def check(at: int) -> None:
            if at in suspects and label_masks.looks_like_mask(self.slides[at]):
                raise UnsupportedFormatError(
                    f"{self.slides[at].path!r} looks like a mask, by its path and its pixels. If "
                    "it is a slide, pass its path in a list"
                )

        if suspects:
            self.map_parallel("telling masks from slides", check)

    def choose_channels(self, channels: list[str | int] | None) -> None:
        """Put the slides' markers in one order, and then keep only `channels`, if given."""
        by_name = channels is not None and all(isinstance(it, str) for it in channels)
        markers = Markers([] if by_name else self.slides.values())

        # A slide that is listed several times must stay one object.
        @functools.cache
        def choose(slide: Slide) -> Slide:
            if channels is None:
                markers.check(slide)
            ordered = markers.in_order(slide)
            return ordered._with_channels(channels) if channels else ordered

        self.slides = self.map(lambda at: choose(self.slides[at]), fatal=OUTAGES)

    def _open(self, cache: Cache | None) -> dict[Source, Slide]:
        """Open each distinct source once."""
        for source in self._sources:
            if not _is_source(source):
                raise bad_value(
                    "slides must be a folder, a glob, paths or slides from tilecache.open", source
                )
        distinct = dict.fromkeys(self._sources)
        opened: dict[Source, Slide] = {each: each for each in distinct if isinstance(each, Slide)}
        paths = [each for each in distinct if not isinstance(each, Slide)]
        with closing(open_each(cache or default_cache(), paths)) as results:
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

    def map(
        self, work: Callable[[int], T], fatal: tuple[type[Exception], ...] = FATAL
    ) -> dict[int, T]:
        """Call `work` with each slide's number. With `skip_bad`, skip a slide if that fails."""
        results = {}
        for at in list(self.slides):
            try:
                results[at] = work(at)
            except fatal:
                raise
            except TileCacheError as error:
                self._skip(self.slides.pop(at).path, error)
        return results

    def map_parallel(
        self, action: str, work: Callable[[int], T], key: Callable[[int], Hashable] = int
    ) -> dict[int, T]:
        """Like `map`, but on threads. Slides with the same `key` share one call of `work`."""
        threads = min(_MAX_THREADS, 2 * count_cpus())
        if any(is_url(slide.path) for slide in self.slides.values()):
            threads = _MAX_THREADS
        tasks = collections.deque({key(at): at for at in self.slides}.items())
        # Each rank starts at another slide, and later finds the others' tissue in the cache.
        rank, ranks = rank_and_world_size()
        tasks.rotate(-(rank * len(tasks) // ranks))
        outcomes: dict[Hashable, T | Exception] = {}

        def run(name: Hashable, at: int) -> None:
            try:
                outcomes[name] = work(at)
            except Exception as error:
                outcomes[name] = error

        with (
            thread_pool(threads, "tilecache-slides") as pool,
            progress_bar(action, len(self.slides)) as progress,
        ):
            futures = run_ahead((pool.submit(run, *task) for task in tasks), _QUEUED_TASKS)

            def result(at: int) -> T:
                while key(at) not in outcomes:
                    next(futures).result()
                progress.update()
                if isinstance(outcome := outcomes[key(at)], Exception):
                    raise outcome
                return outcome

            return self.map(result)

    def select(self, values: Mapping[int, T]) -> list[T]:
        """The values of the slides that have not been skipped, in order."""
        return [values[at] for at in self.slides]

    def per_slide(self, given: Any, kind: str) -> dict[int, Any]:
        """Each slide's value, from a table by name, a function of the slide, or a list."""
        if matching.is_keyed(given):
            given = matching.table_lookup(given, self.slides.values(), kind)
        if callable(given):
            return self.map(lambda at: given(self.slides[at]))
        if isinstance(given, Set):
            raise InvalidArgumentError(f"the {kind}s are a set, which has no order: pass a dict")
        values = np.asarray(given) if hasattr(given, "__array__") else given
        return dict(enumerate(check_one_per_slide(list(values), len(self._sources), f"{kind}s")))

    def labels(self, given: Any) -> dict[int, Any]:
        """Each slide's label. With `skip_bad`, skip a slide whose label is None, NaN or blank."""
        is_one = isinstance(given, str | bytes) or getattr(given, "ndim", None) == 0
        is_one = is_one or not (isinstance(given, Iterable) or callable(given))
        labels = self.per_slide([given] if is_one else given, "label")
        for at in list(self.slides) if self._skip_bad else ():
            if is_missing(labels[at]) or (isinstance(labels[at], str) and not labels[at].strip()):
                path = self.slides.pop(at).path
                self._skipped[path] = f"{path!r}: its label is missing ({labels[at]!r})"
        return labels

    def files(self, given: Any, kind: str, endings: tuple[str, ...]) -> dict[int, Any]:
        """Like `per_slide`, but `given` may also be a folder, a glob, or one file or array."""
        if is_path(given) and is_listing(given):
            paths = matching.listed_files(given, self.slides.values(), kind, endings)
            given = matching.folder_lookup(given, paths, kind)
        is_one = not (callable(given) or matching.is_keyed(given)) and _is_single_mask(given)
        found = self.per_slide([given] if is_one else given, kind)

        def check(at: int) -> None:
            # An empty table cell is NaN, and an error. None is valid: for a mask, it means empty.
            is_scalar = not hasattr(found[at], "__len__") and found[at] is not None
            if is_scalar and is_missing(found[at]):
                raise NotFoundError(f"{self.slides[at].path!r}: its {kind} is missing")

        self.map(check)
        return found

    def masks(self, given: Any, classes: Classes | None) -> dict[int, Slide]:
        slides = dict(self.slides)
        sources = dict.fromkeys(slides, given)
        if not callable(given):
            sources = self.files(given, "mask", label_masks.MASK_EXTENSIONS)

        def pair(at: int) -> Hashable:
            return slides[at], sources[at] if is_path(sources[at]) else id(sources[at])

        def work(at: int) -> label_masks.OpenedMask:
            return label_masks.OpenedMask.of(sources[at], slides[at], classes)

        opened = self.map_parallel("opening masks", work, pair)
        distinct = {pair(at): each for at, each in opened.items()}
        unified = dict(zip(distinct, label_masks.unify(list(distinct.values())), strict=True))
        return {at: unified[pair(at)] for at in opened}

    def drop_unsuitable(self, placing: Placing) -> None:
        """Skip the slides that lack the level or an mpp, or that cannot share a batch."""
        self.map(lambda at: placing.check(self.slides[at]), fatal=OUTAGES)
        self.drop_other_pixel_types()
        self._upscaled = [
            f"{slide.path!r} has {slide.mpp:.4g} mpp"
            for slide in self.slides.values()
            if placing.downsample(slide) < 1 / _MAX_UPSCALE
        ]

    def drop_other_pixel_types(self) -> None:
        """With `skip_bad`, skip the slides whose channel count or type is not the usual one."""
        kinds = {at: (slide.channels, slide.dtype) for at, slide in self.slides.items()}
        counts = collections.Counter(kinds.values())
        if not self._skip_bad or len(counts) < 2:
            return
        # Prefer colour to one channel: stray masks in the folder may outnumber the slides.
        usual = max(counts, key=lambda kind: (kind[0] > 1, counts[kind], kind[0] == 3))
        for at, (channels, dtype) in kinds.items():
            if (channels, dtype) != usual:
                path = self.slides.pop(at).path
                self._skipped[path] = (
                    f"{path!r} has {channels} channels of {dtype}, and the other slides have "
                    f"{usual[0]} of {usual[1]}"
                )

    def tissue_sources(self, given: Any) -> dict[int, Any]:
        """Split a `tissue=` argument into one value for each slide."""
        if given is None or placement.is_otsu(given) or callable(given):
            return dict.fromkeys(self.slides, given)
        return self.files(given, "tissue mask", label_masks.MASK_EXTENSIONS)

    def map_tissue(
        self,
        sources: dict[int, Any],
        classes: Classes | None,
        finest: Placing,
        work: Callable[[int, Tissue | None], T],
    ) -> dict[int, T]:
        """Find each slide's tissue, on threads, and call `work` with its number and its tissue."""
        slides = dict(self.slides)

        def find(at: int) -> tuple[T, str]:
            tissue, damage = finest.tissue(sources[at], slides[at], classes)
            return work(at, tissue), damage

        has_tissue = any(source is not None for source in sources.values())
        found = self.map_parallel("finding tissue" if has_tissue else "placing patches", find)
        self._damage += [damage for _, damage in found.values() if damage]
        return {at: result for at, (result, _) in found.items()}

    def record_empty(self, empty: list[int], why: Callable[[Slide], str]) -> None:
        """Record the slides that have no patches. Only `skip_bad` removes them from the cohort."""
        leaves_out = self._skip_bad and len(empty) < len(self.slides)
        for at in empty:
            slide = self.slides.pop(at) if leaves_out else self.slides[at]
            self.empty.append(slide)
            self._skipped[slide.path] = f"{slide.path!r}: {why(slide)}"

    def warn_summary(self) -> None:
        """Issue one warning about all skipped, damaged and upscaled slides."""
        reasons = list(self._skipped.values())
        if reasons and not self.slides:
            raise InvalidArgumentError(f"none of the slides can be used: {abridged_list(reasons)}")
        parts = []
        if reasons:
            parts.append(
                f"{len(reasons)} of {len(self._sources)} slides are skipped, as `dataset.skipped` "
                f"tells: {abridged_list(reasons)}"
            )
        if self._damage:
            parts.append(
                f"in {len(self._damage)} slides {tissue_mask.DAMAGE_WARNING}: "
                f"{abridged_list(self._damage)}"
            )
        if self._upscaled:
            parts.append(
                f"{len(self._upscaled)} slides are enlarged over {_MAX_UPSCALE} times, into many "
                f"blurred patches: {abridged_list(self._upscaled)}"
            )
        found = (self.slides[at] for at in self._discovered if at in self.slides)
        series = [slide for slide in found if slide._has_other_regions]
        if series:
            parts.append(
                f"{len(series)} DICOM series hold further images, such as other scanned regions. "
                "To use those too, pass `tilecache.open(path, image=1)` and so on: "
                + abridged_list([f"{slide.path!r} has {slide.image_count}" for slide in series])
            )
        if parts:
            warn("\n".join(parts))
