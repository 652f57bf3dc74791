"""Stitched files have the blended values, lie on their slides, and appear only when whole."""

import os
import signal

import numpy as np
import openslide
import pytest
import tifffile
import torch
from PIL import Image
from support.daemon import python
from support.pixels import DEFLATE, write_pyramid, write_uniform_slide

import tilecache
from tilecache import InvalidArgumentError, Stitcher


def blank_slide(path, width, height, **options):
    pixels = np.full((height, width, 3), 220, np.uint8)
    return tilecache.open(write_pyramid(path, pixels, codec=DEFLATE, **options))


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    return blank_slide(tmp_path_factory.mktemp("stitched") / "a.tif", 2403, 1301, mpp=0.25)


def blend(shape, corners, values, reduce, fill):
    """The expected (height, width, channels), computed on a canvas with wide margins."""
    margin = 400
    size = values.shape[1], shape[0] + 2 * margin, shape[1] + 2 * margin
    total, greatest, count = np.zeros(size), np.full(size, -np.inf), np.zeros(size[1:])
    for (x, y), patch in zip(corners + margin, values, strict=True):
        area = np.s_[..., y : y + patch.shape[1], x : x + patch.shape[2]]
        total[area] += patch
        count[area] += 1
        greatest[area] = np.maximum(greatest[area], patch)
    results = {"mean": total / count.clip(1), "max": greatest, "argmax": total.argmax(0)[None]}
    found = np.where(count > 0, results[reduce], fill)
    return found[:, margin:-margin, margin:-margin].transpose(1, 2, 0)


@pytest.mark.parametrize("reduce", ["mean", "max", "argmax"])
@pytest.mark.parametrize(("dtype", "channels"), [("f4", 2), ("u1", 3), ("f8", 5)])
def test_overlapping_patches_in_any_order(slide, tmp_path, reduce, dtype, channels):
    random = np.random.default_rng(0)
    corners = random.integers(-150, (1250, 700), (70, 2))
    values = random.integers(0, 200, (70, channels, 90, 300)) - (100 if dtype != "u1" else 0)
    with Stitcher(slide, tmp_path / "out.tif", mpp=0.5, reduce=reduce, fill=7) as out:
        for rows in np.array_split(random.permutation(70), 5):
            out.add(2 * corners[rows], values[rows].astype(dtype))
    found = np.atleast_3d(tifffile.imread(tmp_path / "out.tif"))
    is_8_bit = reduce == "argmax" or dtype == "u1"
    assert found.dtype == ("u1" if is_8_bit else "f4")
    expected = blend((651, 1202), corners, values, reduce, 7)
    np.testing.assert_allclose(found, expected, atol=0.5 if is_8_bit else 1e-4)
    mask = tilecache.open(tmp_path / "out.tif", mask_of=slide)
    np.testing.assert_array_equal(mask.read_at_mpp((0, 0), 0.5, (1200, 650)), found[:650, :1200])
    assert os.listdir(tmp_path) == ["out.tif"]


def test_the_file_is_a_pyramid_that_openslide_opens(slide, tmp_path):
    labels = np.add.outer(np.arange(648) // 72, np.arange(1200) // 80) % 3
    with Stitcher(slide, tmp_path / "new/out.tif", mpp=0.5, reduce="argmax") as out:
        out.add([(0, 0)], np.eye(3)[labels].transpose(2, 0, 1)[None])
    with tifffile.TiffFile(out.path) as file:
        assert file.is_bigtiff and file.pages[0].is_tiled and len(file.series[0].levels) == 4
    theirs = openslide.OpenSlide(out.path)
    assert theirs.level_dimensions == ((1202, 651), (601, 326), (301, 163), (151, 82))
    assert float(theirs.properties["openslide.mpp-x"]) == tilecache.open(out.path).mpp == 0.5
    for level in range(4):
        expected = labels[:: 2**level, :: 2**level]
        found = np.array(theirs.read_region((0, 0), level, expected.shape[::-1]))
        np.testing.assert_array_equal(found[..., 0], expected)


@pytest.mark.parametrize(("reduce", "expected"), [("mean", 3), ("max", 6)])
def test_levels_reduce_only_covered_pixels(slide, tmp_path, reduce, expected):
    with Stitcher(slide, tmp_path / "out.tif", reduce=reduce, fill=np.nan) as out:
        out.add([(1024, 512), (1025, 512), (1024, 513)], np.reshape([1, 2, 6], (3, 1, 1)))
    for level in range(1, 5):
        found = tifffile.imread(out.path, key=level)
        assert found[512 >> level, 1024 >> level] == expected and np.isfinite(found).sum() == 1


@pytest.mark.parametrize(
    ("size", "own", "mpp"),
    [
        ((2403, 1301), 0.25, 1.0),
        ((2403, 1301), 0.2527, 3.3),
        ((3001, 211), 0.5, 16.0),
        # These sizes alone would suggest that the slide is the mask padded to whole tiles.
        ((1920, 1440), 0.49, 0.5),
        ((700, 500), 0.5, 0.3),
    ],
)
def test_a_mask_is_aligned_to_half_a_pixel(tmp_path, size, own, mpp):
    slide = blank_slide(tmp_path / "a.tif", *size, mpp=own)
    step = mpp / own
    corners = np.array([(7, 3), (size[0] // 2 + 1, 50), (size[0] - 131, size[1] - 133)])
    with Stitcher(slide, tmp_path / "out.tif", mpp=mpp) as out:
        out.add(corners, np.arange(1, 4).reshape(3, 1, 1) * np.ones((3, 3)))
    found = tilecache.open(out.path, mask_of=slide).read_region((0, 0), 0, size)[..., 0]
    for label, corner in enumerate(corners, 1):
        pixels = np.argwhere(found == label)[:, ::-1]
        errors = pixels.min(0) - corner, pixels.max(0) + 1 - corner - 3 * step
        assert np.abs(errors).max() <= step / 2 + 0.5


def test_a_grid_comes_back_exactly_from_a_level_whose_size_is_rounded(tmp_path):
    slide = blank_slide(tmp_path / "a.tif", 4001, 2001, mpp=0.25)
    corners = tilecache.grid(slide, 50, mpp=1.0)
    values = np.random.default_rng(0).integers(255, size=(len(corners), 1, 50, 50), dtype="u1")
    with Stitcher(slide, tmp_path / "out.tif", mpp=1.0) as out:
        out.add(corners, values)
    mask = tilecache.open(out.path, mask_of=slide)
    found = tilecache.read_batch(mask, corners, 200)[:, 2::4, 2::4, 0]
    np.testing.assert_array_equal(found, values[:, 0])


def test_scores_cover_their_patches_without_gaps(slide, tmp_path):
    corners, extent = tilecache.grid(slide, 33, mpp=0.51), 33 * 0.51 / 0.25
    scores = torch.arange(1.0, len(corners) + 1, requires_grad=True)
    with Stitcher(slide, tmp_path / "out.tif", mpp=0.25, reduce="max") as out:
        out.add(torch.from_numpy(corners), torch.stack([scores, -scores], 1), extents=extent)
    found = tifffile.imread(out.path)
    right, bottom = (corners.max(0) + extent).astype(int)
    assert (found[:bottom, :right] != 0).all() and not found[bottom + 2 :].any()
    assert found[corners[:, 1] + 1, corners[:, 0] + 1].tolist() == [
        [n, -n] for n in scores.tolist()
    ]


def test_a_grid_finer_than_the_slide_has_no_gaps(tmp_path):
    slide = blank_slide(tmp_path / "a.tif", 900, 200, mpp=0.499)
    corners = tilecache.grid(slide, 56, mpp=0.37)
    with Stitcher(slide, tmp_path / "out.tif", mpp=0.37) as out:
        out.add(corners, np.ones((len(corners), 56, 56)))
    assert (tifffile.imread(out.path)[:220, :1170] == 1).all()


def test_values_are_stretched_over_their_extents_and_none_is_too_small_to_show(slide, tmp_path):
    with Stitcher(slide, tmp_path / "out.tif", mpp=1.0) as out:
        out.add([(1000, 400)], torch.tensor([[[1, 2], [3, 4]]]).bfloat16(), extents=(48, 16))
        out.add([(8, 8)], [9], extents=1)
    found = tifffile.imread(out.path)
    np.testing.assert_array_equal(
        found[100:104, 250:262], np.kron([[1, 2], [3, 4]], np.ones((2, 6)))
    )
    assert found[2, 2] == 9 and np.count_nonzero(found) == 49


def test_many_channels_and_no_patches(slide, tmp_path):
    with Stitcher(slide, tmp_path / "wide.tif", level=1) as out:
        out.add([(0, 0)], [np.arange(64)], extents=40)
    assert tilecache.open(out.path).read_region((3, 3), 0, 1).ravel().tolist() == [*range(64)]
    with Stitcher(slide.path, tmp_path / "none.tif", mpp=4, reduce="argmax") as out:
        out.add(np.empty((0, 2)), np.empty((0, 2, 8, 8)))
    assert not tilecache.open(out.path, mask_of=slide).thumbnail().any()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"reduce": "sum"}, "'mean', 'max' or 'argmax'"),
        ({"mpp": -1}, "positive"),
        ({"mpp": [1, 2]}, "one number"),
        ({"mpp": 1e-4}, "coarser mpp"),
        ({"level": 5}, "no level 5"),
        ({"mpp": 1, "level": 1}, "not both"),
        ({"reduce": "argmax", "fill": -1}, "0 to 255"),
        ({"path": "out.png"}, "preview"),
        ({"path": "s3://bucket/out.tif"}, "local path"),
        ({"slide": 3}, "tilecache.open"),
    ],
)
def test_bad_settings(slide, tmp_path, options, words):
    with pytest.raises(InvalidArgumentError, match=words):
        Stitcher(**{"slide": slide, "path": tmp_path / "out.tif"} | options)


def test_the_output_cannot_be_the_slide_or_a_folder(slide, tmp_path):
    with pytest.raises(InvalidArgumentError, match="replace its slide"):
        Stitcher(slide, slide.path)
    with pytest.raises(tilecache.TileCacheError, match="directory"):
        Stitcher(slide, tmp_path)


def test_a_bad_batch_is_refused_whole_and_the_rest_is_kept(slide, tmp_path):
    ones = np.ones((2, 2, 4, 4))
    corners = [(0, 0), (16, 0)]
    with Stitcher(slide, tmp_path / "out.tif", mpp=1.0) as out:
        out.add([(400, 400)], ones[:1])
        for arguments, words in [
            (([(0, 0, 0)] * 2, ones), r"locations\[:, 1:\]"),
            ((corners[:1], ones), "for 1 locations"),
            ((corners, [1, 2]), "extents=dataset.extents"),
            ((corners, ones, [[4, 4]] * 3), r"shape \(2, 2\)"),
            ((corners, ones, 0), "positive"),
            ((corners, ones[:, :1]), "earlier ones had 2 channels"),
            ((corners, ones.astype("u1")), "uint8"),
            ((corners, np.ones((2, 99, 1, 2))), "channels before"),
            ((corners, np.ones((2, 8, 8, 2))), "channels before"),
            ((corners, ones * [[[[1]]], [[[np.nan]]]]), r"\[16, 0\] include NaN"),
        ]:
            with pytest.raises(InvalidArgumentError, match=words):
                out.add(*arguments)
    assert tifffile.imread(out.path).sum() == 32
    with pytest.raises(InvalidArgumentError, match="closed"):
        out.add(corners, ones)
    with pytest.raises(InvalidArgumentError, match="always 0"):
        Stitcher(slide, out.path, reduce="argmax").add(corners, ones[:, :1])


def test_an_error_keeps_the_earlier_file(slide, tmp_path):
    (tmp_path / "out.tif").write_text("earlier")
    with pytest.raises(KeyError), Stitcher(slide, tmp_path / "out.tif") as out:
        out.add([(0, 0)], np.ones((1, 9, 9)))
        raise KeyError
    with pytest.raises(InvalidArgumentError, match="closed"):
        out.close()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


WRITER = """
import os, resource, signal, sys
import numpy as np, tilecache
slide = tilecache.open(sys.argv[1])
count, limit, ending = int(sys.argv[3]), int(sys.argv[4]), sys.argv[5]
resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
random = np.random.default_rng(0)
values = random.random((1, 2, 512, 512), "f4") if limit > 0 else np.ones((1, 2, 512, 512), "f4")
out = tilecache.Stitcher(slide, sys.argv[2], reduce="mean" if limit > 0 else "argmax")
for step in [lambda: out.add(random.integers(slide.dimensions, size=(1, 2)), values)] * count:
    try:
        step()
    except tilecache.TileCacheError as error:
        print(error)
if ending == "kill":
    os.kill(os.getpid(), signal.SIGKILL)
try:
    out.close()
except tilecache.TileCacheError as error:
    print("close:", error)
print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""


@pytest.mark.parametrize(("count", "failing"), [(2, "write it"), (20, "keep its patches")])
def test_a_full_disk_leaves_no_file(slide, tmp_path, count, failing):
    printed, _ = python(WRITER, slide.path, tmp_path / "a.tif", count, 10**5, "").communicate()
    assert f"close: {tmp_path}/a.tif: cannot {failing}" in printed and not os.listdir(tmp_path)


def test_a_crash_leaves_no_file(slide, tmp_path):
    writer = python(WRITER, slide.path, tmp_path / "a.tif", 20, -1, "kill")
    assert writer.wait() == -signal.SIGKILL and not os.listdir(tmp_path)


def test_memory_stays_small_on_a_huge_slide(tmp_path):
    path = write_uniform_slide(tmp_path / "huge.svs", 420)
    peak_kib, _ = python(WRITER, path, tmp_path / "out.tif", 150, -1, "").communicate()
    assert int(peak_kib) < 200 << 10
    assert tilecache.open(tmp_path / "out.tif").dimensions == (100_800, 100_800)


def test_pictures_of_scores_and_labels(slide, tmp_path):
    corners = [(0, 0), (1200, 0)]
    with Stitcher(slide, tmp_path / "heat.tif", mpp=4) as out:
        out.add(corners, [0.1, 0.9], extents=600)
        with pytest.raises(InvalidArgumentError, match="not written yet"):
            out.preview(tmp_path / "heat.png")
    out.preview(tmp_path / "pictures/heat.png", size=400)
    low, clear, high = np.array(Image.open(tmp_path / "pictures/heat.png"))[50, [50, 150, 250]]
    assert low.argmax() == 2 and high.argmax() == 0 and clear.tolist() == [220] * 3
    for options in {"channel": 1}, {"limits": (1, 0)}, {"path": tmp_path / "a.gif"}:
        with pytest.raises(InvalidArgumentError, match="must"):
            out.preview(**{"path": tmp_path / "a.png"} | options)

    with Stitcher(slide, tmp_path / "labels.tif", mpp=4, reduce="argmax", fill=255) as out:
        out.add(corners, np.eye(3)[1:], extents=600)
    out.preview(tmp_path / "labels.png", size=400)
    first, clear, second = np.array(Image.open(tmp_path / "labels.png"))[50, [50, 150, 250]]
    assert first.argmin() == 2 and second.argmin() == 0 and clear.tolist() == [220] * 3
