"""Times each native step alone beside albumentations, through each interface."""

import argparse
import ctypes
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import job
import numpy as np
import recipes
import slides
import torch
from numpy.typing import NDArray
from recipes import JITTER, KERNEL, MEAN, SIGMA, STD

import tilecache
from tilecache import _native
from tilecache import transforms as T
from tilecache._reading.native_transform import buffers_of, parse_transform
from tilecache.torch import PatchDataset, PatchLoader

SECONDS, ROUNDS = 0.03, 5


def pairs(side: int, channels: int, white: int) -> dict[str, tuple[Any, Any]]:
    """Each step in tilecache and in albumentations. Both always apply it."""
    import albumentations as A

    half, most = side // 2, side * 7 // 8
    mean, std = (np.resize(values, channels).tolist() for values in (MEAN, STD))
    geometry = {
        "Resize": (T.Resize(half), A.Resize(half, half)),
        "RandomResizedCrop": (T.RandomResizedCrop(side), A.RandomResizedCrop((side, side))),
        "CenterCrop": (T.CenterCrop(most), A.CenterCrop(most, most)),
        "RandomCrop": (T.RandomCrop(most), A.RandomCrop(most, most)),
        "RandomHorizontalFlip": (T.RandomHorizontalFlip(1), A.HorizontalFlip(p=1)),
        "RandomVerticalFlip": (T.RandomVerticalFlip(1), A.VerticalFlip(p=1)),
        "RandomRotate90": (T.RandomRotate90(), A.RandomRotate90(p=1)),
        "GaussianBlur": (T.GaussianBlur(KERNEL, SIGMA), A.GaussianBlur([KERNEL] * 2, SIGMA, p=1)),
        "ToDtype, Normalize": (
            T.Compose([T.ToDtype(np.float32, scale=True), T.Normalize(mean, std)]),
            A.Normalize(mean, std, white),
        ),
    }
    colour = {
        "ColorJitter": (T.ColorJitter(*JITTER), A.ColorJitter(*JITTER, p=1)),
        "HEDJitter": (T.HEDJitter(), A.Lambda(image=recipes.jitter_stains, p=1)),
        "RandomGrayscale": (T.RandomGrayscale(1), A.ToGray(p=1)),
        "RandomSolarize": (T.RandomSolarize(128, 1), A.Solarize(p=1)),
    }
    chosen = geometry | colour if channels == 3 else geometry
    return {name: (ours, A.Compose([theirs])) for name, (ours, theirs) in chosen.items()}


def microseconds(calls: list[Callable[[], object]]) -> NDArray[Any]:
    """The median time of each call, over rounds in which they take turns."""

    def mean_time(call: Callable[[], object]) -> float:
        count, began = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - began) < SECONDS or count < 16:
            call()
            count += 1
        return 1e6 * elapsed / count

    return np.asarray(np.median([list(map(mean_time, calls)) for _ in range(ROUNDS)], 0))


def through_c(step: Any, pixels: NDArray[Any]) -> Callable[[], object]:
    """A bare call of the C function, into the same buffer each time."""
    transform, keys = parse_transform(f"[{step._json()}]"), iter(range(2**62))
    sample_type, content = _native.DTYPES.index(pixels.dtype), int(pixels.shape[2] != 3)
    layout = _native.Layout(*pixels.shape[1::-1], pixels.shape[2], sample_type, content)
    out = [step(pixels)]
    rest = ctypes.byref(layout), False, pixels.ctypes.data, pixels.nbytes, buffers_of(out)
    apply = _native.lib.tilecache_transform_apply
    return lambda: _native.check(apply(transform.handle, next(keys), *rest, len(out)))


def time_calls(ours: Any, theirs: Any, pixels: NDArray[Any]) -> NDArray[Any]:
    tensor = torch.from_numpy(pixels).permute(2, 0, 1).contiguous()
    # albumentations returns some results as views, which a batch would have to copy.
    others = [lambda: np.ascontiguousarray(theirs(image=pixels)["image"])]
    return microseconds(
        [*others, lambda: ours(pixels), lambda: ours(tensor), through_c(ours, pixels)]
    )


def loader_ratio(ours: Any, theirs: Any, slide: tilecache.Slide, side: int) -> float:
    """The rate of a loader on cached patches, over that with albumentations in its workers."""
    batch = max(4, 2**21 // side**2)
    places = np.random.default_rng(0).integers(1000, size=(100 * batch, 2))
    data = PatchDataset([slide], [places], side)
    workers = len(os.sched_getaffinity(0))
    other = job.rate(PatchLoader(data.with_transform(theirs), batch, num_workers=workers), 16)
    return job.rate(PatchLoader(data.with_transform(ours), batch), 64) / other


def main() -> None:
    import cv2

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tissue", type=Path, help="a slide to make the slides of")
    parser.add_argument("--sides", type=int, nargs="+", default=[96, 224, 1024])
    parser.add_argument("--loader", action="store_true", help="time RGB steps in a loader too")
    parser.add_argument("--multiplex", action="store_true", help="use 6 channels of 16 bits")
    options = parser.parse_args()
    cv2.setNumThreads(0)
    print(f"{'':<22}{'px':>5}{'albumentations':>16}{'array':>8}{'tensor':>8}{'C':>8}{'loader':>8}")
    with job.daemon(256):
        slide = tilecache.open(slides.mosaics("rgb.svs", 1, options.tissue)[0])
        for side in options.sides:
            pixels: NDArray[Any] = slide.read_region((0, 0), 0, side)
            if options.multiplex:
                pixels = np.tile(pixels, 2).astype(np.uint16) * np.uint16(257)
            for name, pair in pairs(side, pixels.shape[2], np.iinfo(pixels.dtype).max).items():
                theirs, *ours = time_calls(*pair, pixels)
                ratios = [theirs / own for own in ours]
                ratios += [loader_ratio(*pair, slide, side)] if options.loader else []
                columns = "".join(f"{ratio:>7.1f}x" for ratio in ratios)
                print(f"{name:<22}{side:>5}{theirs:>13.0f} us{columns}", flush=True)


if __name__ == "__main__":
    main()
