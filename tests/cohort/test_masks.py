"""Images and arrays read as label masks, and how they are aligned with their slide."""

import itertools
import pickle
import shutil
import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image
from support.cohort import box, feature, write_geojson
from support.pixels import (
    DEFLATE,
    chunk_span,
    crops,
    overwrite,
    picture,
    same,
    whole,
    write_pyramid,
)
from support.vendors import write_scn

import tilecache
from tilecache.torch import PatchDataset, PatchLoader

WIDTH, HEIGHT = 640, 480
A, B = box(10, 20, 200, 220), box(300, 40, 420, 90)
LABELS = np.zeros((HEIGHT, WIDTH), "u1")
LABELS[20:220, 10:200], LABELS[40:90, 300:420] = 1, 2
SPOTS = picture(WIDTH, HEIGHT, 1)[..., 0] > 150


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    path = tmp_path_factory.mktemp("a") / "a.svs"
    return tilecache.open(write_pyramid(path, picture(WIDTH, HEIGHT), codec=DEFLATE))


def as_read(slide, mask):
    """The whole mask as a dataset returns it, checked to be the same after pickling."""
    dataset = PatchDataset(slide, [(0, 0)], slide.dimensions, masks=[mask], channels_first=False)
    return pickle.loads(pickle.dumps(dataset))[0][1].numpy()


def saved(folder, pixels, kind):
    """Return the mask as an array, or save it as a file with the extension `kind`."""
    if kind == "array":
        return pixels
    if kind == "png":
        Image.fromarray(pixels).save(folder / "m.png")
        return folder / "m.png"
    return write_pyramid(folder / "m.tif", np.atleast_3d(pixels), codec=DEFLATE, steps=(1,))


KINDS = pytest.mark.parametrize("kind", ["array", "png", "tif"])


def test_masks_of_all_kinds_in_one_dataset(slide, tmp_path):
    small = LABELS[::2, ::2]
    expected = small.repeat(2, 0).repeat(2, 1)[..., None]
    palette = Image.fromarray(small).convert("P")
    palette.putpalette([9, 9, 9, 200, 0, 0, 0, 200, 0])
    palette.save(tmp_path / "palette.png")
    Image.fromarray(small).convert("RGBA").save(tmp_path / "grey.png")
    np.save(tmp_path / "a.npy", small.astype(">i2"))
    write_pyramid(tmp_path / "a.tif", small[..., None], codec=DEFLATE, steps=(1,))
    write_geojson(tmp_path / "a.json", feature([A], "a"), feature([B], "b"))
    files = [tmp_path / name for name in ("palette.png", "grey.png", "a.npy", "a.tif", "a.json")]
    masks = [None, small.astype(int), palette, *files]
    places = [(-20, -8), (181, 33), (600, 440)]
    options = {"masks": masks, "mask_classes": {"a": 1, "b": 2}, "channels_first": False}
    dataset = pickle.loads(pickle.dumps(PatchDataset([slide] * 8, [places] * 8, 150, **options)))
    [(_, found)] = PatchLoader(dataset)
    wanted = crops(expected, places, (150, 150), 0)
    same(found.numpy(), np.concatenate([0 * wanted, *[wanted] * 7]))
    same(dataset[4][1].numpy(), wanted[1])

    grids = [tilecache.grid(slide, 40, tissue=each).tolist() for each in masks[1:]]
    assert grids == [tilecache.grid(slide, 40, tissue=expected).tolist()] * 7


def test_a_large_picture_is_kept_small(slide):
    large = np.zeros((4800, 6400), "u2")
    large[1000:3000, 2000:] = 300
    dataset = PatchDataset([slide] * 2, [(190, 90)] * 2, 20, masks=[large, None])
    assert len(pickle.dumps(dataset)) < 100_000
    [(_, masks)] = PatchLoader(dataset)
    same(masks.numpy()[:, 0], np.stack([large[905:1100:10, 1905:2100:10], 0 * large[:20, :20]]))


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (np.ones((WIDTH, HEIGHT)), "transposed"),
        (np.ones((3, HEIGHT, WIDTH)), r"\(height, width, channels\)"),
        ("gone.png", "no such file"),
        (object(), "a file, an array of numbers or None"),
    ],
)
def test_bad_masks(slide, mask, cause):
    with pytest.raises(tilecache.TileCacheError, match=cause):
        PatchDataset(slide, [(0, 0)], 8, masks=[mask])


@KINDS
@pytest.mark.parametrize("size", [(160, 120), (161, 120), (91, 69), (92, 68), (6, 4), (1280, 960)])
def test_a_mask_may_be_off_by_a_pixel_of_rounding(slide, tmp_path, kind, size):
    assert as_read(slide, saved(tmp_path, np.ones(size[::-1], "u1"), kind)).all()


@KINDS
@pytest.mark.parametrize("size", [(256, 256), (160, 124), (640, 476), (512, 512)])
def test_a_mask_of_other_proportions_is_refused(slide, tmp_path, kind, size):
    mask = saved(tmp_path, np.ones(size[::-1], "u1"), kind)
    for use in (as_read, lambda slide, mask: tilecache.grid(slide, 64, tissue=mask)):
        with pytest.raises(tilecache.TileCacheError) as caught:
            use(slide, mask)
        assert all(str(part) in str(caught.value) for part in (*size, WIDTH, HEIGHT, "a.svs", kind))


@KINDS
@pytest.mark.parametrize("step", [1, 4])
def test_a_mask_of_the_scanned_area_lies_there(tmp_path, kind, step):
    slide = tilecache.open(write_scn(tmp_path / "a.scn", picture(256, 512)))
    x, y = (int(slide.properties[f"openslide.bounds-{axis}"]) for axis in "xy")
    labels = LABELS[:256, :512].T[::step, ::step] + 1
    expected = np.zeros(slide.dimensions[::-1], "u1")
    expected[y : y + 512, x : x + 256] = labels.repeat(step, 0).repeat(step, 1)
    mask = saved(tmp_path, labels.copy(), kind)
    same(as_read(slide, mask)[..., 0], expected)
    grids = [tilecache.grid(slide, 32, tissue=each, min_tissue=0.9) for each in (mask, expected)]
    assert grids[0].tolist() == grids[1].tolist() != []


@pytest.mark.parametrize("compression", ["group4", "group3", "tiff_ccitt"])
@pytest.mark.parametrize("tags", [{}, {262: 0}, {266: 2}, {278: 7}], ids=str)
def test_fax_compressed_masks_equal_pillows(slide, tmp_path, compression, tags):
    path = tmp_path / "m.tif"
    Image.fromarray(SPOTS[:, :-1]).save(path, compression=compression, tiffinfo=tags)
    with tifffile.TiffFile(path) as file:
        assert all(file.pages[0].tags[tag].value == value for tag, value in tags.items())
    expected = np.asarray(Image.open(path))
    same(whole(tilecache.open(path))[..., 0], expected.astype("u1"))
    assert (as_read(slide, path)[:, :300, 0] == expected[:, :300]).all()


def test_a_damaged_group_4_mask_is_an_error(tmp_path):
    Image.fromarray(SPOTS).save(path := tmp_path / "m.tif", compression="group4")
    offset, length = chunk_span(path, 0)
    overwrite(path, offset + length // 2, bytes(length // 4))
    with pytest.raises(tilecache.DamagedFileError, match=r"m\.tif"):
        whole(tilecache.open(path))


@pytest.mark.parametrize(
    ("name", "compression"), [("png", None), ("tif", "group4"), ("tif", "group3")]
)
def test_random_damage_is_refused_or_read(slide, tmp_path, name, compression):
    Image.fromarray(SPOTS[:48, :64]).save(good := tmp_path / f"m.{name}", compression=compression)
    rng = np.random.default_rng(0)
    errors = []
    for number in range(300):
        path = shutil.copy(good, tmp_path / f"{number}.{name}")
        overwrite(path, rng.integers(good.stat().st_size), rng.bytes(2))
        try:
            PatchDataset(slide, [(0, 0)], 100, 1, masks=[path])[0]
        except tilecache.TileCacheError as error:
            errors.append(str(error))
    assert errors and not any("a bug" in error for error in errors)


@pytest.mark.parametrize("bits", [1, 2, 4, 8, 16])
def test_png_values_are_labels_at_any_depth(slide, tmp_path, bits):
    labels = (picture(WIDTH, HEIGHT, 1, "u2")[..., 0] >> (16 - bits)).astype(f"u{bits // 16 + 1}")
    image = Image.fromarray(labels)
    if bits < 16:
        image.putpalette(range(3 << min(bits, 6)))
    image.save(tmp_path / "m.png", bits=bits)
    same(as_read(slide, tmp_path / "m.png")[..., 0], labels)


def write_png(path, width, height, rows):
    """Write an 8-bit greyscale PNG from rows of bytes."""
    packer = zlib.compressobj(1)
    data = b"".join(packer.compress(b"\0" + row) for row in rows) + packer.flush()
    chunks = [b"IHDR" + struct.pack(">IIB4x", width, height, 8), b"IDAT" + data, b"IEND"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


def test_a_png_of_20000_pixels(slide, tmp_path):
    rows = [bytes(20_000)] * 5_000 + [bytes(5_000) + b"\7" * 15_000] * 10_000
    expected = np.zeros((HEIGHT, WIDTH, 1), "u1")
    expected[160:, 160:] = 7
    same(as_read(slide, write_png(tmp_path / "m.png", 20_000, 15_000, rows)), expected)


@pytest.mark.parametrize(("scale", "cause"), [(1, "PNG"), (1000, "save it as a tiled TIFF")])
def test_a_png_that_is_cut_or_absurd_is_refused(slide, tmp_path, scale, cause):
    rows = itertools.repeat(bytes(WIDTH), 9)
    with pytest.raises(tilecache.TileCacheError, match=rf"m\.png.*{cause}"):
        as_read(slide, write_png(tmp_path / "m.png", scale * WIDTH, scale * HEIGHT, rows))


@pytest.mark.parametrize("kind", ["png", "tif"])
@pytest.mark.parametrize(("weights", "channels"), [((1, 0, 0), 1), ((1, 1, 1), 1), ((0, 1, 2), 3)])
def test_grey_and_red_files_have_one_channel(slide, tmp_path, kind, weights, channels):
    pixels = LABELS[..., None] * np.array(weights, "u1")
    same(as_read(slide, saved(tmp_path, pixels, kind)), pixels[..., :channels])
