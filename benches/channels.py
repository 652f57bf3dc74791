"""256 px patches of a 40-channel OME-TIFF, from tilecache and from tifffile with zarr."""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import job
import numpy as np
import slides
import tifffile
import zarr

import tilecache

CHANNELS, SIDE, CHUNK, SIZE = 40, 4096, 512, 256
CHOICES = {"4 of 40": [0, 1, 20, 39], "all 40": list(range(CHANNELS))}
CODECS = ["zlib", "lzw", "zstd", "none"]
#: Patches this far apart share no chunk.
SPACING = 2 * CHUNK
HITS, MIB, FILLER_SIDE = 200, 256, 10240

Read = Callable[[int, int], Any]


def write_slide(codec: str) -> Path:
    """Cells of 8 px with Poisson noise, which compress to about half, as real scans do."""
    path = slides.FOLDER / f"multiplex-{codec}.ome.tif"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        random = np.random.default_rng(0)
        cells = random.exponential(300, (SIDE // 8,) * 2).repeat(8, 0).repeat(8, 1)
        plane = random.poisson(100 + cells).astype("uint16")
        pixels = np.stack([np.roll(plane, 37 * channel, 1) for channel in range(CHANNELS)])
        options: dict[str, Any] = {"tile": (CHUNK, CHUNK), "metadata": {"axes": "CYX"}}
        partial = path.with_name("partial.ome.tif")
        tifffile.imwrite(partial, pixels, compression=None if codec == "none" else codec, **options)
        partial.rename(path)
    path.read_bytes()
    return path


def write_filler() -> Path:
    """A blank slide that is larger than the arena."""
    path = slides.FOLDER / "filler.tif"
    if not path.exists():
        pixels = np.zeros((FILLER_SIDE, FILLER_SIDE, 3), "uint8")
        tifffile.imwrite(path, pixels, tile=(SIZE, SIZE), compression="zstd")
    return path


def _places(seed: int) -> list[tuple[int, int]]:
    """One patch at a random place among the chunks in each cell of a grid."""
    corners = np.mgrid[:SIDE:SPACING, :SIDE:SPACING].reshape(2, -1).T
    offsets = np.random.default_rng(seed).integers(CHUNK, size=corners.shape)
    return [(x, y) for x, y in (corners + offsets).tolist()]


def _milliseconds(read: Read, places: list[tuple[int, int]]) -> float:
    began = time.perf_counter()
    for x, y in places:
        read(x, y)
    return (time.perf_counter() - began) / len(places) * 1e3


def measure(path: Path, channels: list[int], seed: int, is_new: bool) -> list[float]:
    """Milliseconds a patch: tifffile's, a miss, and a hit with the channels first and last."""
    places = _places(seed)
    array: Any = zarr.open(tifffile.imread(path, aszarr=True), mode="r")
    chosen = channels if len(channels) < CHANNELS else slice(None)

    def theirs(x: int, y: int) -> Any:
        return array.oindex[chosen, y : y + SIZE, x : x + SIZE]

    with job.daemon(MIB):
        if not is_new:
            # A slot's first use faults its pages in, which a long job does only once.
            tilecache.read_batch(tilecache.open(write_filler()), [(0, 0)], FILLER_SIDE)
        slide = tilecache.open(path, channels=channels)

        def ours(x: int, y: int, channels_first: bool = True) -> Any:
            return tilecache.read_batch(slide, [(x, y)], SIZE, channels_first=channels_first)[0]

        figures = [_milliseconds(theirs, places), _milliseconds(ours, places)]
        if not all(np.array_equal(ours(*place), theirs(*place)) for place in places[:2] * 2):
            raise RuntimeError("the pixels differ from tifffile's")
        figures.append(_milliseconds(ours, places[:2] * (HITS // 2)))
        figures.append(_milliseconds(lambda x, y: ours(x, y, False), places[:2] * (HITS // 2)))
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--codecs", nargs="+", choices=CODECS, default=CODECS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--new-daemon", action="store_true", help="do not fill the arena first")
    options = parser.parse_args()
    titles = "tifffile", "miss", "hit, first", "hit, last", "speed-up"
    print(f"{'ms a patch':<16}" + "".join(f"{title:>12}" for title in titles))
    for codec in options.codecs:
        path = write_slide(codec)
        for name, channels in CHOICES.items():
            runs = [
                job.alone(measure, path, channels, seed, options.new_daemon)
                for seed in range(options.rounds)
            ]
            medians = list(map(statistics.median, zip(*runs, strict=True)))
            cells = "".join(f"{figure:>12.2f}" for figure in [*medians, medians[0] / medians[1]])
            print(f"{codec:<6}{name:<10}{cells}", flush=True)


if __name__ == "__main__":
    main()
