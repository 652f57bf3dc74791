"""Chunks that Aperio omits, and the corrupt ones above them, are redrawn from a finer level."""

import numpy as np
import openslide
import pytest
from support.pixels import APERIO, edit_chunk, picture, same, shrunk, whole, write_pages

import tilecache
import tilecache.openslide

PIXELS = picture(1024, 1024)
LEVELS = [PIXELS, shrunk(PIXELS, 4), shrunk(PIXELS, 16)]


def write(path, levels, missing):
    """`missing` lists the (level, chunk index) pairs to omit."""
    write_pages(path, levels, 32, description=APERIO)
    for level, index in missing:
        edit_chunk(path, "TileByteCounts", index, lambda _: 0, level)
    return path


def test_every_kind_of_read_gets_the_tissue(tmp_path, cache):
    slide = cache.open(write(tmp_path / "a.svs", LEVELS, [(1, 9), (2, 3)]))
    same(slide.read_region((140, 140), 1, 20), LEVELS[1][35:55, 35:55], 1)
    same(slide.read_at_mpp((0, 0), 2.0, 100), LEVELS[1][:100, :100], 1)
    same(slide.tile(1, 0, 0), LEVELS[1], 1)
    same(slide.thumbnail(64), LEVELS[2], 1)
    [batch] = cache.batches(slide, [(0, 0), (512, 512)], 32, 2, channels_first=True)
    same(batch[1], LEVELS[2][32:, 32:].transpose(2, 0, 1), 1)


@pytest.fixture
def holed(tmp_path):
    """A slide whose level 0 lacks a chunk, with garbage in the coarser chunks that cover it."""
    levels = [level.copy() for level in LEVELS]
    levels[1][:32, :32] = levels[2][:32, :32] = 0
    return write(tmp_path / "a.svs", levels, [(0, 33)])


@pytest.mark.parametrize("fill", [None, 0, (1, 200, 3)])
def test_what_level_0_lacks_gets_the_fill_in_every_level(holed, fill):
    expected = PIXELS.copy()
    expected[32:64, 32:64] = 255 if fill is None else fill
    slide = tilecache.open(holed)
    for level, step in enumerate((1, 4, 16)):
        same(whole(slide, level, fill=fill), shrunk(expected, step), 1)


def test_a_view_of_a_tile_with_a_hole(holed):
    slide = tilecache.open(holed)
    same(slide.tile(1, 0, 0), whole(slide, 1))
    assert (slide.tile(1, 0, 0)[8:16, 8:16] == 255).all()


def test_the_drop_in_redraws_what_openslide_does(holed):
    ours, theirs = tilecache.openslide.OpenSlide(holed), openslide.OpenSlide(holed)
    for level in (1, 2):
        for location in [(0, 0), (21, 7), (-30, 13)]:
            images = (each.read_region(location, level, (60, 60)) for each in (ours, theirs))
            found, expected = map(np.asarray, images)
            same(found[..., 3], expected[..., 3], 1)
            # At the hole's edge, dividing by alpha magnifies a difference of one grey level.
            opacity = np.maximum(expected[..., 3:], 1) / 255
            assert (np.abs(found.astype(int) - expected) <= np.ceil(1 / opacity)).all()


def test_other_tiffs_are_left_as_they_are(tmp_path):
    path = write_pages(tmp_path / "a.tif", [PIXELS, (LEVELS[1], {"subfiletype": 1})])
    edit_chunk(path, "TileByteCounts", 0, lambda _: 0, 1)
    assert (tilecache.open(path).read_region((0, 0), 1, 64) == 255).all()
