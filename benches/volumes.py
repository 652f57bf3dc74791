"""Cubes of subjects with four sequences, from tilecache.torchio and from tio.Queue."""

import argparse
import json
import shutil
import statistics
from typing import Any

import job
import nibabel as nib
import numpy as np
import slides
import torch
import torchio as tio

from tilecache.torchio import PatchDataset

SHAPE, CUBE, WORKERS, SAMPLES = (512, 512, 192), 96, 4, 16


def write_subjects(count: int, suffix: str) -> list[list[str]]:
    """Write volumes that hold a noisy ball of integers, which compress about as real scans do."""
    (folder := slides.FOLDER / "volumes").mkdir(parents=True, exist_ok=True)
    paths = [[folder / f"{n}-{sequence}{suffix}" for sequence in "abcd"] for n in range(count)]
    first, partial = paths[0][0], folder / f"partial{suffix}"
    for path in (path for subject in paths for path in subject if not path.exists()):
        if path == first:
            i, j, k = np.ix_(*(np.linspace(-1, 1, side) for side in SHAPE))
            noise = np.random.default_rng(0).integers(64, size=SHAPE)
            values = (i**2 + j**2 + k**2 < 1) * np.rint(500 + 300 * np.sin(9 * i * j + k) + noise)
            nib.save(nib.Nifti1Image(values.astype("f4"), np.eye(4)), partial)
        else:
            shutil.copyfile(first, partial)
        partial.rename(path)
    return [[str(path) for path in subject] for subject in paths]


def _epochs(loader: Any, count: int) -> dict[str, Any]:
    def epoch() -> int:
        return sum(len(batch[tio.LOCATION]) for batch in loader)

    rates, peaks = zip(*(job.with_peak(epoch) for _ in range(count)), strict=True)
    return {
        "first_epoch_patches_per_second": round(rates[0], 1),
        "last_epochs_patches_per_second": round(statistics.median(rates[count // 2 :]), 1),
        "peak_mib": [round(peak) for peak in peaks],
    }


def _subjects(paths: list[list[str]]) -> list[tio.Subject]:
    images = (
        {name: tio.ScalarImage(path) for name, path in zip("abcd", each, strict=True)}
        for each in paths
    )
    return [tio.Subject(each) for each in images]


def idle() -> dict[str, Any]:
    items: Any = [{tio.LOCATION: torch.zeros(6)}] * 64
    loader = tio.SubjectsLoader(items, num_workers=WORKERS, persistent_workers=True)
    return {"mib": _epochs(loader, 2)["peak_mib"][-1]}


def queue(paths: list[list[str]]) -> dict[str, Any]:
    subjects, sampler = tio.SubjectsDataset(_subjects(paths)), tio.UniformSampler(CUBE)
    patches = tio.Queue(subjects, 2 * SAMPLES, SAMPLES, sampler, num_workers=WORKERS)
    return _epochs(tio.SubjectsLoader(patches, batch_size=2), 3)


def ours(paths: list[list[str]], mib: int, epochs: int) -> dict[str, Any]:
    with job.daemon(mib):
        patches = PatchDataset(_subjects(paths), SAMPLES, tio.UniformSampler(CUBE))
        order = patches.shuffled(1) if mib < 800 * len(paths) else patches.shuffled(len(paths))
        options: dict[str, Any] = {"num_workers": WORKERS, "persistent_workers": True}
        return _epochs(tio.SubjectsLoader(patches, batch_size=2, sampler=order, **options), epochs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", type=int, default=4, help="each takes 768 MiB")
    count = parser.parse_args().subjects
    print("idle loader", json.dumps(job.alone(idle)), flush=True)
    for suffix in (".nii", ".nii.gz"):
        paths = write_subjects(count, suffix)
        print(suffix, "tio.Queue", json.dumps(job.alone(queue, paths)), flush=True)
        for mib, epochs in [(900 * count, 20), (1024, 4)]:
            figures = job.alone(ours, paths, mib, epochs)
            print(suffix, f"tilecache with {mib} MiB", json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
