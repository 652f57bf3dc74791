"""Behaviour that a separate daemon and an in-process one must share."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openslide
import pytest
from PIL import Image
from support import corpus
from support.daemon import wait_until
from support.pixels import (
    RGB_JPEG,
    YCBCR_JPEG,
    crop,
    crops,
    openslide_level,
    picture,
    places,
    same,
    write_pyramid,
)

import tilecache


def check_against_openslide(make_cache, path):
    slide, reference = make_cache("4MiB").open(path), openslide.OpenSlide(path)
    assert slide.level_dimensions == reference.level_dimensions
    assert slide.level_downsamples == reference.level_downsamples
    assert slide.properties == dict(reference.properties)
    pixels, rng = openslide_level(path), np.random.default_rng(0)
    for location in places(pixels, 60):
        size = rng.integers(1, 400, 2)
        same(slide.read_region(location, 0, size), crop(pixels, location, size))
    assert pixels.nbytes > slide.cache.stats()["arena_bytes"]
    for level, size in enumerate(slide.level_dimensions):
        same(slide.read_region((0, 0), level, size), openslide_level(path, level))


@pytest.mark.parametrize("path", corpus("svs/CMU-1-Small-Region.svs"))
def test_a_real_slide_equals_openslide(make_cache, path):
    check_against_openslide(make_cache, path)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("rgb.svs", {"codec": RGB_JPEG}),
        ("420.tif", {"codec": YCBCR_JPEG, "tile": 512, "bigtiff": True}),
        ("422.tif", {"codec": YCBCR_JPEG | {"subsampling": (2, 1)}, "tile": 96}),
    ],
)
def test_a_pyramid_equals_openslide(make_cache, tmp_path, name, options):
    path = write_pyramid(tmp_path / name, picture(1501, 1103), steps=(1, 3, 9), **options)
    check_against_openslide(make_cache, path)


@pytest.mark.parametrize("bigtiff", [False, True])
def test_both_byte_orders_give_the_same_pixels(cache, tmp_path, bigtiff):
    pixels = picture(600, 500)
    little = write_pyramid(tmp_path / "little.tif", pixels)
    big = write_pyramid(tmp_path / "big.tif", pixels, byteorder=">", bigtiff=bigtiff)
    same(cache.open(big).read_region((0, 0), 0, (600, 500)), openslide_level(little))


def test_a_location_is_the_nearest_pixel_of_its_level(cache, sample):
    slide = cache.open(sample.path)
    for location, nearest in [((401, 402), (100, 101)), ((-7, -5), (-2, -1))]:
        same(slide.read_region(location, 1, (50, 40)), crop(sample.level1, nearest, (50, 40)))


def test_out_fill_and_numpy_integers(cache, sample):
    slide, out = cache.open(sample.path), np.zeros((30, 40, 3), np.uint8)
    location, size = np.array([-10, 1590], np.int16), (np.uint8(40), np.int64(30))
    assert slide.read_region(location, np.int32(0), size, out=out, fill=(1, 2, 3)) is out
    same(out, crop(sample.pixels, (-10, 1590), (40, 30), (1, 2, 3)))
    assert (slide.read_region((2**40, -(2**40)), 0, (3, 3)) == 255).all()


def test_a_batch_takes_a_slide_and_a_level_for_each_location(cache, sample, tmp_path):
    other = write_pyramid(tmp_path / "other.tif", picture(500, 400, seed=1))
    slides = [cache.open(sample.path), cache.open(other), cache.open(sample.path)]
    batch = cache.read_batch(slides, [(40, 80)] * 3, (64, 32), level=[0, 0, 1])
    same(batch[0], crop(sample.pixels, (40, 80), (64, 32)))
    same(batch[1], crop(openslide_level(other), (40, 80), (64, 32)))
    same(batch[2], crop(sample.level1, (10, 20), (64, 32)))
    first = cache.read_batch(slides, [(40, 80)] * 3, (64, 32), [0, 0, 1], channels_first=True)
    same(first, batch.transpose(0, 3, 1, 2))
    assert cache.read_batch(slides[0], [], (8, 4)).shape == (0, 4, 8, 3)


@pytest.mark.parametrize("memory", ["600KiB", "64MiB"])
def test_batches_keep_their_order(make_cache, sample, memory):
    cache, locations = make_cache(memory), places(sample.pixels, 150)
    found = list(cache.batches(cache.open(sample.path), locations, (100, 90), batch_size=32))
    assert [len(batch) for batch in found] == [32, 32, 32, 32, 22]
    same(np.concatenate(found), crops(sample.pixels, locations, (100, 90)))


def test_prefetch_never_evicts_what_it_has_yet_to_deliver(make_cache, tmp_path):
    cache = make_cache("4MiB")
    slide = cache.open(write_pyramid(tmp_path / "a.tif", picture(2400, 2400), steps=[1]))
    tiles = np.random.default_rng(0).permutation(np.mgrid[:10, :10].reshape(2, -1).T * 240)
    for _ in cache.batches(slide, tiles, 240, batch_size=2):
        wait_until(lambda: cache.stats()["queued"] == 0)
    assert cache.stats()["chunks_decoded"] == 100


def test_prefetched_patches_are_hits(cache, sample):
    slide, locations = cache.open(sample.path), places(sample.pixels, 20, margin=0)
    assert cache.prefetch(slide, locations, 100) == 20
    wait_until(lambda: (now := cache.stats())["tiles_decoded"] and not now["queued"])
    same(cache.read_batch(slide, locations, 100), crops(sample.pixels, locations, (100, 100)))
    assert cache.stats()["misses"] == 0


def test_a_tile_is_pinned_and_read_only_while_it_lives(make_cache, sample):
    cache = make_cache("2MiB")
    slide = cache.open(sample.path)
    tile = slide.tile(0, 8, 6)[1:]
    slide.read_region((0, 0), 0, slide.dimensions)
    same(tile, sample.pixels[1441:, 1920:])
    assert cache.stats()["pinned"] == 1
    with pytest.raises(ValueError, match="WRITEABLE"):
        tile.flags.writeable = True
    del tile
    assert cache.stats()["pinned"] == 0


def test_tiles_past_half_the_arena_are_copies(make_cache, sample):
    cache = make_cache("2MiB")
    slide = cache.open(sample.path)
    tiles = {(x, y): slide.tile(0, x, y) for x in range(6) for y in range(5)}
    assert cache.stats()["pinned"] == cache.stats()["slots"] // 2
    cache.close()
    for (x, y), tile in tiles.items():
        same(tile, crop(sample.pixels, (240 * x, 240 * y), (240, 240)))


def test_a_handle_pickles(cache, sample):
    slide = pickle.loads(pickle.dumps(cache.open(sample.path, mpp=0.3)))
    same(slide.read_region((5, 6), 0, (7, 8)), crop(sample.pixels, (5, 6), (7, 8)))
    assert (slide.mpp, cache.stats()["patches"]) == (0.3, 1)


def test_eight_threads_read_right_pixels(make_cache, sample):
    slide = make_cache("2MiB").open(sample.path)

    def read(seed):
        for location in places(sample.pixels, 60, seed):
            same(slide.read_region(location, 0, 224), crop(sample.pixels, location, (224, 224)))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(read, range(8)))


def test_concurrent_misses_decode_once(cache, sample):
    slide = cache.open(sample.path)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: slide.read_region((0, 0), 0, slide.dimensions), range(8)))
    assert cache.stats()["chunks_decoded"] == 9 * 7


@pytest.mark.parametrize(
    ("mpp", "level", "source"),
    [(0.5, 0, 100), (0.3, 0, 60), (0.77, 0, 154), (1.9, 0, 380), (2, 1, 100), (3.1, 1, 155)],
)
def test_read_at_mpp_is_pillows_bilinear_resize(cache, sample, mpp, level, source):
    slide = cache.open(sample.path)
    stored = Image.fromarray(slide.read_region((400, 200), level, source))
    expected = np.asarray(stored.resize((100, 100), Image.Resampling.BILINEAR))
    same(slide.read_at_mpp((400, 200), mpp, (100, 100)), expected, 1)
    same(cache.read_batch(slide, [(400, 200)], 100, mpp=mpp)[0], expected, 1)


def test_a_missing_mpp_names_the_override(cache, tmp_path):
    path = write_pyramid(tmp_path / "a.tif", picture(300, 300), mpp=None)
    with pytest.raises(tilecache.InvalidArgumentError, match=r"no mpp.*mpp="):
        cache.open(path).read_at_mpp((0, 0), 1, 10)
    same(cache.open(path, mpp=1).read_at_mpp((0, 0), 1, 300), openslide_level(path))


BAD_CALLS = {
    "no level 2": lambda slide: slide.read_region((0, 0), 2, (1, 1)),
    "no level -1": lambda slide: slide.read_region((0, 0), -1, (1, 1)),
    "no plane 1": lambda slide: slide.read_region((0, 0), 0, (1, 1), plane=1),
    r"no tile \(9, 0\)": lambda slide: slide.tile(0, 9, 0),
    "size must be positive": lambda slide: slide.read_region((0, 0), 0, (0, 5)),
    "too large": lambda slide: slide.read_region((0, 0), 0, (2**20, 2**20)),
    "whole numbers": lambda slide: slide.read_region((0.5, 0), 0, (1, 1)),
    "buffer is too small": lambda slide: slide.read_region((0, 0), 0, 9, out=np.zeros(8, "u1")),
    "does not fit its samples": lambda slide: slide.read_region((0, 0), 0, 9, fill=256),
    "one for each": lambda slide: tilecache.read_batch([slide] * 2, [(0, 0)] * 3, 9),
    "batch size": lambda slide: tilecache.batches(slide, [(0, 0)], 9, batch_size=0),
}


def test_bad_arguments_are_named_and_the_cache_carries_on(cache, sample):
    slide = cache.open(sample.path)
    for message, call in BAD_CALLS.items():
        with pytest.raises(tilecache.InvalidArgumentError, match=message) as raised:
            call(slide)
        assert str(type(raised.value)(str(raised.value))) == str(raised.value)
    same(slide.read_region((0, 0), 0, (9, 9)), sample.pixels[:9, :9])


def test_bad_files_are_named_and_the_cache_carries_on(cache, sample, tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "text").write_text("not a slide\n" * 99)
    (tmp_path / "cut").write_bytes(sample.path.read_bytes()[:100])
    causes = {
        "missing": "no such file",
        "empty": "is empty",
        "text": "unsupported format",
        "cut": "truncated",
        ".": "a directory",
    }
    for name, cause in causes.items():
        with pytest.raises(tilecache.TileCacheError, match=f"{tmp_path}.*{cause}"):
            cache.open(tmp_path / name)
    assert cache.open(sample.path).dimensions == (2000, 1600)


def test_a_slide_shows_itself_in_a_notebook(cache, sample, tmp_path):
    (tmp_path / "<b>.svs").symlink_to(sample.path)
    page = cache.open(tmp_path / "<b>.svs")._repr_html_()
    assert "&lt;b&gt;.svs" in page and "data:image/png" in page and "500 x 400" in page
