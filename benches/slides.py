"""The benchmarks' slides. They are kept under target/, since some take minutes to write."""

import itertools
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from job import PROGRAM
from numpy.typing import NDArray

FOLDER = Path(__file__).resolve().parent.parent / "target/bench-data"
_RGB = {"level": 30, "outcolorspace": "rgb"}
# About 14 kB a tile of real tissue, as a slide of TCGA has.
_LOSSY = {"level": 29, "codecformat": "j2k", "reversible": False}
#: The side of each kind's slides and of their tiles, and its codec.
KINDS: dict[str, tuple[int, int, dict[str, Any]]] = {
    "rgb.svs": (24000, 240, {"compression": 7, "subsampling": (1, 1), "compressionargs": _RGB}),
    "ycbcr.tif": (24000, 512, {"compression": 7, "compressionargs": {"level": 80}}),
    "small.svs": (1440, 240, {"compression": 7, "subsampling": (1, 1), "compressionargs": _RGB}),
    "j2k.svs": (8000, 256, {"compression": 33005, "compressionargs": _LOSSY}),
}


def _tissue(source: Path | None) -> NDArray[np.uint8]:
    """The middle of a slide, mirrored into a block whose sides are no multiple of a tile's."""
    import tilecache

    with tempfile.TemporaryDirectory() as folder, tilecache.in_process() as cache:
        if source is None:
            source = Path(folder, "made-up.svs")
            subprocess.run([PROGRAM, "generate", source, "--side=2300"], check=True)
        slide, size = cache.open(source), (803, 2201)
        block = slide.read_region(np.subtract(slide.dimensions, size) // 2, 0, size)
    block = np.concatenate([block, block[:, ::-1]], axis=1)
    return np.concatenate([block, block[::-1]])


def _write(path: Path, block: NDArray[np.uint8], side: int, tile: int, **codec: Any) -> None:
    padded = np.pad(block, ((0, tile), (0, tile), (0, 0)), mode="wrap")

    def tiles() -> Iterator[NDArray[np.uint8]]:
        for y, x in itertools.product(range(0, side, tile), repeat=2):
            yield padded[y % block.shape[0] :][:tile, x % block.shape[1] :][:, :tile].copy()

    header = f"Aperio Image Library\n{side}x{side}|AppMag = 40|MPP = 0.25"
    tifffile.imwrite(
        path,
        tiles(),
        shape=(side, side, 3),
        dtype="uint8",
        tile=(tile, tile),
        photometric="rgb",
        description=header if path.suffix == ".svs" else None,
        metadata=None,
        **codec,
    )


def mosaics(kind: str, count: int, tissue: Path | None) -> list[str]:
    """Distinct files of the same pixels, read into the page cache."""
    folder = FOLDER / (tissue.stem if tissue else "made-up")
    folder.mkdir(parents=True, exist_ok=True)
    paths, partial = [folder / f"{n}-{kind}" for n in range(count)], folder / f"partial-{kind}"
    for path in paths:
        if not path.exists():
            if path == paths[0]:
                print(f"Writing {path}.", file=sys.stderr)
                side, tile, codec = KINDS[kind]
                _write(partial, _tissue(tissue), side, tile, **codec)
            else:
                shutil.copyfile(paths[0], partial)
            partial.rename(path)
        path.read_bytes()
    return [str(path) for path in paths]


def hollow(folder: str, count: int, tiles: int, raw: bool = False) -> list[str]:
    """Slides of `tiles` x `tiles` chunks that take little disk, as all point to the same bytes."""
    paths = [f"{folder}/{tiles}-{n}.svs" for n in range(count)]
    y, x = np.ogrid[:256, :256]
    block = np.stack(np.broadcast_arrays(x, y, x ^ y), axis=-1).astype(np.uint8)
    _write(Path(paths[0]), block, 256, 256, **({} if raw else KINDS["rgb.svs"][2]))
    with tifffile.TiffFile(paths[0], mode="r+") as file:
        tags = file.pages.first.tags
        for name in ("TileOffsets", "TileByteCounts"):
            tags[name].overwrite(tags[name].value * tiles**2, dtype=4)
        for name in ("ImageWidth", "ImageLength"):
            tags[name].overwrite(256 * tiles, dtype=4)
    for path in paths[1:]:
        shutil.copyfile(paths[0], path)
    return paths
