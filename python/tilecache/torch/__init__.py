"""PyTorch datasets of patches, a loader that needs no workers, and feature extraction."""

from ._datasets.patch_dataset import PatchDataset
from ._datasets.random_patches import RandomPatches
from ._features.extract import Extraction, extract
from ._loading.loader import PatchLoader
from ._loading.slide_sampler import SlideSampler

__all__ = ["Extraction", "PatchDataset", "PatchLoader", "RandomPatches", "SlideSampler", "extract"]
