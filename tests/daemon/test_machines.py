"""Clusters' file systems, kernels, limits and schedulers."""

import json
import mmap
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import zlib
from pathlib import Path

import numpy as np
import openslide_bin
import psutil
import pytest
import tifffile
from support.daemon import PROGRAM, Daemon, open_files, output_of, python, run, wait_until
from support.pixels import copies, picture, same, two_versions
from support.vendors import write_scn

import tilecache

needs_two_cpus = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
LIMIT_ADDRESS_SPACE = """
import os, resource, sys, zlib, numpy as np, tilecache
def leave(mebibytes):
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (mebibytes << 20),) * 2)
"""


def test_a_read_waits_while_lustre_migrates_its_file(sample, tmp_path, bad_storage):
    [path] = copies(sample.path, tmp_path, 1)
    with Daemon(**bad_storage) as daemon:
        slide = daemon.connect().open(path)
        (marker := Path(f"{path}.migrating")).touch()
        # This outlasts the retries of a failed read.
        threading.Timer(1.5, marker.unlink).start()
        same(slide.read_region((0, 0), 0, 99), sample.pixels[:99, :99])


def read_through_disk(path, folder, bad_storage):
    """Read a slide with a new daemon. Returns the pixels, and the bytes that it cached on disk."""
    disk = {"TILECACHE_DISK": str(folder / "disk"), "TILECACHE_DISK_MOUNTS": str(folder)}
    with Daemon(**bad_storage, **disk) as daemon:
        cache = daemon.connect()
        return cache.open(path).read_region((256, 256), 0, 512), cache.stats()["disk_written_bytes"]


def test_the_disk_cache_outlasts_a_remount(sample, tmp_path, bad_storage):
    [path] = copies(sample.path, tmp_path, 1)
    assert read_through_disk(path, tmp_path, bad_storage)[1] > 0
    Path(f"{path}.remounted").touch()
    pixels, written = read_through_disk(path, tmp_path, bad_storage)
    same(pixels, sample.pixels[256:768, 256:768])
    assert written < 100


@pytest.mark.parametrize("swap", [os.symlink, os.rename])
def test_the_disk_cache_tells_apart_files_of_one_path_size_and_time(tmp_path, bad_storage, swap):
    paths = [tmp_path / name / "a.tif" for name in ("one", "two")]
    for value, path in enumerate(paths, 1):
        pixels = np.zeros((2048, 1024, 3), "u1")
        pixels[256:768, 256:768] = value
        path.parent.mkdir()
        tifffile.imwrite(path, pixels, tile=(256, 256))
    # Within one tick of the clock, this gives both files the same ctime.
    for path in paths:
        os.utime(path, (0, 0))
    for value, path in enumerate(paths, 1):
        swap(path.parent, current := tmp_path / "current")
        assert (read_through_disk(current / "a.tif", tmp_path, bad_storage)[0] == value).all()
        current.rename(tmp_path / f"old-{value}")


def test_slow_storage_is_noticed_where_sleeps_are_not_counted(sample, tmp_path, bad_storage):
    paths = copies(sample.path, tmp_path, 8)
    with Daemon(**bad_storage, COUNT_NO_SLEEPS="1", TILECACHE_THREADS="1") as daemon:
        cache = daemon.connect()
        slides = cache.open_many(paths)
        for path in paths:
            Path(f"{path}.slow").touch()
        cache.read_batch(slides, [(0, 0)] * 8, 1500)
        assert cache.stats()["storage_seconds"] > 0.5
        assert psutil.Process(daemon.process.pid).num_threads() > 10


def test_the_demo_measures_memory_without_smaps_rollup(monkeypatch):
    from tilecache import demo

    read_text = Path.read_text

    def without_rollup(path):
        return read_text(Path("/nowhere") if path.name == "smaps_rollup" else path)

    expected = demo._memory({os.getpid()})
    monkeypatch.setattr(Path, "read_text", without_rollup)
    assert demo._memory({os.getpid()}) == pytest.approx(expected, rel=0.2)


def test_an_idle_daemon_leaves_storage_alone_yet_misses_no_change(tmp_path, bad_storage):
    path = two_versions(tmp_path)
    [deleted] = copies(path, tmp_path, 1)
    (tally := Path(f"{path}.tally")).touch()

    def wait_for_silence():
        for _ in range(8):
            before = tally.stat().st_size
            time.sleep(3)
            if tally.stat().st_size == before > 0:
                return
        pytest.fail("the daemon keeps looking at the file")

    with Daemon(**bad_storage) as daemon:
        cache = daemon.connect()
        slide, _ = cache.open_many([path, deleted])
        assert (slide.read_region((256, 256), 0, 256) == 1).all()
        wait_for_silence()
        os.unlink(deleted)
        wait_until(lambda: str(deleted) not in str(open_files(daemon.process.pid)), 10)

        # inotify hears of a write through a mapping as little as of one from another machine.
        wait_for_silence()
        with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
            mapped[:] = (tmp_path / "2.tif").read_bytes()
        assert (slide.read_region((256, 256), 0, 256) == 2).all()


@pytest.mark.parametrize("spare", [1400, 200])
def test_an_address_space_limit_needs_room_for_one_arena_or_none(sample, spare):
    code = f"""{LIMIT_ADDRESS_SPACE}
leave({spare})
slide = tilecache.open(sys.argv[1])
batches = tilecache.batches(slide, [(0, 0)] * 40, 300, batch_size=4)
print({{zlib.crc32(patch) for batch in batches for patch in batch}}, slide.tile(0, 0, 0).sum())
print(open("/proc/self/maps").read().count("tilecache-arena"))
"""
    with Daemon("1GiB") as daemon:
        found = output_of(python(code, sample.path, TILECACHE_SOCKET=daemon.socket))
    patch = np.ascontiguousarray(sample.pixels[:300, :300])
    assert found == f"{ {zlib.crc32(patch)} } {sample.pixels[:240, :240].sum()}\n1\n"


@pytest.fixture(scope="module")
def large_files(sample, tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    triangle = {"type": "Polygon", "coordinates": [[[0, 0], [0, 9], [9, 9]]]}
    (folder / "many.geojson").write_text(json.dumps([{"geometry": triangle}] * 150_000))
    shutil.copy(sample.path, folder / "label.svs")
    label = {"description": "Aperio\nlabel", "compression": "zlib", "metadata": None}
    pixels = np.zeros((4000, 4000, 3), "u1")
    tifffile.imwrite(folder / "label.svs", pixels, append="force", subfiletype=1, **label)
    return folder


@pytest.mark.parametrize(
    "work",
    [
        "tilecache.read_batch(slide, [(0, 0)], 5000, channels_first=True)",
        "slide.read_at_mpp((0, 0), 0.1, 5000)",
        "slide.tissue_mask(2000)",
        "tilecache.open(sys.argv[1], channels=[2, 0]).read_region((0, 0), 0, 5000)",
        "tilecache.openslide.OpenSlide(sys.argv[1]).read_region((1, 1), 1, (4000, 4000))",
        "T.Compose([T.Resize(4000), T.GaussianBlur(9)])(np.ones((99, 99, 3), 'u1'))",
        "list(tilecache.batches(slide, [(0, 0)] * 4, 3000, batch_size=1, channels_first=True))",
        "tilecache.read_batch(slide, np.zeros((400_000, 2), int), 1)",
        "tilecache.prefetch(slide, np.zeros((400_000, 2), int), 1)",
        "tilecache.open_annotations('many.geojson', slide)",
        "tilecache.open('label.svs').associated_images['label']",
    ],
    ids=[
        "planar",
        "mpp",
        "tissue",
        "channels",
        "drop-in",
        "transform",
        "batches",
        "many",
        "prefetch",
        "annotations",
        "label",
    ],
)
def test_running_out_of_memory_is_an_error(sample, large_files, work):
    code = f"""{LIMIT_ADDRESS_SPACE}
import tilecache.openslide
from tilecache import transforms as T
os.chdir(sys.argv[2])
slide = tilecache.open(sys.argv[1])
for spare in (2, 5, 10, 20, 30, 45, 60, 80, 100, 130, 170, 1000):
    if not os.fork():
        slide.read_region((0, 0), 0, 8)
        leave(spare)
        try:
            {work}
        except (MemoryError, tilecache.TileCacheError, tilecache.openslide.OpenSlideError):
            os._exit(7)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    statuses = output_of(python(code, sample.path, large_files, TILECACHE_TISSUE_SIZE="0")).split()
    assert set(statuses) == {"7", "0"} and statuses[-1] == "0", statuses


def test_a_daemon_without_memory_for_a_chunk_says_so_and_goes_on(sample, large_files, tmp_path):
    path = tmp_path / "large.tif"
    pixels = np.zeros((8192, 8192, 3), "u1")
    tifffile.imwrite(path, pixels, tile=(8192, 8192), compression="zlib")
    with Daemon("16MiB", prefix=["prlimit", f"--as={200 << 20}"]) as daemon:
        cache = daemon.connect()
        with pytest.raises(tilecache.TileCacheError, match="large.tif.*not enough memory"):
            cache.open(path).read_region((8000, 8000), 0, 9)
        with pytest.raises(tilecache.UnavailableError, match="not enough memory"):
            cache.open(large_files / "label.svs").associated_images["label"]
        same(cache.open(sample.path).read_region((0, 0), 0, 1500), sample.pixels[:1500, :1500])
        assert daemon.process.poll() is None


def test_the_daemon_leaves_most_of_a_thread_limit_to_the_job(sample, tmp_path, bad_storage):
    paths = copies(sample.path, tmp_path, 40)
    with Daemon(prefix=["prlimit", "--nproc=100"], **bad_storage, TILECACHE_THREADS="2") as daemon:
        cache = daemon.connect()
        slides = cache.open_many(paths)
        for path in paths:
            Path(f"{path}.slow").touch()
        cache.read_batch(slides, [(0, 0)] * 40, 700)
        assert 10 < psutil.Process(daemon.process.pid).num_threads() <= 30


@needs_two_cpus
@pytest.mark.parametrize("variable", ["OMP_PROC_BIND=true", "OMP_PLACES=threads"])
def test_openmp_binding_leaves_the_library_all_cpus(sample, free_socket, variable):
    code = """
import os, sys, torch, psutil, tilecache
from tilecache._native.threads import count_cpus, thread_pool
count = lambda thread: len(os.sched_getaffinity(thread))
before = {thread.id for thread in psutil.Process().threads()}
batches = tilecache.batches(tilecache.open(sys.argv[1]), [(0, 0)] * 999, 9, batch_size=1)
next(batches)
with tilecache.in_process() as private, thread_pool(1, "test") as pool:
    pool.submit(int).result()
    ours = {count(thread.id) for thread in psutil.Process().threads() if thread.id not in before}
    stats = tilecache.stats()
    print(count(0), *ours, count(stats["pid"]))
    print(*{stats["threads"], private.stats()["threads"], count_cpus()})
"""
    binding = dict([variable.split("=")])
    found = output_of(python(code, sample.path, TILECACHE_SOCKET=free_socket, **binding))
    cpus = len(os.sched_getaffinity(0))
    assert found == f"1 {cpus} {cpus}\n{tilecache.stats()['threads']}\n"


def suspend(pids, seconds):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    time.sleep(seconds)
    for pid in pids:
        os.kill(pid, signal.SIGCONT)


READ_AND_PRINT = """
import sys, tilecache
slide = tilecache.open(sys.argv[1])
print(flush=True)
input()
print(slide.read_region((900, 900), 0, 99).sum())
"""


@pytest.mark.alone
def test_a_suspended_job_does_not_time_out(sample, tmp_path, bad_storage):
    [path] = copies(sample.path, tmp_path, 1)
    with Daemon(**bad_storage) as daemon:
        job = python(READ_AND_PRINT, path, TILECACHE_SOCKET=daemon.socket, TILECACHE_TIMEOUT="2")
        job.stdout.readline()
        (marker := Path(f"{path}.stall")).touch()
        print(file=job.stdin, flush=True)
        wait_until(lambda: daemon.connect().stats()["queued"])
        suspend([job.pid, daemon.process.pid], 2.5)
        time.sleep(0.2)
        marker.unlink()
        assert int(output_of(job)) == sample.pixels[900:999, 900:999].sum()


@pytest.mark.alone
def test_a_suspended_job_still_retries_its_server(sample, web, daemon):
    url, asked = f"{web.url}/a.svs", threading.Event()
    job = python(READ_AND_PRINT, url, TILECACHE_SOCKET=daemon.socket, TILECACHE_TIMEOUT="3")
    job.stdout.readline()
    serve = web.behaviour

    def fail_after_suspension(request):
        if asked.is_set():
            return serve(request)
        asked.set()
        suspend([job.pid, daemon.process.pid], 3.5)
        request.reply(503)

    web.behaviour = fail_after_suspension
    print(file=job.stdin, flush=True)
    assert int(output_of(job)) == sample.pixels[900:999, 900:999].sum()


@pytest.mark.alone
def test_many_stopped_workers_stall_nobody(sample):
    code = """
import os, signal, sys, time, numpy as np, tilecache
slide, workers = tilecache.open(sys.argv[1]), []
for seed in range(60):
    if not (child := os.fork()):
        while True:
            tilecache.read_batch(slide, np.random.default_rng(seed).integers(0, 1500, (64, 2)), 64)
    workers.append(child)
try:
    while tilecache.stats()["clients"] <= 60:
        time.sleep(0.1)
    for child in workers:
        os.kill(child, signal.SIGSTOP)
    # Were each stopped worker's tiles held in turn, this would wait for about 3 s.
    impatient = tilecache.connect(timeout=1.2).open(sys.argv[1])
    print(sum(int(impatient.read_region((400 * n, 0), 0, 224).sum()) for n in range(4)))
finally:
    for child in workers:
        os.kill(child, signal.SIGKILL)
"""
    with Daemon("2MiB") as daemon:
        total = int(output_of(python(code, sample.path, TILECACHE_SOCKET=daemon.socket)))
    assert total == sum(sample.pixels[:224, 400 * n :][:, :224].sum() for n in range(4))


@pytest.mark.parametrize(
    ("mode", "package_mode", "is_used"),
    [(0o777, 0o777, True), (0o777, 0o755, False), (0o1777, 0o777, False)],
    ids=["all open", "only the prefix open", "sticky prefix"],
)
def test_programs_are_found_in_folders_as_safe_as_the_package(
    tmp_path, free_socket, mode, package_mode, is_used
):
    prefix = tmp_path / "prefix"
    site = prefix / "lib/python3/site-packages"
    for package in (tilecache, openslide_bin):
        shutil.copytree(Path(package.__file__).parent, site / package.__name__)
    (prefix / "bin").mkdir()
    shutil.copy(PROGRAM, prefix / "bin")
    for folder, _, _ in os.walk(prefix):
        os.chmod(folder, package_mode)
    prefix.chmod(mode)
    write_scn(tmp_path / "a.scn", picture(256, 256))
    done = subprocess.run(
        [sys.executable, "-B", "-c", "import tilecache; print(tilecache.open('a.scn').format)"],
        env={"PYTHONPATH": str(site), "PATH": "/nowhere", "TILECACHE_SOCKET": free_socket},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.stdout == "leica\n" if is_used else "cannot start a daemon" in done.stderr


def test_each_batch_job_has_its_own_socket():
    jobs = [
        {},
        {"SLURM_JOB_ID": "1"},
        {"PBS_JOBID": "2.head"},
        {"PBS_JOBID": "3[1]." + "long-name" * 20},
        {"PBS_JOBID": "3[2]." + "long-name" * 20},
        {"LSB_JOBID": "4", "LSB_JOBINDEX": "1"},
        {"LSB_JOBID": "4", "LSB_JOBINDEX": "2"},
    ]
    reports = [run(PROGRAM, "doctor", "--json", env=job) for job in jobs]
    sockets = {json.loads(report)["socket"]["value"].split(",")[0] for report in reports}
    assert len(sockets) == len(jobs)
