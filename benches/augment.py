"""Races whole pipelines: read a 40x patch at 0.5 mpp, augment it, normalise it and batch it."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import job
import numpy as np
import psutil
import readers
import recipes
import slides
from readers import SIZE, Form, Patch

import tilecache

BATCH, MIB, SECONDS = 16, 256, 6.0
#: What a loader reads ahead while it starts does not count.
WARM_UP_BATCHES = 8
#: Each other stack's reader, and its augmentation.
STACKS = {
    "openslide+torchvision": ("openslide-shared", recipes.with_torchvision),
    "cucim+albumentations": ("cucim-uncached", recipes.with_albumentations),
    "tilecache+torchvision": ("tilecache-batch", recipes.with_torchvision),
    "tilecache+albumentations": ("tilecache-batch", recipes.with_albumentations),
}


@dataclass
class Augmented:
    read: readers.Read
    patches: list[Patch]
    views: list[Callable[[Any], Any]]

    def __len__(self) -> int:
        return len(self.patches)

    def __getitems__(self, indexes: list[int]) -> list[Any]:
        patches = self.read([self.patches[at] for at in indexes])
        return [[view(patch) for view in self.views] for patch in patches]


def random_patches(paths: list[str], count: int) -> list[Patch]:
    sizes = [slide.dimensions for slide in tilecache.open_many(paths)]
    return readers.random_patches(sizes, count, span=2 * SIZE)


def native_loader(paths: list[str], recipe: str, count: int, batch: int) -> Iterable[Any]:
    from tilecache.torch import PatchDataset, PatchLoader

    patches, transform = np.array(random_patches(paths, count)), recipes.native(recipe)
    return PatchLoader(PatchDataset(paths, patches, SIZE, mpp=0.5, transform=transform), batch)


def other_loader(paths: list[str], recipe: str, stack: str, scratch: str) -> Iterable[Any]:
    reader, make_view = STACKS[stack]
    workers = len(os.sched_getaffinity(0))
    # cuCIM can hang if it is loaded after PyTorch.
    read = readers.open_reader(reader, paths, MIB, workers, scratch, Form(2, with_opencv=True))
    import cv2
    from torch.utils.data import DataLoader

    cv2.setNumThreads(0)
    views = [make_view(*view) for view in recipes.RECIPES[recipe]]
    dataset: Any = Augmented(read, random_patches(paths, 200_000), views)
    return DataLoader(dataset, BATCH, num_workers=workers)


def cpu_seconds() -> float:
    processes = psutil.Process().children(recursive=True)
    return time.process_time() + sum(sum(each.cpu_times()[:2]) for each in processes)


def race(paths: list[str], recipe: str, stack: str, cores: list[int]) -> list[float]:
    """Patches per second, the spread of a view's mean colour, and this thread's CPU % in `next`."""
    os.sched_setaffinity(0, cores)
    os.environ["OMP_NUM_THREADS"] = "1"
    with job.daemon(MIB), tempfile.TemporaryDirectory() as scratch:
        if stack in STACKS:
            batches = iter(other_loader(paths, recipe, stack, scratch))
        else:
            batches = iter(native_loader(paths, recipe, 200_000, BATCH))
        for _ in range(WARM_UP_BATCHES):
            next(batches)
        means, own, began, total = [], 0.0, time.perf_counter(), cpu_seconds()
        while time.perf_counter() - began < SECONDS:
            before = time.thread_time()
            views = next(batches)
            own += time.thread_time() - before
            means.append(views[0][:, :, ::16, ::16].mean((2, 3)).numpy())
        rate = len(means) * BATCH / (time.perf_counter() - began)
        share = 100 * own / (cpu_seconds() - total)
        return [rate, np.concatenate(means).std(0).mean(), share]


def memory_by_epoch(paths: list[str], epochs: int) -> list[int]:
    """The job's MiB after each epoch of 1,000 patches with ten views, in batches of 64."""
    with job.daemon(MIB):
        loader = native_loader(paths, "multicrop", 1000, 64)
        return [round(job.memory()) for _ in range(epochs) if sum(1 for _ in loader)]


def main() -> None:
    available = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tissue", type=Path, help="a slide to make the slides of")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cores", type=int, nargs="+", default=[len(available)])
    others = [name for name, (reader, _) in STACKS.items() if readers.installed([reader])]
    parser.add_argument("--others", nargs="*", choices=others, default=others, help="other stacks")
    parser.add_argument("--epochs", type=int, default=20, help="over which memory is measured")
    options = parser.parse_args()
    paths = slides.mosaics("rgb.svs", 4, options.tissue)
    stacks = [*options.others, "tilecache"]
    entries = [(stack, cores) for cores in options.cores for stack in stacks]
    for recipe in recipes.RECIPES:
        print(f"{recipe:<30}{'cores':>6}{'patches/s':>10}{'spread':>8}{'CPU %':>8}")
        found = [
            [job.alone(race, paths, recipe, stack, available[:cores]) for stack, cores in entries]
            for _ in range(options.rounds)
        ]
        for (stack, cores), (rate, spread, share) in zip(entries, np.median(found, 0), strict=True):
            print(f"{stack:<30}{cores:>6}{rate:>10.0f}{spread:>8.2f}{share:>8.1f}", flush=True)
    if options.epochs:
        print("MiB after each epoch:", *job.alone(memory_by_epoch, paths, options.epochs))


if __name__ == "__main__":
    main()
