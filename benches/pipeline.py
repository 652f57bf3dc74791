"""The costs around a read: loaders end to end, slow storage, and connecting to the daemon."""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import job
import numpy as np
import readers
import slides
from readers import BATCH, SIZE, Patch

import tilecache

LOADERS = ["openslide-shared", "pyvips", "cucim", "cucim-uncached", "PatchDataset", "PatchLoader"]


def _patches(count: int) -> list[Patch]:
    return readers.random_patches([(24000, 24000)] * count, 100_000)


def loader(name: str, paths: list[str]) -> float:
    """Patches per second of a loader that yields channels-last uint8 tensors."""
    import torch
    from torch.utils.data import DataLoader

    from tilecache.torch import PatchDataset, PatchLoader

    patches, workers = _patches(len(paths)), len(os.sched_getaffinity(0))
    with job.daemon(256), tempfile.TemporaryDirectory() as scratch:
        dataset = PatchDataset(paths, patches, SIZE, channels_first=False)
        if name == "PatchLoader":
            return job.rate(PatchLoader(dataset, BATCH))
        if name == "PatchDataset":
            return job.rate(DataLoader(dataset, BATCH, num_workers=workers))
        read = readers.open_reader(name, paths, 256, workers, scratch)

        def collate(batch: list[Patch]) -> torch.Tensor:
            return torch.from_numpy(np.stack(read(batch)))

        items: Any = patches
        return job.rate(DataLoader(items, BATCH, num_workers=workers, collate_fn=collate))


def storage(paths: list[str], slow: bool) -> float:
    """Patches per second of `tilecache.batches`, optionally with 10 ms added to each file read."""
    with tempfile.TemporaryDirectory(dir=slides.FOLDER) as folder:
        links = [f"{folder}/{number}" for number in range(len(paths))]
        for path, link in zip(paths, links, strict=True):
            os.link(path, link)
            Path(link + (".slow" if slow else ".fast")).touch()
        with job.slowed_daemon(256):
            opened, rows = [*map(tilecache.open, links)], np.array(_patches(len(paths)))
            return job.rate(tilecache.batches([opened[n] for n in rows[:, 0]], rows[:, 1:], SIZE))


def attach(path: str) -> float:
    """Milliseconds for a newly forked worker to connect, open a slide and read a cached patch."""

    def work(*_: object) -> float:
        began = time.perf_counter()
        tilecache.connect().open(path).read_region((0, 0), 0, (SIZE, SIZE))
        return 1000 * (time.perf_counter() - began)

    times = []
    with job.daemon(256):
        for _ in range(101):
            with job.Workers(1, work) as workers:
                times += workers.run(None)
    return float(statistics.median(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tissue", type=Path, help="a slide to make the slides of")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    paths = slides.mosaics("rgb.svs", 4, options.tissue)
    names = readers.installed(LOADERS[:-2]) + LOADERS[-2:]
    runs: dict[str, Any] = {f"{name}, patches/s": (loader, name, paths) for name in names} | {
        "batches, patches/s": (storage, paths, False),
        "batches with 10 ms reads, patches/s": (storage, paths, True),
        "attaching, ms": (attach, paths[0]),
    }
    rounds = [[job.alone(*run) for run in runs.values()] for _ in range(options.rounds)]
    for name, value in zip(runs, np.median(rounds, axis=0), strict=True):
        print(f"{name:<40}{value:>10.2f}")


if __name__ == "__main__":
    main()
