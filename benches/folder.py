"""From a folder to batches: finding tissue, random patches, slide by slide, and annotations."""

import argparse
import json
import os
import pickle
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import job
import numpy as np
import slides
from readers import BATCH, SIZE

import tilecache

#: Sides for a slide's smallest level: Aperio's usual one, and the cheapest for a thumbnail.
LEVELS = (3000, 1024)
COHORT = 3000
CELLS = 100_000


def tissue_seconds(paths: list[str], how: str) -> float:
    """Time tissue detection, with a fresh daemon and tissue cache."""
    from tilecache.torch import PatchDataset

    with job.daemon(1024), ThreadPoolExecutor(2 * len(os.sched_getaffinity(0))) as pool:
        opened = tilecache.open_many(paths)
        if how.endswith("cached"):
            list(pool.map(lambda slide: slide.tissue_mask().shape, opened))
        began = time.perf_counter()
        if how == "thumbnails":
            list(pool.map(lambda slide: slide.thumbnail(1024).shape, opened))
        elif how == "tissue_mask":
            list(pool.map(lambda slide: slide.tissue_mask().shape, opened))
        else:
            # A slide of 25 mm is about 220 patches wide at 0.5 mpp.
            PatchDataset.from_grid(opened, round(opened[0].dimensions[0] / 220), tissue="otsu")
        return time.perf_counter() - began


def _annotations(folder: str, side: int) -> str:
    """Write annotations with one outline of 20,000 vertices, and many cells."""
    rng = np.random.default_rng(0)

    def ring(middle: Any, radius: float, corners: int) -> dict[str, Any]:
        turns = np.linspace(0, 2 * np.pi, corners)
        circle = np.column_stack([np.cos(turns), np.sin(turns)])
        points = middle + radius * circle * rng.uniform(0.99, 1, (corners, 1))
        return {"type": "Polygon", "coordinates": [points.round(1).tolist()]}

    cells = [ring(middle, 15, 20) for middle in rng.uniform(0, side, (CELLS, 2))]
    path = Path(folder, "cells.geojson")
    path.write_text(json.dumps([ring(side / 2, side / 3, 20_000), *cells]))
    return str(path)


def patch_rate(paths: list[str], how: str) -> float:
    from tilecache.torch import PatchDataset, PatchLoader, RandomPatches

    with job.daemon(1024), tempfile.TemporaryDirectory() as folder:
        if how.startswith("RandomPatches"):
            endless = RandomPatches(paths, SIZE, mpp=0.5, tissue="otsu")
            shuffle: Any = how.endswith("blocks") and "blocks"
            return job.rate(PatchLoader(endless, BATCH, shuffle=shuffle), 150)
        masks = None
        if how.endswith("annotations"):
            slide = tilecache.open(paths[0])
            drawn = tilecache.open_annotations(_annotations(folder, slide.dimensions[0]), slide)
            masks = [drawn] * len(paths)
        dataset = PatchDataset.from_grid(paths, SIZE, mpp=0.5, masks=masks)
        loader = PatchLoader(dataset, BATCH, shuffle="shuffled" in how)
        began = time.perf_counter()
        for _ in (b for _, own in loader.by_slide() for b in own) if "by_slide" in how else loader:
            pass
        return len(dataset) / (time.perf_counter() - began)


def large_cohort(paths: list[str]) -> dict[str, float]:
    from tilecache.torch import PatchLoader, RandomPatches

    with job.daemon(1024):
        began = time.perf_counter()
        dataset = RandomPatches(paths, 8, mpp=[0.25, 0.5], tissue="otsu")
        made = time.perf_counter()
        next(iter(PatchLoader(dataset, BATCH)))
        return {
            "seconds to make": made - began,
            "seconds to the first batch": time.perf_counter() - made,
            "kB a slide": len(pickle.dumps(dataset)) / len(paths) / 1000,
        }


def compare(
    measure: Callable[[list[str], str], float], paths: list[str], ways: list[str], rounds: int
) -> None:
    found = [[job.alone(measure, paths, how) for how in ways] for _ in range(rounds)]
    for how, value in zip(ways, np.median(found, axis=0), strict=True):
        print(f"  {how:<34}{value:>10.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tissue", type=Path, help="a slide to make the slides of")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for side in LEVELS:
        print(f"Seconds for 100 slides whose smallest level has {side} px a side")
        paths = slides.mosaics(f"top-{side}.svs", 100, options.tissue)
        ways = ["thumbnails", "tissue_mask", "from_grid with otsu", "from_grid with otsu, cached"]
        compare(tissue_seconds, paths, ways, options.rounds)
    print("Patches per second at 0.5 mpp")
    ways = ["grid", "grid, by_slide", "grid with annotations", "grid, shuffled"]
    ways += ["RandomPatches", "RandomPatches by blocks"]
    compare(patch_rate, slides.mosaics("rgb.svs", 4, options.tissue), ways, options.rounds)
    print(f"RandomPatches of {COHORT} slides")
    paths = slides.mosaics("top-1024.svs", COHORT, options.tissue)
    for name, value in job.alone(large_cohort, paths).items():
        print(f"  {name:<34}{value:>10.2f}")


if __name__ == "__main__":
    main()
