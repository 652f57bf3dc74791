"""Each reader, configured to be as fast as we know how, behind one call that reads a batch."""

import functools
import importlib.util
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

SIZE, BATCH = 224, 64
#: A patch is (slide number, x, y).
Patch = tuple[int, int, int]
Read = Callable[[list[Patch]], Any]

NAMES = [
    "openslide-default",
    "openslide-shared",
    "pyvips",
    "tiffslide",
    "fastslide",
    "cucim",
    "cucim-shared",
    "cucim-uncached",
    "tilecache.openslide",
    "tilecache",
    "tilecache-batch",
    "tilecache-fast",
]


@dataclass(frozen=True)
class Form:
    """The scale and format in which a reader must return patches."""

    #: Downscale factor: stored pixels per patch pixel.
    shrink: int = 1
    channels_first: bool = False
    #: The other readers resize with Pillow, which gives our pixels, or faster with OpenCV.
    with_opencv: bool = False

    def finish(self, pixels: Any) -> Any:
        if self.with_opencv:
            import cv2

            cv2.setNumThreads(0)
            pixels = cv2.resize(np.asarray(pixels), (SIZE, SIZE), interpolation=cv2.INTER_AREA)
        elif self.shrink > 1:
            image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
            pixels = image.resize((SIZE, SIZE), Image.Resampling.BILINEAR)
        pixels = np.asarray(pixels)
        return pixels.transpose(2, 0, 1).copy() if self.channels_first else pixels


STORED = Form()


def installed(names: list[str]) -> list[str]:
    return [name for name in names if importlib.util.find_spec(name.split("-")[0].split(".")[0])]


def open_reader(
    name: str, paths: list[str], mib: int, workers: int, scratch: str, form: Form = STORED
) -> Read:
    """`mib` is the budget of all `workers` together, for the readers that take one."""
    if name in ("tilecache", "tilecache-batch", "tilecache-fast"):
        return _open_ours(name, paths, form)
    size = (SIZE * form.shrink, SIZE * form.shrink)
    mib = mib if name == "cucim-shared" else mib // workers

    def singly(slides: list[Any], read: Callable[[Any, tuple[int, int]], Any]) -> Read:
        return lambda batch: [form.finish(read(slides[number], (x, y))) for number, x, y in batch]

    def through_pillow(slide: Any, at: tuple[int, int]) -> Any:
        return slide.read_region(at, 0, size).convert("RGB")

    if name.startswith("openslide"):
        import openslide

        slides, cache = [openslide.OpenSlide(p) for p in paths], openslide.OpenSlideCache(mib << 20)
        for slide in slides if name == "openslide-shared" else []:
            slide.set_cache(cache)
        return singly(slides, through_pillow)
    if name == "pyvips":
        import pyvips

        pyvips.concurrency_set(1)
        regions = [pyvips.Region.new(pyvips.Image.tiffload(path)) for path in paths]
        return singly(
            regions, lambda r, at: np.frombuffer(r.fetch(*at, *size), "u1").reshape(*size, 3)
        )
    if name == "tiffslide":
        import tiffslide

        # tiffslide's handles do not survive a fork, so each worker opens its own.
        opened = functools.cache(tiffslide.TiffSlide)
        return singly(paths, lambda p, at: opened(p).read_region(at, 0, size, as_array=True))
    if name == "fastslide":
        import fastslide

        manager = fastslide.CacheManager.create(mib << 20)
        handles = [fastslide.FastSlide.from_file_path(path, cache=manager) for path in paths]
        return singly(handles, lambda slide, at: slide.read_region(at, 0, size).numpy())
    if name.startswith("cucim"):
        # cuCIM's decoding plugin has its own copy of the library, which only a config file can set
        # up.
        kind = {"cucim-uncached": "nocache", "cucim-shared": "shared_memory"}.get(
            name, "per_process"
        )
        settings = Path(scratch, "cucim.json")
        settings.write_text(json.dumps({"cache": {"type": kind, "memory_capacity": mib}}))
        os.environ["CUCIM_CONFIG_PATH"] = str(settings)
        from cucim.clara import CuImage

        # cuCIM's shared cache must exist before the fork.
        CuImage(paths[0]).read_region((0, 0), (1, 1), 0)
        return singly([*map(CuImage, paths)], lambda s, at: np.asarray(s.read_region(at, size, 0)))
    import tilecache.openslide

    return singly([*map(tilecache.openslide.OpenSlide, paths)], through_pillow)


def _open_ours(name: str, paths: list[str], form: Form) -> Read:
    import tilecache

    slides = tilecache.open_many(paths)
    size = (SIZE, SIZE)
    mpp = (slides[0].mpp or 0) * form.shrink if form.shrink > 1 else None

    def one(number: int, x: int, y: int) -> Any:
        slide = slides[number]
        pixels = slide.read_at_mpp((x, y), mpp, size) if mpp else slide.read_region((x, y), 0, size)
        return pixels.transpose(2, 0, 1).copy() if form.channels_first else pixels

    if name == "tilecache":
        return lambda batch: [one(*patch) for patch in batch]
    out = np.empty((BATCH, 3, *size) if form.channels_first else (BATCH, *size, 3), np.uint8)
    return lambda batch: tilecache.read_batch(
        [slides[patch[0]] for patch in batch],
        [patch[1:] for patch in batch],
        size,
        out=out[: len(batch)],
        mpp=mpp,
        resample="fast" if name == "tilecache-fast" else "bilinear",
        channels_first=form.channels_first,
    )


def random_patches(
    sizes: list[tuple[int, int]], count: int, seed: int = 1, span: int = SIZE
) -> list[Patch]:
    generator = np.random.default_rng(seed)
    numbers = generator.integers(len(sizes), size=count)
    places = generator.integers(np.maximum(np.array(sizes)[numbers] - span, 1))
    return [(n, x, y) for n, (x, y) in zip(numbers.tolist(), places.tolist(), strict=True)]


def patches_apart(sizes: list[tuple[int, int]], chunk: int, span: int) -> list[Patch]:
    """Random patches, of which no two touch the same chunk."""
    cell = (-(-span // chunk) + 1) * chunk
    corners = [
        (number, x, y)
        for number, (width, height) in enumerate(sizes)
        for y in range(0, height - cell + 1, cell)
        for x in range(0, width - cell + 1, cell)
    ]
    generator = np.random.default_rng(1)
    rows = generator.permutation(corners)
    rows[:, 1:] += generator.integers(chunk, size=(len(rows), 2))
    return [(number, x, y) for number, x, y in rows.tolist()]


def in_batches(patches: list[Patch]) -> list[list[Patch]]:
    return [patches[first : first + BATCH] for first in range(0, len(patches), BATCH)]
