"""For MONAI: a dataset of prepared volumes, and a whole-slide reader."""

from ._dataset import CacheDataset
from ._reader import TileCacheWSIReader

__all__ = ["CacheDataset", "TileCacheWSIReader"]
