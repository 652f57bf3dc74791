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


RANK_1_OF_3 = {"RANK": "1", "WORLD_SIZE": "3"}


def mixed_grid(folder):
    """A sum of datasets with two transforms. Three ranks cannot divide its patches evenly."""
    return grid(folder).with_transform(torch.flipud) + grid(folder).subset([3])


def by_machine(data, shuffle):
    sampler = SlideSampler(data, shuffle=shuffle, rank=1, machines=[0, 1, 1], drop_last=True)
    return PatchLoader(data, 4, sampler=sampler)


def endless_in_tissue(data):
    half = np.tri(48, 64, dtype=bool)
    options = {"tissue": lambda _: half, "weights": "area", "with_locations": True}
    return RandomPatches(data.slides[:1], 8, mpp=[0.5, 1.0], **options)


#: Like `ORDERS`, for a job of several ranks.
SHARDED_ORDERS = {
    "in order": lambda data: PatchLoader(data, 4, shard=True),
    "shuffle": lambda data: PatchLoader(data, 4, shuffle=True, shard=True),
    "blocks": lambda data: PatchLoader(data, 4, shuffle="blocks", shard=True),
    "list": lambda data: PatchLoader(data, 4, sampler=range(len(data))[::-1], shard=True),
    "slides": lambda data: by_machine(data, True),
    "slides' blocks": lambda data: by_machine(data, "blocks"),
    "random": lambda data: PatchLoader(endless_in_tissue(data), 4, seed=3),
    "random blocks": lambda data: PatchLoader(endless_in_tissue(data), 4, shuffle="blocks"),
}
