"""The versions of what Python stores, and all that is known of the earlier formats.

Four things outlive a release: pickles, `PatchLoader` states, .h5 files and prepared volumes. Saved
image handles are migrated by the library. `orders` has the orders of earlier releases. No other
package knows of an earlier format, and this one imports an adapter only when a pickle names it.
"""

import contextlib
import functools
import hashlib
import importlib
import json
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, SupportsIndex

import numpy as np

from .._common.urls import redact_keys
from .._common.warn import warn
from .._errors import InvalidArgumentError

#: Raise this when a pickled class gains, loses or changes an attribute, and add to `_MIGRATIONS`.
#: Pickles that record no version have version 0.
PICKLE_VERSION = 3
#: The version of what `PatchLoader.state_dict` returns.
LOADER_STATE_VERSION = 2
#: The version of the state that an iterator over `RandomPatches` gives to torchdata.
ITERATOR_STATE_VERSION = 1
#: Raise this when the same arguments give a dataset other patch locations than before.
PLACEMENT_VERSION = 2
#: The version of the .h5 files of `to_h5` and `extract`.
H5_VERSION = 1
#: The layout of prepared volumes. Each layout has its own folder.
PREPARED_LAYOUT = 2
READABLE_LAYOUTS = (1, PREPARED_LAYOUT)


# Classes and functions that have moved

# A pickle names each class and function by its module. When one moves or is renamed, add a row:
# for each module of a release, the names in it and where each is today. A row replaces its module
# in `sys.modules`, so no module of that name may still exist.
_MOVED = {
    "_annotations": {"open_annotations": "_cohort.annotations.open_annotations"},
    "_batches": {
        "FilledBatch": "_reading.batches.FilledBatch",
        "batches": "_reading.batches.batches",
        "prefetch": "_reading.batches.prefetch",
        "read_batch": "_reading.batches.read_batch",
    },
    "_cache": {
        "Cache": "_reading.cache.Cache",
        "_shared": "_reading.cache._restore",
        "connect": "_reading.cache.connect",
        "default_cache": "_reading.cache.default_cache",
        "in_process": "_reading.cache.in_process",
    },
    "_find": {"find_slides": "_common.paths.find_slides"},
    "_image": {"Image": "_reading.image.Image", "_restore": "_reading.image._restore"},
    "_places": {
        "Placing": "_cohort.placement.Placing",
        "grid": "_cohort.placement.grid",
        "random_places": "_cohort.placement.random_places",
    },
    "_prepared._encoding": {"NotStorableError": "_prepared.encoding.NotStorableError"},
    "_prepared._entry": {"Entry": "_prepared.entry.Entry"},
    "_request": {"Images": "_reading.request.ImageTable"},
    "_slide": {
        "Slide": "_reading.slide.Slide",
        "_AssociatedImages": "_reading.slide._AssociatedImages",
    },
    "_tissue": {
        "Outline": "_reading.tissue_mask.CompressedTissue",
        "Tissue": "_reading.tissue_mask.Tissue",
    },
    "_url": {"Url": "_common.urls.Url"},
    "_volume": {"Volume": "_reading.volume.Volume"},
    "torch._dataset": {
        "InBlocks": "torch._datasets.dataset_base.DenseIndex",
        "PatchDataset": "torch._datasets.patch_dataset.PatchDataset",
    },
    "torch._loader": {
        "PatchLoader": "torch._loading.loader.PatchLoader",
        "_Shuffle": "torch._loading.loader._LoaderSampler",
    },
    "torch._random": {"RandomPatches": "torch._datasets.random_patches.RandomPatches"},
    "torch._ranks": {"Place": "_sampling.shard.Shard"},
    "torch._sampler": {
        "SlideSampler": "torch._loading.slide_sampler.SlideSampler",
        "_Share": "_sampling.machine_order.MachineShare",
    },
    "torch._sharding": {"Sharding": "torch._loading.sharding.Sharding"},
    "torch._state": {
        "Pass": "torch._loading.loader_state.PassProgress",
        "State": "torch._loading.loader_state.LoaderState",
    },
    "torch._transform": {"ByPart": "torch._datasets.transforms.PerPatchTransforms"},
    "torchio._dataset": {
        "PatchDataset": "torchio._patch_dataset.PatchDataset",
        "_InGroups": "torchio._patch_dataset._SubjectGroupSampler",
    },
}


def _resolve(name: str) -> Any:
    """Import a class or function by its dotted name below `tilecache`."""
    module, _, attribute = name.rpartition(".")
    return getattr(importlib.import_module(f"tilecache.{module}"), attribute)


class _MovedModule(ModuleType):
    """Stands in for a module that old pickles name. It imports nothing until a name is used."""

    def __getattr__(self, name: str) -> Any:
        target = _MOVED[self.__name__.removeprefix("tilecache.")].get(name)
        if target is None:
            raise AttributeError(name)
        return _resolve(target)


def register_moved_modules() -> None:
    """Let `pickle` find the classes and functions that have moved."""
    sys.modules.update({name: _MovedModule(name) for name in map("tilecache.{}".format, _MOVED)})


# Pickled attributes


class Versioned:
    """A base class whose pickles record `PICKLE_VERSION`, and are migrated when they are loaded.

    The version is pickled apart from the object's state, so a subclass may define `__getstate__`
    and `__setstate__` freely. A subclass without a `__dict__` needs the slot `_pickle_version`.
    """

    __slots__ = ()

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        # The form for protocol 2 supports `__slots__`, and every protocol can store it.
        reduced: Any = super().__reduce_ex__(max(2, int(protocol)))
        create, arguments, *rest = reduced
        return _unpickle, (_PickleVersion(PICKLE_VERSION), create, arguments), *rest

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, list) and not hasattr(self, "__dict__"):
            # An `Entry` of version 0 has the values of its first slots.
            state = None, dict(zip(("folder", "given", "_stamp", "_lease"), state, strict=False))
        # A user's class may have another base class, such as `nn.Module`, that restores its state.
        getattr(super(), "__setstate__", functools.partial(_set_attributes, self))(state)
        migrate(self)

    def __init_subclass__(cls, **keywords: object) -> None:
        """Migrate after a `__setstate__` that does not call ours. Other bases get the keywords."""
        super().__init_subclass__(**keywords)
        set_state = cls.__setstate__
        if set_state is not Versioned.__setstate__:

            @functools.wraps(set_state)
            def set_state_and_migrate(self: Versioned, state: Any) -> None:
                version = vars(self).get("_pickle_version", 0)
                set_state(self, state)
                # `set_state` may have replaced the whole `__dict__`.
                vars(self).setdefault("_pickle_version", version)
                migrate(self)

            cls.__setstate__ = set_state_and_migrate  # type: ignore[method-assign]


class _PickleVersion(int):
    """Checks itself on loading, before `pickle` looks for classes that this release may lack."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _check_pickle_version, (int(self),)


# Pickles name the next two functions, so no release may move them or change their arguments.
def _check_pickle_version(version: int) -> int:
    if version > PICKLE_VERSION:
        raise InvalidArgumentError(
            f"the pickle has version {version}, and this release reads up to {PICKLE_VERSION}: "
            "upgrade tilecache"
        )
    return version


def _unpickle(version: int, create: Callable[..., Any], arguments: tuple[object, ...]) -> Any:
    instance = create(*arguments)
    # A subclass's `__setattr__` may need the state, which is not restored yet.
    object.__setattr__(instance, "_pickle_version", int(version))
    return instance


def _set_attributes(instance: object, state: Any) -> None:
    """Do what `pickle` does for a class without `__setstate__`."""
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    if attributes:
        vars(instance).update(attributes)
    for name, value in slots.items():
        setattr(instance, name, value)


def migrate(instance: Any) -> None:
    """Bring an unpickled object's attributes up to date. A second call does nothing."""
    for version in range(getattr(instance, "_pickle_version", 0), PICKLE_VERSION):
        for base in reversed(type(instance).__mro__):
            name = f"{base.__module__}.{base.__qualname__}".removeprefix("tilecache.")
            if migration := _MIGRATIONS[version].get(name):
                migration(instance)
    object.__setattr__(instance, "_pickle_version", PICKLE_VERSION)


def _add_missing(instance: object, **defaults: object) -> None:
    for name, value in defaults.items():
        if not hasattr(instance, name):
            setattr(instance, name, value)


def _dataset_from_0(dataset: Any) -> None:
    _add_missing(dataset, skipped={}, _outlines={}, _without_mpp=frozenset())
    _add_missing(dataset, _output="tensor", _with_locations=False)
    dataset._options = {"mpp_tolerance": 0.0, "resample": "bilinear"} | dataset._options
    dataset.skipped = redact_keys(dataset.skipped)


def _loader_from_0(loader: Any) -> None:
    _add_missing(loader, device=None, transform_threads=0, _window=None)
    _add_missing(loader, _pass=None, _held_batches=0, _checksum=None)
    if not hasattr(loader, "_sharding"):
        # The earliest loaders never sharded, and shuffled without a sampler.
        loader._sharding = _resolve("torch._loading.sharding.Sharding")(False)
        if loader.shuffle:
            loader.sampler = _resolve("torch._loading.loader._LoaderSampler")(loader)


class _FixedShare:
    """A `SlideSampler._shares` that has the same share for every rank that loads the pickle."""

    def __init__(self, share: Any) -> None:
        self._share = share

    def __contains__(self, key: object) -> bool:
        return True

    def __getitem__(self, key: object) -> object:
        return self._share


def _sampler_from_0(sampler: Any) -> None:
    _add_missing(sampler, _window=None, _by_blocks=False, _has_epoch=False, _open_passes=0)
    if not hasattr(sampler, "_shares"):
        # The earliest samplers kept only their share. They had no dataset to compute another from.
        names = "_patches", "_place", "_ranks", "_length"
        patches, rank, ranks, length = map(vars(sampler).pop, names)
        shard = _resolve("_sampling.shard.Shard")(rank, ranks)
        share = _resolve("_sampling.machine_order.MachineShare")(patches, shard, length)
        _add_missing(sampler, dataset=None, drop_last=False, _shares=_FixedShare(share))
        _add_missing(sampler, _given_rank=rank, _machines=[None] * ranks)
        _add_missing(sampler, rank=rank, num_replicas=ranks)


def _dataset_from_1(dataset: Any) -> None:
    """Move the arrays with a value for each patch into a table."""
    _add_missing(dataset, _context_mpp=(), _empty=[], _label_count=0)
    if "locations" not in vars(dataset):
        return
    names = "slide_index", "locations", "_level", "_mpp", "labels"
    arrays = [vars(dataset).pop(name) for name in names]
    # The transforms of a sum of datasets, which its copies share, had each patch's index into them.
    is_sum = isinstance(
        dataset.transform, _resolve("torch._datasets.transforms.PerPatchTransforms")
    )
    arrays.append(dataset.transform.which if is_sum else None)
    to_column = functools.partial(_resolve("_sampling.columns.Column").of, count=len(arrays[0]))
    columns = [None if values is None else to_column(np.asarray(values)) for values in arrays]
    dataset._table = _resolve("_sampling.table.PatchTable")(*columns)


def _random_patches_from_1(dataset: Any) -> None:
    pack = _resolve("_reading.tissue_mask.PackedTissue").of
    dataset._tissue = {slide: tissue and pack(tissue) for slide, tissue in dataset._tissue.items()}
    dataset._has_old_order = True
    _add_missing(dataset, _class_weights=None, _regions=None)


def _loader_from_1(loader: Any) -> None:
    _add_missing(loader, num_workers=0, collate_fn=None, batch_transform=None, bag=None)
    _add_missing(loader, _transform_seed=loader.seed, _old_epoch=loader.epoch)
    loader._checksum = None
    loader._buffers = _resolve("torch._loading.buffers.RecycledTensors")()
    loader._sharding = type(loader._sharding)(loader._sharding._wanted)
    if loader._pass is not None:
        state = loader._pass.state
        vars(state).update(migrate_loader_state({"version": 1, **vars(state)}))


def _sampler_from_1(sampler: Any) -> None:
    sampler._has_old_order = True
    if isinstance(fixed := sampler._shares, _FixedShare):
        rows = _resolve("_sampling.columns.RowRanges").of(fixed._share.rows)
        sampler._shares = _FixedShare(fixed._share._replace(rows=rows))
    else:
        sampler._shares = {}


def _subject_from_2(subject: Any) -> None:
    subject._entries = list(filter(None, [vars(subject).pop("_entry")]))
    for image in subject.images.values():
        _add_missing(image, _tensor_dtype=None)


# For each version, the functions that take an instance of a class to the next version. Version 0
# spans several releases, so its functions add only the attributes that are missing.
_MIGRATIONS: dict[int, dict[str, Callable[[Any], None]]] = {
    0: {
        "_prepared.entry.Entry": functools.partial(_add_missing, _stamp=None, _lease=None),
        "monai._dataset.CacheDataset": functools.partial(_add_missing, _is_caching_off=False),
        "torch._datasets.patch_dataset.PatchDataset": _dataset_from_0,
        "torch._loading.loader.PatchLoader": _loader_from_0,
        "torch._loading.slide_sampler.SlideSampler": _sampler_from_0,
        "torchio._subject.CachedSubject": functools.partial(_add_missing, _entry=None),
    },
    1: {
        "torch._datasets.patch_dataset.PatchDataset": _dataset_from_1,
        "torch._datasets.random_patches.RandomPatches": _random_patches_from_1,
        "torch._loading.loader.PatchLoader": _loader_from_1,
        "torch._loading.slide_sampler.SlideSampler": _sampler_from_1,
    },
    2: {
        "torch._datasets.patch_dataset.PatchDataset": functools.partial(_add_missing, _plane=0),
        "torchio._subject.CachedSubject": _subject_from_2,
    },
}


# Loader states


def migrate_loader_state(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Return what `PatchLoader.state_dict` gave in any release, with today's fields."""
    if saved["version"] == LOADER_STATE_VERSION:
        return dict(saved)
    if saved["version"] != 1:
        raise InvalidArgumentError(
            f"the state has version {saved['version']!r}, and this release reads up to "
            f"{LOADER_STATE_VERSION}: upgrade tilecache"
        )
    state = {"placement": 1, "transform_seed": saved.get("seed"), **saved}
    # A damaged state stays damaged, for its reader to report.
    with contextlib.suppress(KeyError, TypeError):
        state["old_epoch"] = saved["epoch"] + saved["is_finished"]
        state["of_ranks"] = [own and [*own, own[0]] for own in saved["of_ranks"]]
    return state


def update_checksum(state: Any, dataset: Any, checksum: int) -> None:
    """Handle an old state in mid-pass whose checksum is not the dataset's present `checksum`.

    Version 1 summed every location of a large grid. If that sum differs too, an upgrade may have
    moved the patches, and the epoch starts again.
    """
    if state.old_epoch is not None and state.dataset == dataset._checksum(lists_grids=True):
        state.dataset = checksum
    elif state.placement < PLACEMENT_VERSION:
        warn(
            "the state is from a pass over other patches, which this release may place "
            f"differently: epoch {state.epoch} starts again"
        )
        state.patches, state.dataset, state.indexes, state.old_epoch = 0, checksum, None, None


def restart_if_retiled(state: Any, slides: list[Any]) -> None:
    """Version 1 kept all grey channels in one tile, so its blocks of such slides were others."""
    if "blocks" in state.order and any(it.channels > 1 and not it._is_colour for it in slides):
        warn(
            "the state is from a release that divided multichannel slides into other blocks: "
            f"epoch {state.epoch} starts again"
        )
        state.patches, state.indexes, state.old_epoch = 0, None, None


# Prepared volumes


def lacks_checksums(record: Mapping[str, Any]) -> bool:
    """Whether an entry.json is of layout 1, in which only the arrays' sizes can be verified."""
    return record["version"] == 1 and "checksum" not in record


class EarlierEntries:
    """Finds one recipe's prepared volumes in layout 1. Those are never written or evicted.

    `store` is the folder of the current layout, and `files` are those that the transforms name.
    `with_companions` and `stamp` are as in `_prepared.source_files`.
    """

    def __init__(
        self,
        store: Path,
        recipe_digest: str,
        files: list[str],
        with_companions: Callable[[list[str]], list[str]],
        stamp: Callable[[str], list[Any] | None],
    ) -> None:
        self._folder = store.with_name("prepared-1")
        self._recipe_digest = recipe_digest
        self._stamp = stamp
        files = files if self._folder.is_dir() else []
        self._real_paths = set(map(os.path.realpath, files))
        self._named = [[*own, path] for path in with_companions(files) if (own := stamp(path))]

    def find(self, item_digest: str) -> Path | None:
        """The folder of the item's entry, if it has one that is up to date.

        A key does not cover an entry's source files, which only the entry lists. If they have
        changed, their present stamps give the key of the next entry in a chain.
        """
        key = self._key(self._recipe_digest, item_digest)
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            while True:
                record = json.loads((self._folder / key / "entry.json").read_bytes())
                sources = {path: self._source_stamp(path) for path in record["sources"]}
                # "named" is a digest of the files that the transforms name, followed by the paths
                # of those that they write, which the digest leaves out.
                written = sorted(self._real_paths.intersection(record["named"][1:]))
                inputs = [own for own in self._named if own[0] not in written]
                named = [self._digest(inputs), *written]
                if (sources, named) == (record["sources"], record["named"]):
                    return self._folder / key
                key = self._key(key, sources, named)
        return None

    def _source_stamp(self, path: str) -> list[Any] | None:
        """The path "folder/*" stands for the list of names in that folder."""
        if not path.endswith("/*"):
            return self._stamp(path)
        with contextlib.suppress(OSError):
            folder = path.removesuffix("/*")
            return [os.path.realpath(folder), self._digest(sorted(os.listdir(folder)))]
        return None

    @staticmethod
    def _key(*parts: object) -> str:
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]

    @staticmethod
    def _digest(value: object) -> str:
        return hashlib.sha256(ascii(value).encode()).hexdigest()
