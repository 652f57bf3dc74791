"""URLs work wherever paths do, at a known cost in requests."""

import gzip
import json
import pickle
import shutil
import threading
import time

import h5py
import nibabel as nib
import numpy as np
import psutil
import pytest
import tifffile
from PIL import Image
from support import corpus
from support.cohort import write_cohort
from support.daemon import command
from support.dicom import write_dicom
from support.ndpi import write_ndpi
from support.pixels import DEFLATE, crops, picture, places, same, whole, write_pyramid
from support.vendors import write_bif, write_scn
from support.web import Web, bucket
from torch.utils.data import DataLoader

import tilecache
from tilecache import openslide
from tilecache.torch import PatchDataset, PatchLoader

SIZE = (224, 224)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A slide many blocks wide, whose rows of chunks are far apart in the file."""
    path = tmp_path_factory.mktemp("large") / "large.svs"
    return write_pyramid(path, np.tile(picture(1200, 1200), (4, 6, 1)))


@pytest.mark.parametrize("scheme", ["http", "s3", "gs", "az", "file"])
def test_every_scheme_gives_the_pixels(scheme, web, sample, cache, monkeypatch):
    root = bucket(web, monkeypatch, scheme)
    shutil.copy(sample.path, web.folder / "b/ä +1%.svs")
    escaped = {"http": f"{web.url}/b", "file": f"file://{web.folder}/b"}
    url = f"{escaped[scheme]}/%C3%A4%20+1%25.svs" if scheme in escaped else f"{root}/ä +1%.svs"
    slide = cache.open(url)
    assert slide.path == (str(web.folder / "b/ä +1%.svs") if scheme == "file" else url)
    locations = places(sample.pixels, 40)
    same(cache.read_batch(slide, locations, SIZE), crops(sample.pixels, locations, SIZE))
    same(whole(slide, 1), sample.level1)
    assert dict(slide.properties) == dict(cache.open(sample.path).properties)


def write_strips(path, pixels, **options):
    tifffile.imwrite(path, pixels, **options)
    return path


WRITERS = {
    "a.ndpi": write_ndpi,
    "a.dcm": lambda path, pixels: write_dicom(path, pixels, steps=()),
    "deflate.tif": lambda path, pixels: write_pyramid(path, pixels, tile=1024, codec=DEFLATE),
    "tiny.tif": lambda path, pixels: write_pyramid(path, pixels, tile=16, codec=DEFLATE),
    "plain.tif": write_strips,
    "strips.tif": lambda path, pixels: write_strips(path, pixels, compression="lzw"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_layouts_read_as_their_files_do(name, web, daemon):
    pixels = picture(2048, 1536)
    path = WRITERS[name](web.folder / name, pixels)
    cache = daemon.connect()
    remote, local = cache.open(f"{web.url}/{name}"), cache.open(path)
    locations = places(pixels, 30)
    same(cache.read_batch(remote, locations, SIZE), cache.read_batch(local, locations, SIZE))
    same(whole(remote), whole(local))


@pytest.mark.parametrize("path", corpus("**/*.svs", "**/*.ndpi", "**/*.tiff", "**/*.dcm"))
def test_real_files_read_as_on_a_disk(path, web, monkeypatch):
    (web.folder / "b").symlink_to(path.parent)
    url = f"{bucket(web, monkeypatch)}/{path.name}"
    remote, local = (json.loads(command("info", "--json", one).stdout) for one in (url, path))
    if local["error"] or local["reader"] == "openslide":
        assert remote["error"]
        return
    assert remote | {"path": None} == local | {"path": None}
    at = np.random.default_rng(0).integers(0, local["dimensions"], (20, 2))
    same(*(tilecache.read_batch(tilecache.open(one, 0), at, SIZE) for one in (url, path)))


@pytest.mark.parametrize("name", ["v.nii", "v.nii.gz", "v.npy", "v.hdr"])
def test_volumes(name, web):
    values = np.random.default_rng(0).integers(0, 999, (90, 100, 110), "i2")
    path = web.folder / name
    np.save(path, values) if name == "v.npy" else nib.save(nib.Nifti1Image(values, np.eye(4)), path)
    volume = tilecache.open_volume(f"{web.url}/{name}")
    same(volume.read((10, 20, 30), (70, 70, 70)), values[None, 10:80, 20:90, 30:100])


@pytest.mark.parametrize(
    ("name", "write", "vendor"),
    [
        ("a.scn", write_scn, "leica"),
        ("a.bif", write_bif, "ventana"),
    ],
)
def test_what_needs_openslide_is_refused_by_name(name, write, vendor, web):
    write(web.folder / name, picture(512, 512))
    with pytest.raises(tilecache.UnsupportedFormatError, match=f"(?i){vendor}.*OpenSlide"):
        tilecache.open(f"{web.url}/{name}")


def test_a_random_patch_costs_a_request_a_row(large, daemon):
    with Web(large.parent) as web, tifffile.TiffFile(large) as file:
        cache = daemon.connect()
        slide = cache.open(f"{web.url}/{large.name}")
        slide.read_region((0, 0), 0, SIZE)
        assert len(web.requests) <= 6
        web.forget()
        corners = [(x, y) for x in range(1, 28, 3) for y in range(1, 18, 3)]
        np.random.default_rng(0).shuffle(corners)
        cache.read_batch(slide, np.multiply(corners, 240) + 100, SIZE)
        sizes = np.reshape(file.pages.first.databytecounts, (20, 30))
        assert len(web.requests) <= 2.2 * len(corners)
        assert sum(web.sizes) == sum(sizes[y : y + 2, x : x + 2].sum() for x, y in corners)


@pytest.mark.parametrize("shuffle", ["blocks", False])
def test_a_grid_shares_its_requests(shuffle, large, daemon):
    with Web(large.parent) as web:
        url = f"{web.url}/{large.name}"
        remote, local = (
            PatchDataset.from_grid([one], 224, cache=daemon.connect()) for one in (url, large)
        )
        before = daemon.connect().stats()["remote_requests"]
        found = np.concatenate(list(PatchLoader(remote, 64, shuffle=shuffle, seed=0)))
        stats = daemon.connect().stats()
        assert stats["remote_requests"] - before <= 0.3 * len(remote)
        assert (stats["remote_requests"], stats["remote_bytes"]) == (len(web.sizes), sum(web.sizes))
        same(found, np.concatenate(list(PatchLoader(local, 64, shuffle=shuffle, seed=0))))


def test_many_requests_are_in_flight_on_few_threads(large, daemon):
    with Web(large.parent) as web:
        cache = daemon.connect()
        slide = cache.open(f"{web.url}/{large.name}")
        slide.read_region((0, 0), 0, SIZE)
        threads = []
        barrier = threading.Barrier(
            50, lambda: threads.append(psutil.Process(daemon.process.pid).num_threads()), 20
        )
        web.behaviour = lambda request: (barrier.wait(), request.serve())
        corners = [(x, y) for y in range(1, 20, 4) for x in range(1, 30, 3)]
        np.random.default_rng(0).shuffle(corners)
        cache.read_batch(slide, np.multiply(corners, 240), (100, 100))
        assert threads[0] <= 12 + 2 * cache.stats()["threads"]


def test_a_cohort_opens_together(web, daemon):
    barrier = threading.Barrier(32, timeout=20)

    def together(request):
        if request.headers["Range"].startswith("bytes=0-"):
            barrier.wait()
        request.serve()

    web.behaviour = together
    for number in range(32):
        (web.folder / f"{number}.svs").symlink_to("a.svs")
    urls = [f"{web.url}/{number}.svs" for number in range(32)]
    assert [slide.path for slide in daemon.connect().open_many(urls)] == urls
    assert command("info", *urls).returncode == 0


def test_workers_and_pickles_cost_no_request(web, sample, daemon):
    locations = places(sample.pixels, 8)
    dataset = PatchDataset([f"{web.url}/a.svs"], [locations], 224, cache=daemon.connect())
    expected = np.stack([dataset[number] for number in range(8)])
    web.forget()
    loader = DataLoader(pickle.loads(pickle.dumps(dataset)), 8, num_workers=1)
    same(next(iter(loader)).numpy(), expected)
    assert not web.requests
    daemon.kill()
    daemon.start()
    same(np.asarray(dataset[0]), expected[0])


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_prefix_is_a_folder(scheme, web, monkeypatch):
    root = bucket(web, monkeypatch, scheme)
    folder = web.folder / "b"
    slides = write_cohort(folder)
    (slides / "series").mkdir()
    write_dicom(slides / "series/1.2.3", picture(600, 500), steps=())
    write_dicom(slides / "series/small.dcm", picture(600, 500)[::2, ::2], steps=(), mpp=0.5)

    def url(path):
        return str(path).replace(str(folder), root)

    for place in ("slides", "slides/", "slides/*/*.svs", "**/*.tif", "slides/normal/a.svs", ""):
        expected = list(map(url, tilecache.find_slides(f"{folder}/{place}")))
        assert expected
        assert tilecache.find_slides(f"{root}/{place}") == expected
    assert tilecache.open(f"{root}/slides/series").level_count == 2
    with pytest.raises(tilecache.NotFoundError, match="nowhere"):
        tilecache.find_slides(f"{root}/nowhere")

    def dataset(at):
        masks = {"masks": f"{at}/annotations", "tissue": "otsu"}
        return PatchDataset.from_grid(f"{at}/slides/normal", 128, **masks)

    remote, local = dataset(root), dataset(folder)
    same(remote.locations, local.locations)
    for found, expected in zip(remote[3], local[3], strict=True):
        same(np.asarray(found), np.asarray(expected))


def test_the_files_that_go_with_slides(web, sample):
    url = f"{web.url}/a.svs?sig=x"
    labels = (sample.pixels[::8, ::8, 0] > 128).astype("u1")
    Image.fromarray(labels).save(web.folder / "m.png")
    np.save(web.folder / "m.npy", labels)
    ring = [[0, 0], [99, 0], [99, 99], [0, 0]]
    shape = json.dumps({"type": "Polygon", "coordinates": [ring]})
    (web.folder / "m.geojson.gz").write_bytes(gzip.compress(shape.encode()))
    for name in ("m.png", "m.npy", "m.geojson.gz"):
        masks = (f"{web.url}/{name}?sig=x", web.folder / name)
        found, expected = (PatchDataset([url], [[(0, 0)]], 99, masks=[m])[0][1] for m in masks)
        assert expected.any()
        same(np.asarray(found), np.asarray(expected))
    with pytest.raises(tilecache.NotFoundError, match="404"):
        PatchDataset([url], [[(0, 0)]], 99, masks=[f"{web.url}/none.png"])

    with h5py.File(web.folder / "a.h5", "w") as file:
        file.create_dataset("coords", data=[[5, 6]]).attrs["patch_size"] = 64
    assert PatchDataset.from_h5([url], [f"{web.url}/a.h5"]).locations.tolist() == [[5, 6]]
    (web.folder / "t.csv").write_text(f"slide,x,y\n./a.svs,1,2\n{url},3,4\n")
    table = PatchDataset.from_csv(f"{web.url}/t.csv?sig=y", 64)
    assert [slide.path for slide in table.slides] == [f"{web.url}/a.svs", url]


def test_the_drop_in(web, sample):
    with openslide.open_slide(f"{web.url}/a.svs") as slide:
        same(np.asarray(slide.read_region((9, 9), 0, SIZE))[..., :3], sample.pixels[9:233, 9:233])
    assert openslide.OpenSlide.detect_format(f"{web.url}/a.svs") == "aperio"
    assert openslide.OpenSlide.detect_format(f"{web.url}/none.svs") is None
    Image.new("RGB", (30, 20)).save(web.folder / "plain.png")
    assert openslide.open_slide(f"{web.url}/plain.png").dimensions == (30, 20)


def test_the_command(web, sample, daemon, monkeypatch):
    monkeypatch.setenv("TILECACHE_SOCKET", daemon.socket)
    root = bucket(web, monkeypatch)
    shutil.copy(sample.path, web.folder / "b/a.svs")
    found = json.loads(command("info", "--json", "--verify", root).stdout)
    assert (found["path"], found["chunks"], found["bad_chunks"]) == (f"{root}/a.svs", 69, 0)
    assert len(web.requests) < 20
    out = web.folder / "out.png"
    command("read", f"{root}/a.svs", "--at", "0,0", "--size", "300,300", "-o", out)
    same(np.asarray(Image.open(out)), sample.pixels[:300, :300])
    assert command("preview", root, "-o", out).returncode == 0
    assert "warmed 63 of 63" in command("warm", root).stdout
    assert "requests/s" in command("stats").stdout
    assert "tilecache_remote_bytes_total" in command("stats", "--prometheus").stdout


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("ftp://127.0.0.1/a.svs", "s3, gs, az"),
        ("s3:///a.svs", "no host or bucket"),
        ("http://me:word@127.0.0.1/a.svs", "user or a key"),
        ("http://127.0.0.1:1/a.svs", "cannot connect"),
        ("http://127.0.0.1:port/a.svs", "no valid URL"),
        ("http://127.0.0.1/" + "a" * 20000, "too long"),
        ("az://box/a.svs", "AZURE_STORAGE_ACCOUNT_NAME"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_url_is_refused_at_once(url, cause):
    began = time.monotonic()
    with pytest.raises(tilecache.TileCacheError, match=cause):
        tilecache.open(url)
    assert time.monotonic() - began < 10


def test_odd_keys_spoil_no_listing(web, monkeypatch):
    keys = ["s/a&amp;b.svs", "s/logs//x.txt", "s/./x.svs", "s/Icon&#13;", "s/marker.svs/"]
    rest = "<Size>1</Size><LastModified>2020-01-01T00:00:00Z</LastModified>"
    entries = "".join(f"<Contents><Key>{key}</Key>{rest}</Contents>" for key in keys)
    odd_folder = "<CommonPrefixes><Prefix>s//</Prefix></CommonPrefixes>"
    page = f"<?xml version='1.0'?><ListBucketResult>{entries}{odd_folder}</ListBucketResult>"
    web.behaviour = lambda one: one.reply(200, page.encode()) if "?" in one.path else one.reply(404)
    root = bucket(web, monkeypatch)
    for place in ("s", "s/*.svs"):
        assert tilecache.find_slides(f"{root}/{place}") == [f"{root}/s/a&b.svs"]


def test_a_prefix_that_cannot_be_had_gives_its_cause(web, monkeypatch):
    root = bucket(web, monkeypatch)
    with pytest.raises(tilecache.NotFoundError):
        tilecache.open_many(f"{root}/mistyped")
    shutil.copy(web.folder / "a.svs", web.folder / "b/0a1b")
    web.behaviour = lambda one: one.serve() if one.path == "/b/0a1b" else one.reply(403)
    with pytest.raises(tilecache.TileCacheError, match="cannot list.*403"):
        PatchDataset.from_grid([f"{root}/0a1b", f"{root}/slides"], 224, skip_bad=True)
    assert len(tilecache.open_many([f"{root}/0a1b"])) == 1


def test_a_dicom_slide_asks_for_no_other_kind_of_object(web, monkeypatch):
    root = bucket(web, monkeypatch)
    write_dicom(web.folder / "b/a.dcm", picture(600, 500))
    (web.folder / "b/a.png").write_text("?")
    assert tilecache.open(f"{root}/a.dcm").level_count == 2
    assert not any("png" in path for path, _ in web.requests)


def test_a_range_that_has_all_of_a_file_may_be_answered_with_200(web, sample):
    np.save(web.folder / "m.npy", np.ones((16, 20), "u1"))
    web.behaviour = lambda request: request.reply(200, request.file.read_bytes())
    dataset = PatchDataset([sample.path], [[(0, 0)]], 9, masks=[f"{web.url}/m.npy"])
    assert dataset[0][1].sum() == 81
