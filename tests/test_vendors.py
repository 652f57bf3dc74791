"""Formats that OpenSlide reads for us, and finding OpenSlide."""

import importlib.util
import os
import random
import shutil
from pathlib import Path

import numpy as np
import openslide as theirs
import pytest
from support import corpus
from support.daemon import PROGRAM, Daemon, output_of, python, run
from support.pixels import openslide_level, picture, same, whole
from support.vendors import write_mrxs, write_philips, write_scn

import tilecache
import tilecache.openslide as ours

WRITERS = {"a.scn": write_scn, "a.mrxs": write_mrxs, "a.tif": write_philips}


@pytest.fixture
def mrxs(tmp_path):
    return write_mrxs(tmp_path / "a.mrxs", picture(512, 512))


def compare_anywhere(path, levels=None):
    found, expected, rng = ours.OpenSlide(path), theirs.OpenSlide(path), random.Random(0)
    assert found.level_downsamples == expected.level_downsamples
    assert found.properties == dict(expected.properties)
    for level in levels or range(expected.level_count):
        for _ in range(20):
            location = [rng.randrange(-side // 9, side) for side in expected.dimensions]
            box = location, level, (150, 90)
            same(np.asarray(found.read_region(*box)), np.asarray(expected.read_region(*box)), 1)


@pytest.mark.parametrize("name", WRITERS)
def test_the_drop_in_equals_openslide_at_unaligned_places(tmp_path, name):
    compare_anywhere(WRITERS[name](tmp_path / name, picture(704, 704)))


@pytest.mark.parametrize("path", corpus("mrxs/*.mrxs"))
def test_a_corpus_mrxs(path):
    # The sample lacks the data of its finest levels.
    compare_anywhere(path, range(2, 10))


def test_the_last_fraction_of_a_level_is_painted(mrxs):
    for level in (1, 2):
        box = (0, 0), level, (300, 300)
        found, expected = (each.OpenSlide(mrxs).read_region(*box) for each in (ours, theirs))
        same(np.asarray(found), np.asarray(expected))


def test_a_painted_region_may_be_larger_than_one_block(mrxs):
    box = (-16_001, 3), 2, (4200, 40)
    found, expected = (each.OpenSlide(mrxs).read_region(*box) for each in (ours, theirs))
    assert expected.getpixel((4100, 9))[3] == 255
    same(np.asarray(found), np.asarray(expected))


@pytest.mark.parametrize("lost", ["Data0000.dat", "Index.dat", "Slidedat.ini", ""])
def test_open_slide_never_gives_an_mrxs_preview(mrxs, lost):
    target = mrxs.with_suffix("") / lost
    target.rename(mrxs.with_name("elsewhere"))
    with pytest.raises(ours.OpenSlideError, match="a.mrxs"):
        ours.open_slide(mrxs)


def test_slides_may_share_their_stub_or_have_an_empty_one(mrxs, tmp_path):
    shared, empty = (write_mrxs(tmp_path / f"{n}.mrxs", picture(512, 512, seed=n)) for n in (1, 2))
    shared.unlink()
    os.link(mrxs, shared)
    empty.write_bytes(b"")
    for path in (mrxs, shared, empty):
        same(tilecache.open(path).read_region((0, 0), 0, 99), openslide_level(path)[:99, :99])


@pytest.mark.parametrize("name", WRITERS)
def test_a_slide_whose_folder_has_moved(tmp_path, name):
    (tmp_path / "old").mkdir()
    path = WRITERS[name](tmp_path / "old" / name, picture(512, 512))
    expected = openslide_level(path)
    tilecache.open(path)
    (tmp_path / "old").rename(tmp_path / "new")
    same(whole(tilecache.open(tmp_path / "new" / name)), expected, 1)


@pytest.mark.parametrize("path", corpus("dicom-wsi/*grayscale/*", "dicom-wsi/*jpegls/*"))
def test_a_sound_file_that_openslide_refuses_is_unsupported(path):
    with pytest.raises(tilecache.UnsupportedFormatError, match="OpenSlide"):
        tilecache.open(path)


@pytest.fixture
def conda(tmp_path):
    """An environment with libopenslide in its lib/, and the command in one that has none."""
    package = Path(importlib.util.find_spec("openslide_bin").origin).parent
    for folder in ("conda/lib", "bare/bin"):
        (tmp_path / folder).mkdir(parents=True)
    shutil.copy(package / "libopenslide.so.1", tmp_path / "conda/lib")
    shutil.copy(PROGRAM, tmp_path / "bare/bin")
    return tmp_path / "conda"


def test_libopenslide_is_found_in_a_conda_environment(conda, mrxs):
    (conda / "bin").mkdir()
    inside = shutil.copy(PROGRAM, conda / "bin")
    assert "mirax" in run(inside, "info", mrxs, env={})
    outside = conda.with_name("bare") / "bin/tilecache"
    assert "mirax" in run(outside, "info", mrxs, env={"CONDA_PREFIX": str(conda)})


def test_a_job_lends_its_libopenslide_to_another_environments_daemon(conda, mrxs):
    bare = conda.with_name("bare") / "bin/tilecache"
    # It runs the bare command in place of ours, and with no variables.
    with Daemon(prefix=["sh", "-c", f'shift; exec env -i {bare} "$@"', "sh"]) as daemon:
        assert daemon.connect().open(mrxs).format == "mirax"
        assert "openslide_bin" in Path(f"/proc/{daemon.process.pid}/maps").read_text()


def test_one_jobs_choice_of_library_does_not_bind_the_next(mrxs, free_socket):
    code = """
import sys, tilecache
try:
    print(tilecache.open(sys.argv[1]).format)
except tilecache.UnsupportedFormatError:
    print("refused")
"""
    first = python(code, mrxs, TILECACHE_SOCKET=free_socket, TILECACHE_OPENSLIDE="/none.so")
    assert output_of(first) == "refused\n"
    assert output_of(python(code, mrxs, TILECACHE_SOCKET=free_socket)) == "mirax\n"
