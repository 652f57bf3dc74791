"""TorchIO subjects and their patches, read through the cache, so that no process holds a cohort.

`preprocess` is applied once to each whole subject, and `transform` to each item.
"""

from ._grid import GridSampler
from ._patch_dataset import PatchDataset
from ._subjects_dataset import SubjectsDataset

__all__ = ["GridSampler", "PatchDataset", "SubjectsDataset"]
