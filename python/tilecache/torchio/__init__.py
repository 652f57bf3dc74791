"""Patches of TorchIO subjects, cut from the cache, so that no process holds a whole volume.

Transforms see a patch, not the volume that it comes from.
"""

from ._dataset import PatchDataset
from ._grid import GridSampler

__all__ = ["GridSampler", "PatchDataset"]
