"""Philips TIFF."""

import numpy as np
import pytest
from support.daemon import Daemon
from support.philips import attribute, description, spacing, write_philips
from support.pixels import (
    RGB_JPEG,
    YCBCR_JPEG,
    edit_chunk,
    picture,
    same,
    whole,
    write_streams,
    ycbcr_stream,
)
from support.reference import compare, compare_native, reader_of

import tilecache

PIXELS = picture(700, 530)
SPACINGS = [spacing(0.00025 * 2**n, 0.00024 * 2**n) for n in range(3)]


@pytest.mark.parametrize("codec", [YCBCR_JPEG, RGB_JPEG])
def test_padded_levels_equal_openslides(tmp_path, codec):
    more = attribute("DICOM_DERIVATION_DESCRIPTION", "tiff-useBigTIFF=1-levels=40,20 &amp; more")
    text = description(SPACINGS, more=more)
    slide = compare_native(write_philips(tmp_path / "a.tif", PIXELS, codec=codec, text=text))
    assert slide.level_dimensions == ((768, 640), (384, 320), (192, 160))
    assert slide.mpp == pytest.approx(0.245)


def test_tiles_that_are_left_out_are_transparent(tmp_path):
    path = write_philips(tmp_path / "a.tif", PIXELS)
    for page, index in [(0, 0), (0, 8), (0, 9), (1, 4)]:
        for name in ("TileOffsets", "TileByteCounts"):
            edit_chunk(path, name, index, lambda _: 0, page)
    assert (compare_native(path).read_region((0, 0), 0, 128) == 255).all()


def test_label_and_macro_are_in_the_xml_or_in_directories(tmp_path):
    embedded = {"LABELIMAGE": picture(90, 60, seed=1), "MACROIMAGE": picture(120, 40, seed=2)}
    text = description(SPACINGS, embedded)
    after = [(picture(64, 48, seed=3), {"description": "Macro -offset=(0,0)", "tile": None})]
    slide = compare_native(write_philips(tmp_path / "a.tif", PIXELS, text=text, after=after))
    shapes = {name: image.shape for name, image in slide.associated_images.items()}
    assert shapes == {"label": (60, 90, 3), "macro": (48, 64, 3)}


@pytest.mark.parametrize("compression", [33005, 34712])
def test_jpeg_2000_needs_no_openslide(tmp_path, compression):
    codec = {"compression": compression, "compressionargs": {"reversible": True}}
    path = write_philips(tmp_path / "a.tif", PIXELS, codec=codec)
    with Daemon(TILECACHE_OPENSLIDE="/none.so") as daemon:
        slide = daemon.connect().open(path)
        assert slide.format == "philips"
        same(whole(slide)[:530, :700], PIXELS)
        same(whole(slide, 2)[:133, :175], PIXELS[::4, ::4])


def test_jpeg_2000_of_ycbcr_samples(tmp_path):
    tags = {"software": "Philips DP v1.0", "description": description(SPACINGS[:1])}
    pixels = write_streams(path := tmp_path / "a.tif", ycbcr_stream, 33003, **tags)
    slide = tilecache.open(path)
    assert slide.format == "philips"
    same(whole(slide), pixels, 2)


def test_a_file_without_the_xml_goes_to_openslide(tmp_path):
    path = write_philips(tmp_path / "a.tif", PIXELS, text="<other/>")
    assert reader_of(path) == "openslide"
    compare(path)


def test_a_bad_tile_fails_only_the_reads_that_touch_it(tmp_path):
    path = write_philips(tmp_path / "a.tif", PIXELS)
    pixels = whole(tilecache.open(path))
    edit_chunk(path, "TileByteCounts", 7, lambda count: count // 2)
    slide = tilecache.open(path)
    with pytest.raises(tilecache.DamagedFileError, match=r"a.tif: level 0, tile \(1, 1\)"):
        slide.read_region((130, 130), 0, 1)
    assert np.array_equal(slide.read_region((0, 0), 0, (700, 128)), pixels[:128, :700])
