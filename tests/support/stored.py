"""The inputs from which the objects in `stored/cc048c3` were made."""

import random

import numpy as np
import torch
from torch.utils.data import DistributedSampler, RandomSampler, WeightedRandomSampler

from tilecache.torch import PatchDataset, PatchLoader, RandomPatches, SlideSampler

#: The folder that the stored paths start with.
ORIGIN = "/stored/original"
#: The address is fixed, because the disk cache keys each object by its server's address.
DISK_HOST = ("127.24.0.1", 18024)
#: The downsamples of the padded DICOM slide.
STEPS = (1, 2, 4, 8)


def square():
    """Level 0 of the padded DICOM slide: glass, with a dark square at (384, 256)."""
    pixels = np.full((440, 560, 3), 235, "u1")
    pixels[256:384, 384:512] = 20
    return pixels


def grid(folder):
    return PatchDataset.from_grid([folder / "a.svs", folder / "exact"], 32, with_locations=True)


def generator():
    return torch.Generator().manual_seed(random.getrandbits(32))


def endless(data):
    return RandomPatches(data.slides, 8, with_locations=True)


#: Makes a loader of each kind of order, for a dataset.
ORDERS = {
    "in order": lambda data: PatchLoader(data, 10),
    "shuffle": lambda data: PatchLoader(data, 10, shuffle=True),
    "drop_last": lambda data: PatchLoader(data, 9, shuffle=True, drop_last=True),
    "threads": lambda data: PatchLoader(data, 10, shuffle=True, transform_threads=3),
    "blocks": lambda data: PatchLoader(data, 10, shuffle="blocks"),
    "list": lambda data: PatchLoader(data, 10, sampler=list(range(len(data)))[::-1]),
    "slides": lambda data: PatchLoader(data, 10, sampler=SlideSampler(data)),
    "slides' blocks": lambda data: PatchLoader(
        data, 10, sampler=SlideSampler(data, shuffle="blocks")
    ),
    "distributed": lambda data: PatchLoader(data, 5, sampler=DistributedSampler(data, 2, 1)),
    "generator": lambda data: PatchLoader(
        data, 10, sampler=RandomSampler(data, generator=generator())
    ),
    "weighted": lambda data: PatchLoader(
        data, 10, sampler=WeightedRandomSampler(range(len(data)), len(data))
    ),
    "random": lambda data: PatchLoader(endless(data), 10),
    "random blocks": lambda data: PatchLoader(endless(data), 10, shuffle="blocks"),
}
