"""A changed file, a failed read and a dropped pin never leave a reader with the wrong pixels."""

import contextlib
import gc
import os
import shutil
import socket
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import tifffile
from support.daemon import Daemon, command, output_of, python, wait_until
from support.dicom import write_dicom
from support.ndpi import write_ndpi
from support.pixels import picture, same, whole
from support.vendors import write_mrxs

import tilecache
from tilecache.torch import PatchDataset


@pytest.fixture
def spoilt(bad_storage):
    """A cache whose daemon has storage.c preloaded, so that marker files inject faults."""
    with Daemon(**bad_storage) as daemon:
        yield daemon.connect()


def test_a_file_with_times_of_whole_seconds_gives_its_newest_pixels(spoilt, tmp_path):
    path = tmp_path / "a.npy"
    Path(f"{path}.coarse").touch()
    time.sleep(1.02 - time.time() % 1)
    handles = []
    for value in (1, 2, 3):
        np.save(path, np.pad(np.full((8, 8, 8), value, "u1"), 20))
        handles.append(spoilt.open_volume(path))
        assert handles[-1].read((20, 20, 20), 4).max() == value
    wait_until(lambda: handles[0].read((20, 20, 20), 4).max() == 3)
    spoilt.open_volume(path).read((20, 20, 20), 4)
    decoded = spoilt.stats()["tiles_decoded"]
    spoilt.open_volume(path).read((20, 20, 20), 4)
    assert spoilt.stats()["tiles_decoded"] == decoded


def test_a_file_that_is_rewritten_at_once_gives_its_newest_pixels(cache, tmp_path):
    for value in range(40):
        np.save(tmp_path / "a.npy", np.pad(np.full((1, 1, 1), value, "u1"), 16))
        assert cache.open_volume(tmp_path / "a.npy")[0, 16, 16, 16] == value


@pytest.mark.parametrize("channels", [1, 3], ids=["through OpenSlide", "native"])
def test_an_overwritten_mrxs_data_file_gives_its_new_pixels(cache, tmp_path, channels):
    paths = []
    for name, value in (("old", 50), ("new", 200)):
        (tmp_path / name).mkdir()
        paths.append(
            write_mrxs(tmp_path / name / "a.mrxs", np.full((512, 512, channels), value, "u1"))
        )
    expected = whole(cache.open(paths[1]))
    old = cache.open(paths[0])
    assert (old.read_region((0, 0), 0, 8) != expected[:8, :8]).all()
    for path in (tmp_path / "new/a").glob("*.dat"):
        shutil.copyfile(path, tmp_path / "old/a" / path.name)
    same(whole(cache.open(paths[0])), expected)
    same(whole(old), expected)


def write_tiff(path, pixels):
    tifffile.imwrite(
        path, pixels, tile=(64, 64), resolution=(2e4, 2e4), resolutionunit="CENTIMETER"
    )
    # Rewriting the description moves it, and the IFD with it, to the end of the file.
    tifffile.tiffcomment(path, "Aperio Image Library v1\n|MPP = 0.25")


@pytest.mark.parametrize(
    ("name", "write"), [("a.svs", write_tiff), ("a.ndpi", write_ndpi), ("a.dcm", write_dicom)]
)
def test_a_read_that_fails_while_a_slide_opens_is_an_error(name, write, spoilt, tmp_path):
    write(path := tmp_path / name, picture(1024, 1024))
    expected = tilecache.open(path)
    for offset in (0, 4096):
        # The call fails, and so do its three retries. Any later one would succeed.
        Path(f"{path}.fail").write_text(f"{offset} 4")
        with contextlib.suppress(tilecache.UnavailableError):
            spoilt.open(path)
            assert Path(f"{path}.fail").read_text().split()[1] == "4"
    os.remove(f"{path}.fail")
    slide = spoilt.open(path)
    assert (slide.mpp, slide.properties) == (expected.mpp, expected.properties)


def test_failing_storage_is_retried_and_is_no_bad_slide(spoilt, sample, tmp_path):
    path = shutil.copy(sample.path, tmp_path / "a.svs")
    Path(f"{path}.fail").write_text("0 2")
    slide = spoilt.open(path)
    Path(f"{path}.fail").write_text("0 999")
    with pytest.raises(tilecache.UnavailableError, match="a.svs.*Input/output error"):
        spoilt.read_batch(slide, [(300, 300)], 8, on_error="fill")
    with pytest.raises(tilecache.UnavailableError):
        PatchDataset.from_grid([sample.path, path], 224, skip_bad=True, cache=spoilt)
    os.remove(f"{path}.fail")
    same(whole(slide), sample.pixels)


@pytest.mark.parametrize("channels", [1, 3], ids=["through OpenSlide", "native"])
def test_failing_storage_under_an_mrxs_is_no_damage(spoilt, tmp_path, channels):
    path = write_mrxs(tmp_path / "a.mrxs", picture(512, 512, channels))
    slide = spoilt.open(path)
    Path(f"{min(tmp_path.glob('a/Data*'))}.fail").write_text("0 999")
    with pytest.raises(tilecache.UnavailableError, match="a.mrxs.*Input/output error"):
        spoilt.read_batch(slide, [(0, 0)], 8, on_error="fill")


def test_a_folder_that_cannot_be_looked_at_is_not_left_out(bad_storage, sample, tmp_path):
    (tmp_path / "more").mkdir()
    for name in ("a.svs", "more/b.svs"):
        shutil.copy(sample.path, tmp_path / name)
    (tmp_path / "more.lost").touch()
    done = command("info", tmp_path, **bad_storage)
    assert done.returncode == 1 and "Input/output error" in done.stderr


def turn_the_arena_over(slide):
    for level in (0, 1, 0, 1, 0):
        whole(slide, level)


INHERITS = """
import os, sys, tilecache
slide = tilecache.connect(sys.argv[1]).open(sys.argv[2])
views = [slide.tile(0, 1, 1), slide.tile(0, 1, 1), slide.tile(0, 8, 6)]
copies = [view.copy() for view in views]
wait, go = os.pipe()
for _ in range(2):
    if not os.fork():
        if grandchild := os.fork():
            del views
            os._exit(os.waitpid(grandchild, 0)[1] != 0)
        os.read(wait, 1)
        os._exit(any((view != copy).any() for view, copy in zip(views, copies)))
del views
for level in (0, 1, 0, 1, 0):
    slide.read_region((0, 0), level, slide.level_dimensions[level])
print(slide.cache.stats()["pinned"])
os.write(go, b"go")
print(os.wait()[1], os.wait()[1])
"""


def test_an_inherited_view_keeps_its_pixels(sample):
    with Daemon("2MiB") as daemon:
        assert output_of(python(INHERITS, daemon.socket, sample.path)).split() == ["0", "0", "0"]


def unix_sockets():
    return {each.fd for each in psutil.Process().net_connections("unix")}


@pytest.mark.parametrize(
    "disconnect",
    [lambda own: own.shutdown(socket.SHUT_RDWR), lambda own: own.sendall(b"garbage")],
    ids=["hung up", "cut off"],
)
def test_a_view_keeps_its_pixels_after_a_disconnect(disconnect, sample):
    with Daemon("2MiB") as daemon:
        other = daemon.connect()
        gc.collect()
        before = unix_sockets()
        view = daemon.connect().open(sample.path).tile(0, 1, 1)
        [descriptor] = unix_sockets() - before
        with socket.socket(fileno=os.dup(descriptor)) as own:
            disconnect(own)
        wait_until(lambda: other.stats()["clients"] == 1)
        turn_the_arena_over(other.open(sample.path))
        same(view, sample.pixels[240:480, 240:480])
        assert other.stats()["pinned"] == 1
        del view
        wait_until(lambda: other.stats()["pinned"] == 0)
