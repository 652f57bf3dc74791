"""The formats that tilecache reads through OpenSlide, and how it finds that library."""

import functools
import importlib.util
import json
import os
import random
import shutil
from ctypes.util import find_library
from pathlib import Path

import numpy as np
import openslide as theirs
import pytest
from support.daemon import PROGRAM, Daemon, output_of, python, run, wait_until
from support.dicom import write_instance
from support.ndpi import write_ndpi
from support.philips import write_philips
from support.pixels import crop, openslide_level, picture, places, same, whole
from support.vendors import linked, write_bif, write_mrxs, write_scn

import tilecache
import tilecache.openslide as ours

WRITERS = {
    "a.scn": write_scn,
    "a.mrxs": write_mrxs,
    "a.bif": write_bif,
    "a.tif": write_philips,
    "a.dcm": write_instance,
    "a.ndpi": functools.partial(write_ndpi, interval=64),
}


@pytest.fixture
def mrxs(tmp_path):
    """A slide with grey images, which OpenSlide reads."""
    return write_mrxs(tmp_path / "a.mrxs", picture(512, 512, 1))


def compare_anywhere(path):
    found, expected, rng = ours.OpenSlide(path), theirs.OpenSlide(path), random.Random(0)
    assert found.level_downsamples == expected.level_downsamples
    assert found.properties == dict(expected.properties)
    for level in range(expected.level_count):
        for _ in range(20):
            location = [rng.randrange(-side // 9, side) for side in expected.dimensions]
            box = location, level, (150, 90)
            same(np.asarray(found.read_region(*box)), np.asarray(expected.read_region(*box)), 1)


@pytest.mark.parametrize("name", WRITERS)
def test_the_drop_in_equals_openslide_at_unaligned_places(tmp_path, name):
    compare_anywhere(WRITERS[name](tmp_path / name, picture(704, 704)))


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


@pytest.mark.parametrize("name", ["a.scn", "a.mrxs", "a.bif"])
def test_a_patch_is_painted_alone_and_as_in_the_whole_level(tmp_path, name):
    # Use a side that is not a multiple of any tile size.
    path = WRITERS[name](tmp_path / name, picture(4 * 263, 4 * 263))
    with tilecache.in_process() as cache:
        slide = cache.open(path)
        assert min(slide.level_tile_sizes[0]) >= 64
        for level, downsample in enumerate(slide.level_downsamples):
            pixels = whole(tilecache.open(path), level)
            for location in places(pixels, 10, margin=0):
                before = cache.stats()["tiles_decoded"]
                found = slide.read_region(np.ceil(location * downsample).astype(int), level, 9)
                same(found, crop(pixels, location, (9, 9)))
                assert cache.stats()["tiles_decoded"] - before <= 4


def test_a_leica_level_of_a_fractional_downsample_is_exact_from_any_start(tmp_path):
    pixels = picture(1055, 1053)
    path = write_scn(tmp_path / "a.scn", pixels)
    expected = openslide_level(path, 1)
    for start in range(24):
        with tilecache.in_process("8MiB") as cache:
            slide = cache.open(path)
            assert not slide.level_downsamples[1].is_integer()
            location = [round(start * slide.level_downsamples[1])] * 2
            same(slide.read_region(location, 1, 40), crop(expected, (start, start), (40, 40)))


def read_in_turn(slides, rounds=3):
    for step in range(rounds):
        for slide in slides:
            slide.read_region((150 * step, 150 * step), 0, 8)


def test_hundreds_of_handles_stay_open(daemon, mrxs):
    cache = daemon.connect()
    read_in_turn(cache.open_many(linked(mrxs, 300)))
    stats = cache.stats()
    assert (stats["images_open"], stats["reopens"]) == (300, 0)
    assert 0 < stats["file_bytes"] < 300 * 2**20


def anonymous_bytes(daemon):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return 1024 * int(status.split("RssAnon:")[1].split()[0])


def test_handles_keep_to_their_budget_by_what_they_take(tmp_path):
    paths = linked(write_mrxs(tmp_path / "a.mrxs", picture(512, 512, 1), overlap=0, repeats=32), 40)
    with Daemon() as roomy, Daemon(TILECACHE_FILE_MEMORY="24MiB") as tight:
        before = anonymous_bytes(roomy)
        roomy.connect().open_many(paths)
        taken = anonymous_bytes(roomy) - before
        assert taken > 96 * 2**20
        assert roomy.connect().stats()["file_bytes"] == pytest.approx(taken, rel=0.25)

        cache = tight.connect()
        read_in_turn(cache.open_many(paths))
        stats = cache.stats()
        assert stats["file_bytes"] <= stats["file_memory"] == 24 * 2**20
        assert stats["reopens"] >= 80
        # The daemon hands freed memory back every few seconds.
        wait_until(lambda: anonymous_bytes(tight) - before < 48 * 2**20)


@pytest.mark.skipif(find_library("openslide") != "libopenslide.so.0", reason="needs OpenSlide 3")
def test_the_caches_of_openslide_3_keep_to_the_budget(tmp_path):
    paths = linked(
        write_mrxs(tmp_path / "a.mrxs", picture(1024, 1024, 1), overlap=0, repeats=4), 12
    )
    with Daemon(TILECACHE_OPENSLIDE="libopenslide.so.0", TILECACHE_FILE_MEMORY="80MiB") as daemon:
        for slide in daemon.connect().open_many(paths):
            slide.read_region((0, 0), 0, 3000)
        wait_until(lambda: anonymous_bytes(daemon) < 112 * 2**20)


def test_stats_say_when_the_budget_is_too_small(mrxs):
    with Daemon(TILECACHE_FILE_MEMORY="1MiB") as daemon:
        # Open the slides one by one, so that the last few are the ones that stay open.
        read_in_turn(list(map(daemon.connect().open, linked(mrxs, 30))))
        report = json.loads(run(PROGRAM, "stats", "--json", "--socket", daemon.socket))
    assert report["reopens"] == 90 and "raise TILECACHE_FILE_MEMORY" in report["advice"]


@pytest.fixture
def conda(tmp_path):
    """An environment with libopenslide in its lib/, and a copy of the command outside it."""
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
    # The prefix runs the copy instead of the installed command, with an empty environment.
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
