"""The disk cache."""

import os
import resource
import shutil
import threading

import numpy as np
import pytest
from support.daemon import Daemon, command, wait_until
from support.pixels import (
    DEFLATE,
    crops,
    openslide_level,
    picture,
    places,
    same,
    whole,
    write_pyramid,
)

import tilecache

MIB = 2**20


@pytest.fixture
def disk(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("disk") / "made"
    monkeypatch.setenv("TILECACHE_DISK", str(folder))
    return folder


@pytest.fixture
def noise(web):
    """A slide of noise, which takes 12 MB."""
    pixels = np.random.default_rng(0).integers(0, 256, (2048, 2048, 3), "u1")
    write_pyramid(web.folder / "noise.tif", pixels, tile=128, steps=(1,), codec=DEFLATE)
    return f"{web.url}/noise.tif", pixels


def segments(disk):
    return sorted(disk.glob("tilecache-1-*/*/*"))


def read_anew(url, **environment):
    """Read the slide through a fresh daemon, and then kill that daemon."""
    with Daemon(**environment) as daemon:
        cache = daemon.connect()
        return whole(cache.open(url)), cache.stats()


def test_after_a_kill_it_serves_all_with_one_request(web, sample, disk):
    locations = places(sample.pixels, 30)
    for signature in ("first", "second"):
        web.forget()
        with Daemon() as daemon:
            cache = daemon.connect()
            slide = cache.open(f"{web.url}/a.svs?X-Amz-Signature={signature}")
            found = cache.read_batch(slide, locations, (224, 224))
            same(found, crops(sample.pixels, locations, (224, 224)))
            stats = cache.stats()
    assert len(web.requests) == stats["remote_requests"] == 1
    assert stats["disk_hits"] > 0 and stats["disk"] == str(disk)
    assert all(path.stat().st_mode & 0o077 == 0 for path in disk.rglob("*"))


def test_it_is_tied_to_the_version_and_to_what_the_query_names(web, sample, disk):
    url = f"{web.url}/a.svs"
    fetched = read_anew(url)[1]["remote_bytes"]
    assert read_anew(f"{url}?id=2")[1]["remote_bytes"] == fetched
    new = write_pyramid(web.folder / "a.svs", picture(2000, 1600, seed=1))
    same(read_anew(url)[0], openslide_level(new))


def test_damage_is_a_miss_and_is_mended(web, noise, disk):
    url, pixels = noise
    read_anew(url)
    first, second, third = segments(disk)[:3]
    data = np.frombuffer(first.read_bytes(), "u1").copy()
    data[np.random.default_rng(0).integers(0, len(data), 500)] ^= 1
    first.write_bytes(data.tobytes())
    shutil.copy(third, second)
    os.truncate(third, 50_000)
    (third.parents[1] / "used").write_bytes(b"?")
    found, stats = read_anew(url)
    same(found, pixels)
    assert stats["remote_requests"] > 1 and stats["disk_error"] is None
    assert read_anew(url)[1]["remote_requests"] == 1


def test_two_daemons_keep_to_one_budget(noise, disk, monkeypatch):
    monkeypatch.setenv("TILECACHE_DISK_SIZE", "6MiB")
    url, pixels = noise
    found = []
    threads = [
        threading.Thread(target=lambda query=query: found.append(read_anew(url + query)))
        for query in ("", "", "?other")
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(found) == 3
    for read, stats in found:
        same(read, pixels)
        assert stats["disk_error"] is None
    assert 0 < sum(path.stat().st_blocks * 512 for path in disk.rglob("*")) <= 6 * MIB


def test_a_kill_while_it_writes_harms_nothing(noise, disk):
    url, pixels = noise
    with Daemon() as daemon:
        cache = daemon.connect()
        cache.prefetch(cache.open(url), places(pixels, 200), (128, 128))
        wait_until(lambda: len(segments(disk)) > 2)
    same(read_anew(url)[0], pixels)


def test_clearing_it_while_it_is_used_harms_nothing(noise, disk):
    url, pixels = noise
    with Daemon() as daemon:
        cache = daemon.connect()
        slide = cache.open(url)
        shutil.rmtree(disk)
        same(whole(slide), pixels)
        assert cache.stats()["disk_error"] is None and segments(disk)


@pytest.mark.parametrize("fault", ["full", "no folder"])
def test_a_failing_disk_is_turned_off_with_one_warning(fault, noise, disk, capfd):
    url, pixels = noise
    if fault == "no folder":
        disk.write_text("a file")
    with Daemon() as daemon:
        if fault == "full":
            resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (MIB, MIB))
        cache = daemon.connect()
        same(whole(cache.open(url)), pixels)
        assert "turned off" in cache.stats()["disk_error"]
        assert "off:" in command("stats", "--socket", daemon.socket).stdout
    assert capfd.readouterr().err.count("tilecache: warning: the disk cache") == 1


def test_warm_fills_it_beyond_the_arena(noise, disk):
    url, pixels = noise
    with Daemon("8MiB") as daemon:
        done = command("warm", url, "--socket", daemon.socket)
        assert (done.stdout, done.stderr) == ("warmed 64 of 64 tiles\n", "")
        assert "disk cache" in command("stats", "--socket", daemon.socket).stdout
    found, stats = read_anew(url)
    same(found, pixels)
    assert stats["remote_requests"] == 1


def test_warm_stops_at_the_budget(web, noise, disk):
    url, _ = noise
    with Daemon() as daemon:
        arguments = url, f"{url}?again", "--socket", daemon.socket
        assert (
            "TILECACHE_DISK_SIZE" in command("warm", *arguments, TILECACHE_DISK_SIZE="14M").stderr
        )


def test_a_daemon_s_own_folder_serves_jobs_that_name_none(web, tmp_path):
    _, stats = read_anew(f"{web.url}/a.svs", TILECACHE_DISK=str(tmp_path / "own"))
    assert stats["disk_written_bytes"] > 0 and segments(tmp_path / "own")


def test_serve_takes_the_folder_and_its_budget_as_flags(web, tmp_path):
    with_flags = "sh", "-c", f'exec "$@" --disk {tmp_path}/own --disk-size 9M', "-"
    _, stats = read_anew(f"{web.url}/a.svs", prefix=with_flags)
    assert stats["disk_size"] == 9 * MIB and segments(tmp_path / "own")


def test_files_are_kept_only_under_the_mounts(web, sample, disk, monkeypatch):
    path = web.folder / "a.svs"
    assert read_anew(path)[1]["disk_written_bytes"] == 0
    monkeypatch.setenv("TILECACHE_DISK_MOUNTS", f"/nowhere:{web.folder}")
    assert read_anew(sample.path)[1]["disk_written_bytes"] == 0
    assert read_anew(path)[1]["disk_written_bytes"] > 0
    found, stats = read_anew(path)
    same(found, sample.pixels)
    assert stats["disk_hits"] > 0 == stats["disk_written_bytes"]
    write_pyramid(path, picture(2000, 1600, seed=1))
    same(read_anew(path)[0], openslide_level(path))


@pytest.mark.parametrize("size", ["lots", "10k"])
def test_a_bad_size_is_refused(size, web, disk, monkeypatch):
    monkeypatch.setenv("TILECACHE_DISK_SIZE", size)
    with pytest.raises(tilecache.InvalidArgumentError, match="TILECACHE_DISK_SIZE"):
        tilecache.open(f"{web.url}/a.svs")
