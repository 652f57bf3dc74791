"""Whatever a server does, a read gives the right pixels or an error that names the cause."""

import itertools
import os
import signal
import ssl
import threading
import time

import numpy as np
import pytest
import tifffile
import trustme
from support.daemon import Daemon, command, python, wait_until
from support.dicom import write_dicom
from support.ndpi import write_ndpi
from support.pixels import (
    chunk_span,
    crops,
    openslide_level,
    overwrite,
    picture,
    places,
    same,
    whole,
    write_pyramid,
)
from support.web import Request, Web

import tilecache
from tilecache._reading.opening import open_each

SIZE = (224, 224)
#: Transient server faults, each with the error message for when it persists.
PASSING = {
    "429": (lambda request: request.reply(429), "HTTP 429"),
    "500": (lambda request: request.reply(500), "HTTP 500"),
    "503": (
        lambda request: request.reply(503, b"<Error><Code>SlowDown</Code></Error>"),
        "503.*Slow",
    ),
    "late": (
        lambda request: request.reply(400, b"<Error><Code>RequestTimeout</Code></Error>"),
        "RequestTimeout",
    ),
    "reset": (Request.reset, "connection broke"),
    "cut": (lambda request: request.serve(cut=10), "cut the reply short"),
    "short": (lambda request: request.serve(cut=10, headers={"Content-Length": 10}), "is short"),
    "stall": (Request.stall, "stalled"),
    "half a body": (lambda request: (request.serve(cut=10), request.stall()), "stalled"),
    "other range": (lambda request: request.serve(shift=1), "another range"),
}
LASTING = {
    "403": (lambda request: request.reply(403), "HTTP 403"),
    "404": (lambda request: request.reply(404), "HTTP 404"),
    "archived": (
        lambda request: request.reply(403, b"<Error><Code>InvalidObjectState</Code></Error>"),
        "archived",
    ),
    "come back tomorrow": (
        lambda request: request.reply(429, headers={"Retry-After": 86400}),
        "retry after 86400 s",
    ),
    "no ranges": (lambda request: request.reply(200, request.file.read_bytes()), "ignores ranges"),
    "loop": (lambda request: request.reply(302, headers={"Location": "/a.svs"}), "redirects"),
    "no HTTP": (lambda request: request.wfile.write(b"\xff\0hello\r\n\r\n"), "connection broke"),
}


@pytest.mark.parametrize("fault", PASSING)
def test_a_fault_that_passes_is_retried(fault, web, sample, daemon):
    seen = set()

    def fail_once(request):
        is_new = request.headers["Range"] not in seen
        seen.add(request.headers["Range"])
        (PASSING[fault][0] if is_new else Request.serve)(request)

    web.behaviour = fail_once
    cache = daemon.connect(timeout=6)
    slide = cache.open(f"{web.url}/a.svs")
    locations = places(sample.pixels, 8)
    same(cache.read_batch(slide, locations, SIZE), crops(sample.pixels, locations, SIZE))
    assert slide.mpp == 0.5
    assert cache.stats()["remote_retries"] >= len(seen)


@pytest.mark.parametrize("fault", PASSING | LASTING)
def test_a_fault_that_lasts_is_named_and_nothing_is_lost(fault, web, sample, daemon):
    behaviour, cause = (PASSING | LASTING)[fault]
    cache = daemon.connect(timeout=1)
    slide = cache.open(f"{web.url}/a.svs")
    slide.read_region((0, 0), 0, (9, 9))
    web.behaviour = behaviour
    for read in (lambda: slide.read_region((300, 500), 0, (9, 9)), lambda: cache.open(slide.path)):
        web.forget()
        with pytest.raises(tilecache.TileCacheError, match=f"a.svs.*{cause}"):
            read()
        assert len(web.requests) <= 12
    web.behaviour = Request.serve
    same(whole(slide), sample.pixels)


def test_retries_back_off_as_long_as_the_server_asks(web, daemon):
    times = []

    def busy(request):
        times.append(time.monotonic())
        request.reply(429, headers={"Retry-After": 1}) if len(times) == 1 else request.serve()

    web.behaviour = busy
    daemon.connect().open(f"{web.url}/a.svs")
    assert times[1] - times[0] >= 1


def test_a_failure_at_any_request_of_an_opening_is_reported(web, daemon):
    """Parsers ignore optional tags that they cannot parse, but must not ignore a failed request."""
    cache = daemon.connect()
    cache.open(f"{web.url}/a.svs")
    for number in range(len(web.requests)):
        (web.folder / f"{number}.svs").symlink_to("a.svs")
        left = itertools.count(number, -1)
        web.behaviour = lambda one, left=left: one.serve() if next(left) else one.reply(403)
        with pytest.raises(tilecache.TileCacheError, match="403"):
            cache.open(f"{web.url}/{number}.svs")


def test_redirects_are_followed(web, sample):
    with Web(web.folder) as front:
        front.behaviour = lambda one: one.reply(307, headers={"Location": f"{web.url}/a.svs"})
        same(whole(tilecache.open(f"{front.url}/moved")), sample.pixels)


@pytest.mark.parametrize("lacking", [["ETag"], ["ETag", "Last-Modified"]])
def test_a_server_need_not_name_versions(lacking, web, sample):
    web.behaviour = lambda request: request.serve(headers=dict.fromkeys(lacking))
    same(whole(tilecache.open(f"{web.url}/a.svs")), sample.pixels)


def test_a_replaced_object_never_mixes_with_the_old(web, sample, daemon):
    cache = daemon.connect()
    slide = cache.open(f"{web.url}/a.svs")
    slide.read_region((0, 0), 0, SIZE)
    new = write_pyramid(web.folder / "new.svs", picture(2000, 1600, seed=1))
    expected = openslide_level(new)
    os.replace(new, web.folder / "a.svs")
    with pytest.raises(tilecache.FileChangedError, match="a.svs.*changed"):
        slide.read_region((0, 0), 0, (900, 900))
    same(whole(cache.open(slide.path)), expected)


def test_a_bad_chunk_fails_only_its_own_reads(web, sample, daemon):
    overwrite(web.folder / "a.svs", chunk_span(sample.path, 10)[0], b"\0" * 99)
    slide = daemon.connect().open(f"{web.url}/a.svs")
    with pytest.raises(tilecache.DamagedFileError):
        slide.read_region((0, 240), 0, (720, 240))
    same(slide.read_region((480, 240), 0, SIZE), sample.pixels[240:464, 480:704])
    assert "69 chunks, 1 bad" in command("info", "--verify", slide.path).stdout


def test_a_stalled_host_stops_no_other(web, sample, daemon):
    cache = daemon.connect(timeout=200)
    with Web(web.folder) as slow:
        for number in range(200):
            (web.folder / f"{number}.svs").symlink_to("a.svs")
        urls = [f"{slow.url}/{number}.svs" for number in range(200)]
        stuck = cache.open_many(urls[:100])
        slow.behaviour = Request.stall
        slow.forget()
        cache.prefetch(stuck, [(100, 100)] * 100, SIZE)
        results = []
        opening = threading.Thread(target=lambda: results.extend(open_each(cache, urls[100:])))
        opening.start()
        wait_until(lambda: len(slow.requests) > 100)
        same(whole(cache.open(f"{web.url}/a.svs")), sample.pixels)
        same(whole(cache.open(sample.path)), sample.pixels)
        assert opening.is_alive() and not cache.stats()["remote_retries"]
        slow.behaviour = Request.serve
        slow.is_closed.set()
        opening.join()
        assert all(isinstance(result, tilecache.Slide) for result in results)


def test_certificates_are_checked(web, sample, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(web.folder / "ca.pem")

    def serve(name):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(name).configure_cert(context)
        return Web(web.folder, context)

    with serve("127.0.0.1") as secure, serve("other.test") as misnamed:
        with pytest.raises(tilecache.TileCacheError, match="certificate"):
            tilecache.open(f"{secure.url}/a.svs")
        monkeypatch.setenv("SSL_CERT_FILE", str(web.folder / "ca.pem"))
        same(whole(tilecache.open(f"{secure.url}/a.svs")), sample.pixels)
        with pytest.raises(tilecache.TileCacheError, match="certificate"):
            tilecache.open(f"{misnamed.url}/a.svs")
        secure.behaviour = lambda one: one.reply(302, headers={"Location": f"{web.url}/a.svs"})
        with pytest.raises(tilecache.TileCacheError, match="https to plain http"):
            tilecache.open(f"{secure.url}/b.svs")


def test_an_object_that_is_replaced_by_its_like_is_noticed(web, daemon):
    tifffile.imwrite(web.folder / "m.tif", np.ones((1024, 1024), "u1"), tile=(256, 256))
    mask = daemon.connect().open(f"{web.url}/m.tif")
    overwrite(web.folder / "m.tif", chunk_span(web.folder / "m.tif", 15)[0], b"\2")
    with pytest.raises(tilecache.FileChangedError):
        whole(mask)


def test_a_stalled_search_for_chunks_stops_no_local_read(web, sample):
    write_dicom(web.folder / "a.dcm", picture(2000, 2000), steps=())
    few_threads = "sh", "-c", 'ulimit -n 1024; exec "$@"', "-"
    with Daemon("256MiB", few_threads) as daemon:
        cache = daemon.connect(timeout=200)
        slides = cache.open_many([f"{web.url}/a.dcm?{number}" for number in range(8)])
        web.behaviour = Request.stall
        web.forget()
        cache.prefetch(slides * 64, places(sample.pixels, 512), SIZE)
        wait_until(lambda: len(web.requests) >= 8)
        same(whole(daemon.connect(timeout=20).open(sample.path)), sample.pixels)
        assert not cache.stats()["remote_retries"]


def test_those_who_wait_for_a_search_share_its_failure(web, daemon):
    write_ndpi(web.folder / "a.ndpi", picture(2048, 1536), starts=False)
    slide = daemon.connect(timeout=4).open(f"{web.url}/a.ndpi")
    web.behaviour = PASSING["503"][0]
    with pytest.raises(tilecache.TileCacheError, match="503"):
        slide.read_region((0, 900), 0, (600, 600))


@pytest.mark.parametrize(
    "call",
    [
        "tilecache.find_slides('s3://b/slides')",
        "tilecache.open_many(['s3://b/one', 's3://b/two'])",
        "tilecache.open('s3://b/a.svs')",
    ],
)
def test_ctrl_c_ends_a_wait_for_a_server(call, web):
    code = f"""
import signal, tilecache
try:
    {call}
except KeyboardInterrupt:
    print("interrupted")
"""
    web.behaviour = Request.stall
    server = {"AWS_ENDPOINT_URL": web.url, "TILECACHE_ANONYMOUS": "1"}
    waiting = python(code, TILECACHE_TIMEOUT="9999", **server)
    wait_until(lambda: web.requests)
    waiting.send_signal(signal.SIGINT)
    assert waiting.communicate(timeout=20)[0] == "interrupted\n"


def test_a_listing_that_never_ends_is_refused(web, monkeypatch):
    page = b"<ListBucketResult><NextContinuationToken>a</NextContinuationToken></ListBucketResult>"
    web.behaviour = lambda request: request.reply(200, page)
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.url)
    monkeypatch.setenv("TILECACHE_ANONYMOUS", "1")
    with pytest.raises(tilecache.TileCacheError, match="repeats a page"):
        tilecache.find_slides("s3://b/slides/")
