"""Slices and cubes of uncompressed volumes that exceed the arena, against NumPy's memory map."""

import argparse
import functools
import mmap
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np

import tilecache

ARENA, SECONDS = "64MiB", 0.3
BOXES = ["i", "j", "k", "32", "64", "128"]
NIFTI_HEADER_BYTES = 352

Key = tuple[int | slice, ...]


class Cohort(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    suffix: str
    files: int


COHORTS = {
    "mri.npy": Cohort((2, 155, 240, 240), "float32", ".npy", 8),
    "ct.npy": Cohort((1, 300, 512, 512), "int16", ".npy", 4),
    "mri.nii": Cohort((1, 240, 240, 155), "int16", ".nii", 32),
    "ct.nii": Cohort((1, 512, 512, 192), "float32", ".nii", 3),
}


def write_cohort(cohort: Cohort, folder: Path) -> list[Path]:
    """Files that were just written are cached in large pages, which are fastest to map."""
    paths = [folder / f"{number}{cohort.suffix}" for number in range(cohort.files)]
    values = (np.random.default_rng(0).random(cohort.shape, "float32") * 1000).astype(cohort.dtype)
    for path in paths:
        if cohort.suffix == ".npy":
            np.save(path, values)
        else:
            nib.save(nib.Nifti1Image(values[0], np.eye(4)), path)
    os.sync()
    return paths


def rewrite_in_small_pages(path: Path) -> None:
    """Have the page cache hold a file in 4 KiB pages, as it does where it has no larger ones."""
    contents = path.read_bytes()
    with path.open("wb", buffering=0) as file:
        for start in range(0, len(contents), mmap.PAGESIZE):
            file.write(contents[start : start + mmap.PAGESIZE])
        os.fsync(file.fileno())


def mapped(cohort: Cohort, path: Path) -> Any:
    """Map a file anew for each read, as datasets do, whose cohorts outnumber their descriptors."""
    if cohort.suffix == ".npy":
        return np.load(path, "r")
    return np.memmap(path, cohort.dtype, "r", NIFTI_HEADER_BYTES, cohort.shape, "F")


def draw(shape: tuple[int, ...], box: str, random: np.random.Generator) -> Key:
    """A whole slice across the axis that `box` names, or a cube of that side."""
    if not box.isdigit():
        axis = 1 + "ijk".index(box)
        return *[slice(None)] * axis, int(random.integers(shape[axis]))
    starts = random.integers(np.subtract(shape[1:], int(box)) + 1).tolist()
    return slice(None), *(slice(start, start + int(box)) for start in starts)


def cpu_milliseconds(volume: Callable[[int], Any], cohort: Cohort, box: str, seed: int) -> float:
    """The CPU time of reading one box into a C-contiguous array, over all threads."""
    random = np.random.default_rng(seed)
    draws = [(random.integers(cohort.files), draw(cohort.shape, box, random)) for _ in range(3000)]
    began, count = time.process_time(), 0
    for number, key in draws:
        np.require(volume(int(number))[key], requirements=["C", "W"])
        count += 1
        if time.process_time() > began + SECONDS:
            break
    return (time.process_time() - began) / count * 1e3


def measure(cohort: Cohort, paths: list[Path], box: str, rounds: int) -> tuple[float, float]:
    with tilecache.in_process(ARENA) as cache:
        ours = list(map(cache.open_volume, paths)).__getitem__
        cost = functools.partial(cpu_milliseconds, cohort=cohort, box=box)
        cost(ours, seed=rounds)
        runs = [
            (cost(lambda number: mapped(cohort, paths[number]), seed=seed), cost(ours, seed=seed))
            for seed in range(rounds)
        ]
    theirs, own = map(statistics.median, zip(*runs, strict=True))
    return theirs, own


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", nargs="+", choices=COHORTS, default=COHORTS)
    parser.add_argument("--boxes", nargs="+", default=BOXES, help="axes, or sides of cubes")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--small-pages", action="store_true", help="cache files in 4 KiB pages")
    options = parser.parse_args()
    print(f"{'ms of CPU':<16}{'NumPy':>10}{'tilecache':>10}{'ratio':>10}")
    for name in options.cohorts:
        with tempfile.TemporaryDirectory() as folder:
            paths = write_cohort(COHORTS[name], Path(folder))
            for path in paths if options.small_pages else []:
                rewrite_in_small_pages(path)
            for box in options.boxes:
                theirs, own = measure(COHORTS[name], paths, box, options.rounds)
                print(f"{name:<10}{box:<6}{theirs:>10.2f}{own:>10.2f}{own / theirs:>10.1f}")


if __name__ == "__main__":
    main()
