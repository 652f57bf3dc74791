"""Slides of many files, MRXS and OME-Zarr, in buckets and on web servers."""

import shutil

import pytest
import zarr
from support.daemon import Daemon
from support.mrxs import Scan
from support.ome_zarr import write_labels, write_rgb
from support.pixels import crops, picture, places, same, whole
from support.web import Request, bucket

import tilecache
from tilecache.torch import PatchDataset

PIXELS = picture(700, 500)
ZARRS = {
    "0.4": lambda path: write_rgb(path, PIXELS, "0.4", chunks=(1, 256, 256)),
    "0.5": lambda path: write_rgb(path, PIXELS, chunks=(3, 256, 256)),
    "sharded": lambda path: write_rgb(path, PIXELS, chunks=(1, 128, 128), shards=(3, 512, 512)),
}


@pytest.fixture(params=["s3", "http"])
def root(request, web, monkeypatch):
    url = bucket(web, monkeypatch)
    return url if request.param == "s3" else f"{web.url}/b"


@pytest.mark.parametrize("table", ["plain", "deflate", None])
def test_mrxs(root, web, cache, table):
    path = Scan(table=table, image=(160, 120)).write(web.folder / "b/a.mrxs")
    local, slide = cache.open(path), cache.open(f"{root}/a.mrxs")
    assert slide.properties == local.properties
    same(slide.associated_images["label"], local.associated_images["label"])
    locations = places(whole(local), 30)
    same(cache.read_batch(slide, locations, 99), cache.read_batch(local, locations, 99))
    for level in range(local.level_count):
        same(whole(slide, level), whole(local, level))


def test_an_mrxs_whose_preview_is_empty(root, web):
    path = Scan().write(web.folder / "b/a.mrxs")
    path.write_bytes(b"")
    same(whole(tilecache.open(f"{root}/a.mrxs")), whole(tilecache.open(path)))


@pytest.mark.parametrize("name", ["a.zarr", "no-extension"])
@pytest.mark.parametrize("kind", ZARRS)
def test_zarr(root, web, cache, kind, name):
    ZARRS[kind](web.folder / "b" / name)
    slide, locations = cache.open(f"{root}/{name}"), places(PIXELS, 30)
    same(cache.read_batch(slide, locations, 99), crops(PIXELS, locations, (99, 99)))
    same(whole(slide, 1), PIXELS[::2, ::2])


def test_a_zarr_with_its_labels_makes_a_dataset(root, web):
    write_labels(ZARRS["0.5"](web.folder / "b/a.zarr"), "tumour", PIXELS[..., 0] // 64)
    _, mask = PatchDataset.from_grid(f"{root}/a.zarr", 99, masks=f"{root}/a.zarr/labels/tumour")[0]
    assert (mask.squeeze() == PIXELS[:99, :99, 0] // 64).all()


def test_a_search_does_not_list_a_stores_chunks(web, monkeypatch):
    root = bucket(web, monkeypatch)
    ZARRS["0.4"](web.folder / "b/one/a.zarr")
    Scan().write(web.folder / "b/two/m.mrxs")
    assert tilecache.find_slides(root) == [f"{root}/one/a.zarr", f"{root}/two/m.mrxs"]
    assert not any("a.zarr" in path for path, _ in web.requests)


@pytest.mark.parametrize("kind", ["0.5", "sharded"])
def test_a_chunk_that_is_refused_is_an_error_and_one_that_is_absent_is_not(root, web, kind):
    path = ZARRS[kind](web.folder / "b/a.zarr")
    (path / "0/c/0/0/1").unlink()
    web.behaviour = lambda it: it.reply(403) if it.path.endswith("/0/c/0/0/0") else it.serve()
    slide = tilecache.open(f"{root}/a.zarr")
    with pytest.raises(tilecache.TileCacheError, match=r"level 0, tile \(0, 0\).*c/0/0/0.*denied"):
        slide.read_region((0, 0), 0, 8)
    absent = (256, 0) if kind == "0.5" else (512, 0)
    assert not slide.read_region(absent, 0, 8).any()


@pytest.mark.parametrize("kind", ["0.5", "sharded"])
def test_expired_credentials_and_a_deleted_store_are_never_blank_pixels(root, web, kind):
    path = ZARRS[kind](web.folder / "b/a.zarr")
    slide = tilecache.open(f"{root}/a.zarr")
    web.behaviour = lambda request: request.reply(403)
    with pytest.raises(tilecache.UnavailableError):
        tilecache.read_batch(slide, [(0, 0)], 8, on_error="fill")
    web.behaviour = Request.serve
    same(slide.read_region((0, 0), 0, 8), PIXELS[:8, :8])
    shutil.rmtree(path)
    with pytest.raises((tilecache.FileChangedError, tilecache.NotFoundError)):
        slide.read_region((600, 400), 0, 8)


def test_a_bucket_that_may_not_be_listed_and_denies_what_is_absent(web, monkeypatch):
    root = bucket(web, monkeypatch)
    ZARRS["0.4"](web.folder / "b/a.zarr")
    path = Scan().write(web.folder / "b/m.mrxs")
    web.behaviour = lambda request: (
        request.serve() if request.file.is_file() else request.reply(403)
    )
    same(whole(tilecache.open(f"{root}/a.zarr")), PIXELS)
    same(whole(tilecache.open(f"{root}/m.mrxs")), whole(tilecache.open(path)))


@pytest.mark.parametrize("kind", ["0.5", "sharded"])
def test_the_disk_cache_holds_chunks_until_they_change(root, web, kind, tmp_path, monkeypatch):
    monkeypatch.setenv("TILECACHE_DISK", str(tmp_path / "disk"))
    path = ZARRS[kind](web.folder / "b/a.zarr")
    fetched = []
    for _ in range(2):
        with Daemon() as daemon:
            slide = daemon.connect().open(f"{root}/a.zarr")
            web.forget()
            same(whole(slide), PIXELS)
            fetched.append(sum(web.sizes))
    assert fetched[1] < 100 < 100_000 < fetched[0]
    zarr.open_array(path / "0")[...] = 9
    with Daemon() as daemon:
        assert (whole(daemon.connect().open(f"{root}/a.zarr")) == 9).all()
