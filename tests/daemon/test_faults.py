"""No fault gives a hang or a wrong pixel."""

import contextlib
import itertools
import multiprocessing
import os
import random
import shutil
import signal
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from support import SOAK
from support.daemon import Daemon, has_ended, output_of, python, wait_until
from support.pixels import crop, crops, picture, places, same, write_pyramid
from support.raw_client import CONSUMED, DELIVERED, VERSION, WAKE_AT, RawClient

import tilecache

pytestmark = pytest.mark.alone
fork = multiprocessing.get_context("fork")
ARENAS = pytest.mark.parametrize("memory", ["1MiB", "8MiB", "64MiB"])


def read_and_check(slide, pixels, seed):
    locations = places(pixels, 4, seed)
    same(tilecache.read_batch(slide, locations, 150), crops(pixels, locations, (150, 150)))


@contextlib.contextmanager
def bystander(slide, pixels):
    """Read continuously on another thread. Yields a function that waits for one more read."""
    done, stop = [], threading.Event()

    def read():
        while not stop.is_set():
            done.append(read_and_check(slide, pixels, len(done)))

    def progress():
        before = len(done)
        wait_until(lambda: len(done) > before + 1 or reading.done())

    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read)
        try:
            yield progress
            progress()
        finally:
            stop.set()
        reading.result()


def work(slide, pixels, seed):
    rng, pins = random.Random(seed), {}
    for step in itertools.count(seed):
        x, y = rng.randrange(8), rng.randrange(6)
        pins[step % 3] = (slide.tile(0, x, y), crop(pixels, (240 * x, 240 * y), (240, 240)))
        read_and_check(slide, pixels, step)
        next(tilecache.batches(slide, places(pixels, 9, step), 99, batch_size=2))
        for tile, expected in pins.values():
            same(tile, expected)


@ARENAS
def test_workers_that_are_killed_or_stopped_harm_nobody(sample, memory):
    with Daemon(memory) as daemon:
        cache, rng, workers = daemon.connect(), random.Random(0), []
        slide = cache.open(sample.path)

        def end(worker):
            worker.kill()
            worker.join()
            assert worker.exitcode == -signal.SIGKILL

        with bystander(slide, sample.pixels) as progress:
            for round in range(1000 if SOAK else 25):
                workers.append(fork.Process(target=work, args=(slide, sample.pixels, round)))
                workers[-1].daemon = True
                workers[-1].start()
                time.sleep(rng.uniform(0, 0.05))
                os.kill(rng.choice(workers).pid, rng.choice([signal.SIGSTOP, signal.SIGCONT]))
                if len(workers) > 3:
                    end(workers.pop(rng.randrange(4)))
                progress()
            for worker in workers:
                end(worker)
        wait_until_all_came_back(cache)


def wait_until_all_came_back(cache):
    expected = {"clients": 1, "pinned": 0, "slots_held": 0, "queued": 0}
    wait_until(lambda: cache.stats().items() >= expected.items())


@ARENAS
def test_an_epoch_ends_right_though_the_daemon_is_killed(sample, free_socket, monkeypatch, memory):
    monkeypatch.setenv("TILECACHE_MEMORY", memory)
    cache, locations, pids = tilecache.connect(free_socket), places(sample.pixels, 240), set()
    slide = cache.open(sample.path)
    tile, found = slide.tile(0, 0, 0), []
    with bystander(slide, sample.pixels) as progress:
        for number, batch in enumerate(cache.batches(slide, locations, 99, batch_size=8)):
            found.append(batch)
            if number % 10 == 3:
                pids.add(pid := cache.stats()["pid"])
                os.kill(pid, signal.SIGKILL)
                progress()
    assert len(pids) == 3
    same(np.concatenate(found), crops(sample.pixels, locations, (99, 99)))
    same(tile, sample.pixels[:240, :240])


def test_a_dropped_iterator_gives_up_its_prefetches(cache, sample):
    batches = cache.batches(cache.open(sample.path), places(sample.pixels, 999), 9, batch_size=2)
    next(batches)
    wait_until(lambda: cache.stats()["slots_held"] > 9)
    del batches
    wait_until_all_came_back(cache)


def test_a_stopped_daemon_gives_a_timeout_but_hits_go_on(daemon, sample):
    slide = daemon.connect(timeout=0.5).open(sample.path)
    slide.read_region((0, 0), 0, 9)
    daemon.process.send_signal(signal.SIGSTOP)
    same(slide.read_region((0, 0), 0, 9), sample.pixels[:9, :9])
    for call in (lambda: slide.read_region((900, 900), 0, 9), slide.cache.stats):
        with pytest.raises(tilecache.WaitTimeoutError, match="timed out.*stopped"):
            call()
    daemon.process.send_signal(signal.SIGCONT)
    wait_until(lambda: daemon.connect().stats())
    read_and_check(slide, sample.pixels, 0)


@pytest.mark.parametrize("call", ["slide.read_region((0, 0), 0, 9)", "tilecache.connect()"])
def test_ctrl_c_interrupts_a_wait(daemon, sample, call):
    code = f"""
import os, signal, sys, threading, tilecache
slide = tilecache.open(sys.argv[1])
os.kill(tilecache.stats()["pid"], signal.SIGSTOP)
try:
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    {call}
except KeyboardInterrupt:
    print("interrupted")
"""
    waiting = python(code, sample.path, TILECACHE_SOCKET=daemon.socket, TILECACHE_TIMEOUT="9999")
    assert output_of(waiting) == "interrupted\n"


def test_signal_handlers_may_wait_and_their_errors_are_never_lost(daemon, sample):
    code = """
import os, signal, sys, tilecache
def handle(*_):
    try:
        hasty.stats()
    except tilecache.WaitTimeoutError:
        sys.exit(0)
hasty, slide = tilecache.connect(timeout=0.2), tilecache.open(sys.argv[1])
slide.read_region((0, 0), 0, 9)
# The prefetcher reaches a handle from another daemon, and must query this one to rebind it.
slides = [slide] * 256 + [tilecache.in_process().open(sys.argv[1])]
batches = tilecache.batches(slides, [(0, 0)] * 257, 9, 0, 1)
os.kill(hasty.stats()["pid"], signal.SIGSTOP)
signal.signal(signal.SIGALRM, handle)
signal.setitimer(signal.ITIMER_REAL, 0.2)
next(batches)
print("it went on")
"""
    assert output_of(python(code, sample.path, TILECACHE_SOCKET=daemon.socket)) == ""


@ARENAS
def test_a_stalled_file_times_out_and_others_go_on(sample, tmp_path, bad_storage, memory):
    with Daemon(memory, **bad_storage) as daemon:
        hasty = daemon.connect(timeout=0.5)
        stalled = hasty.open(shutil.copy(sample.path, tmp_path / "a.svs"))
        (tmp_path / "a.svs.stall").touch()
        for call in (
            lambda: stalled.read_region((0, 0), 0, 2000),
            lambda: hasty.open(stalled.path),
        ):
            with pytest.raises(tilecache.WaitTimeoutError, match="a.svs.*storage is stalled"):
                call()
        read_and_check(daemon.connect().open(sample.path), sample.pixels, 0)
        (tmp_path / "a.svs.stall").unlink()
        read_and_check(daemon.connect().open(stalled.path), sample.pixels, 0)


def test_a_file_that_crashes_the_daemon_fails_by_name(
    sample, tmp_path, bad_storage, free_socket, monkeypatch
):
    monkeypatch.setenv("LD_PRELOAD", bad_storage["LD_PRELOAD"])
    monkeypatch.setenv("TILECACHE_MEMORY", "2MiB")
    monkeypatch.chdir(tmp_path)
    cache = tilecache.connect(free_socket)
    bad, good = cache.open(shutil.copy(sample.path, "bad.svs")), cache.open(sample.path)
    (tmp_path / "bad.svs.crash").touch()
    other = bystander(tilecache.connect(free_socket).open(sample.path), sample.pixels)
    with other, pytest.raises(tilecache.DaemonError, match="died 3 times.*bad.svs"):
        bad.read_region((0, 0), 0, 999)
    pixels, errors = cache.read_batch([good, bad, good], [(0, 0)] * 3, 300, on_error="fill")
    assert list(errors) == [1]
    same(pixels[2], sample.pixels[:300, :300])


def image_id(slide):
    """The daemon's id for the image, which is the last MessagePack integer in a saved handle."""
    saved = slide.__reduce__()[1][2]
    assert saved[-12:-8] == b"\xa2id\xcf"
    return int.from_bytes(saved[-8:], "big")


@ARENAS
def test_a_client_that_breaks_the_rules_suffers_alone(sample, memory):
    with Daemon(memory) as daemon:
        cache, rng = daemon.connect(), np.random.default_rng(0)
        slide = cache.open(sample.path)
        flooder = RawClient(daemon.socket)
        flooder.flood(image_id(slide), purpose=3)
        wait_until(lambda: cache.stats()["tiles_decoded"])
        with bystander(slide, sample.pixels) as progress:
            for purpose in [*range(6)] * (20 if SOAK else 1):
                flooder = RawClient(daemon.socket)
                for _ in range(20):
                    flooder.flood(image_id(slide), purpose)
                    time.sleep(0.002)
                progress()
            for _ in range(2000 if SOAK else 60):
                vandal = RawClient(daemon.socket)
                vandal.flood(image_id(slide), rng.integers(6))
                places = rng.integers(len(vandal.words), size=rng.choice([9, 999, 99_999]))
                vandal.words[places] = rng.integers(
                    2 ** rng.integers(1, 65, dtype="u8") - 1, size=len(places), dtype="u8"
                )
                vandal.wake()
            babbler, deaf = RawClient(daemon.socket), RawClient(daemon.socket)
            wait_until(lambda: not babbler.send(rng.bytes(999)))
            ask_for_stats = struct.pack("<BIB", 1, 1, 1)
            wait_until(lambda: not deaf.send(ask_for_stats * 5000))
            del flooder, vandal
        wait_until_all_came_back(cache)


def test_a_ring_that_is_no_longer_polled_asks_for_a_wake_up_at_once(daemon, sample):
    slide = daemon.connect().open(sample.path)
    iterator = RawClient(daemon.socket)

    def requests_per_wake():
        return int(iterator.words[WAKE_AT]) - int(iterator.words[CONSUMED])

    iterator.words[DELIVERED] = 1
    iterator.flood(image_id(slide), purpose=4, ticket=1)
    wait_until(lambda: requests_per_wake() > 1)
    iterator.words[DELIVERED] = 2
    wait_until(lambda: requests_per_wake() == 1)


def test_fork_while_other_threads_read(make_cache, sample):
    slide = make_cache("2MiB").open(sample.path)
    with bystander(slide, sample.pixels), bystander(slide, sample.pixels):
        for seed in range(500 if SOAK else 25):
            child = fork.Process(target=read_and_check, args=(slide, sample.pixels, seed))
            child.start()
            child.join(60)
            assert child.exitcode == 0


def test_a_child_does_not_hide_its_parents_death(daemon, sample):
    code = """
import os, sys, tilecache
tile = tilecache.open(sys.argv[1]).tile(0, 0, 0)
if os.fork():
    os._exit(0)
sys.stdin.read()
"""
    parent = python(code, sample.path, TILECACHE_SOCKET=daemon.socket)
    assert parent.wait(60) == 0
    wait_until(lambda: daemon.connect().stats()["pinned"] == 0)
    parent.communicate()


@pytest.mark.parametrize("change", ["replaced", "rewritten", "truncated", "deleted"])
def test_a_changed_file_never_gives_stale_pixels(cache, tmp_path, change):
    path, other = (
        write_pyramid(tmp_path / f"{n}.tif", picture(500, 500, seed=n), codec={}) for n in (0, 1)
    )
    old, before = cache.open(path), os.stat(path)
    old.read_region((0, 0), 0, 9)
    match change:
        case "replaced":
            os.replace(shutil.copy(other, tmp_path / "new"), path)
        case "rewritten":
            path.write_bytes(other.read_bytes())
        case "truncated":
            os.truncate(path, before.st_size // 2)
        case "deleted":
            path.unlink()
    with pytest.raises(tilecache.TileCacheError, match="0.tif: .*(changed after|no such file)"):
        old.read_region((400, 400), 0, 9)
    # The same size and time as the first file: only the inode's change time tells them apart.
    path.write_bytes(other.read_bytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    same(cache.open(path).read_region((0, 0), 0, 500), picture(500, 500, seed=1))


def test_a_link_that_is_pointed_elsewhere_spoils_no_other_handle(cache, tmp_path):
    """OpenSlide, which reads this vendor's files, opens them by path and not by descriptor."""
    for value in (10, 200):
        vendor = {"software": "MedScan", "description": "OverlapsXY= 0 0", "metadata": None}
        pixels = np.full((512, 512, 3), value, np.uint8)
        tifffile.imwrite(
            tmp_path / f"{value}.tif", pixels, tile=(256, 256), compression=8, **vendor
        )
    (link := tmp_path / "link.tif").symlink_to("10.tif")
    slide = cache.open(link)
    assert slide.format == "trestle"
    link.unlink()
    link.symlink_to("200.tif")
    with pytest.raises(tilecache.FileChangedError):
        slide.read_region((0, 0), 0, 512)
    assert (cache.open(tmp_path / "10.tif").read_region((0, 0), 0, 512) == 10).all()


def test_a_child_of_an_in_process_cache_can_start_its_own(sample):
    def read():
        with tilecache.in_process(threads=32) as own:
            same(own.open(sample.path).read_region((0, 0), 0, (2000, 1600)), sample.pixels)

    with tilecache.in_process(threads=32) as cache:
        cache.open(sample.path).read_region((0, 0), 0, 2000)
        for _ in range(6):
            (child := fork.Process(target=read, daemon=True)).start()
            child.join(60)
            assert child.exitcode == 0


def test_a_budget_above_the_memory_limit_is_refused(free_socket, monkeypatch):
    monkeypatch.setenv("TILECACHE_MEMORY", "900TiB")
    for start in (lambda: tilecache.connect(free_socket), lambda: tilecache.in_process("900T")):
        with pytest.raises(tilecache.TileCacheError, match="does not fit in the memory limit"):
            start()


def test_other_protocol_versions_are_refused(daemon, tmp_path):
    assert RawClient(daemon.socket, version=999).verdict == 1
    with socket.socket(socket.AF_UNIX) as server, ThreadPoolExecutor(1) as pool:
        server.bind(path := f"{daemon.folder.name}/newer")
        server.listen()
        client = pool.submit(tilecache.connect, path)
        with server.accept()[0] as connection:
            connection.sendall(struct.pack("=8sIQ", b"tilecach", 999, 1))
            with pytest.raises(
                tilecache.DaemonError, match=f"version 999, and this client version {VERSION}"
            ):
                client.result()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
def test_another_user_is_refused():
    code = """
import os, socket, struct, sys, tilecache
os.setuid(65534)
with socket.socket(socket.AF_UNIX) as raw:
    raw.connect("\\0" + sys.argv[1][1:])
    print(struct.unpack("=8sIQ", raw.recv(20))[2])
try:
    tilecache.connect(sys.argv[1])
except tilecache.DaemonError as error:
    print(error)
"""
    with tilecache.in_process() as cache:
        verdict, error = output_of(python(code, cache.socket)).splitlines()
    assert verdict == "2" and "another user" in error


def test_dev_shm_is_not_needed(sample):
    mount = "mount -t tmpfs -o size=4k full /dev/shm && head -c 4096 /dev/zero > /dev/shm/x"
    prefix = ["unshare", "--mount", "sh", "-c", f'{mount} && exec "$@"', "-"]
    if os.system(f"unshare --mount sh -c '{mount}'"):
        pytest.skip("a private /dev/shm cannot be mounted here")
    with Daemon(prefix=prefix) as daemon:
        same(daemon.connect().open(sample.path).read_region((0, 0), 0, (2000, 1600)), sample.pixels)


def test_kill_9_leaves_nothing_and_the_next_start_works(sample, tmp_path, daemon):
    code = """
import os, sys, tilecache
tile = tilecache.open(sys.argv[1]).tile(0, 0, 0)
print(tilecache.stats()["pid"], tile.sum(), flush=True)
input()
"""
    address, before = f"@tilecache-test-{os.getpid()}", os.listdir("/dev/shm")
    for _ in range(2):
        client = python(code, sample.path, TILECACHE_SOCKET=address, TMPDIR=str(tmp_path))
        pid, total = map(int, client.stdout.readline().split())
        os.kill(pid, signal.SIGKILL)
        client.kill()
        client.communicate()
        wait_until(lambda pid=pid: has_ended(pid))
        assert total == sample.pixels[:240, :240].sum()
        assert (os.listdir("/dev/shm"), os.listdir(tmp_path)) == (before, [])
    daemon.kill()
    daemon.start()
    read_and_check(daemon.connect().open(sample.path), sample.pixels, 0)


def test_256_clients_at_once_all_make_progress(sample):
    with Daemon("2MiB") as daemon, ThreadPoolExecutor(256) as pool:
        slides = [daemon.connect().open(sample.path) for _ in range(256)]
        assert slides[0].cache.stats()["clients"] == 256
        barrier = threading.Barrier(256)

        def read(number):
            barrier.wait(200)
            read_and_check(slides[number], sample.pixels, number)

        list(pool.map(read, range(256)))
