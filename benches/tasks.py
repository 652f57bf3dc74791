"""Class balance, bags, context, feature files, stitching and previews, at two sizes each."""

import argparse
import json
import math
import os
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import job
import numpy as np
import slides
import tifffile
from readers import BATCH, SIZE

import tilecache

MPP = 0.5
Figures = dict[str, float]


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _annotations(path: str, folder: str) -> str:
    """200 round shapes of 100 vertices, which cover about 1% of the slide."""
    side = tilecache.open(path).dimensions[0]
    angles = np.linspace(0, 2 * np.pi, 100)
    circle = 0.004 * side * np.column_stack([np.cos(angles), np.sin(angles)])
    centres = np.random.default_rng(0).uniform(0.05, 0.95, (200, 2)) * side
    shapes = [{"type": "Polygon", "coordinates": [(it + circle).tolist()]} for it in centres]
    features = [{"type": "Feature", "geometry": shape} for shape in shapes]
    file = Path(folder, "drawn.geojson")
    file.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return str(file)


def _patch_rate(loader: Any, count: Callable[[Any], int] = len, patches: int = 4000) -> float:
    """Patches per second from the start of a pass, over as many epochs as it takes."""
    began, seen = time.perf_counter(), 0
    while True:
        for batch in loader:
            if (seen := seen + count(batch)) >= patches:
                return seen / (time.perf_counter() - began)


def sampling(paths: list[str], folder: str) -> Figures:
    from tilecache.torch import PatchDataset, PatchLoader, RandomPatches

    masks = [_annotations(paths[0], folder)] * len(paths)
    grid = PatchDataset.from_grid(paths, SIZE, mpp=MPP)
    masked = PatchDataset.from_grid(paths, SIZE, mpp=MPP, masks=masks)
    context = PatchDataset.from_grid(paths, SIZE, mpp=MPP, context_mpp=2 * MPP)

    def random(**options: Any) -> RandomPatches:
        return RandomPatches(paths, SIZE, mpp=MPP, masks=masks, **options)

    def first(batch: Any) -> int:
        return len(batch[0])

    weights = {0: 1, 1: 1}
    return {
        "balance: create, s": _seconds(lambda: random(class_weights=weights)),
        "random with masks, patches/s": _patch_rate(PatchLoader(random(), BATCH), first),
        "balance, patches/s": _patch_rate(PatchLoader(random(class_weights=weights), BATCH), first),
        "mask_shares, patches/s": len(masked) / _seconds(masked.mask_shares),
        "shuffled, patches/s": _patch_rate(PatchLoader(grid, BATCH, shuffle=True)),
        "bags of 256, patches/s": _patch_rate(
            PatchLoader(grid, 1, bag=256, shuffle=True), lambda bags: 256 * len(bags)
        ),
        "context, samples/s": _patch_rate(PatchLoader(context, BATCH, shuffle=True), first, 1000),
        "to_h5, s": _seconds(lambda: grid.to_h5(f"{folder}/coords")),
    }


def features(paths: list[str], folder: str) -> Figures:
    from tilecache.torch import PatchDataset, PatchLoader, extract

    grid = PatchDataset.from_grid(paths, SIZE, mpp=MPP)

    def encoder(patches: Any) -> Any:
        return patches[:, 0, 0].float()

    def rate(work: Callable[[PatchDataset], object]) -> float:
        # Each gets a daemon of its own, so that neither finds the other's tiles.
        with job.daemon(1024):
            fresh = PatchDataset.from_grid(paths, SIZE, mpp=MPP, cache=tilecache.connect())
            return len(grid) / _seconds(lambda: work(fresh))

    loaded = rate(lambda dataset: [len(batch) for batch in PatchLoader(dataset, BATCH)])
    extracted = rate(lambda dataset: extract(dataset, encoder, f"{folder}/features"))
    return {
        "PatchLoader in order, patches/s": loaded,
        "extract, patches/s": extracted,
        "extract, % of the loader": 100 * extracted / loaded,
        "extract again, s": _seconds(lambda: extract(grid, encoder, f"{folder}/features")),
    }


def previews(paths: list[str], folder: str) -> Figures:
    from tilecache import transforms as T
    from tilecache.torch import PatchDataset

    steps = T.Compose([T.RandomResizedCrop(SIZE), T.HEDJitter(0.05), T.ToTensor()])
    dataset = PatchDataset.from_grid(paths, SIZE, mpp=MPP, tissue="otsu", transform=steps)

    def heat_maps() -> None:
        for number, slide in enumerate(dataset.slides):
            rows = np.flatnonzero(dataset.slide_index == number)
            with tilecache.Stitcher(slide, f"{folder}/heat-{number}.tif", 4.0) as out:
                out.add(dataset.locations[rows], rows + 1, extents=dataset.extents[rows])
            out.preview(f"{folder}/heat-{number}.png")

    return {
        "preview, s": _seconds(lambda: dataset.preview(folder)),
        "heat maps with their PNGs, s": _seconds(heat_maps),
    }


def stitching(side: int, folder: str) -> Figures:
    """A slide of 0.25 mpp, whose patches come in a random order. Its own pixels are not read."""
    path, tile = f"{folder}/blank.tif", zlib.compress(bytes(1024**2))
    tiles = (tile for _ in range(math.ceil(side / 1024) ** 2))
    tifffile.imwrite(
        path, tiles, shape=(side, side), dtype="u1", tile=(1024, 1024), compression="zlib"
    )
    slide, random = tilecache.open(path, mpp=0.25), np.random.default_rng(0)
    waves = np.sin(np.add.outer(np.arange(SIZE) / 19, np.arange(SIZE) / 31))
    logits = (np.stack([waves, -waves]) + random.normal(0, 0.02, (BATCH, 2, SIZE, SIZE))).astype(
        "f4"
    )
    dense = random.permutation(tilecache.grid(slide, SIZE, mpp=1.0, stride=192))
    scored = random.permutation(tilecache.grid(slide, SIZE, mpp=MPP))

    def labels() -> None:
        with tilecache.Stitcher(slide, f"{folder}/labels.tif", 1.0, "argmax") as out:
            for first in range(0, len(dense), BATCH):
                corners = dense[first : first + BATCH]
                out.add(corners, logits[: len(corners)])

    def heat_map() -> None:
        with tilecache.Stitcher(slide, f"{folder}/heat.tif", 16.0) as out:
            out.add(scored, random.random(len(scored)), extents=2 * SIZE)

    seconds = _seconds(labels)
    return {
        "stitch logits, s": seconds,
        "stitch logits, patches/s": len(dense) / seconds,
        "stitch scores, s": _seconds(heat_map),
        "stitch: peak memory, MiB": job.mib_of(os.getpid(), "status", "VmHWM"),
    }


def measure(task: Callable[[Any, str], Figures], subject: object) -> Figures:
    os.environ["TILECACHE_PROGRESS"] = "0"
    with job.daemon(1024), tempfile.TemporaryDirectory(dir=slides.FOLDER) as folder:
        return task(subject, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tissue", type=Path, help="a slide to make the slides of")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", help="sampling, features, previews or stitching")
    options = parser.parse_args()
    large = slides.mosaics("rgb.svs", 10, options.tissue)
    small = slides.mosaics("top-3000.svs", 200, options.tissue)
    plans: list[tuple[str, Callable[[Any, str], Figures], list[Any]]] = [
        ("1 and 10 slides of 24,000 px", sampling, [large[:1], large]),
        ("1 and 10 slides of 24,000 px", features, [large[:1], large]),
        ("20 and 200 slides of 3,000 px", features, [small[:20], small]),
        ("20 and 200 slides of 3,000 px", previews, [small[:20], small]),
        ("a slide of 31,623 and of 100,000 px", stitching, [31_623, 100_000]),
    ]
    for title, task, subjects in plans:
        if options.only not in (None, task.__name__):
            continue
        print(title)
        found = [[job.alone(measure, task, it) for it in subjects] for _ in range(options.rounds)]
        for name in found[0][0]:
            medians = np.median([[it[name] for it in round_] for round_ in found], axis=0)
            print(f"  {name:<34}" + "".join(f"{it:>12,.2f}" for it in medians), flush=True)


if __name__ == "__main__":
    main()
