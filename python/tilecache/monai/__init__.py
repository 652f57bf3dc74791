"""For MONAI: a dataset of prepared volumes, and a whole-slide reader."""

from ._dataset import CacheDataset
from ._reader import TileCacheWSIReader

# So that the import is the only line that changes.
PersistentDataset = SmartCacheDataset = CacheDataset

__all__ = ["CacheDataset", "PersistentDataset", "SmartCacheDataset", "TileCacheWSIReader"]
