"""PatchLoader over a grid of 40x slides: orders, its share of the CPU, and Python transforms."""

import argparse
import os
import statistics
import time
from pathlib import Path
from typing import Any

import job
import numpy as np
import psutil
import slides
from readers import BATCH, SIZE

import tilecache

#: Each grid's kind and number of slides, budget in MiB, and scale options. Each grid decodes to at
#: least six times its budget.
GRIDS: dict[str, tuple[str, int, int, dict[str, Any]]] = {
    "JPEG, stored": ("rgb.svs", 4, 1024, {}),
    "JPEG, 0.5 mpp": ("rgb.svs", 4, 1024, {"mpp": 0.5}),
    "JPEG 2000, stored": ("j2k.svs", 8, 256, {}),
    "JPEG 2000, 0.5 mpp": ("j2k.svs", 8, 256, {"mpp": 0.5}),
}


def epoch(paths: list[str], mib: int, scale: dict[str, Any], shuffle: Any) -> list[float]:
    """Patches per second, decodes per chunk, and this thread's percentage of the CPU time."""
    from tilecache.torch import PatchDataset, PatchLoader

    with job.daemon(mib) as daemon:

        def clocks() -> Any:
            others = sum(psutil.Process(daemon).cpu_times()[:2])
            return np.array([time.perf_counter(), time.thread_time(), time.process_time() + others])

        dataset = PatchDataset.from_grid(paths, SIZE, **scale)
        began = clocks()
        count = sum(map(len, PatchLoader(dataset, BATCH, shuffle=shuffle, seed=0)))
        seconds, own, total = clocks() - began
        slide = dataset.slides[0]
        assert slide.mpp
        covered = dataset.locations.max(axis=0) + SIZE * scale.get("mpp", slide.mpp) / slide.mpp
        chunks = len(paths) * np.ceil(covered / slide.level_tile_sizes[0]).prod()
        return [count / seconds, tilecache.stats()["chunks_decoded"] / chunks, 100 * own / total]


def augmented(paths: list[str], how: str) -> float:
    import torch
    from torch.utils.data import DataLoader
    from torchvision.transforms import v2

    from tilecache.torch import PatchDataset, PatchLoader

    steps = [
        v2.RandomResizedCrop(SIZE),
        v2.RandomHorizontalFlip(),
        v2.ColorJitter(0.2, 0.2, 0.2),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([0.5] * 3, [0.25] * 3),
    ]
    cores = len(os.sched_getaffinity(0))
    with job.daemon(1024):
        dataset = PatchDataset.from_grid(paths, SIZE, mpp=0.5, transform=v2.Compose(steps))
        if how == "DataLoader":
            return job.rate(DataLoader(dataset, BATCH, shuffle=True, num_workers=cores), 40)
        options: dict[str, Any] = {} if how == "PatchLoader" else {how: cores}
        return job.rate(PatchLoader(dataset, BATCH, shuffle=True, **options), 40)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tissue", type=Path, help="a slide to make the slides of")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    rounds = range(options.rounds)
    print(f"{'':<30}{'patches/s':>10}{'decodes':>10}{'CPU %':>10}")
    for name, (kind, files, mib, scale) in GRIDS.items():
        paths = slides.mosaics(kind, files, options.tissue)
        orders = (True, "blocks")
        found = [[job.alone(epoch, paths, mib, scale, order) for order in orders] for _ in rounds]
        for order, (rate, decodes, share) in zip(orders, np.median(found, axis=0), strict=True):
            print(
                f"{f'{name}, {order}':<30}{rate:>10.0f}{decodes:>10.2f}{share:>10.1f}", flush=True
            )
    paths = slides.mosaics("rgb.svs", 4, options.tissue)
    ways = ("DataLoader", "PatchLoader", "transform_threads", "num_workers")
    rates = [[job.alone(augmented, paths, how) for how in ways] for _ in rounds]
    for how, own in zip(ways, zip(*rates, strict=True), strict=True):
        print(f"{f'augmented, {how}':<30}{statistics.median(own):>10.0f}")


if __name__ == "__main__":
    main()
