"""Slides on a server that delays each request: speed, requests, bytes and memory."""

import argparse
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import job
import numpy as np
import slides
import store
import tifffile
from readers import BATCH, SIZE

import tilecache

BUDGET = 256
RANDOM_PATCHES = 100 * BATCH
WORKERS = 2


def random_places(count: int, slide_count: int = 4) -> Any:
    side = slides.KINDS["rgb.svs"][0]
    return np.random.default_rng(0).integers(0, side - SIZE, (slide_count, count // slide_count, 2))


def chunk_bytes(path: str, places: Any) -> float:
    """The mean number of stored bytes in the chunks under a patch."""
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        sizes = np.reshape(page.databytecounts, page.chunked[:2])
    firsts, lasts = places // page.tilewidth, (places + SIZE - 1) // page.tilewidth
    boxes = np.concatenate([firsts, lasts + 1], axis=-1).reshape(-1, 4)
    return float(
        np.mean([sizes[top:bottom, left:right].sum() for left, top, right, bottom in boxes])
    )


def epoch(paths: list[str], shuffle: Any, disk: str = "") -> list[float]:
    """Patches per second, total requests, requests and bytes per patch, and the daemon's MiB."""
    from tilecache.torch import PatchDataset, PatchLoader

    os.environ["TILECACHE_DISK"] = disk
    with job.daemon(BUDGET) as daemon:
        if shuffle == "blocks":
            dataset = PatchDataset.from_grid(paths, SIZE)
        else:
            dataset = PatchDataset(paths, random_places(RANDOM_PATCHES, len(paths)), SIZE)
        began = time.perf_counter()
        count = sum(map(len, PatchLoader(dataset, BATCH, shuffle=shuffle, seed=0)))
        rate = count / (time.perf_counter() - began)
        stats = tilecache.stats()
        requests, size = stats["remote_requests"], stats["remote_bytes"]
        return [rate, requests, requests / count, size / count, job.peak_mib_outside_arena(daemon)]


def in_workers(urls: list[str], reader: str) -> float:
    """Patches per second of `reader` in forked workers."""
    places = random_places(RANDOM_PATCHES if reader == "read_batch" else 2 * BATCH)
    numbers, locations = np.tile(range(4), places.shape[1]), places.swapaxes(0, 1).reshape(-1, 2)
    opened: list[Any] = []

    def work(rank: int, is_opening: bool) -> None:
        if is_opening:
            import tiffslide

            opened.extend(
                map(tiffslide.open_slide if reader == "tiffslide" else tilecache.open, urls)
            )
            return
        for first in range(rank * BATCH, len(numbers), WORKERS * BATCH):
            own = [opened[number] for number in numbers[first : first + BATCH]]
            if reader == "read_batch":
                tilecache.read_batch(own, locations[first : first + BATCH], (SIZE, SIZE))
                continue
            for slide, location in zip(own, locations[first:].tolist(), strict=False):
                slide.read_region(location, 0, (SIZE, SIZE))

    with job.daemon(BUDGET), job.Workers(WORKERS, work) as workers:
        workers.run(True)
        began = time.perf_counter()
        workers.run(False)
        return len(numbers) / (time.perf_counter() - began)


def opening(urls: list[str]) -> list[float]:
    """Slides opened per second, and requests per slide."""
    with job.daemon(BUDGET):
        began = time.perf_counter()
        tilecache.open_many(urls)
        seconds = time.perf_counter() - began
        return [len(urls) / seconds, tilecache.stats()["remote_requests"] / len(urls)]


def loaders(paths: list[str], urls: list[str], cohort: list[str]) -> dict[str, list[float]]:
    with tempfile.TemporaryDirectory(dir=slides.FOLDER) as disk:
        cases = {
            "random, local": (paths, True),
            "random, server": (urls, True),
            "random, filling the disk": (urls, True, disk),
            "random, from the disk": (urls, True, disk),
            "random, 3,000 slides": (cohort, True),
            "blocks, local": (paths, "blocks"),
            "blocks, server": (urls, "blocks"),
        }
        return {name: job.alone(epoch, *case) for name, case in cases.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tissue", type=Path, help="a slide to make the slides of")
    parser.add_argument("--delay-ms", type=float, default=30)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    paths = slides.mosaics("rgb.svs", 4, options.tissue)
    with store.serving(Path(paths[0]).parent, options.delay_ms / 1000) as root:
        urls = [f"{root}/{Path(path).name}" for path in paths]
        cohort = [f"{root}/{number}/{Path(paths[0]).name}" for number in range(3000)]
        rounds = [loaders(paths, urls, cohort) for _ in range(options.rounds)]
        print(
            f"{'PatchLoader':<26}{'patches/s':>10}{'requests':>10}{'each':>8}{'bytes':>8}{'MiB':>6}"
        )
        for name in rounds[0]:
            rate, requests, each, size, mib = np.median([one[name] for one in rounds], axis=0)
            print(f"{name:<26}{rate:>10.0f}{requests:>10.0f}{each:>8.2f}{size:>8.0f}{mib:>6.0f}")
        needed = chunk_bytes(paths[0], random_places(RANDOM_PATCHES))
        print(f"The chunks of a random patch have {needed:.0f} bytes.", flush=True)
        for reader in ("tiffslide", "read_region", "read_batch"):
            print(
                f"{WORKERS} workers, {reader}: {job.alone(in_workers, urls, reader):.0f} patches/s"
            )
        rate, requests = job.alone(opening, cohort)
        print(f"open_many: {rate:.0f} slides/s, with {requests:.1f} requests for each")


if __name__ == "__main__":
    main()
