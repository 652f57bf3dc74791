"""The quirks of real services, such as the GDC and Hugging Face, mocked on loopback."""

import itertools
import os
import time
from urllib.parse import parse_qs, quote, urlsplit

import pytest
from support.pixels import chunk_span, overwrite, same, whole
from support.web import Web

import tilecache

PATH = "/datasets/lab/cohort/resolve/main/a.svs"


@pytest.mark.parametrize(
    "headers",
    [
        {"Content-Disposition": 'attachment; filename="Präparat.svs"', "ETag": '"é"'},
        {"Last-Modified": "Monday, 01-Jan-24 00:00:00 GMT", "ETag": None},
        {"Last-Modified": "Mon, 01 Jan 2024 00:00:00 UTC"},
        {"Last-Modified": "yesterday", "ETag": None},
    ],
)
def test_odd_headers_do_no_harm(headers, web, sample):
    web.behaviour = lambda request: request.serve(headers=headers)
    same(whole(tilecache.open(f"{web.url}/a.svs")), sample.pixels)


@pytest.mark.parametrize("unit", ["", "bytes="])
def test_a_content_range_may_lack_its_unit_as_at_the_gdc(unit, web, sample):
    def serve(request):
        span = request.headers["Range"].removeprefix("bytes=")
        request.path = "/a.svs"
        request.serve(headers={"Content-Range": f"{unit}{span}/{request.file.stat().st_size}"})

    web.behaviour = serve
    same(whole(tilecache.open(f"{web.url}/data/0b1c2d3e")), sample.pixels)


@pytest.mark.parametrize("lacking", [["ETag"], ["ETag", "Last-Modified"]])
def test_a_change_that_the_server_does_not_mark_reaches_a_new_handle(lacking, web, sample):
    web.behaviour = lambda request: request.serve(headers=dict.fromkeys(lacking))
    future = (time.time() + 60,) * 2
    os.utime(web.folder / "a.svs", future)
    whole(tilecache.open(f"{web.url}/a.svs"))
    overwrite(web.folder / "a.svs", chunk_span(sample.path, 50)[0], bytes(99))
    os.utime(web.folder / "a.svs", future)
    with pytest.raises(tilecache.DamagedFileError):
        whole(tilecache.open(f"{web.url}/a.svs"))


class Hub(Web):
    """A mock Hugging Face, which redirects to `store`. A link is valid only for its own Range."""

    def __init__(self, store):
        super().__init__(store.folder)
        self.token, self.generation, self.uses = None, 0, None
        self.behaviour, store.behaviour, self.store = self.resolve, self.download, store
        self.numbers, self.used = itertools.count(), set()

    def resolve(self, request):
        if self.token and request.headers["Authorization"] != f"Bearer {self.token}":
            return request.reply(401)
        if request.path.startswith("/datasets/renamed/"):
            return request.redirect(PATH)
        only = quote(request.headers.get("Range", ""))
        link = f"generation={self.generation}&only={only}&n={next(self.numbers)}"
        request.redirect(f"{self.store.url}/a.svs?{link}")

    def download(self, request):
        query = parse_qs(urlsplit(request.path).query)
        is_valid = query["generation"] == [str(self.generation)]
        is_valid &= query.get("only") in (None, [request.headers["Range"]])
        is_valid &= self.uses != 1 or request.path not in self.used
        self.used.add(request.path)
        request.serve() if is_valid else request.reply(403)


@pytest.fixture
def hub(web, monkeypatch):
    with Hub(web) as started:
        monkeypatch.setenv("HF_ENDPOINT", started.url)
        yield started


def read_by_rows(slide, sample, rows):
    for y in rows:
        same(slide.read_region((0, y), 0, (2000, 100)), sample.pixels[y : y + 100])


@pytest.mark.parametrize(("path", "resolves"), [(PATH, 1), ("/datasets/renamed/resolve/a", 2)])
def test_a_link_is_resolved_once_and_again_when_it_expires(path, resolves, hub, sample):
    slide = tilecache.open(hub.url + path)
    read_by_rows(slide, sample, [0, 300, 600])
    assert len(hub.requests) == resolves
    hub.generation += 1
    same(whole(slide), sample.pixels)
    assert len(hub.requests) == 2 * resolves


def test_a_mirror_that_is_not_named_needs_one_more(hub, sample, monkeypatch):
    monkeypatch.delenv("HF_ENDPOINT")
    read_by_rows(tilecache.open(hub.url + PATH), sample, [0, 300, 600])
    assert len(hub.requests) == 2


def test_links_may_be_good_for_one_request(hub, sample):
    hub.uses = 1
    same(whole(tilecache.open(hub.url + PATH)), sample.pixels)


@pytest.mark.parametrize("source", ["HF_TOKEN", "login"])
def test_only_the_hub_gets_the_token(source, hub, web, sample, monkeypatch, tmp_path):
    hub.token = "hf_secret"
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    with pytest.raises(tilecache.UnavailableError, match="401.*HF_TOKEN"):
        tilecache.open(hub.url + PATH)
    if source == "login":
        (tmp_path / "token").write_text("hf_secret\n")
    else:
        monkeypatch.setenv(source, hub.token)
    same(whole(tilecache.open(hub.url + PATH)), sample.pixels)
    with Hub(web) as other:
        tilecache.open(other.url + PATH)
    assert not any(headers["Authorization"] for _, headers in web.requests + other.requests)


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        ("<ListBucketResult><IsTruncated>true</IsTruncated>{}</ListBucketResult>", "truncated"),
        ("<ListBucketResult>{}", "cut short"),
        ("<html><p>Back soon</p></html>", "no listing"),
    ],
)
@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_an_incomplete_listing_is_an_error(scheme, page, cause, web, monkeypatch):
    entry = "<Key>a.svs</Key><Size>9</Size><LastModified>2020-01-01T00:00:00Z</LastModified>"
    web.behaviour = lambda one: one.reply(
        200, page.format(f"<Contents>{entry}</Contents>").encode()
    )
    settings = {"AWS_ENDPOINT_URL": web.url, "GOOGLE_BASE_URL": web.url}
    for name, value in {**settings, "TILECACHE_ANONYMOUS": "1", "TILECACHE_TIMEOUT": "0.5"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(tilecache.TileCacheError, match=cause):
        tilecache.find_slides(f"{scheme}://b/")
