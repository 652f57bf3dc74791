"""Saves samples of the files that are named to an .npz file, for comparing two builds."""

import os
import platform
import random
import sys

import numpy as np

import tilecache
from tilecache import transforms as T

AUGMENT = T.Compose(
    [T.Resize(96), T.ColorJitter((1.2, 1.2), hue=(0.1, 0.1)), T.GaussianBlur(9, (1.5, 1.5))]
)


def read_slide(path):
    slide = tilecache.open(path, 0, mpp=1)
    for level, scale in enumerate(slide.level_downsamples):
        x, y = (max(0, round(side / 2 - 500 * scale)) for side in slide.dimensions)
        # The small patch decodes parts of its chunks, and the large one the rest.
        for size in (37, 1000):
            batch = tilecache.read_batch(slide, [(x, y)], size, level, on_error="fill")
            yield f"level {level}, {size} px", batch.pixels
    for mpp in (0.7, 2.3):
        yield f"mpp {mpp}", slide.read_at_mpp((x, y), mpp * scale, 224)
    if (slide.channels, slide.dtype) == (3, np.uint8):
        yield "augmented", AUGMENT(slide.read_region((x, y), level, 224))
    yield from slide.associated_images.items()


def read(path):
    try:
        yield from read_slide(path)
    except tilecache.UnsupportedFormatError:
        yield "volume", tilecache.open_volume(path)[...]


output, *paths = sys.argv[1:]
samples = {}
random.seed(0)
for path in paths:
    try:
        for name, pixels in read(path):
            samples[f"{path}: {name}"] = pixels
    except tilecache.TileCacheError as error:
        samples[f"{path}: error"] = str(error)
np.savez(output, **samples)
print(platform.machine(), os.confstr("CS_GNU_LIBC_VERSION"))
