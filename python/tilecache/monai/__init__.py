"""For MONAI: a dataset of prepared volumes, and a whole-slide reader."""

from ._dataset import CacheDataset, PersistentDataset
from ._reader import TileCacheWSIReader

# So that the import is the only line that changes.
SmartCacheDataset = CacheDataset

__all__ = ["CacheDataset", "PersistentDataset", "SmartCacheDataset", "TileCacheWSIReader"]
