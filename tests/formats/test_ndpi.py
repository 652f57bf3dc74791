"""Hamamatsu NDPI."""

import io
import os
import struct

import numpy as np
import pytest
from PIL import Image
from support.daemon import Daemon
from support.ndpi import ASCII, LONG, SIGNED, page, write_ndpi, write_ndpi_pages
from support.pixels import jpeg, overwrite, picture, same, whole
from support.reference import compare_native

import tilecache

PIXELS = picture(1024, 640)


def decoded(stream):
    return np.asarray(Image.open(io.BytesIO(stream)))


@pytest.mark.parametrize("interval", [0, 32, 256, 1024])
@pytest.mark.parametrize("starts", [True, False])
def test_stored_and_scaled_levels_equal_openslides(tmp_path, interval, starts):
    slide = compare_native(write_ndpi(tmp_path / "a.ndpi", PIXELS, (1, 4), interval, starts=starts))
    assert slide.level_downsamples == (1, 2, 4, 8, 16, 32)
    assert slide.mpp == 0.25


def test_subsampled_colour_and_intervals_that_halve_only_once(tmp_path):
    pages = [
        page(PIXELS, 40, interval=128, subsampling=1),
        page(PIXELS[:606:3, :1014:3], 10),
    ]
    assert compare_native(write_ndpi_pages(tmp_path / "a.ndpi", pages)).level_count == 6


def test_the_macro_image_and_the_properties(tmp_path):
    tags = {
        65422: (SIGNED, [-1234]),
        65427: (ASCII, "case 7"),
        65449: (ASCII, "NDP.S/N=123\r\nEmpty=\r\nProduct=C9600 = 2\r\n"),
    }
    pages = [
        page(PIXELS, 20, interval=256, tags=tags),
        page(picture(200, 80), -1),
        page(PIXELS, -2),
    ]
    slide = compare_native(write_ndpi_pages(tmp_path / "a.ndpi", pages))
    assert slide.associated_images["macro"].shape == (80, 200, 3)
    assert slide.properties["hamamatsu.NDP.S/N"] == "123"


def test_a_short_text_is_stored_apart_or_in_its_entry(tmp_path):
    path = write_ndpi(tmp_path / "a.ndpi", PIXELS, tags={65427: (ASCII, "A1\0\0\0\0")})
    entry = struct.pack("<HH", 65427, ASCII)
    path.write_bytes(path.read_bytes().replace(entry + b"\7", entry + b"\3"))
    assert compare_native(path).properties["hamamatsu.Reference"] == "A1"
    inside = write_ndpi(tmp_path / "b.ndpi", PIXELS, tags={65427: (ASCII, "B22")})
    assert tilecache.open(inside).properties["hamamatsu.Reference"] == "B22"


def test_the_macro_image_goes_by_its_stream(tmp_path):
    wrong = {256: (LONG, [99]), 262: (LONG, [2])}
    pages = [page(PIXELS, 20), page(picture(200, 80), -1, tags=wrong)]
    compare_native(write_ndpi_pages(tmp_path / "a.ndpi", pages))


def test_a_small_level_goes_by_its_stream(tmp_path):
    pixels = picture(256, 192)
    small = page(pixels[::4, ::4], 10, tags={257: (LONG, [47]), 278: (LONG, [47])})
    compare_native(write_ndpi_pages(tmp_path / "a.ndpi", [page(pixels, 40, interval=64), small]))


def test_offsets_past_4_gib(tmp_path):
    near = write_ndpi(tmp_path / "near.ndpi", PIXELS)
    # Level 0 straddles the 4 GiB boundary, where 32-bit offsets wrap.
    far = write_ndpi(tmp_path / "far.ndpi", PIXELS, start=2**32 - 100_000)
    with Daemon(TILECACHE_OPENSLIDE="/none.so") as daemon:
        slide = daemon.connect().open(far)
        for level in range(6):
            same(whole(slide, level), whole(tilecache.open(near), level))


def test_a_level_wider_than_a_jpeg_can_say(tmp_path):
    stream, tags = page(picture(4096, 17 * 16), 40, interval=4096)
    size = stream.index(b"\xff\xc0") + 5
    tags |= {256: (LONG, [17 * 4096]), 257: (LONG, [16])}
    pages = [(stream[:size] + b"\0\x10\0\0" + stream[size + 4 :], tags)]
    slide = tilecache.open(write_ndpi_pages(tmp_path / "a.ndpi", pages))
    same(whole(slide), decoded(stream).reshape(2, 17, 8, -1).swapaxes(1, 2).reshape(16, -1, 3))


def test_focal_planes_start_with_the_one_in_focus(tmp_path):
    planes = {focus: picture(512, 256, seed=focus + 9) for focus in (-9, 0, 9)}
    pages = {
        (step, focus): page(pixels[::step, ::step], 40 / step, interval=64, focus=focus)
        for step in (1, 4)
        for focus, pixels in planes.items()
    }
    slide = compare_native(write_ndpi_pages(tmp_path / "a.ndpi", pages.values()))
    assert slide.planes == 3
    for plane, focus in enumerate([0, -9, 9]):
        same(whole(slide, plane=plane), decoded(pages[1, focus][0]))
        same(whole(slide, 2, plane=plane), decoded(pages[4, focus][0]))


@pytest.mark.parametrize("spoil", [lambda at: at + 3, lambda at: 0, lambda at: 2**31])
def test_wrong_hints_cost_no_pixel(tmp_path, spoil):
    stream, tags = page(PIXELS, 40, interval=256)
    starts = tags[65426][1]
    starts[50:60] = map(spoil, starts[50:60])
    slide = tilecache.open(write_ndpi_pages(tmp_path / "a.ndpi", [(stream, tags)]))
    same(whole(slide), decoded(stream))


@pytest.mark.parametrize("starts", [True, False])
@pytest.mark.parametrize("lost", ["data", "marker"])
def test_a_bad_interval_fails_only_the_reads_that_touch_it(tmp_path, starts, lost):
    stream, tags = page(PIXELS, 40, interval=256)
    start = tags[65426][1][41] if starts else tags.pop(65426)[1][41]
    path = write_ndpi_pages(tmp_path / "a.ndpi", [(stream, tags)])
    overwrite(path, 12 + start + (-2 if lost == "marker" else 20), bytes(300))
    slide = tilecache.open(path)
    with pytest.raises(tilecache.DamagedFileError, match=r"a.ndpi: level 0, tile \(1, 10\)"):
        slide.read_region((300, 80), 0, 1)
    same(slide.read_region((0, 0), 0, (1024, 80)), decoded(stream)[:80])
    same(slide.read_region((0, 88), 0, (1024, 552)), decoded(stream)[88:])


@pytest.mark.parametrize("damage", [bytes(20_000), b"\xff\xd3"])
def test_without_hints_intervals_are_counted_from_both_ends(tmp_path, damage):
    stream, tags = page(PIXELS, 40, interval=256)
    start = tags.pop(65426)[1][160]
    path = write_ndpi_pages(tmp_path / "a.ndpi", [(stream, tags)])
    overwrite(path, 12 + start + 20, damage)
    slide = tilecache.open(path)
    with pytest.raises(tilecache.DamagedFileError):
        slide.read_region((0, 320), 0, 1)
    same(slide.read_region((0, 0), 0, (1024, 320)), decoded(stream)[:320])
    same(slide.read_region((0, 440), 0, (1024, 200)), decoded(stream)[440:])


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({256: (LONG, [2**31])}, "too large"),
        ({256: (LONG, [520])}, "unlike its tags"),
        ({256: (LONG, [2**20]), 257: (LONG, [2**20])}, "strip is too short"),
        ({65421: None}, "lens"),
    ],
)
def test_damage_is_named(tmp_path, tags, message):
    path = write_ndpi(tmp_path / "a.ndpi", PIXELS, [1], tags=tags)
    with pytest.raises(tilecache.TileCacheError, match=f"a.ndpi: .*{message}"):
        tilecache.open(path)


@pytest.mark.parametrize(
    ("pages", "message"),
    [
        ([(jpeg(PIXELS[..., 0]), page(PIXELS, 20)[1])], "not of three 8-bit components"),
        ([page(PIXELS, 20), page(PIXELS[:320], 20)], "have the same width"),
        ([page(PIXELS, 20, interval=24)], "do not divide its rows"),
    ],
)
def test_a_variant_that_openslide_refuses_too_is_named(tmp_path, pages, message):
    with pytest.raises(tilecache.UnsupportedFormatError, match=f"a.ndpi: .*{message}"):
        tilecache.open(write_ndpi_pages(tmp_path / "a.ndpi", pages))


def test_a_cut_file(tmp_path):
    os.truncate(write_ndpi(tmp_path / "a.ndpi", PIXELS), 100_000)
    with pytest.raises(tilecache.DamagedFileError, match="a.ndpi: .*truncated"):
        tilecache.open(tmp_path / "a.ndpi")
