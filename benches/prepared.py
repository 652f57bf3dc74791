"""Cubes of resampled and normalised subjects, from tilecache.monai and from MONAI's datasets."""

import argparse
import contextlib
import functools
import json
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import job
import slides
import torch
from monai.data.dataloader import DataLoader
from monai.data.dataset import CacheDataset, PersistentDataset
from monai.transforms.compose import Compose
from monai.transforms.croppad.dictionary import RandSpatialCropSamplesd
from monai.transforms.intensity.dictionary import NormalizeIntensityd
from monai.transforms.io.dictionary import LoadImaged
from monai.transforms.spatial.dictionary import Spacingd
from volumes import CUBE, write_subjects

import tilecache.monai

RANKS, WORKERS, EPOCHS = 2, 2, 4
# Items per rank and epoch.
ITEMS = 16
# Patches per item. Each value is measured separately.
SAMPLES = 1, 4
# Arena sizes in MiB: the default, and one that holds all the prepared volumes.
BUDGETS = {"tilecache": 1024, "tilecache, 2 GiB": 2048}

DATASETS: dict[str, Callable[[Any, Any, str], Any]] = {
    "CacheDataset": lambda data, steps, _: CacheDataset(data, steps, progress=False),
    "CacheDataset, copy_cache=False": (
        lambda data, steps, _: CacheDataset(data, steps, progress=False, copy_cache=False)
    ),
    "PersistentDataset": PersistentDataset,
    **dict.fromkeys(BUDGETS, functools.partial(tilecache.monai.CacheDataset, progress=False)),
}


def _rank(name: str, paths: list[list[str]], spacing: float, folder: str, pipe: Connection) -> None:
    # torchrun sets one thread per process too.
    torch.set_num_threads(1)
    crop = RandSpatialCropSamplesd("image", CUBE, 1)
    steps = [
        LoadImaged("image", ensure_channel_first=True),
        Spacingd("image", [spacing] * 3),
        NormalizeIntensityd("image"),
        crop,
    ]
    dataset = DATASETS[name]([{"image": each} for each in paths], Compose(steps), folder)
    sampler = torch.utils.data.RandomSampler(dataset, num_samples=ITEMS)
    options = {"sampler": sampler, "persistent_workers": True, "multiprocessing_context": "fork"}
    for crop.cropper.num_samples in SAMPLES:
        loader = DataLoader(dataset, WORKERS, **options)
        for _ in range(1 + EPOCHS):
            pipe.recv()
            pipe.send(sum(len(batch["image"]) for batch in loader))
        # Keep the loader alive until its workers' memory has been measured.
        pipe.recv()
        del loader


def measure(name: str, paths: list[list[str]], spacing: float) -> dict[str, Any]:
    context = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir=slides.FOLDER))
        if name in BUDGETS:
            stack.enter_context(job.daemon(BUDGETS[name]))
        began = time.perf_counter()
        pipes = []
        for _ in range(RANKS):
            ours, theirs = context.Pipe()
            rank = context.Process(target=_rank, args=(name, paths, spacing, folder, theirs))
            rank.start()
            theirs.close()
            stack.callback(rank.join)
            stack.callback(ours.close)
            pipes.append(ours)

        def go_on() -> None:
            for pipe in pipes:
                pipe.send(None)

        def epoch() -> int:
            go_on()
            return sum(pipe.recv() for pipe in pipes)

        found: dict[str, Any] = {}
        for samples in SAMPLES:
            epoch()
            found.setdefault("seconds_to_prepare_and_warm", round(time.perf_counter() - began))
            os.sync()
            rate, peak = job.with_peak(lambda: sum(epoch() for _ in range(EPOCHS)))
            found[f"{samples}_an_item"] = {"per_second": round(rate, 1), "peak_mib": round(peak)}
            go_on()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", type=int, default=4, help="each takes 768 MiB as stored")
    parser.add_argument("--spacing", type=float, default=1.25, help="in mm; the files have 1")
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, default=DATASETS)
    arguments = parser.parse_args()
    paths = write_subjects(arguments.subjects, ".nii.gz")
    for name in arguments.datasets:
        print(name, json.dumps(measure(name, paths, arguments.spacing)), flush=True)


if __name__ == "__main__":
    main()
