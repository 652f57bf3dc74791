"""Patches for PyTorch: datasets, a loader without workers, and a sampler for several machines."""

from ._dataset import PatchDataset
from ._loader import PatchLoader
from ._random import RandomPatches
from ._sampler import SlideSampler

__all__ = ["PatchDataset", "PatchLoader", "RandomPatches", "SlideSampler"]
