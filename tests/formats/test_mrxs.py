"""MIRAX slides, which are read natively and compared with OpenSlide."""

import io
import json
import random
import re
import struct
import zlib
from pathlib import Path

import numpy as np
import openslide as theirs
import pytest
from PIL import Image
from support import corpus
from support import mrxs as writer
from support.daemon import Daemon, command
from support.mrxs import Scan
from support.pixels import crop, overwrite, same, whole
from support.vendors import linked

import tilecache
import tilecache.openslide as ours

SCANS = {
    "a table": Scan(),
    "a compressed table": Scan(table="deflate", divisions=4),
    "no table": Scan(table=None, scanned=0.3),
    "no overlap": Scan(table=None, overlap=(0, 0), scanned=0.4),
    "fractional overlaps": Scan(table=None, overlap=(9.3, 6.75), photos=(9, 9)),
    "gaps": Scan(overlap=(-3, -2)),
    "far from the grid": Scan(jitter=60, is_shuffled=True),
    "three divisions": Scan(divisions=3),
    "parts under a pixel": Scan((40, 40), 1, (8, 8), (1, 1), jitter=1, levels=7),
    "large images": Scan((6, 6), 2, (347, 260), (96, 96), levels=7, page_entries=128),
    "a long compressed table": Scan((100, 80), 1, (8, 8), (1, 1), "deflate", 1, page_entries=999),
    "saved at half size": Scan(dropped=1, divisions=4),
    "saved at an eighth": Scan((8, 8), 4, overlap=(1.125, 0.75), dropped=3),
    "PNG": Scan(kind="PNG"),
    "BMP": Scan(kind="BMP24"),
}


def info(path):
    return json.loads(command("info", "--json", path).stdout)


def on_white(image):
    pixels = np.asarray(image).astype(int)
    alpha = pixels[..., 3:]
    return ((pixels[..., :3] * alpha + 255 * (255 - alpha) + 127) // 255).astype("u1")


def compare(path, levels=None):
    found, expected, rng = ours.OpenSlide(path), theirs.OpenSlide(path), random.Random(0)
    assert info(path)["reader"] == "native"
    assert found.level_dimensions == expected.level_dimensions
    assert found.properties == dict(expected.properties)
    for name, image in expected.associated_images.items():
        same(np.asarray(found.associated_images[name]), np.asarray(image))
    start = [int(expected.properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy"]
    sides = zip(("width", "height"), expected.dimensions, strict=True)
    size = [int(expected.properties.get(f"openslide.bounds-{name}", all)) for name, all in sides]
    for level in levels or range(expected.level_count):
        step = int(expected.level_downsamples[level])
        for number in range(16):
            location = [
                at + rng.randrange(-40 * step, side) for at, side in zip(start, size, strict=True)
            ]
            box = [at // step * step if number % 2 else at for at in location], level, (150, 90)
            same(np.asarray(found.read_region(*box)), np.asarray(expected.read_region(*box)), 1)
        if max(expected.level_dimensions[level]) < 5000:
            image = expected.read_region((0, 0), level, expected.level_dimensions[level])
            same(whole(tilecache.open(path), level), on_white(image), 1)


@pytest.mark.parametrize("name", SCANS)
def test_a_slide_equals_openslides(tmp_path, name):
    compare(SCANS[name].write(tmp_path / "a.mrxs"))


@pytest.mark.parametrize("path", corpus("mrxs/*.mrxs"))
def test_a_real_slide_equals_openslides(path):
    compare(path, range(2, 10))
    # The sample lacks the data of its finest levels.
    with pytest.raises(tilecache.DamagedFileError, match=r"level 0.*lacks Data0005\.dat"):
        tilecache.open(path).read_region((10_000, 103_000), 0, 8)


@pytest.mark.parametrize("name", ["a table", "large images"])
def test_a_pixel_does_not_depend_on_the_patch(tmp_path, name):
    path, rng = SCANS[name].write(tmp_path / "a.mrxs"), np.random.default_rng(0)
    for level in range(5):
        pixels = whole(tilecache.open(path), level, fill=(1, 2, 3))
        for location in rng.integers(pixels.shape[1::-1], size=(6, 2)):
            with tilecache.in_process("8MiB") as cache:
                found = cache.open(path).read_region(location << level, level, 33, fill=(1, 2, 3))
            same(found, crop(pixels, location, (33, 33), (1, 2, 3)))


@pytest.mark.parametrize("batch", [1, 20])
def test_translucent_patches_are_not_taken_for_a_scan(tmp_path, batch):
    path = Scan((24, 24), 2, (200, 200), (30, 30), levels=2, scanned=0.5).write(tmp_path / "a.mrxs")
    # Each patch lies on the corner of four tiles.
    locations = [(512 * n + 206, 512 * (n * 7 % 17) + 206) for n in range(17)]
    with tilecache.in_process("64MiB") as cache:
        slide = cache.open(path)
        for first in range(0, len(locations), batch):
            cache.read_batch(slide, locations[first : first + batch], 100)
        stats = cache.stats()
    assert 4 * len(locations) < stats["slots_used"] == stats["misses"]


def test_the_plain_table_goes_before_the_compressed_one(tmp_path):
    layer = {"NAME": "StitchingIntensityLayer", "COUNT": 1, "VAL_0": "StitchingIntensityLevel"}
    changes = {f"HIERARCHICAL.NONHIER_2_{key}": value for key, value in layer.items()}
    compare(Scan(changes=changes | {"HIERARCHICAL.NONHIER_COUNT": 3}).write(tmp_path / "a.mrxs"))


@pytest.mark.parametrize("power", ["20x", "20.5", "0", None])
def test_settings_as_they_are_really_saved(tmp_path, power):
    path = Scan(changes={"GENERAL.OBJECTIVE_MAGNIFICATION": power}).write(tmp_path / "a.mrxs")
    settings = tmp_path / "a/Slidedat.ini"
    more = b'[X y]\nA = x  \nB=\n# c=1\nC= "q" ;z\nD=C:\\a\\\nE=\xe9t\nF:G=1\n[GENERAL]\nZ=1=2'
    settings.write_bytes(b"\xef\xbb\xbf" + settings.read_bytes() + more)
    compare(path, [0])


def test_a_variant_that_is_not_understood_goes_to_openslide_and_says_why(tmp_path, capfd):
    path = Scan(changes={"GENERAL.IMAGENUMBER_Y": 9}).write(tmp_path / "a.mrxs")
    assert info(path)["reader"] == "openslide"
    assert "whole photos" in info(path)["openslide_reason"]
    assert "openslide (its images do not make whole photos)" in command("info", path).stdout
    with Daemon() as daemon:
        expected = theirs.OpenSlide(path).read_region((0, 0), 0, (300, 200))
        same(daemon.connect().open(path).read_region((0, 0), 0, (300, 200)), on_white(expected), 1)
    assert re.search("a.mrxs is read through OpenSlide: .*whole photos", capfd.readouterr().err)


def test_grey_images_go_to_openslide(tmp_path, monkeypatch):
    def grey(pixels, kind):
        Image.fromarray(pixels[..., 0]).save(stream := io.BytesIO(), kind)
        return stream.getvalue()

    monkeypatch.setattr(writer, "encoded", grey)
    path = Scan().write(tmp_path / "a.mrxs")
    expected = theirs.OpenSlide(path).read_region((0, 0), 0, (300, 200))
    same(tilecache.open(path).read_region((0, 0), 0, (300, 200)), on_white(expected), 1)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"GENERAL.IMAGENUMBER_X": 2**31 - 2}, "images in a row is too large"),
        ({"GENERAL.IMAGENUMBER_X": 60_000, "GENERAL.IMAGENUMBER_Y": 60_000}, "photos is too large"),
        ({"HIERARCHICAL.HIER_0_COUNT": 10**9}, "levels is too large"),
        ({"DATAFILE.FILE_COUNT": 10**9}, "data files is too large"),
        ({"GENERAL.SLIDE_ID": "another"}, "Index.dat.*another slide"),
        ({"ZOOM_1.IMAGE_FORMAT": "JPEGXR"}, "image format .JPEGXR"),
        ({"HIERARCHICAL.INDEXFILE": "../Index.dat"}, "outside its folder"),
        ({"GENERAL.IMAGENUMBER_Y": 10}, "table of positions.*should have 225 bytes"),
    ],
)
def test_bad_settings_are_named(tmp_path, changes, cause):
    with pytest.raises(tilecache.TileCacheError, match=f"a.mrxs.*{cause}"):
        tilecache.open(Scan(changes=changes).write(tmp_path / "a.mrxs"))


def test_an_index_whose_pages_form_a_loop(tmp_path):
    path = Scan().write(tmp_path / "a.mrxs")
    [first] = struct.unpack_from("<i", (tmp_path / "a/Index.dat").read_bytes(), 45)
    overwrite(tmp_path / "a/Index.dat", first + 4, struct.pack("<i", first))
    with pytest.raises(tilecache.DamagedFileError, match="Index.dat.*loop"):
        tilecache.open(path)


def test_a_table_that_inflates_without_end(tmp_path, monkeypatch):
    bomb = zlib.compress(bytes(200 << 20))
    monkeypatch.setattr(zlib, "compress", lambda _: bomb)
    with pytest.raises(tilecache.DamagedFileError, match="table of positions"):
        tilecache.open(Scan(table="deflate").write(tmp_path / "a.mrxs"))


@pytest.mark.parametrize("name", ["Index.dat", "Slidedat.ini", "Data0000.dat", "Data0005.dat"])
def test_a_truncated_file_gives_an_error_or_the_right_pixels(tmp_path, name):
    path = Scan(table="deflate").write(tmp_path / "a.mrxs")
    expected, stored = whole(tilecache.open(path)), (tmp_path / "a" / name).read_bytes()
    failures = 0
    for length in np.linspace(0, len(stored) - 1, 12, dtype=int):
        (tmp_path / "a" / name).write_bytes(stored[:length])
        try:
            same(whole(tilecache.open(path)), expected)
        except (tilecache.DamagedFileError, tilecache.UnsupportedFormatError) as error:
            assert "a.mrxs" in str(error)
            failures += 1
    assert failures >= 9


def test_a_corrupt_image_fails_only_the_patches_that_touch_it(tmp_path):
    path = Scan((3, 3), 1, (300, 300), (0, 0), None, scanned=1, levels=2).write(tmp_path / "a.mrxs")
    expected = whole(tilecache.open(path))
    index = (tmp_path / "a/Index.dat").read_bytes()
    [first] = struct.unpack_from("<i", index, 45)
    assert struct.unpack_from("<i", index, first + 16) == (0,)
    overwrite(tmp_path / "a/Index.dat", first + 20, struct.pack("<i", 1))
    slide = tilecache.open(path)
    with pytest.raises(tilecache.DamagedFileError, match=r"level 0, tile \(0, 0\)"):
        slide.read_region((200, 200), 0, 8)
    # These patches share tiles with the corrupt image, and a scan decodes whole tiles.
    locations = [(x, 8) for x in range(300, 800, 50)]
    for location, patch in zip(locations, tilecache.read_batch(slide, locations, 50), strict=True):
        same(patch, crop(expected, location, (50, 50)))


def test_open_slides_take_little_memory_and_one_descriptor_each(daemon, tmp_path):
    scan = Scan((128, 128), 2, (16, 16), (2, 2), "deflate", 1, page_entries=128)
    cache = daemon.connect()
    slides = cache.open_many(linked(scan.write(tmp_path / "a.mrxs"), 100))
    cache.read_batch(slides, [(2000, 2000)] * 100, 32)
    stats = cache.stats()
    assert (stats["images_open"], stats["reopens"]) == (100, 0)
    assert stats["file_bytes"] < 100 * 40 * 2**10
    assert len(list(Path(f"/proc/{daemon.process.pid}/fd").iterdir())) < 150
