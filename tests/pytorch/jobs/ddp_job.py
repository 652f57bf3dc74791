"""Runs each kind of loader on one rank, and saves its patches and its warnings."""

import json
import os
import sys
import warnings
from pathlib import Path

import torch.distributed as distributed

from tilecache.torch import PatchDataset, PatchLoader, SlideSampler
from tilecache.torch._loading import ranks

rank = int(os.environ["RANK"])
found = {}


def dataset(labels):
    return PatchDataset(sys.argv[1], [(n, n) for n in labels], 8, labels=labels)


def record(name, loader):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        batches = [labels.tolist() for _, labels in loader]
        assert len(batches) == len(loader)
    found[name] = {"seen": sum(batches, []), "warned": [str(each.message) for each in caught]}


common = dataset(range(21))
early = PatchLoader(common, 4, sampler=SlideSampler(common))
record("no group", PatchLoader(common, 4, shuffle=True))
record("sampler without group", early)
distributed.init_process_group("gloo")
record("early sampler", early)

loader = PatchLoader(common, 4, shuffle=True, seed=rank)
len(loader)
if rank == 0:
    next(iter(loader))
    list(loader)
record("first", loader)
record("second", loader)

record("own datasets", PatchLoader(dataset(range(rank, 20, 2)), 4, shuffle=True))
record("in order", PatchLoader(common, 4))
record("list", PatchLoader(common, 4, sampler=[3, 4, 5]))
record("in order, sharded", PatchLoader(common, 4, shard=True))
record("not sharded", PatchLoader(common, 4, shuffle=True, shard=False))
if rank == 0:
    ranks.WAIT_SECONDS = 0.1
    record("alone", PatchLoader(dataset(range(6)), 4, shuffle=True))
Path(f"{rank}.json").write_text(json.dumps(found))
distributed.barrier()
distributed.destroy_process_group()
