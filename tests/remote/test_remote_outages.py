"""An outage is waited out or reported. It never causes a skipped slide or a blank patch."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest
from support.daemon import wait_until
from support.dicom import write_dicom
from support.pixels import crops, picture, places, same, whole
from support.web import Request, Web

import tilecache
from tilecache import openslide
from tilecache.torch import PatchDataset, PatchLoader, RandomPatches

PAGE = b"\n<!-- down --><html>Back soon</html>"
OUTAGES = {
    "503": (lambda one: one.reply(503), "HTTP 503"),
    "a CDN's own status": (lambda one: one.reply(522), "HTTP 522"),
    "reset": (Request.reset, "connection broke"),
    "a page of maintenance": (lambda one: one.reply(200, PAGE), "page"),
    "an empty reply": (lambda one: one.reply(200), "empty reply"),
    "no login": (lambda one: one.reply(401), "HTTP 401"),
    "an expired token": (
        lambda one: one.reply(400, b"<Error><Code>ExpiredToken</Code></Error>"),
        "ExpiredToken",
    ),
}


@pytest.mark.parametrize("outage", OUTAGES)
def test_nothing_is_skipped_or_filled(outage, web, sample, daemon):
    behaviour, cause = OUTAGES[outage]
    cache = daemon.connect(timeout=0.5)
    slide = cache.open(url := f"{web.url}/a.svs")
    dataset = PatchDataset([slide], [(900, 900)], 224, on_error="fill")
    web.behaviour = behaviour
    for call in (
        lambda: PatchDataset.from_grid([sample.path, url], 224, skip_bad=True, cache=cache),
        lambda: RandomPatches([sample.path, slide], 224, tissue="otsu", skip_bad=True),
        lambda: cache.read_batch(slide, [(900, 900)], 224, on_error="fill"),
        lambda: list(PatchLoader(dataset)),
    ):
        with pytest.raises(tilecache.UnavailableError, match=f"a.svs.*{cause}"):
            call()
    web.behaviour = Request.serve
    same(whole(slide), sample.pixels)


def test_an_error_keeps_the_last_answer_of_a_server_that_then_stalls(web, daemon):
    web.behaviour = lambda one: one.stall() if len(web.requests) > 3 else one.reply(503)
    with pytest.raises(tilecache.UnavailableError, match="HTTP 503.*; then the server stalled"):
        daemon.connect(timeout=1.2).open(f"{web.url}/a.svs")


def test_a_refusal_skips_one_slide_but_an_expired_link_blanks_none(web, sample, daemon):
    cache = daemon.connect()
    slide = cache.open(url := f"{web.url}/a.svs")
    web.behaviour = lambda one: one.reply(403)
    with pytest.warns(UserWarning, match="403"):
        dataset = PatchDataset.from_grid([sample.path, url], 224, skip_bad=True, cache=cache)
    assert list(dataset.skipped) == [url]
    # The second read has to open the slide again.
    for _ in range(2):
        with pytest.raises(tilecache.TileCacheError, match="403"):
            cache.read_batch(slide, [(900, 900)], 224, on_error="fill")


def test_an_outage_is_no_unknown_format_and_no_shorter_listing(web, monkeypatch):
    (web.folder / "b").mkdir()
    write_dicom(web.folder / "b/a.dcm", picture(900, 700))
    web.behaviour = lambda one: one.serve() if "list-type" in one.path else one.reply(503)
    monkeypatch.setenv("TILECACHE_TIMEOUT", "0.5")
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.url)
    monkeypatch.setenv("TILECACHE_ANONYMOUS", "1")
    with pytest.raises(tilecache.UnavailableError, match="503"):
        tilecache.find_slides("s3://b/")
    web.behaviour = OUTAGES["no login"][0]
    with pytest.raises(openslide.OpenSlideError, match="401"):
        openslide.OpenSlide.detect_format(f"{web.url}/a.svs")


def test_a_server_that_is_starting_is_waited_for(web, sample, free_port, daemon):
    with ThreadPoolExecutor(1) as pool:
        opening = pool.submit(daemon.connect().open, f"http://127.0.0.1:{free_port}/a.svs")
        time.sleep(1)
        with Web(web.folder, address=("127.0.0.1", free_port)):
            same(whole(opening.result()), sample.pixels)


def test_a_cohort_waits_out_one_outage_and_not_one_for_each_slide(web, daemon):
    web.behaviour = OUTAGES["503"][0]
    with pytest.raises(tilecache.UnavailableError):
        daemon.connect(timeout=0.5).open_many([f"{web.url}/{number}.svs" for number in range(250)])
    assert len({path for path, _ in web.requests}) <= 64


PAUSES = {
    "seconds": lambda: {"Retry-After": 2},
    "a date": lambda: {"Retry-After": formatdate(time.time() + 3, usegmt=True)},
    "RateLimit": lambda: {"RateLimit": '"resolvers";r=0;t=2'},
}


@pytest.mark.parametrize("pause", PAUSES)
def test_an_ordered_pause_holds_the_whole_host_and_outlasts_the_timeout(pause, web, sample, daemon):
    cache = daemon.connect(timeout=1)
    shutil.copy(sample.path, web.folder / "b.svs")
    slide = cache.open(f"{web.url}/a.svs")
    slide.read_region((0, 0), 0, 8)
    times, has_refused = [], threading.Event()

    def refuse_once(request):
        times.append(time.monotonic())
        if len(times) > 1:
            return request.serve()
        request.reply(429, headers=PAUSES[pause]())
        has_refused.set()

    web.behaviour = refuse_once
    locations = places(sample.pixels, 4)
    with ThreadPoolExecutor(1) as pool:
        opening = pool.submit(cache.open, f"{web.url}/b.svs")
        has_refused.wait()
        time.sleep(0.5)
        found = cache.read_batch(slide, locations, (224, 224))
        same(found, crops(sample.pixels, locations, (224, 224)))
        assert opening.result().mpp == 0.5 and times[1] - times[0] >= 2


def test_pauses_without_end_are_an_error(web, daemon):
    web.behaviour = lambda one: one.reply(429, headers={"Retry-After": 1})
    with pytest.raises(tilecache.UnavailableError, match="429.*retry after 1 s"):
        daemon.connect(timeout=0.35).open(f"{web.url}/a.svs")
    assert len(web.requests) <= 5


def test_a_long_pause_of_one_job_fails_no_other(web, sample, daemon):
    web.behaviour = lambda one: one.reply(429, headers={"Retry-After": 3000})
    with ThreadPoolExecutor(1) as pool:
        patient = pool.submit(daemon.connect(timeout=600).open, f"{web.url}/a.svs")
        wait_until(lambda: web.sizes)
        time.sleep(0.2)
        web.behaviour = Request.serve
        try:
            same(whole(daemon.connect().open(f"{web.url}/a.svs")), sample.pixels)
        finally:
            # The job with the longer timeout repeats its request to a new daemon.
            daemon.kill()
            daemon.start()
        assert patient.result().mpp == 0.5
