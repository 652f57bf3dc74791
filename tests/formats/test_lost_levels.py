"""Damage that leaves a valid file behind, with fewer levels, an empty one, or no mpp."""

import json
import warnings

import numpy as np
import pytest
import tifffile
from support import corpus
from support.cohort import write_slide
from support.daemon import command
from support.ndpi import write_ndpi
from support.pixels import DEFLATE, edit_tag, overwrite, picture, whole, write_pyramid

import tilecache

PIXELS = picture(256, 192)
STEPS = (1, 2, 4)


def write_ome(path):
    with tifffile.TiffWriter(path, ome=True) as file:
        options = {"tile": (64, 64), "photometric": "rgb", **DEFLATE}
        sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
        file.write(PIXELS, subifds=2, metadata=sizes, **options)
        for step in STEPS[1:]:
            file.write(PIXELS[::step, ::step], subfiletype=1, **options)


def write_tiff(path):
    write_pyramid(path, PIXELS, tile=64, steps=STEPS, mpp=None if path.suffix == ".svs" else 0.5)


WRITERS = {
    "a.svs": write_tiff,
    "a.tif": write_tiff,
    "a.ome.tif": write_ome,
    "a.ndpi": lambda path: write_ndpi(path, PIXELS, STEPS, interval=64),
}


def opened(cache, path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return cache.open(path), [str(each.message) for each in caught]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("block", [512, 4096])
def test_no_block_of_zeros_takes_a_level_or_the_mpp_unnoticed(tmp_path, name, block):
    WRITERS[name](good := tmp_path / name)
    data = good.read_bytes()
    noticed = 0
    with tilecache.in_process() as cache:
        sound, told = opened(cache, good)
        assert sound.mpp and sound.level_count >= 3 and not told
        for start in range(0, len(data), block):
            (path := tmp_path / f"{start}-{name}").write_bytes(data)
            overwrite(path, start, bytes(min(block, len(data) - start)))
            try:
                slide, told = opened(cache, path)
            except tilecache.TileCacheError as error:
                slide, told = None, [str(error)]
            noticed += bool(told)
            assert told or (slide.mpp, slide.level_count) == (sound.mpp, sound.level_count), start
    assert noticed > 1


@pytest.mark.parametrize("name", ["a.svs", "a.tif", "a.ndpi"])
def test_zeros_that_start_in_a_directorys_last_entry(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    with tifffile.TiffFile(path) as file:
        last = max(tag.offset for tag in file.pages[1].tags)
    overwrite(path, last + 3, bytes(17))
    with pytest.warns(UserWarning, match="lower levels may be missing"):
        tilecache.open(path)


def test_zeros_in_the_values_of_a_level(tmp_path):
    write_tiff(path := tmp_path / "a.tif")
    edit_tag(path, "BitsPerSample", lambda _: (0, 0, 0), 2)
    with pytest.warns(UserWarning, match="lower levels may be missing"):
        assert tilecache.open(path).level_count == 2


def test_zeros_in_the_values_of_a_subifd(tmp_path):
    write_ome(path := tmp_path / "a.ome.tif")
    with tifffile.TiffFile(path) as file:
        overwrite(path, file.pages[0].pages[0].tags["BitsPerSample"].valueoffset, bytes(6))
    with pytest.warns(UserWarning, match="lower levels may be missing"):
        assert tilecache.open(path).level_count == 2


def test_verify_fails_for_a_lost_level(tmp_path):
    write_tiff(path := tmp_path / "a.svs")
    with tifffile.TiffFile(path) as file:
        overwrite(path, file.pages[1].offset, bytes(200))
    with pytest.warns(UserWarning, match=r"a\.svs.*lower levels may be missing"):
        assert tilecache.open(path).level_count == 1
    assert command("info", path).returncode == 0
    done = command("info", "--verify", "--json", path)
    assert done.returncode == 1 and "lower levels" in json.loads(done.stdout)["warnings"][0]


def empty(path, page):
    edit_tag(path, "TileByteCounts", lambda counts: [0] * len(counts), page)


@pytest.mark.parametrize("name", ["a.svs", "a.tif"])
@pytest.mark.parametrize("level", [0, 1])
def test_a_level_with_no_tiles_beside_one_with_tissue_is_an_error(tmp_path, name, level):
    empty(path := write_slide(tmp_path / name), level)
    slide = tilecache.open(path)
    with pytest.raises(tilecache.DamagedFileError, match=f"level {level} has no tiles"):
        slide.read_region((300, 300), level, 8)
    assert whole(slide, 1 - level).min() < 200
    assert command("info", "--verify", path).returncode == 1


def test_a_mask_may_be_empty_where_its_objects_are_too_small(tmp_path):
    labels = np.zeros((512, 512, 1), "u1")
    labels[1:3, 1:3] = 1
    empty(path := write_pyramid(tmp_path / "a.tif", labels, steps=(1, 4), codec=DEFLATE), 1)
    assert not whole(tilecache.open(path), 1).any()


@pytest.mark.parametrize(
    "folder", corpus("svs", "tiff", "ndpi", "mrxs", "dicom-wsi", "ome", "qptiff")
)
def test_sound_files_give_no_warning(folder):
    with tilecache.in_process() as cache:
        told = []
        for path in tilecache.find_slides(folder):
            try:
                told.append(opened(cache, path)[1])
            except tilecache.UnsupportedFormatError:
                continue
    assert told and not any(told)
