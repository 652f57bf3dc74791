"""Slices and cubes of uncompressed volumes that do not fit the arena, against NumPy's memory map."""

import argparse
import functools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
import slides

import tilecache

ARENA, SECONDS = "64MiB", 0.3
BOXES = ["i", "j", "k", "32", "64", "128"]
NIFTI_HEADER_BYTES = 352

Key = tuple[int | slice, ...]


class Cohort(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    suffix: str
    count: int


COHORTS = {
    "mri.npy": Cohort((2, 155, 240, 240), "float32", ".npy", 8),
    "ct.npy": Cohort((1, 300, 512, 512), "int16", ".npy", 4),
    "mri.nii": Cohort((1, 240, 240, 155), "int16", ".nii", 32),
    "ct.nii": Cohort((1, 512, 512, 192), "float32", ".nii", 3),
}


def write_cohort(name: str) -> list[Path]:
    shape, dtype, suffix, count = COHORTS[name]
    (folder := slides.FOLDER / "slices").mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number}-{name}" for number in range(count)]
    for path in (path for path in paths if not path.exists()):
        values = (np.random.default_rng(0).random(shape, "float32") * 1000).astype(dtype)
        if suffix == ".npy":
            np.save(path, values)
        else:
            nib.save(nib.Nifti1Image(values[0], np.eye(4)), path)
    for path in paths:
        path.read_bytes()
    return paths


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
    draws = [(random.integers(cohort.count), draw(cohort.shape, box, random)) for _ in range(3000)]
    began, count = time.process_time(), 0
    for number, key in draws:
        np.require(volume(number)[key], requirements="CWE")
        count += 1
        if time.process_time() > began + SECONDS:
            break
    return (time.process_time() - began) / count * 1e3


def measure(name: str, box: str, rounds: int) -> tuple[float, float]:
    cohort, paths = COHORTS[name], write_cohort(name)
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
    options = parser.parse_args()
    print(f"{'ms of CPU':<16}{'NumPy':>10}{'tilecache':>10}{'ratio':>10}")
    for name in options.cohorts:
        for box in options.boxes:
            theirs, own = measure(name, box, options.rounds)
            print(f"{name:<10}{box:<6}{theirs:>10.2f}{own:>10.2f}{own / theirs:>10.1f}", flush=True)


if __name__ == "__main__":
    main()
