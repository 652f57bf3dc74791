"""Synthetic TIFF files, and the pixels that reading them should give."""

import io
import shutil

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

APERIO = "Aperio Image Library v12\n1x1|AppMag = 20|MPP = 0.5"
RGB_JPEG = {
    "compression": "jpeg",
    "subsampling": (1, 1),
    "compressionargs": {"level": 70, "outcolorspace": "rgb"},
}
YCBCR_JPEG = {"compression": "jpeg", "subsampling": (2, 2), "compressionargs": {"level": 85}}
DEFLATE = {"compression": "zlib", "compressionargs": {"level": 1}}


def picture(width, height, channels=3, dtype="uint8", seed=0):
    """Waves and noise: no two tiles are alike, and JPEG has work to do."""
    rng = np.random.default_rng(seed)
    y, x = np.ogrid[:height, :width]
    rates = rng.uniform(0.01, 0.09, (channels, 2))
    waves = np.stack([np.sin(x * a + seed) * np.cos(y * b) for a, b in rates], axis=-1)
    unit = 0.5 + 0.4 * waves + rng.uniform(-0.09, 0.09, waves.shape)
    if np.dtype(dtype).kind == "f":
        return (unit * 2000 - 1000).astype(dtype)
    limits = np.iinfo(dtype)
    return (limits.min + unit * (float(limits.max) - limits.min)).astype(dtype)


def jpeg(pixels, **options):
    out = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).save(
        out, "JPEG", quality=90, **options
    )
    return out.getvalue()


def jpeg2000(pixels, **options):
    return imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", **options)


def ycbcr_stream(tile):
    """A JPEG 2000 tile like Aperio's, whose codestream does not declare that it is YCbCr."""
    weights = [[0.299, -0.168736, 0.5], [0.587, -0.331264, -0.418688], [0.114, 0.5, -0.081312]]
    return jpeg2000((tile @ weights + [0, 128, 128]).round().astype("uint8"), mct=False)


def write_streams(path, encode, compression, channels=3, **options):
    """Write a TIFF of four tiles, each encoded by `encode`."""
    pixels = picture(512, 512, channels)
    tiles = [pixels[y : y + 256, x : x + 256].copy() for y in (0, 256) for x in (0, 256)]
    shape = {
        "shape": pixels.squeeze().shape,
        "dtype": "uint8",
        "tile": (256, 256),
        "metadata": None,
    }
    tifffile.imwrite(path, map(encode, tiles), **shape, compression=compression, **options)
    return pixels


def write_pyramid(path, pixels, *, tile=240, steps=(1, 4), codec=RGB_JPEG, mpp=0.5, **writer):
    """An Aperio slide if the name ends in .svs, else a generic TIFF."""
    aperio = path.suffix == ".svs"
    with tifffile.TiffWriter(path, **writer) as file:
        for step in steps:
            level = pixels[::step, ::step]
            file.write(
                level[..., 0] if level.shape[2] == 1 else level,
                tile=(tile, tile),
                photometric="rgb" if level.shape[2] == 3 else "minisblack",
                description=APERIO if aperio else None,
                subfiletype=int(step > 1 and not aperio),
                resolution=(1e4 / mpp / step,) * 2 if mpp else None,
                resolutionunit="centimeter" if mpp else None,
                metadata=None,
                **codec,
            )
    return path


def edit_tag(path, name, change, page=0):
    with tifffile.TiffFile(path, mode="r+") as file:
        tag = file.pages[page].tags[name]
        tag.overwrite(change(tag.value))


def write_uniform_slide(path, chunks, tile=240):
    """Write a large slide in a small file: all its chunks point to the same bytes."""
    write_pyramid(
        path, np.full((tile, tile, 3), 200, np.uint8), tile=tile, steps=(1,), codec=RGB_JPEG
    )
    for name in ("TileOffsets", "TileByteCounts"):
        edit_tag(path, name, lambda value: np.array(value * chunks**2, np.uint32))
    for name in ("ImageWidth", "ImageLength"):
        edit_tag(path, name, lambda _: tile * chunks)
    return path


def edit_chunk(path, name, index, change, page=0):
    """Changes one entry of TileOffsets or TileByteCounts."""
    edit_tag(
        path, name, lambda all: [change(v) if i == index else v for i, v in enumerate(all)], page
    )


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def chunk_span(path, index, page=0):
    with tifffile.TiffFile(path) as file:
        return file.pages[page].dataoffsets[index], file.pages[page].databytecounts[index]


def openslide_level(path, level=0):
    """A whole level as OpenSlide gives it, white where it is transparent."""
    import openslide

    with openslide.OpenSlide(path) as slide:
        rgba = np.asarray(slide.read_region((0, 0), level, slide.level_dimensions[level]))
    return np.where(rgba[..., 3:] == 0, np.uint8(255), rgba[..., :3])


def box(array, start, shape, fill):
    """Crop a box along the array's first axes, with `fill` where it extends outside."""
    out = np.full((*shape, *array.shape[len(shape) :]), fill, array.dtype)
    low = np.clip(start, 0, array.shape[: len(shape)])
    high = np.clip(np.add(start, shape), low, array.shape[: len(shape)])
    if (high > low).all():
        out[tuple(map(slice, low - start, high - start))] = array[tuple(map(slice, low, high))]
    return out


def crop(pixels, location, size, fill=255):
    return box(pixels, location[::-1], size[::-1], fill)


def crops(pixels, locations, size, fill=255):
    return np.stack([crop(pixels, location, size, fill) for location in locations])


def places(pixels, count, seed=0, margin=100):
    """Random (x, y) locations, some of which are outside the image."""
    return np.random.default_rng(seed).integers(-margin, pixels.shape[1::-1], (count, 2))


def same(found, expected, tolerance=0):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if not np.array_equal(found, expected, equal_nan=True):
        worst = np.abs(found.astype(float) - expected).max()
        assert worst <= tolerance, f"off by {worst}"


def shrunk(pixels, step):
    """Downscale by averaging each square of `step` x `step` pixels."""
    height, width, channels = pixels.shape
    blocks = pixels.reshape(height // step, step, width // step, step, channels)
    return blocks.mean((1, 3)).round().astype(pixels.dtype)


def padded(pixels, tile, value=0):
    """Pad an image to whole tiles."""
    margins = [(0, -side % tile) for side in pixels.shape[:2]]
    return np.pad(pixels, [*margins, (0, 0)], constant_values=value)


def write_pages(path, pages, tile=64, **options):
    """Each page is an array, or an array and options of its own."""
    with tifffile.TiffWriter(path) as file:
        for page in pages:
            pixels, own = page if isinstance(page, tuple) else (page, {})
            usual = {
                "tile": tile and (tile, tile),
                "photometric": "rgb" if pixels.shape[2] == 3 else "minisblack",
                "metadata": None,
                **({} if "compression" in options else DEFLATE),
            }
            file.write(pixels[..., 0] if pixels.shape[2] == 1 else pixels, **usual | options | own)
    return path


def reduced(pixels):
    """A page that is marked as a smaller copy."""
    return pixels, {"subfiletype": 1}


def whole(slide, level=0, **options):
    return slide.read_region((0, 0), level, slide.level_dimensions[level], **options)


def copies(path, folder, count):
    return [shutil.copy(path, folder / f"{number}{path.suffix}") for number in range(count)]


def two_versions(folder):
    """Two files that differ only in their pixels after the first tile: ones, and twos."""
    for value in (1, 2):
        pixels = np.full((1024, 1024, 3), value, "u1")
        pixels[:256, :256] = 0
        tifffile.imwrite(folder / f"{value}.tif", pixels, tile=(256, 256), resolutionunit=1)
    return shutil.copy(folder / "1.tif", folder / "slide.tif")
