"""Patches of TorchIO subjects, cut from the cache, so that no process holds a whole volume.

`preprocess` sees each whole subject, once. `transform` sees a patch.
"""

from ._dataset import PatchDataset
from ._grid import GridSampler

__all__ = ["GridSampler", "PatchDataset"]
