"""Runs each kind of loader on one rank, and saves its patches, its warnings and its error."""

import itertools
import json
import os
import shutil
import sys
import time
import warnings
from pathlib import Path

import torch.distributed as distributed
from torch.utils.data import DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader

import tilecache
from tilecache.torch import PatchDataset, PatchLoader, RandomPatches, SlideSampler, extract

rank = int(os.environ["RANK"])
found = {}


def dataset(labels, slides=sys.argv[1], size=8, **options):
    return PatchDataset(slides, [(0, n, n) for n in labels], size, labels=labels, **options)


def record(name, loader):
    batches, error = [], None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            batches = [labels.tolist() for _, labels in loader]
            assert len(batches) == len(loader)
        except tilecache.TileCacheError as raised:
            error = str(raised)
    warned = [str(each.message) for each in caught]
    found[name] = {"seen": sum(batches, []), "warned": warned, "error": error}


def copy_of_slide(name, extra=b""):
    Path(f"copies-{rank}").mkdir(exist_ok=True)
    with open(shutil.copy(sys.argv[1], f"copies-{rank}/{name}"), "ab") as file:
        file.write(extra)
    return file.name


common = dataset(range(21))
early = PatchLoader(common, 4, sampler=SlideSampler(common))
record("no group", PatchLoader(common, 4, shuffle=True))
record("sampler without group", early)
distributed.init_process_group("gloo")
early.set_epoch(0)
record("early sampler", early)

loader = PatchLoader(common, 4, shuffle=True, seed=rank)
len(loader)
if rank == 0:
    next(iter(loader))
    list(loader)
record("first", loader)
record("second", loader)

record("in order", PatchLoader(common, 4))
record("list", PatchLoader(common, 4, sampler=[3, 4, 5]))
record("not sharded", PatchLoader(common, 4, shuffle=True, shard=False))
record("list, sharded", PatchLoader(common, 4, sampler=list(range(21)), shard=True))
loader = PatchLoader(common, 4, shard=True)
if rank == 0:
    next(iter(loader))
distributed.barrier()
record("in order, sharded", loader)
record("copies", PatchLoader(dataset(range(21), copy_of_slide("a.svs")), 4, shuffle=True))
time.sleep(rank)
record("late", PatchLoader(dataset(range(21), size=9), 4, shuffle="blocks"))

both = [sys.argv[1], copy_of_slide("b.svs")]
for name, own in {
    "slides": dataset(range(21), both[: 2 - rank]),
    "slide order": dataset(range(21), both[:: 1 - 2 * rank]),
    "files": dataset(range(21), copy_of_slide("c.svs", b"\0" * rank)),
    "counts": dataset(range(10 + rank)),
    "locations": dataset(range(rank, 20, 2)),
    "sizes": dataset(range(5), size=8 + rank),
    "mpp": dataset(range(5), mpp=1.0 + rank),
    "classes": dataset([0, 1], classes=["a", "b"][:: 1 - 2 * rank]),
    "after agreeing": dataset(range(21 - rank)),
}.items():
    distributed.barrier()
    record(f"other {name}", PatchLoader(own, 4, shuffle=True))
record("other, in order", PatchLoader(dataset(range(2 + rank)), 4, shard=True))
record("other orders", PatchLoader(dataset(range(7)), 4, shuffle=[True, "blocks"][rank]))
record("again", PatchLoader(dataset(range(21), size=7), 4, shuffle=True))

loader = PatchLoader(common, 4, sampler=DistributedSampler(common))
record("sampler's first", loader)
record("sampler's second", loader)


def stateful():
    endless = RandomPatches(sys.argv[1], 8, with_locations=True)
    return StatefulDataLoader(endless, 2, num_workers=2)


def take(batches, count):
    return [rows.tolist() for _, rows in itertools.islice(batches, count)]


take(loader := stateful(), 2)
take(batches := iter(loader), 3)
(resumed := stateful()).load_state_dict(loader.state_dict())
found["torchdata"] = {"whole": take(batches, 4) + take(loader, 2)}
found["torchdata"]["resumed"] = take(resumed, 4) + take(resumed, 2)

copies = [f"bag {number}.svs" for number in range(5)]
for name in copies if rank == 0 else ():
    os.symlink(sys.argv[1], name)
distributed.barrier()
rows = [(number, x, 0) for number in range(5) for x in range(number + 1)]
cohort = PatchDataset(copies, rows, 8, slide_labels=range(5))
record("bags", PatchLoader(cohort, 2, bag=3, shuffle=True))
found["features"] = list(
    extract(cohort, lambda patches: patches[:, 0, 0], "features").files.values()
)

Path(f"{rank}.json").write_text(json.dumps(found))
distributed.barrier()
distributed.destroy_process_group()
