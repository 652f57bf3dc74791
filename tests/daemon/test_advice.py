"""Each piece of advice of `tilecache stats`, on a job that has that cause."""

import contextlib
import json
import re
import shutil
import time
from pathlib import Path

import pytest
from support.daemon import Daemon, command, python
from support.pixels import copies, picture, write_uniform_slide
from support.vendors import write_scn

pytestmark = pytest.mark.alone

JOB = """
import itertools, sys, time, numpy as np, tilecache
from tilecache import transforms as T
slides = tilecache.open_many(sys.argv[2:])
slide, random = slides[0], np.random.default_rng(0)
def anywhere(count):
    return random.integers(0, min(slide.dimensions) - 256, (count, 2))
def endless(locations, size, **options):
    while True:
        yield from tilecache.batches(slide, locations, size, batch_size=16, **options)
step = eval(sys.argv[1])
step()
print(flush=True)
while True:
    step()
"""
READ_ONE = "lambda: slides[random.integers(len(slides))].read_region(anywhere(1)[0], 0, 16)"


@contextlib.contextmanager
def running(daemon, step, *paths):
    """Run a job that calls `step` over and over."""
    job = python(JOB, step, *paths, TILECACHE_SOCKET=daemon.socket)
    try:
        assert job.stdout.readline() == "\n"
        yield job
    finally:
        job.kill()
        job.wait()


def check(daemon, advice, share):
    """Text and JSON both give `advice`, and find that most of the time goes to `share`."""
    text = command("stats", "--socket", daemon.socket).stdout
    report = json.loads(command("stats", "--json", "--socket", daemon.socket).stdout)
    assert report["advice"].startswith(advice), report
    assert text.endswith(f"advice        {report['advice']}\n"), text
    assert sum(report["shares"].values()) == pytest.approx(1)
    assert report["shares"][share] > 0.5, report
    assert int(re.search(rf"(\d+)% {share}", text)[1]) > 50, text
    return report


@pytest.fixture(scope="module")
def huge(tmp_path_factory):
    """A slide of 90,000 chunks, so that random patches seldom touch one twice."""
    return write_uniform_slide(tmp_path_factory.mktemp("huge") / "huge.svs", 300)


def test_idle(daemon, sample):
    daemon.connect().open(sample.path).read_region((0, 0), 0, 9)
    report = json.loads(command("stats", "--json", "--socket", daemon.socket).stdout)
    assert (report["advice"][:4], report["shares"], report["readers"]) == ("idle", None, [])


@pytest.mark.parametrize(
    "step",
    [
        "lambda: (slide.read_region(anywhere(1)[0], 0, 224), sum(range(2_000_000)))",
        "lambda batches=endless(anywhere(9999), 224): (next(batches), time.sleep(0.1))",
    ],
    ids=["Python transforms", "a slow model"],
)
def test_the_cache_keeps_up(daemon, huge, step):
    with running(daemon, step, huge):
        check(daemon, "the cache keeps up", "outside")


@pytest.mark.parametrize(
    "step",
    [
        "lambda: tilecache.read_batch(slide, anywhere(16), 256, mpp=1.1)",
        "lambda batches=endless(anywhere(9999), 256, mpp=1.1): next(batches)",
    ],
    ids=["calls", "a pipeline"],
)
def test_copying_and_transforms(daemon, sample, step):
    with running(daemon, step, sample.path):
        check(daemon, "copying and transforms", "copying")


@pytest.mark.parametrize(
    "step",
    [
        "lambda: tilecache.read_batch(slide, anywhere(64), 16)",
        "lambda batches=endless(anywhere(99_999), 16): next(batches)",
    ],
    ids=["calls", "a pipeline"],
)
def test_more_cores(huge, step):
    with Daemon(TILECACHE_THREADS="1") as daemon, running(daemon, step, huge):
        check(daemon, "more cores", "decoders")


def test_more_reads_at_once(huge):
    with Daemon(TILECACHE_THREADS="8") as daemon, running(daemon, READ_ONE, huge):
        check(daemon, "more reads at once", "decoders")


def test_more_memory(sample):
    step = "lambda: tilecache.read_batch(slide, anywhere(8), 64)"
    with Daemon("2MiB") as daemon, running(daemon, step, sample.path):
        assert check(daemon, "more memory", "decoders")["tiles_reloaded"] > 0


@pytest.mark.parametrize("fault", ["slow", "stall"])
def test_slow_storage(huge, tmp_path, bad_storage, fault):
    [path] = copies(huge, tmp_path, 1)
    with Daemon(**bad_storage) as daemon, running(daemon, READ_ONE, path):
        Path(f"{path}.{fault}").touch()
        check(daemon, "slow storage", "storage")


def test_slow_server(daemon, huge, web, tmp_path):
    shutil.copy(huge, tmp_path)
    serve = web.behaviour
    web.behaviour = lambda request: (time.sleep(0.05), serve(request))
    with running(daemon, READ_ONE, f"{web.url}/huge.svs"):
        check(daemon, "slow server", "storage")


@pytest.mark.parametrize(
    ("limit", "advice"),
    [
        ({"TILECACHE_FILE_MEMORY": "1KiB"}, "more file memory"),
        ({"prefix": ["prlimit", "--nofile=64"]}, "more descriptors"),
    ],
)
def test_reopening(tmp_path, limit, advice):
    write_scn(tmp_path / "a.scn", picture(1024, 1024))
    slides = copies(tmp_path / "a.scn", tmp_path, 40)
    with Daemon("2MiB", **limit) as daemon, running(daemon, READ_ONE, *slides):
        check(daemon, advice, "decoders")


def test_each_reader_has_its_own_shares(huge, tmp_path, bad_storage):
    [slow] = copies(huge, tmp_path, 1)
    Path(f"{slow}.slow").touch()
    with (
        Daemon(**bad_storage, TILECACHE_THREADS="1") as daemon,
        daemon.connect(),
        running(daemon, READ_ONE, slow) as waiting,
        running(daemon, "lambda: tilecache.read_batch(slide, anywhere(2), 16)", huge) as decoding,
    ):
        report = json.loads(command("stats", "--json", "--socket", daemon.socket).stdout)
        text = command("stats", "--socket", daemon.socket).stdout
    largest = {it["pid"]: max(it["shares"], key=it["shares"].get) for it in report["readers"]}
    assert largest == {waiting.pid: "storage", decoding.pid: "decoders"}
    assert f"pid {waiting.pid} " in text and f"pid {decoding.pid} " in text
