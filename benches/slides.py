"""The benchmarks' slides. They are kept under target/, since some take minutes to write."""

import functools
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from job import PROGRAM
from numpy.typing import NDArray

FOLDER = Path(__file__).resolve().parent.parent / "target/bench-data"
# The test suite has the writers of vendors' formats.
sys.path.append(str(FOLDER.parents[1] / "tests"))
_RGB = {"level": 30, "outcolorspace": "rgb"}
# This quality gives about 14 kB per tile of real tissue, like a TCGA slide.
_LOSSY = {"level": 29, "codecformat": "j2k", "reversible": False}
#: Each kind of slide's side in pixels, tile side and codec options.
KINDS: dict[str, tuple[int, int, dict[str, Any]]] = {
    "rgb.svs": (24000, 240, {"compression": 7, "subsampling": (1, 1), "compressionargs": _RGB}),
    "ycbcr.tif": (24000, 512, {"compression": 7, "compressionargs": {"level": 80}}),
    "small.svs": (1440, 240, {"compression": 7, "subsampling": (1, 1), "compressionargs": _RGB}),
    "top-3000.svs": (3000, 240, {"compression": 7, "subsampling": (1, 1), "compressionargs": _RGB}),
    "top-1024.svs": (1024, 256, {"compression": 7, "subsampling": (1, 1), "compressionargs": _RGB}),
    "j2k.svs": (8000, 256, {"compression": 33005, "compressionargs": _LOSSY}),
}


def tissue_block(source: Path | None) -> NDArray[np.uint8]:
    """The middle of a slide, mirrored into a block whose sides are not multiples of a tile's."""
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
                _write(partial, tissue_block(tissue), side, tile, **codec)
            else:
                shutil.copyfile(paths[0], partial)
            partial.rename(path)
        path.read_bytes()
    return [str(path) for path in paths]


def _vendors_writers() -> dict[str, Callable[[Path, NDArray[np.uint8]], object]]:
    from support import dicom, ndpi, philips, vendors

    return {
        "philips.tif": functools.partial(philips.write_philips, tile=512),
        "wsi.dcm": functools.partial(dicom.write_dicom, tile=256),
        "hamamatsu.ndpi": functools.partial(ndpi.write_ndpi, interval=2048),
        # This slide's index is as large as that of a real slide of 65,000 px.
        "mirax.mrxs": functools.partial(vendors.write_mrxs, photos=16, overlap=0, repeats=16),
        "overlap.mrxs": functools.partial(vendors.write_mrxs, photos=16, overlap=21, repeats=16),
        # No image is stored once for several places, which would let a cache skip most of a scan.
        "unrepeated.mrxs": lambda path, pixels: vendors.write_mrxs(
            path, np.tile(pixels, (4, 4, 1)), photos=64, overlap=0
        ),
        "leica.scn": functools.partial(vendors.write_scn, tile=512),
        "ventana.bif": functools.partial(vendors.write_bif, tile=1024),
    }


def _copy(source: str, target: str) -> None:
    """Copy a slide, but link an MRXS's large data files, which no reader can notice."""
    copy = os.link if source.endswith(".dat") else shutil.copy
    copy(source, target)


def of_vendor(kind: str, count: int, tissue: Path | None) -> list[str]:
    """Distinct slides of the same pixels, each in a folder, read into the page cache."""
    folders = [
        FOLDER / (tissue.stem if tissue else "made-up") / f"{n}-{kind}" for n in range(count)
    ]
    partial = folders[0].with_name(f"partial-{kind}")
    for folder in folders:
        if not folder.exists():
            shutil.rmtree(partial, ignore_errors=True)
            if folder == folders[0]:
                partial.mkdir(parents=True)
                width = 32768 if kind.startswith("wide-") else 4096
                pixels = np.tile(tissue_block(tissue), (1, 21, 1))[:4096, :width]
                _vendors_writers()[kind.removeprefix("wide-")](partial / kind, pixels)
            else:
                shutil.copytree(folders[0], partial, copy_function=_copy)
            partial.rename(folder)
        for path in filter(Path.is_file, folder.rglob("*")):
            path.read_bytes()
    return [str(folder / kind) for folder in folders]


def hollow(folder: str, count: int, tiles: int, raw: bool = False) -> list[str]:
    """Slides of `tiles` x `tiles` chunks that use little disk: all chunks share the same bytes."""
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


def hollow_mrxs(folder: str, count: int) -> list[str]:
    """MRXS slides of 82,000 x 119,000 px in 100,000 images, placed by a compressed table."""
    from support.mrxs import Scan

    scan = Scan((128, 250), 2, (340, 256), (40, 36), "deflate", levels=10, page_entries=128)
    first = scan.write(Path(folder, "0/slide.mrxs"))
    for number in range(1, count):
        shutil.copytree(first.parent, f"{folder}/{number}", copy_function=_copy)
    return [f"{folder}/{number}/slide.mrxs" for number in range(count)]


def write_large(path: Path, size: tuple[int, int], tissue: NDArray[np.bool_]) -> None:
    """A 40x slide in a small file. Level 1 shows `tissue`, and level 0 repeats one chunk."""
    random = np.random.default_rng(0)
    stain = (200, 120, 180) + random.integers(-30, 30, (*tissue.shape, 3))
    overview = np.where(tissue[..., None], stain, 240).astype(np.uint8)
    options = {"tile": (256, 256), "photometric": "rgb", "metadata": None, **KINDS["rgb.svs"][2]}
    with tifffile.TiffWriter(path) as writer:
        header = "Aperio Image Library\n|AppMag = 40|MPP = 0.25"
        writer.write(stain[:256, :256].astype(np.uint8), description=header, **options)
        writer.write(overview, **options)
    chunks = -(-size[0] // 256) * -(-size[1] // 256)
    with tifffile.TiffFile(path, mode="r+") as file:
        tags = file.pages.first.tags
        for name in ("TileOffsets", "TileByteCounts"):
            tags[name].overwrite(tags[name].value * chunks, dtype=4)
        for name, side in zip(("ImageWidth", "ImageLength"), size, strict=True):
            tags[name].overwrite(side, dtype=4)
