"""Replacements for MONAI's CacheDataset, SmartCacheDataset and PersistentDataset."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
from monai.data.dataset import Dataset
from monai.transforms.compose import Compose
from typing_extensions import Unpack

from .._common.arguments import check_keywords
from .._common.paths import PathLike, is_path
from .._common.urls import safe_repr
from .._common.warn import warn
from .._errors import InvalidArgumentError
from .._prepared import Entry, NotStorableError, Recipe, Reuse, Store
from .._reading.cache import Cache, default_cache
from .._stored import Versioned
from . import _crops, _shapes
from ._codecs import CODECS
from ._pipeline import Pipeline, is_trusted


class MonaiOptions(TypedDict, total=False):
    """The further keywords of MONAI's three caching datasets."""

    #: SmartCacheDataset's name for `num_workers`.
    num_init_workers: int | None
    #: Only a value of 0 has an effect, for either: it turns caching off.
    cache_num: int
    cache_rate: float
    # The rest tell MONAI how to keep items. They are ignored, as every item is stored on disk.
    copy_cache: bool
    as_contiguous: bool
    runtime_cache: object
    hash_as_key: bool
    hash_func: Callable[..., bytes]
    hash_transform: Callable[..., bytes] | None
    replace_rate: float
    num_replace_workers: int | None
    shuffle: bool
    seed: int
    pickle_module: str
    pickle_protocol: int
    reset_ops_id: bool
    track_meta: bool
    weights_only: bool


def _strings_in(item: object) -> Iterator[str]:
    if isinstance(item, str | os.PathLike):
        yield os.fsdecode(item)
    elif isinstance(item, np.ndarray) and item.dtype.kind in "UO":
        yield from _strings_in(item.tolist())
    elif isinstance(item, Mapping | list | tuple):
        for value in item.values() if isinstance(item, Mapping) else item:
            yield from _strings_in(value)


class CacheDataset(Versioned, Dataset):
    """A replacement for MONAI's CacheDataset that keeps prepared items on disk, not in memory.

    The transforms before the first random one run once for each item, on `num_workers` threads, and
    their results are stored. If the first random transform is RandCropByPosNegLabeld,
    RandCropByLabelClassesd, RandSpatialCropd or RandSpatialCropSamplesd, only its patches are read,
    through the cache. Otherwise whole items are read, and a warning says why.

    A later run reuses the stored results if MONAI's own code alone made them from known file
    formats, or if `cache_dir` names a folder for them. `progress` shows progress bars, and `cache`
    selects a daemon other than the default one.

    The other arguments of MONAI's caching datasets are accepted and ignored, with one exception. If
    `cache_num` or `cache_rate` is 0 and there is no `cache_dir`, results are stored only if MONAI's
    own code alone makes them.
    """

    _reuse_by_default = Reuse.IF_INPUTS_ARE_KNOWN

    def __init__(
        self,
        data: Sequence[Any],
        transform: Sequence[Callable[..., Any]] | Callable[..., Any] | None = None,
        *monai_arguments: object,
        cache_dir: PathLike | None = None,
        num_workers: int | None = 1,
        progress: bool = True,
        cache: Cache | None = None,
        **options: Unpack[MonaiOptions],
    ) -> None:
        check_keywords(options, MonaiOptions)
        if not isinstance(cache, Cache | None):
            raise InvalidArgumentError(
                f"cache must be a Cache, not {safe_repr(cache)}: a folder is `cache_dir`"
            )
        # The third positional argument is PersistentDataset's folder, or the other classes' number.
        if monai_arguments and is_path(monai_arguments[0]):
            cache_dir = monai_arguments[0]
        super().__init__(data, transform)
        amounts = *monai_arguments[:2], options.get("cache_num"), options.get("cache_rate")
        #: Whether MONAI's dataset would cache nothing, and so run every transform for each sample.
        self._is_caching_off = 0 in amounts
        self.cache_dir = cache_dir
        self.num_workers = options.get("num_init_workers", num_workers)
        self.progress = progress
        self._cache = cache
        self.set_data(data)

    def set_data(self, data: Sequence[Any]) -> None:
        """Replace the dataset's items, and prepare those that are not stored yet."""
        if not isinstance(self.transform, Compose):
            self.transform = Compose(self.transform)
        pipeline = Pipeline(self.transform)
        why_whole = pipeline.why_whole
        entries: list[Entry] = []
        counts: list[Entry] = []
        reuse = self._reuse_by_default if self.cache_dir is None else Reuse.ALWAYS
        try:
            if self._is_caching_off and reuse is not Reuse.ALWAYS and not pipeline.runs_only_monai:
                why_whole = "caching is off, and code that is not MONAI's own may be random"
            elif pipeline.has_fixed_part or pipeline.crop:
                settings = pipeline.settings
                recipe = Recipe(pipeline.run_fixed, settings, CODECS, _strings_in, is_trusted)
                items = [data[at] for at in range(len(data))]
                entries = self._prepare(recipe, reuse, items, "volumes")
        except NotStorableError as error:
            why_whole = f"{error}, so every transform runs for each sample"
        for at, entry in enumerate(entries if pipeline.crop else []):
            item = _crops.open_item(pipeline.crop, entry)[0]
            _shapes.check(item, _shapes.keys_of([pipeline.crop]), data[at])
        if entries and (counting := _crops.counting_recipe(pipeline.crop, entries)):
            reuse = Reuse.NEVER if any(entry.is_temporary for entry in entries) else Reuse.ALWAYS
            folders = [str(entry.folder) for entry in entries]
            counts = self._prepare(counting, reuse, folders, "counts of labels")
        if entries and pipeline.crop:
            why_whole = _why_item_is_read_whole(pipeline.crop, entries[0])
        if why_whole and len(data):
            warn(f"this CacheDataset reads whole volumes, not only patches: {why_whole}")
        self.data = data
        self._pipeline = pipeline
        self._entries = entries
        self._counts = counts

    def _prepare(
        self, recipe: Recipe, reuse: Reuse, items: Sequence[Any], what: str
    ) -> list[Entry]:
        store = Store(self.cache_dir, recipe, reuse)
        return store.prepare(items, f"preparing {what}", self.num_workers, self.progress)

    def _transform(self, index: int) -> Any:
        if not self._pipeline.is_built_from(self.transform):
            self.set_data(self.data)
        pipeline = self._pipeline
        if not self._entries:
            return self.transform(self.data[index])
        if not pipeline.crop:
            whole = self._entries[index].load(CODECS)
            try:
                return pipeline.run_rest(whole)
            except RuntimeError:
                # MONAI's error names neither the files nor the shapes, so try for a better one.
                _shapes.check(whole, _shapes.keys_of(pipeline.rest), self.data[index])
                raise
        item, arrays = _crops.open_item(pipeline.crop, self._entries[index])
        if not isinstance(item, dict):
            return pipeline.run_rest(item)
        counts = self._counts[index] if self._counts else None
        patches = _crops.apply(pipeline.crop, item, arrays, counts, self._cache or default_cache())
        return pipeline.run_after_crop(patches)

    def start(self) -> None:
        """Do nothing. This method exists so that a loop written for SmartCacheDataset runs."""

    def update_cache(self) -> None:
        """Do nothing: every item is always available."""

    def shutdown(self) -> None:
        """Do nothing: the dataset has no replacement thread to stop."""


class PersistentDataset(CacheDataset):
    """A `CacheDataset` whose results later runs always reuse, even without a `cache_dir`."""

    _reuse_by_default = Reuse.ALWAYS


def _why_item_is_read_whole(crop: Any, entry: Entry) -> str | None:
    item = _crops.open_item(crop, entry)[0]
    name = type(crop).__name__
    if not isinstance(item, dict):
        return f"{name} gets a {type(item).__name__}, and not a dict"
    uncut = [key for key in item if key not in crop.keys and getattr(item[key], "ndim", 0) >= 3]
    return f"{uncut[0]!r} is not among the keys of {name}" if uncut else None
