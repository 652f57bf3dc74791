"""A damaged file gives an error that names the cause, and other reads are not affected."""

import io
import os
import random
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from support import SOAK, corpus
from support.pixels import (
    DEFLATE,
    RGB_JPEG,
    YCBCR_JPEG,
    chunk_span,
    crop,
    edit_chunk,
    edit_tag,
    overwrite,
    picture,
    same,
    write_pyramid,
)

import tilecache


def cut_tile(path):
    edit_chunk(path, "TileByteCounts", 4, lambda count: count // 2)


def zero_in_tile(path):
    offset, count = chunk_span(path, 4)
    overwrite(path, offset + count // 2, bytes(512))


def loop(path):
    with tifffile.TiffFile(path) as file:
        first = file.pages[0]
        overwrite(path, first.offset + 2 + 12 * len(first.tags), struct.pack("<I", first.offset))


def tags(**values):
    return lambda path: [edit_tag(path, name, lambda _, v=v: v) for name, v in values.items()]


DAMAGE = {
    "cut tile": (cut_tile, r"level 0, tile \(1, 1\)"),
    "zeros in a tile": (zero_in_tile, r"level 0, tile \(1, 1\)"),
    "cut file": (lambda path: os.truncate(path, chunk_span(path, 4)[0] + 9), "truncated"),
    "directory loop": (loop, "directories form a loop"),
    "offset past the end": (
        lambda path: edit_chunk(path, "TileOffsets", 4, lambda _: 2**31),
        r"tile \(1, 1\).*past the end of the file",
    ),
    "stream of another size": (tags(TileWidth=256, TileLength=256), "disagrees with the tags"),
    "absurd image": (tags(ImageWidth=2**32 - 1), "ImageWidth is too large"),
    "absurd chunk": (tags(TileWidth=2**20, TileLength=2**20), "chunk's size.* too large"),
    "absurd channels": (tags(SamplesPerPixel=60000), "channels is too large"),
    "too few chunks": (tags(ImageWidth=10**6, ImageLength=10**6), "directory lists 9"),
    "no width": (tags(ImageWidth=0), "ImageWidth is zero"),
    "unknown codec": (tags(Compression=12345), "compression 12345"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_damage_is_named(tmp_path, name):
    spoil, message = DAMAGE[name]
    spoil(path := write_pyramid(tmp_path / "bad.tif", picture(700, 700), steps=[1]))
    with pytest.raises(tilecache.TileCacheError, match=f"bad.tif: .*{message}"):
        tilecache.open(path).read_region((0, 0), 0, 700)


def test_too_many_directories_are_refused(tmp_path):
    width = struct.pack("<HHHII", 1, 256, 4, 1, 1)
    chain = (width + struct.pack("<I", 8 + 18 * n) for n in range(1, 70_000))
    (tmp_path / "a.tif").write_bytes(b"II*\0\x08\0\0\0" + b"".join(chain))
    with pytest.raises(tilecache.UnsupportedFormatError, match="directories.*limit is 65536"):
        tilecache.open(tmp_path / "a.tif")


CODECS = {
    "rgb": RGB_JPEG,
    "ycbcr": YCBCR_JPEG,
    "deflate": DEFLATE,
    "jpeg 2000": {"compression": 33005, "compressionargs": {"codecformat": "j2k"}},
    **{name: {"compression": name} for name in (None, "lzw", "zstd", "packbits", "webp")},
}


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("tile", [64, 240])
def test_a_bad_tile_fails_only_the_reads_that_touch_it(tmp_path, codec, tile):
    good = write_pyramid(
        tmp_path / "a.tif", picture(3 * tile, 3 * tile), tile=tile, codec=CODECS[codec]
    )
    pixels = tilecache.open(good).read_region((0, 0), 0, 3 * tile)
    cut_tile(bad := shutil.copy(good, tmp_path / "bad.tif"))
    slide = tilecache.open(bad)
    for _ in range(2):
        # Even the tile's first pixel is an error, although its bytes come before the truncation.
        with pytest.raises(tilecache.DamagedFileError, match=r"bad.tif: level 0, tile \(1, 1\)"):
            slide.read_region((tile, tile), 0, 1)
        same(slide.read_region((0, 0), 0, (3 * tile, tile)), pixels[:tile])

    locations = [(0, tile), (tile - 5, tile - 5), (2 * tile, tile)]
    [streamed] = tilecache.batches(slide, locations, 20, on_error="fill")
    for batch, errors in (tilecache.read_batch(slide, locations, 20, on_error="fill"), streamed):
        assert list(errors) == [1] and "tile (1, 1)" in str(errors[1])
        assert (batch[1] == 255).all()
        same(batch[2], crop(pixels, locations[2], (20, 20)))


def write_streams(path, streams, side, **options):
    layout = {"shape": (side, side), "dtype": "uint8", "photometric": "minisblack"}
    tifffile.imwrite(path, iter(streams), **layout, **options)
    return path


def test_damage_in_any_inner_tile_of_a_jpeg_2000_chunk_is_reported(tmp_path):
    pixels, saved = picture(256, 256, 1), io.BytesIO()
    Image.fromarray(pixels[..., 0]).save(saved, "JPEG2000", tile_size=(128, 128), no_jp2=True)
    stream = saved.getvalue()
    last = stream.rindex(b"\xff\x90\x00\x0a")

    def read(name, stream):
        path = write_streams(tmp_path / name, [stream], 256, tile=(256, 256), compression=34712)
        return tilecache.open(path).read_region((0, 0), 0, 9)

    same(read("good", stream), pixels[:9, :9])
    ended, cut = stream[:last] + b"\xff\xd9", stream[: last + 2]
    for number, bad in enumerate(
        [ended, cut, stream[: last + 14] + b"\xff" * 512 + stream[last + 526 :]]
    ):
        with pytest.raises(tilecache.DamagedFileError):
            read(str(number), bad)


def test_inflated_byte_counts_take_little_memory(daemon, tmp_path):
    pixels = picture(128, 128, 1)
    path = write_pyramid(tmp_path / "a.tif", pixels, tile=16, steps=[1], codec={}, bigtiff=True)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[0].tags["TileByteCounts"].overwrite([4 << 20] * 64, dtype=4)
    os.truncate(path, 5 << 20)
    with pytest.raises(tilecache.UnsupportedFormatError, match="stored size in bytes is too large"):
        daemon.connect().open(path).read_region((0, 0), 0, 128)
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    assert int(status.split("VmHWM:")[1].split()[0]) < 96 * 1024


@pytest.mark.parametrize(
    "path",
    corpus("svs/small.svs", "tiff/boxes.tiff", "ome/qupath*", "ome/rand*", "nifti/*.nii")
    + corpus("dicom/boxes/*0.dcm", "dicom-wsi/*_bot/*", "ndpi/*"),
)
def test_random_damage_never_harms_the_daemon(daemon, path, tmp_path):
    cache, original, rng = daemon.connect(), path.read_bytes(), random.Random(0)
    for number in range(3000 if SOAK else 100):
        data = bytearray(original)
        for _ in range(rng.randint(1, 6)):
            at = rng.choice([rng.randrange(400), rng.randrange(-400, 0), rng.randrange(len(data))])
            data[at] = rng.choice([0, 255, rng.randrange(256)])
        (bad := tmp_path / str(number)).write_bytes(data)
        try:
            if path.suffix == ".nii":
                cache.open_volume(bad).read(np.zeros(3), 8)
            else:
                cache.open(bad).read_region((0, 0), 0, 100)
        except tilecache.TileCacheError as error:
            assert "a bug in tilecache" not in str(error)
        bad.unlink()
    assert daemon.process.poll() is None
