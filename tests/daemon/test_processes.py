"""Many processes, one daemon."""

import ctypes
import json
import mmap
import os
import signal
import stat
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import psutil
import pytest
from support.daemon import command, output_of, python
from support.pixels import crop, picture, places, write_pyramid
from torch.utils.data import DataLoader

import tilecache


class Checksums:
    def __init__(self, slide, locations):
        self.slide, self.locations = slide, locations

    def __len__(self):
        return len(self.locations)

    def __getitem__(self, index):
        return zlib.crc32(self.slide.read_region(self.locations[index], 0, (224, 224)))


@pytest.mark.parametrize(
    ("start", "persistent"),
    [("fork", False), ("fork", True), ("spawn", True), ("forkserver", True)],
)
def test_a_dataloader_gives_the_same_checksums(make_cache, sample, start, persistent):
    locations = places(sample.pixels, 96)
    dataset = Checksums(make_cache("4MiB").open(sample.path), locations)
    expected = [zlib.crc32(crop(sample.pixels, at, (224, 224))) for at in locations]
    assert dataset[0] == expected[0]
    loader = DataLoader(
        dataset, 8, num_workers=2, multiprocessing_context=start, persistent_workers=persistent
    )
    for _ in range(2):
        assert np.concatenate(list(loader)).tolist() == expected
    assert dataset[1] == expected[1]


def test_a_dataloader_raises_a_workers_error_again(sample):
    loader = DataLoader(Checksums(tilecache.open(sample.path), [(0.5, 0)]), num_workers=1)
    with pytest.raises(tilecache.InvalidArgumentError, match="whole numbers"):
        list(loader)


def test_processes_that_start_at_once_share_one_daemon(sample, free_socket):
    code = """
import sys, tilecache, zlib
print(flush=True), input()
slide = tilecache.open(sys.argv[1])
print(zlib.crc32(slide.read_region((0, 0), 0, slide.dimensions)), tilecache.stats()["pid"])
"""
    processes = [python(code, sample.path, TILECACHE_SOCKET=free_socket) for _ in range(4)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    results = {output_of(process) for process in processes}
    stats = json.loads(command("stats", "--json", "--socket", free_socket).stdout)
    assert results == {f"{zlib.crc32(sample.pixels)} {stats['pid']}\n"}
    assert stats["chunks_decoded"] == 9 * 7
    assert "listening" in Path(stats["log"]).read_text()


def test_the_default_daemon_is_one_for_each_job(sample):
    code = (
        "import tilecache; cache = tilecache.connect(); print(cache.socket, cache.stats()['pid'])"
    )
    jobs = [f"test-{os.getpid()}-{number}" for number in (1, 1, 2)]
    found = [output_of(python(code, TILECACHE_SOCKET="", SLURM_JOB_ID=job)) for job in jobs]
    for line in set(found):
        assert command("stop", "--socket", line.split()[0]).returncode == 0
    assert found[0] == found[1] != found[2]


def test_a_started_daemon_is_detached_and_has_the_asked_memory(free_socket, tmp_path):
    code = """
import os, sys, tilecache
os.set_inheritable(os.open(sys.argv[1], os.O_CREAT), True)
print(tilecache.stats()["pid"], tilecache.stats()["arena_bytes"])
"""
    started = python(code, tmp_path / "mine", TILECACHE_SOCKET=free_socket, TILECACHE_MEMORY="8 mb")
    pid, arena = map(int, output_of(started).split())
    assert 7 * 2**20 < arena <= 8 * 2**20
    assert os.getsid(pid) == pid
    assert str(tmp_path / "mine") not in [file.path for file in psutil.Process(pid).open_files()]


def test_autostart_can_be_forbidden(free_socket, monkeypatch):
    monkeypatch.setenv("TILECACHE_AUTOSTART", "0")
    with pytest.raises(tilecache.DaemonError, match="no daemon is running.*tilecache serve"):
        tilecache.connect(free_socket)


def test_sigterm_ends_the_daemon_cleanly(daemon):
    assert stat.S_IMODE(os.stat(daemon.socket).st_mode) == 0o600
    assert "already running" in command("serve", "--socket", daemon.socket).stderr
    daemon.process.send_signal(signal.SIGTERM)
    assert daemon.process.wait(20) == 0
    assert not os.path.exists(daemon.socket)


def test_a_client_cannot_make_the_arena_writable(daemon, sample):
    tile = daemon.connect().open(sample.path).tile(0, 0, 0)
    page = ctypes.c_void_p(tile.ctypes.data // mmap.PAGESIZE * mmap.PAGESIZE)
    mprotect = ctypes.CDLL(None).mprotect
    assert mprotect(page, mmap.PAGESIZE, mmap.PROT_READ) == 0
    assert mprotect(page, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE) == -1

    descriptors = Path(f"/proc/{daemon.process.pid}/fd").iterdir()
    arena = next(path for path in descriptors if "tilecache-arena" in os.readlink(path))
    with open(arena, "r+b", buffering=0) as file:
        for harm in (lambda: file.write(b"x"), file.truncate, lambda: mmap.mmap(file.fileno(), 0)):
            with pytest.raises(PermissionError):
                harm()


@pytest.mark.parametrize(("tile", "batch"), [(240, 1), (240, 16), (512, 16)])
def test_workers_that_scan_a_grid_decode_each_chunk_about_once(daemon, tmp_path, tile, batch):
    cache, pixels = daemon.connect(), np.tile(picture(960, 960), (4, 4, 1))
    slide = cache.open(write_pyramid(tmp_path / "a.tif", pixels, tile=tile, steps=[1]))
    grid = [(x, y) for y in range(0, 3840, 224) for x in range(0, 3840, 224)]
    list(DataLoader(Checksums(slide, grid), batch, num_workers=4))
    assert cache.stats()["chunks_decoded"] <= 1.15 * (-(-3840 // tile)) ** 2


def test_the_demo_reads_the_slides_that_it_can(sample, tmp_path):
    demo = [sys.executable, "-m", "tilecache.demo", "--patches", "200"]
    done = subprocess.run([*demo, sample.path, tmp_path / "gone"], capture_output=True, text=True)
    assert done.returncode == 0 and "patches/s" in done.stdout and "MiB" in done.stdout
    assert "gone: no such file" in done.stderr
