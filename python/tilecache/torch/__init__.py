"""PyTorch datasets of patches, a loader that needs no workers, and a multi-machine sampler."""

from ._datasets.patch_dataset import PatchDataset
from ._datasets.random_patches import RandomPatches
from ._loading.loader import PatchLoader
from ._loading.slide_sampler import SlideSampler

__all__ = ["PatchDataset", "PatchLoader", "RandomPatches", "SlideSampler"]
