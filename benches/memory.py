"""The whole job's memory, in the situations that users report. The garbage collector is off."""

import argparse
import contextlib
import gc
import itertools
import json
import os
import tempfile
from collections.abc import Callable
from typing import Any

import job
import numpy as np
import psutil
import readers
import slides

import tilecache

Figures = dict[str, Any]


def _growth(read: Callable[[int], object], warm_up: int, patches: int) -> Figures:
    """Measure memory after a warm-up, after `patches` more, and after ten times as many."""
    totals = []
    for count in (warm_up, patches, 9 * patches):
        read(count)
        totals.append(job.memory())
    growth = [round(100 * (total / totals[0] - 1), 2) for total in totals[1:]]
    return {
        "mib": round(totals[0], 1),
        "patches": [patches, 10 * patches],
        "growth_percent": growth,
    }


def open_slides(folder: str, scale: int) -> Figures:
    """2,000 slides open through tilecache.openslide, and random patches in 4 workers."""
    paths = slides.hollow(folder, 2000 // scale, 40)
    with job.daemon(256 // scale):
        read = readers.open_reader("tilecache.openslide", paths, 0, 1, folder)
        sizes, seeds = [(10240, 10240)] * len(paths), itertools.count()

        def work(rank: int, count: int) -> None:
            for _ in range(count // 4 // 50):
                read(readers.random_patches(sizes, 50, 4 * next(seeds) + rank))

        with job.Workers(4, work) as workers:
            return _growth(workers.run, 60_000 // scale, 20_000 // scale)


def _dataset(folder: str, scale: int, tiles: int, size: int) -> Any:
    from tilecache.torch import PatchDataset

    paths, shape = slides.hollow(folder, 269, tiles), (269, 20_000 // scale, 2)
    places = np.random.default_rng(0).integers(256 * tiles - size, size=shape)
    return PatchDataset(paths, places, size, labels=np.arange(shape[0] * shape[1]))


def coordinates(folder: str, scale: int) -> Figures:
    """269 slides with 20,000 coordinates each, under a DataLoader of 8 workers."""
    from torch.utils.data import DataLoader

    with job.daemon(256 // scale):
        batches = iter(DataLoader(_dataset(folder, scale, 100, 224), 50, True, num_workers=8))

        def read(count: int) -> None:
            for _ in itertools.islice(batches, count // 50):
                pass
            # Workers fill their queues meanwhile, so that each total counts the same batches.
            while any(psutil.Process(w.pid).cpu_percent(0.2) for w in vars(batches)["_workers"]):
                pass

        return _growth(read, 60_000 // scale, 20_000 // scale)


def epoch(folder: str, scale: int) -> Figures:
    """A worker's private memory over a shuffled epoch of 5.38 million tiny patches."""
    from torch.utils.data import DataLoader

    with job.daemon(256):
        loader, private = DataLoader(_dataset(folder, scale, 1, 4), 1000, True, num_workers=1), []
        batches = iter(loader)
        for number, _ in enumerate(batches, 1):
            if number % (len(loader) // 5) == len(loader) // 10:
                pid = vars(batches)["_workers"][0].pid
                private.append(round(job.mib_of(pid, "smaps_rollup", "Private_Dirty"), 1))
        return {"private_mib": private}


def iterators(folder: str, scale: int) -> Figures:
    """100 passes over batches with a short last one. Every other pass is abandoned."""
    [path], totals = slides.hollow(folder, 1, 40), []
    with job.daemon(32):
        for number in range(110):
            places = np.random.default_rng(number).integers(10_000, size=(300 // scale, 2))
            batches = tilecache.batches(tilecache.open(path), places, 224, batch_size=8)
            sum(map(len, itertools.islice(batches, 2 if number % 2 else None)))
            del batches
            totals.append(job.memory())
        stats = tilecache.stats()
    growth = round(totals[-1] - totals[9], 2)
    return {"growth_mib": growth, "pinned": stats["pinned"], "slots_held": stats["slots_held"]}


def many_slides(folder: str, scale: int) -> Figures:
    """10,000 slides, a tenth of them with 100,000 chunks, under a limit of 256 descriptors."""
    paths = slides.hollow(folder, 9000 // scale, 30) + slides.hollow(folder, 1000 // scale, 317)
    with job.daemon(64, ["prlimit", "--nofile=256"]) as pid:
        read = readers.open_reader("tilecache-batch", paths, 0, 1, folder)
        sizes = [tilecache.open(path).dimensions for path in paths]
        for batch in readers.in_batches(readers.random_patches(sizes, 100_000 // scale)):
            read(batch)
        outside = job.peak_mib_outside_arena(pid)
        return {"peak_mib_outside_arena": round(outside, 1), "images": tilecache.stats()["images"]}


def large_mrxs(folder: str, scale: int) -> Figures:
    """1,000 large MRXS slides open, and 20 random patches of each."""
    paths = slides.hollow_mrxs(folder, 1000 // scale)
    with job.daemon(256) as pid:
        opened = tilecache.open_many(paths)
        sizes = [slide.dimensions for slide in opened]
        for batch in readers.in_batches(readers.random_patches(sizes, 20 * len(paths))):
            tilecache.read_batch([opened[n] for n, *_ in batch], [at for _, *at in batch], 224)
        outside, stats = job.peak_mib_outside_arena(pid), tilecache.stats()
        return {"peak_mib_outside_arena": round(outside, 1), "reopens": stats["reopens"]}


def page_tables(folder: str, scale: int) -> Figures:
    """How much a worker's page tables grow when it reads all of a 16 GiB arena."""
    gib = 16 if scale == 1 else 3
    tiles = int((gib * 2**30 / 196_608) ** 0.5) - 1
    with job.daemon(1024 * gib):
        slide, out = tilecache.open(slides.hollow(folder, 1, tiles, True)[0]), None
        before = job.mib_of(os.getpid(), "status", "VmPTE")
        for row in range(tiles):
            out = slide.read_region((0, 256 * row), 0, (256 * tiles, 256), out=out)
        growth = job.mib_of(os.getpid(), "status", "VmPTE") - before
        return {"gib_read": round(tiles**2 * 196_608 / 2**30, 1), "growth_mib": round(growth, 1)}


SCENARIOS = {
    each.__name__: each
    for each in (open_slides, coordinates, epoch, iterators, many_slides, large_mrxs, page_tables)
}


def _run(name: str, scale: int) -> Figures:
    gc.disable()
    with tempfile.TemporaryDirectory() as folder:
        return SCENARIOS[name](folder, scale)


def _point(name: str, paths: list[str], count: int) -> float:
    """Each worker reads 8 random patches of each slide, and at least 600."""
    gc.disable()
    with job.daemon(256) if "tilecache" in name else contextlib.nullcontext():
        read = readers.open_reader(name, paths, 256, count, "")

        def work(rank: int, _: None) -> None:
            sizes = [(10240, 10240)] * len(paths)
            for patch in readers.random_patches(sizes, max(8 * len(paths), 600), rank):
                read([patch])

        with job.Workers(count, work) as workers:
            workers.run(None)
            return round(job.memory())


def plot(path: str) -> None:
    import plots

    names = ("openslide-default", "openslide-shared", "tilecache.openslide")
    points = {
        "open slides, with 4 workers": {n: (n, 4) for n in (10, 50, 100, 200, 400)},
        "workers, with 100 open slides": {n: (100, n) for n in (1, 2, 4, 8, 16)},
    }
    with tempfile.TemporaryDirectory() as folder:
        paths = slides.hollow(folder, 400, 40)
        curves = {
            across: {
                name: {x: job.alone(_point, name, paths[:n], count) for x, (n, count) in xs.items()}
                for name in names
            }
            for across, xs in points.items()
        }
    print(json.dumps(curves))
    plots.memory(curves, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--quick", action="store_true", help="a tenth of the size")
    parser.add_argument("--plot", metavar="OUT.png", help="compare with OpenSlide instead")
    options = parser.parse_args()
    if options.plot:
        return plot(options.plot)
    for name in options.scenarios:
        figures = job.alone(_run, name, 10 if options.quick else 1)
        print(json.dumps({"scenario": name, **figures}), flush=True)


if __name__ == "__main__":
    main()
