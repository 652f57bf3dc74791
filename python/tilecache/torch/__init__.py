"""Patches for PyTorch: a dataset, a loader without workers, and a sampler for several machines."""

from ._dataset import PatchDataset
from ._loader import PatchLoader
from ._sampler import SlideSampler

__all__ = ["PatchDataset", "PatchLoader", "SlideSampler"]
