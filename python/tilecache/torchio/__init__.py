"""Patches of TorchIO subjects, cut from the cache, so that no process holds a whole volume.

`preprocess` sees each whole subject, once. `transform` sees a patch.
"""

from ._grid import GridSampler
from ._patch_dataset import PatchDataset

__all__ = ["GridSampler", "PatchDataset"]
