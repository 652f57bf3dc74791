"""What a long job on a shared node needs: many ranks, many files, and a daemon that may die."""

import os
import shutil
import signal
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import nibabel as nib
import numpy as np
import psutil
import pytest
from support.daemon import Daemon, command, has_ended, open_files, output_of, python, wait_until
from support.pixels import (
    DEFLATE,
    copies,
    crops,
    picture,
    places,
    same,
    two_versions,
    write_pyramid,
)
from support.vendors import write_scn

import tilecache
import tilecache.openslide
from tilecache.torch import PatchDataset


@pytest.fixture
def small(tmp_path_factory):
    path = tmp_path_factory.mktemp("small") / "small.tif"
    return write_pyramid(path, picture(64, 64), tile=16, steps=[1], codec=DEFLATE)


def test_an_idle_client_and_its_children_let_go_of_a_dead_arena(daemon, sample):
    code = """
import os, sys, tilecache
slide = tilecache.open(sys.argv[1])
batches = tilecache.batches(slide, [(0, 0)] * 9, 9, batch_size=1)
next(batches)
if child := os.fork():
    print(child, flush=True)
sys.stdin.read()
"""

    def holds_arena(pid):
        with open(f"/proc/{pid}/maps") as maps:
            return "tilecache-arena" in maps.read() + str(open_files(pid))

    parent = python(code, sample.path, TILECACHE_SOCKET=daemon.socket)
    child = int(parent.stdout.readline())
    assert holds_arena(parent.pid)
    daemon.kill()
    wait_until(lambda: not holds_arena(parent.pid) and not holds_arena(child))
    output_of(parent)


def test_a_forked_child_can_look_at_an_inherited_view(daemon, sample):
    code = """
import os, sys, tilecache
tile = tilecache.open(sys.argv[1]).tile(0, 0, 0)
if not os.fork():
    print(tile.sum(), flush=True)
    os._exit(0)
os.wait()
"""
    total = output_of(python(code, sample.path, TILECACHE_SOCKET=daemon.socket))
    assert int(total) == sample.pixels[:240, :240].sum()


@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGTERM, "stop"])
def test_a_successor_has_the_same_settings_unless_a_stop_was_asked_for(sample, end):
    with Daemon("48MiB", TILECACHE_THREADS="7", TILECACHE_FILE_MEMORY="5MiB") as daemon:
        cache = tilecache.connect(daemon.socket)
        slide = cache.open(sample.path)
        before = cache.stats()
        if end == "stop":
            command("stop", "--socket", daemon.socket)
        else:
            daemon.process.send_signal(end)
        daemon.process.wait()
        same(slide.read_region((0, 0), 0, 99), sample.pixels[:99, :99])
        after = cache.stats()
        command("stop", "--socket", daemon.socket)
        wait_until(lambda: has_ended(after["pid"]))
    assert (after["slots"] == before["slots"]) == (after["threads"] == 7) == (end != "stop")
    assert (after["file_memory"] == 5 * 2**20) == (end != "stop")


def test_asking_for_other_settings_than_the_daemon_has_warns(daemon, sample, monkeypatch, tmp_path):
    monkeypatch.setenv("TILECACHE_MEMORY", "64M")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        daemon.connect()
        monkeypatch.setenv("TILECACHE_MEMORY", "2G")
        with tilecache.in_process("8MiB") as private:
            tilecache.connect(private.socket)
    monkeypatch.setenv("TILECACHE_THREADS", "999")
    monkeypatch.setenv("TILECACHE_FILE_MEMORY", "7M")
    differences = "64 MiB, not the 2 GiB.*not the 999.*not the 7 MiB.*tilecache stop"
    with pytest.warns(UserWarning, match=differences):
        daemon.connect()
    assert "not the 2 GiB" in command("warm", sample.path, "--socket", daemon.socket).stderr
    assert command("stats", "--socket", daemon.socket).stderr == ""


def test_work_in_flight_is_bounded_whatever_the_threads(tmp_path):
    volume = np.zeros((512, 512, 48), "f4")
    nib.save(nib.Nifti1Image(volume, np.eye(4)), tmp_path / "volume.nii.gz")
    with Daemon("16MiB", TILECACHE_THREADS="64") as daemon:
        cache = daemon.connect()
        volumes = [cache.open_volume(p) for p in copies(tmp_path / "volume.nii.gz", tmp_path, 12)]
        assert not cache.read_batch(volumes, [(9, 9, 9)] * 12, 8).any()
        with open(f"/proc/{daemon.process.pid}/status") as status:
            peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    assert peak >> 10 < 16 + 192 + 32


@pytest.mark.alone
def test_gzip_takes_a_permit(tmp_path):
    volume = np.random.default_rng(0).integers(200, size=(128, 128, 64), dtype="i2")
    nib.save(nib.Nifti1Image(volume, np.eye(4)), tmp_path / "volume.nii.gz")
    with Daemon(TILECACHE_THREADS="1") as daemon:
        cache = daemon.connect()
        volumes = [cache.open_volume(p) for p in copies(tmp_path / "volume.nii.gz", tmp_path, 24)]
        same(cache.read_batch(volumes, [(0, 0, 0)] * 24, 8)[-1, 0], volume[:8, :8, :8])
        assert psutil.Process(daemon.process.pid).num_threads() < 8


@pytest.mark.alone
def test_openslide_takes_a_permit(tmp_path):
    """The slide's chunks are large, so that a decode takes as long as a slow read would."""
    write_scn(tmp_path / "large.scn", picture(2048, 2048), tile=2048)
    with Daemon(TILECACHE_THREADS="1") as daemon:
        cache = daemon.connect()
        slides = cache.open_many(copies(tmp_path / "large.scn", tmp_path, 16))
        process = psutil.Process(daemon.process.pid)
        process.cpu_percent()
        found = cache.read_batch(slides, [(0, 0)] * 16, 224)
        assert process.cpu_percent() < 130
        assert found.any() and (found == found[0]).all()


def test_eight_ranks_all_find_their_next_batch_ready(sample, tmp_path):
    """Together, the ranks prefetch far more than the 170 slots that prefetching may hold."""
    with Daemon("64MiB") as daemon:
        cache = daemon.connect()
        slides = cache.open_many(copies(sample.path, tmp_path, 8))
        locations = places(sample.pixels, 400, margin=0)
        ranks = [cache.batches(slide, locations, 224, batch_size=4) for slide in slides]
        for step in range(8):
            for rank in ranks:
                wait_until(lambda: not cache.stats()["queued"] and not cache.stats()["queued"])
                before = cache.stats()["misses"]
                same(next(rank), crops(sample.pixels, locations[4 * step :][:4], (224, 224)))
                assert step < 2 or cache.stats()["misses"] == before


@pytest.mark.alone
def test_many_stalled_files_leave_the_others_going(small, sample, tmp_path, bad_storage):
    with Daemon(**bad_storage) as daemon:
        hasty = daemon.connect(timeout=0.5)
        paths = copies(small, tmp_path, 500)
        stalled = hasty.open_many(paths)
        for path in paths:
            path.with_suffix(".tif.stall").touch()
        with pytest.raises(tilecache.WaitTimeoutError):
            hasty.read_batch(stalled, [(0, 0)] * 500, 9)
        with ThreadPoolExecutor(1) as pool:
            patient = pool.submit(daemon.connect().read_batch, stalled, [(0, 0)] * 500, 9)
            sound = daemon.connect(timeout=10).open(shutil.copy(sample.path, tmp_path / "a.svs"))
            same(sound.read_region((0, 0), 0, 999), sample.pixels[:999, :999])
            for path in paths:
                path.with_suffix(".tif.stall").unlink()
            same(patient.result()[-1], picture(64, 64)[:9, :9])


def test_a_dataset_opens_its_slides_together(small, tmp_path, bad_storage):
    paths = copies(small, tmp_path, 20)
    marker = tmp_path / "0.tif.stall"
    marker.touch()
    with Daemon(**bad_storage) as daemon, ThreadPoolExecutor(1) as pool:
        cache = daemon.connect()
        dataset = pool.submit(PatchDataset.from_grid, paths, 64, cache=cache)
        wait_until(lambda: cache.stats()["images"] == 19)
        marker.unlink()
        assert [slide.path for slide in dataset.result().slides] == list(map(str, paths))


def test_opening_many_shows_progress_and_names_a_bad_file(small, tmp_path, capsys, monkeypatch):
    assert len(tilecache.open_many([small] * 1000)) == 1000
    assert "opening slides: 1000/1000" in capsys.readouterr().err
    monkeypatch.setenv("TILECACHE_PROGRESS", "0")
    with pytest.raises(tilecache.NotFoundError, match="nowhere.svs"):
        tilecache.open_many([small] * 1000 + [tmp_path / "nowhere.svs"])
    assert capsys.readouterr().err == ""


def test_prefetch_works_for_files_that_the_daemon_has_not_met(small, tmp_path, daemon):
    slides = tilecache.open_many(copies(small, tmp_path, 40))
    cache = daemon.connect()
    batches = cache.batches(slides, [(0, 0)] * 40, 64, batch_size=1)
    next(batches)
    wait_until(lambda: cache.stats()["tiles_decoded"] == 40)


def test_a_deleted_file_is_closed_and_a_temporary_one_is_kept(daemon, small, tmp_path):
    cache = daemon.connect()
    descriptor = os.memfd_create("slide")
    os.write(descriptor, small.read_bytes())
    nameless = cache.open(f"/proc/self/fd/{descriptor}")
    nameless.read_region((0, 0), 0, 9)
    [path] = copies(small, tmp_path, 1)
    cache.open(path).read_region((0, 0), 0, 9)
    assert str(path) in open_files(daemon.process.pid)
    os.unlink(path)
    wait_until(lambda: not any(str(path) in name for name in open_files(daemon.process.pid)), 10)
    misses = cache.stats()["misses"]
    nameless.read_region((0, 0), 0, 9)
    assert cache.stats()["misses"] == misses
    os.close(descriptor)


def test_a_touched_file_goes_on(make_cache, sample, tmp_path):
    cache = make_cache("2MiB")
    [path] = copies(sample.path, tmp_path, 1)
    slide = cache.open(path)
    locations = places(sample.pixels, 60)
    found = []
    for batch in cache.batches(slide, locations, 150, batch_size=4):
        os.utime(path, (len(found), len(found)))
        found.append(batch)
    same(np.concatenate(found), crops(sample.pixels, locations, (150, 150)))
    assert slide.properties["aperio.AppMag"] == "20" and cache.stats()["errors"] == 0


def test_a_handle_comes_to_a_rewritten_files_present_pixels(daemon, tmp_path):
    path = two_versions(tmp_path)
    slide = daemon.connect().open(path)
    assert (slide.read_region((256, 256), 0, 256) == 1).all()
    assert (slide.read_region((768, 768), 0, 256) == 1).all()
    path.write_bytes((tmp_path / "2.tif").read_bytes())
    wait_until(lambda: (slide.read_region((768, 768), 0, 256) == 2).all(), 10)


@pytest.mark.parametrize("way", ["region", "mpp", "rgba"])
def test_a_patch_never_mixes_two_versions(daemon, tmp_path, monkeypatch, way):
    monkeypatch.setenv("TILECACHE_SOCKET", daemon.socket)
    path = two_versions(tmp_path)
    slide = tilecache.open(path, mpp=1)
    drop_in = tilecache.openslide.OpenSlide(path)
    read = {
        "region": lambda side: slide.read_region((256, 256), 0, side),
        "mpp": lambda side: slide.read_at_mpp((256, 256), 2, side // 2),
        "rgba": lambda side: np.asarray(drop_in.read_region((256, 256), 0, (side, side)))[..., :3],
    }[way]

    def become(value):
        os.replace(shutil.copy(tmp_path / f"{value}.tif", tmp_path / "next"), path)

    # One tile of the old version is cached, and the others are missed.
    assert (read(256) == 1).all()
    become(2)
    assert (read(768) == 2).all()

    def keep_changing():
        for step in range(30):
            become(1 + step % 2)
            time.sleep(0.02)

    changing = threading.Thread(target=keep_changing)
    changing.start()
    while changing.is_alive():
        fresh = tilecache.open(path)
        fresh.read_region((768, 768), 0, 256)
        assert len(np.unique(read(512)[::64, ::64])) == 1
