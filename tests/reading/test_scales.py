"""Reads by mpp that decode less: `mpp_tolerance` and `resample="fast"`."""

import io
import pickle
import warnings

import numpy as np
import pytest
import tifffile
from PIL import Image
from support import corpus
from support.pixels import (
    DEFLATE,
    RGB_JPEG,
    YCBCR_JPEG,
    chunk_span,
    crop,
    edit_chunk,
    overwrite,
    picture,
    same,
    write_pyramid,
)
from torch.utils.data import DataLoader

import tilecache
from tilecache.torch import PatchDataset, PatchLoader


def jpeg_2000(**arguments):
    return {"compression": 33005, "compressionargs": {"codecformat": "j2k", **arguments}}


CODECS = {
    "rgb": RGB_JPEG,
    "4:2:0": YCBCR_JPEG,
    "4:2:2": YCBCR_JPEG | {"subsampling": (2, 1)},
    "9/7": jpeg_2000(level=45, reversible=False),
    "5/3": jpeg_2000(reversible=True),
}
HALF = {"mpp": 1.0, "mpp_tolerance": 0.01, "resample": "fast"}


def smooth(width, height):
    y, x = np.ogrid[:height, :width]
    waves = [np.sin(x / 5 + y / 9), np.cos(x / 7) * np.sin(y / 4), np.sin((x - y) / 6)]
    return (128 + 100 * np.stack(waves, axis=-1)).astype(np.uint8)


def decoded(cache):
    return cache.stats()["chunks_decoded"]


@pytest.fixture(scope="module")
def near(tmp_path_factory):
    """A slide whose level 1 has 2.016 mpp, just short of serving a read at 2.0."""
    path = write_pyramid(tmp_path_factory.mktemp("near") / "a.svs", picture(1920, 1440))
    return lambda cache: cache.open(path, mpp=0.504)


def test_a_level_within_the_tolerance_is_read_as_stored(cache, near):
    slide = near(cache)
    stored = slide.read_region((400, 200), 1, 224)
    before = decoded(cache)
    for mpp in (1.93, 2.0, 2.1):
        same(slide.read_at_mpp((400, 200), mpp, 224, 0.05), stored)
        same(cache.read_batch(slide, [(400, 200)], 224, mpp=mpp, mpp_tolerance=0.05)[0], stored)
        [batch] = cache.batches(slide, [(400, 200)], 224, mpp=mpp, mpp_tolerance=0.05)
        same(batch[0], stored)
    assert decoded(cache) == before
    for mpp in (1.5, 2.2):
        same(slide.read_at_mpp((9, 9), mpp, 64, 0.05), slide.read_at_mpp((9, 9), mpp, 64))


def test_a_tolerated_grid_has_no_gaps_and_no_overlaps(cache, near):
    slide = near(cache)
    dataset = PatchDataset.from_grid(slide, 120, mpp=2.1, mpp_tolerance=0.05, channels_first=False)
    rows = np.stack([dataset[at] for at in range(len(dataset))]).reshape(3, 4, 120, 120, 3)
    same(rows.swapaxes(1, 2).reshape(360, 480, 3), slide.read_region((0, 0), 1, (480, 360)))


@pytest.mark.parametrize(
    "read",
    [
        lambda slide, **scale: slide.read_at_mpp((0, 0), size=224, **scale),
        lambda slide, **scale: tilecache.read_batch([slide], [(0, 0)], 224, **scale),
        lambda slide, **scale: list(PatchLoader(PatchDataset.from_grid(slide, 224, **scale))),
    ],
)
def test_a_tolerance_that_would_save_much_is_advised_once(cache, near, read):
    slide = near(cache)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        slide.thumbnail(484)
        for scale in ({"mpp": 0.5}, {"mpp": 1.0}, {"mpp": 2.1}, {"mpp": 2, "mpp_tolerance": 0.001}):
            read(slide, **scale)
        assert not caught
        read(slide, mpp=2.0)
        read(near(cache), mpp=1.99)
    [warning] = caught
    assert "mpp_tolerance=0.05" in str(warning.message) and "16 times" in str(warning.message)
    assert warning.filename == __file__


@pytest.mark.parametrize(
    "options",
    [{"mpp_tolerance": bad} for bad in (-0.1, 5, np.nan, None, "5%")] + [{"resample": "cubic"}],
    ids=str,
)
def test_bad_options_are_named(sample, options):
    slide = tilecache.open(sample.path)
    for read in (
        lambda: slide.read_at_mpp((0, 0), 1.0, 8, **options),
        lambda: PatchDataset.from_grid(slide, 8, mpp=1.0, **options),
    ):
        with pytest.raises(tilecache.InvalidArgumentError, match=next(iter(options))):
            read()


def halved_by_pillow(path):
    """Decode each chunk at half size: a scaled IDCT, or JPEG 2000 without its finest level."""
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        data = path.read_bytes()
        chunks = []
        for start, count in zip(page.dataoffsets, page.databytecounts, strict=True):
            image = Image.open(io.BytesIO(data[start : start + count]))
            if image.format == "JPEG":
                image.draft("RGB", (page.tilewidth // 2,) * 2)
            else:
                image.reduce = 1
            image.load()
            chunks.append(np.asarray(image))
        across = page.chunked[1]
    rows = [np.hstack(chunks[first : first + across]) for first in range(0, len(chunks), across)]
    return np.vstack(rows)[: page.shape[0] // 2, : page.shape[1] // 2]


@pytest.mark.parametrize("tile", [16, 48, 240, 512, 768])
@pytest.mark.parametrize("codec", CODECS)
def test_halved_pixels_are_those_of_the_libraries(tmp_path, codec, tile):
    path = write_pyramid(
        tmp_path / "a.tif", picture(801, 563), tile=tile, steps=(1,), codec=CODECS[codec]
    )
    expected = halved_by_pillow(path)
    slide = tilecache.open(path)
    for x, y, side in [(-9, 30, 99), (111, 117, 150), (0, 0, 410)]:
        found = slide.read_at_mpp((2 * x, 2 * y), size=side, **HALF)
        same(found, crop(expected, (x, y), (side, side)), 2 if codec.startswith("4") else 1)


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("mpp", [0.96, 1.0, 1.37])
def test_fast_patches_lie_where_bilinear_ones_do(tmp_path, codec, mpp):
    slide = tilecache.open(write_pyramid(tmp_path / "a.tif", smooth(700, 600), codec=CODECS[codec]))
    for x, y in [(200, 180), (201, 180), (200, 181), (201, 181)]:
        fast = slide.read_at_mpp((x, y), mpp, 128, resample="fast").astype(int)

        def error(right, down):
            return np.abs(fast - slide.read_at_mpp((x + right, y + down), mpp, 128)).mean()  # noqa: B023

        assert 0 < error(0, 0) < 3
        assert error(0, 0) < min(error(1, 0), error(-1, 0), error(0, 1), error(0, -1)) / 2


def test_halves_are_cached_as_a_level_of_their_own(cache, sample):
    slide = cache.open(sample.path)
    first = slide.read_at_mpp((0, 0), size=480, **HALF)
    assert (decoded(cache), cache.stats()["slots_used"]) == (16, 4)
    same(slide.read_region((0, 0), 0, 960), sample.pixels[:960, :960])
    same(pickle.loads(pickle.dumps(slide)).read_at_mpp((0, 0), size=480, **HALF), first)
    assert decoded(cache) == 32


@pytest.mark.parametrize(
    ("channels", "codec", "mpp"),
    [(3, DEFLATE, 1.0), (1, {"compression": "jpeg"}, 1.0), (3, RGB_JPEG, 0.9), (3, RGB_JPEG, 2.0)],
)
def test_fast_is_bilinear_where_nothing_can_be_halved(tmp_path, channels, codec, mpp):
    path = write_pyramid(tmp_path / "a.tif", picture(600, 600, channels), codec=codec)
    slide = tilecache.open(path)
    same(slide.read_at_mpp((3, 5), mpp, 99, resample="fast"), slide.read_at_mpp((3, 5), mpp, 99))


def test_a_stream_that_only_the_library_decodes_is_averaged(tmp_path):
    codec = jpeg_2000(reversible=True, resolutions=1)
    pixels = picture(300, 200)
    slide = tilecache.open(write_pyramid(tmp_path / "a.tif", pixels, codec=codec))
    expected = (pixels.reshape(100, 2, 150, 2, 3).sum((1, 3)) + 2) // 4
    same(slide.read_at_mpp((0, 0), size=(150, 100), **HALF), expected.astype(np.uint8))


@pytest.mark.parametrize("codec", ["rgb", "9/7"])
def test_halving_reports_damage_and_fills_gaps(tmp_path, codec):
    path = write_pyramid(tmp_path / "a.tif", picture(720, 480), steps=(1,), codec=CODECS[codec])
    expected = halved_by_pillow(path).copy()
    expected[:120, 120:240] = 7
    edit_chunk(path, "TileByteCounts", 1, lambda _: 0)
    edit_chunk(path, "TileByteCounts", 4, lambda count: count - 40)
    overwrite(path, chunk_span(path, 5)[0], b"\0\0")
    slide = tilecache.open(path)
    same(slide.read_at_mpp((0, 0), size=(360, 120), fill=7, **HALF), expected[:120], 1)
    same(slide.read_at_mpp((0, 240), size=120, **HALF), expected[120:, :120], 1)
    for column in (1, 2):
        with pytest.raises(tilecache.DamagedFileError, match=rf"tile \({column}, 1\)"):
            slide.read_at_mpp((240 * column, 240), size=8, **HALF)


def test_the_half_of_a_spoilt_chunk_is_redrawn(tmp_path):
    path = write_pyramid(tmp_path / "a.svs", smooth(1920, 960))
    edit_chunk(path, "TileByteCounts", 1, lambda _: 0)
    slide = tilecache.open(path)
    level = slide.read_region((0, 0), 1, (480, 240), fill=9)
    found = slide.read_at_mpp((0, 0), 4.0, (240, 120), 0.01, "fast", fill=9)
    assert (found[:30, 30:60] == 9).all()
    expected = level.reshape(120, 2, 240, 2, 3).mean((1, 3)).round().astype(np.uint8)
    same(found, expected, 2)


@pytest.mark.parametrize("tolerance", [0.0, 0.05])
def test_masks_cover_the_place_of_fast_patches(tmp_path, tolerance):
    y, x = np.ogrid[:960, :960]
    labels = ((x // 64 + y // 64) % 2)[..., None].astype(np.uint8)
    slide = write_pyramid(tmp_path / "a.tif", labels.repeat(3, axis=2) * 255, mpp=0.258)
    mask = write_pyramid(tmp_path / "mask.tif", labels, codec=DEFLATE)
    scale = {"mpp": 0.5, "resample": "fast", "mpp_tolerance": tolerance}
    dataset = PatchDataset(slide, [(31, 10), (100, 333)], 224, masks=mask, **scale)
    for loader in (PatchLoader(dataset), DataLoader(dataset, 2, num_workers=1)):
        [(patches, masks)] = loader
        is_clear = (patches < 40) | (patches > 215)
        assert is_clear.float().mean() > 0.85
        assert ((patches > 128) == masks.bool())[is_clear].all()


@pytest.mark.parametrize("path", corpus("**/*.svs"))
def test_fast_is_near_bilinear_on_real_slides(path):
    slide = tilecache.open(path, mpp=1.0)
    middle = np.array(slide.dimensions) // 2 - 64
    exact, fast = (slide.read_at_mpp(middle, 2.0, 64, resample=how) for how in ("bilinear", "fast"))
    assert np.abs(exact.astype(int) - fast).mean() < 6
