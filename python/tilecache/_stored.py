"""Everything that Python knows of the formats that earlier releases stored."""

import importlib
import sys
from types import ModuleType
from typing import Any

# A pickle names each class and function by its module. When one moves or is renamed, add a row:
# for each module of a release, the names in it and where each is today.
_MOVED = {
    "_cache": {
        "default_cache": "_reading.cache.default_cache",
        "_shared": "_reading.cache._restore",
    },
    "_image": {"_restore": "_reading.image._restore"},
    "_places": {"Placing": "_cohort.placement.Placing"},
    "_request": {"Images": "_reading.request.ImageTable"},
    "_slide": {"Slide": "_reading.slide.Slide"},
    "_tissue": {
        "Outline": "_reading.tissue_mask.CompressedTissue",
        "Tissue": "_reading.tissue_mask.Tissue",
    },
    "_url": {"Url": "_common.urls.Url"},
    "_volume": {"Volume": "_reading.volume.Volume"},
    "_batches": {"FilledBatch": "_reading.batches.FilledBatch"},
    "_prepared._entry": {"Entry": "_prepared.entry.Entry"},
    "torch._dataset": {"PatchDataset": "torch._datasets.patch_dataset.PatchDataset"},
    "torch._loader": {
        "PatchLoader": "torch._loading.loader.PatchLoader",
        "_Shuffle": "torch._loading.loader._Shuffle",
    },
    "torch._random": {"RandomPatches": "torch._datasets.random_patches.RandomPatches"},
    "torch._ranks": {"Place": "torch._shard.Place"},
    "torch._sharding": {"Sharding": "torch._loading.sharding.Sharding"},
    "torchio._dataset": {"PatchDataset": "torchio._patch_dataset.PatchDataset"},
}


class _MovedModule(ModuleType):
    """Stands in for a module that old pickles name. It imports nothing until a name is used."""

    def __getattr__(self, name: str) -> Any:
        target = _MOVED[self.__name__.removeprefix("tilecache.")].get(name)
        if target is None:
            raise AttributeError(name)
        module, _, attribute = target.rpartition(".")
        return getattr(importlib.import_module(f"tilecache.{module}"), attribute)


def register_moved_modules() -> None:
    """Let `pickle` find the classes and functions that have moved."""
    sys.modules.update({name: _MovedModule(name) for name in map("tilecache.{}".format, _MOVED)})
