"""Patches of TorchIO subjects, read through the cache, so that no process holds a whole volume.

`preprocess` is applied once to each whole subject, and `transform` to each patch.
"""

from ._grid import GridSampler
from ._patch_dataset import PatchDataset

__all__ = ["GridSampler", "PatchDataset"]
