"""Forks the ranks of small jobs, whose store is in rank 0, and saves what each rank saw."""

import datetime
import json
import socket
import sys
import time
import warnings
from pathlib import Path

import torch
import torch.distributed as distributed
import torch.multiprocessing

import tilecache
from tilecache.torch import PatchDataset, PatchLoader, SlideSampler


def grid(slides=2):
    paths = tilecache.find_slides(sys.argv[1])[:slides]
    return PatchDataset.from_grid(paths, 8, stride=(70, 90), tissue="otsu", with_locations=True)


def seen(batches):
    try:
        return [row for _, rows in batches for row in rows.tolist()]
    except tilecache.TileCacheError as error:
        return f"{type(error).__name__}: {error}"


def eight(rank):
    data = grid()
    by_slide = PatchLoader(data, 4, shard=True).by_slide()
    found = {
        "all": seen(PatchLoader(data, 4, shard=False)),
        "shuffle": seen(PatchLoader(data, 4, shuffle=True, seed=rank)),
        "blocks": seen(PatchLoader(data, 4, shuffle="blocks", seed=rank)),
        "sampler": seen(PatchLoader(data, 4, sampler=SlideSampler(data, shuffle="blocks"))),
        "in order": seen(PatchLoader(data, 4, shard=True)),
        "by slide": seen(batch for _, own in by_slide for batch in own),
        "one differs": seen(PatchLoader(grid(1 if rank == 5 else 2), 4, shuffle=True)),
    }
    distributed.barrier()
    return found


def absent(rank):
    began = time.monotonic()
    while rank == 1 and not Path("absent-0.json").exists():
        time.sleep(0.01)
    return rank or [seen(PatchLoader(grid(), 4, shuffle=True)), time.monotonic() - began]


def outlived(rank):
    data = grid()
    known = PatchLoader(data, 4, shuffle=True)
    seen(known)
    distributed.barrier()
    if rank == 0:
        return None
    while not Path("outlived-0.json").exists():
        time.sleep(0.01)
    time.sleep(0.5)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        loaders = known, PatchLoader(data, 4, shard=False), PatchLoader(data, 4, shard=True)
        counts = [len(seen(loader)) for loader in loaders]
        known.load_state_dict(known.state_dict())
    return [len(data), counts, [str(each.message) for each in caught]]


def run(rank, work, ranks, port, seconds):
    timeout = datetime.timedelta(seconds=seconds)
    distributed.init_process_group("gloo", f"tcp://127.0.0.1:{port}", timeout, ranks, rank)
    Path(f"{work.__name__}-{rank}.json").write_text(json.dumps(work(rank)))


torch.set_num_threads(1)
for work, ranks, seconds in (eight, 8, 100), (absent, 2, 4), (outlived, 2, 100):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    arguments = work, ranks, port, seconds
    torch.multiprocessing.start_processes(run, arguments, ranks, start_method="fork")
