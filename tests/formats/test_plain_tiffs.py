"""Reading a TIFF from an ordinary tool, with strips or no pyramid, costs only its pixels."""

import zlib

import numpy as np
import psutil
import pytest
import tifffile
from PIL import Image
from support.daemon import output_of, python
from support.pixels import picture, same, whole

import tilecache


def test_one_uncompressed_strip_is_not_read_whole(daemon, tmp_path):
    pixels = tifffile.memmap(tmp_path / "a.tif", shape=(20_000, 16_000, 3), dtype="u1")
    pixels[9000:9224, 7000:7224] = patch = picture(224, 224)
    pixels.flush()
    slide = daemon.connect().open(tmp_path / "a.tif")
    process = psutil.Process(daemon.process.pid)
    before = process.io_counters().read_chars
    same(slide.read_region((7000, 9000), 0, 224), patch)
    assert process.io_counters().read_chars - before < 2 * 224 * 16_000 * 3


@pytest.mark.parametrize(("rows", "channels"), [(257, 1), (257, 3), (1009, 1), (2 * 521, 3)])
def test_a_prime_strip_height_takes_no_more_slots(daemon, tmp_path, rows, channels):
    pixels = picture(700, 2200, channels)
    tifffile.imwrite(tmp_path / "a.tif", pixels.squeeze(), rowsperstrip=rows, compression="zlib")
    cache = daemon.connect()
    same(whole(cache.open(tmp_path / "a.tif")), pixels)
    assert cache.stats()["slots_used"] <= 3 * pixels.nbytes / (192 << 10)


@pytest.fixture(scope="module")
def flat(tmp_path_factory):
    """An image with no pyramid, too large to be resized in one piece."""
    pixels = np.tile(picture(700, 500), (7, 5, 1))
    path = tmp_path_factory.mktemp("flat") / "flat.tif"
    tifffile.imwrite(path, pixels, tile=(256, 256))
    return tilecache.open(path, mpp=1), pixels


def test_bands_are_shrunk_as_pillow_shrinks_the_whole(flat):
    slide, pixels = flat
    same(slide.thumbnail(333), np.asarray(Image.fromarray(pixels).resize((333, 333), 2)), 1)
    around = Image.fromarray(slide.read_region((-70, -300), 0, 4000, fill=(1, 2, 3)))
    [found] = tilecache.read_batch(
        slide, [(-70, -300)], 500, mpp=8, fill=(1, 2, 3), channels_first=True
    )
    same(found.transpose(1, 2, 0), np.asarray(around.resize((500, 500), 2)), 1)


@pytest.mark.parametrize("step", [7, 700])
def test_bands_of_a_mask_are_sampled_as_the_whole_is(flat, step):
    slide, pixels = flat
    mask = tilecache.open(slide.path, mask_of=slide)
    same(mask.read_at_mpp((0, 0), step, 3500 // step), pixels[step // 2 :: step, step // 2 :: step])


def test_a_tissue_mask_with_no_pyramid_is_never_held_whole(tmp_path):
    side = 20_480
    tile = zlib.compress(b"\1" * 512 * 512)
    tiles = (tile for _ in range((side // 512) ** 2))
    options = {"shape": (side, side), "dtype": "u1", "tile": (512, 512), "compression": "zlib"}
    tifffile.imwrite(tmp_path / "a.tif", tiles, **options)
    code = """
import sys, tilecache
def peak():
    return next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line)
with tilecache.in_process("16MiB") as cache:
    before = peak()
    print(cache.open(sys.argv[1]).thumbnail(800).sum(), (peak() - before) >> 10)
"""
    total, mebibytes = map(int, output_of(python(code, tmp_path / "a.tif")).split())
    assert total == 800 * 800 and mebibytes < 100
