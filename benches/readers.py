"""Each reader, set up in its fastest way that we know, behind one call that reads a batch."""

import functools
import importlib.util
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

SIZE, BATCH = 224, 64
#: The number of a slide, x and y.
Patch = tuple[int, int, int]
Read = Callable[[list[Patch]], Any]

NAMES = [
    "openslide-default",
    "openslide-shared",
    "pyvips",
    "tiffslide",
    "fastslide",
    "cucim",
    "cucim-uncached",
    "tilecache.openslide",
    "tilecache",
    "tilecache-batch",
]


def installed(names: list[str]) -> list[str]:
    return [name for name in names if importlib.util.find_spec(name.split("-")[0].split(".")[0])]


def _singly(slides: list[Any], read: Callable[[Any, tuple[int, int]], Any]) -> Read:
    return lambda batch: [read(slides[number], (x, y)) for number, x, y in batch]


def _through_pillow(slide: Any, at: tuple[int, int]) -> Any:
    return np.asarray(slide.read_region(at, 0, (SIZE, SIZE)).convert("RGB"))


def open_reader(name: str, paths: list[str], mib: int, scratch: str) -> Read:
    """`mib` is one worker's share of the budget, for the readers that take one."""
    size = (SIZE, SIZE)
    if name.startswith("openslide"):
        import openslide

        slides, cache = [openslide.OpenSlide(p) for p in paths], openslide.OpenSlideCache(mib << 20)
        for slide in slides if name == "openslide-shared" else []:
            slide.set_cache(cache)
        return _singly(slides, _through_pillow)
    if name == "pyvips":
        import pyvips

        pyvips.concurrency_set(1)
        regions = [pyvips.Region.new(pyvips.Image.tiffload(path)) for path in paths]
        return _singly(
            regions, lambda r, at: np.frombuffer(r.fetch(*at, *size), "u1").reshape(*size, 3)
        )
    if name == "tiffslide":
        import tiffslide

        # Its handles do not survive a fork.
        opened = functools.cache(tiffslide.TiffSlide)
        return _singly(paths, lambda p, at: opened(p).read_region(at, 0, size, as_array=True))
    if name == "fastslide":
        import fastslide

        manager = fastslide.CacheManager.create(mib << 20)
        handles = [fastslide.FastSlide.from_file_path(path, cache=manager) for path in paths]
        return _singly(handles, lambda slide, at: slide.read_region(at, 0, size).numpy())
    if name.startswith("cucim"):
        # Only a file of settings reaches the copy of its library that decodes.
        kind = "nocache" if name == "cucim-uncached" else "per_process"
        settings = Path(scratch, "cucim.json")
        settings.write_text(json.dumps({"cache": {"type": kind, "memory_capacity": mib}}))
        os.environ["CUCIM_CONFIG_PATH"] = str(settings)
        from cucim.clara import CuImage

        # Its cache must exist before the fork.
        CuImage(paths[0]).read_region((0, 0), (1, 1), 0)
        return _singly([*map(CuImage, paths)], lambda s, at: np.asarray(s.read_region(at, size, 0)))
    import tilecache.openslide

    if name == "tilecache.openslide":
        return _singly([*map(tilecache.openslide.OpenSlide, paths)], _through_pillow)
    ours = [tilecache.open(path) for path in paths]
    if name == "tilecache":
        return _singly(ours, lambda slide, at: slide.read_region(at, 0, size))
    out = np.empty((BATCH, *size, 3), np.uint8)
    return lambda batch: tilecache.read_batch(
        [ours[patch[0]] for patch in batch],
        [patch[1:] for patch in batch],
        size,
        0,
        out[: len(batch)],
    )


def random_patches(sizes: list[tuple[int, int]], count: int, seed: int = 1) -> list[Patch]:
    generator = np.random.default_rng(seed)
    numbers = generator.integers(len(sizes), size=count)
    places = generator.integers(np.maximum(np.array(sizes)[numbers] - SIZE, 1))
    return [(n, x, y) for n, (x, y) in zip(numbers.tolist(), places.tolist(), strict=True)]


def in_batches(patches: list[Patch]) -> list[list[Patch]]:
    return [patches[first : first + BATCH] for first in range(0, len(patches), BATCH)]
