"""Replacements for MONAI's caching datasets, and a whole-slide reader for MONAI."""

from ._dataset import CacheDataset, PersistentDataset
from ._decathlon import DecathlonDataset
from ._reader import TileCacheWSIReader

# An alias, so that a script that uses MONAI's SmartCacheDataset changes only its import.
SmartCacheDataset = CacheDataset

__all__ = [
    "CacheDataset",
    "DecathlonDataset",
    "PersistentDataset",
    "SmartCacheDataset",
    "TileCacheWSIReader",
]
