"""The cost of opening thousands of slides, and of reading from all of them."""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

import job
import numpy as np
import slides
from readers import SIZE

import tilecache

TILES = 8


def scale(paths: list[str]) -> dict[str, float]:
    from tilecache.torch import PatchDataset

    with job.daemon(256) as pid:
        began = time.perf_counter()
        opened = tilecache.open_many(paths)
        opening = time.perf_counter() - began

        began = time.perf_counter()
        PatchDataset.from_grid(opened, SIZE)
        gridding = time.perf_counter() - began

        rng = np.random.default_rng(0)
        chosen = [opened[number] for number in rng.integers(len(opened), size=30_000)]
        places = rng.integers(256 * TILES - SIZE, size=(len(chosen), 2))
        rate = job.rate(tilecache.batches(chosen, places, SIZE), 400)
        outside = job.peak_mib_outside_arena(pid)
    return {
        "slides": len(paths),
        "open_seconds": round(opening, 2),
        "from_grid_seconds": round(gridding, 2),
        "patches_per_second": round(rate),
        "peak_mib_outside_arena": round(outside),
    }


def slow_opening(paths: list[str], together: bool) -> float:
    """Slides per second, with 10 ms added to each read of a file."""
    for path in paths:
        Path(f"{path}.slow").touch()
    with job.slowed_daemon(256):
        began = time.perf_counter()
        opened = tilecache.open_many(paths) if together else [*map(tilecache.open, paths)]
        return round(len(opened) / (time.perf_counter() - began))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", nargs="+", type=int, default=[3000, 30_000, 100_000])
    options = parser.parse_args()
    os.environ["TILECACHE_PROGRESS"] = "0"
    with tempfile.TemporaryDirectory() as folder:
        paths = slides.hollow(folder, max(options.counts), TILES)
        os.sync()
        for count in options.counts:
            print(json.dumps(job.alone(scale, paths[:count])), flush=True)
        rates = {
            "open": job.alone(slow_opening, paths[:200], False),
            "open_many": job.alone(slow_opening, paths[:2000], True),
        }
        print(json.dumps({"slow_slides_per_second": rates}))


if __name__ == "__main__":
    main()
