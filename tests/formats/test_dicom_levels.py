"""Which files of a DICOM series make a pyramid, and the scale of its levels."""

import os

import numpy as np
import pytest
from support.daemon import command
from support.dicom import item, write_dicom, write_instance
from support.pixels import overwrite, padded, picture, same, whole

import tilecache
from tilecache.torch import PatchDataset

PIXELS = picture(584, 456)
PLAIN = {"codec": "plain"}


@pytest.mark.parametrize("steps", [(1, 2, 4, 8), (1, 4), (1, 8, 16, 32), (1, 3)])
@pytest.mark.parametrize("pads_level_0", [False, True])
def test_padded_levels_have_their_true_downsample(tmp_path, steps, pads_level_0):
    for step in steps:
        level = PIXELS[::step, ::step]
        level = padded(level, 64, 255) if step > 1 or pads_level_0 else level
        write_instance(tmp_path / f"{99 - step}.dcm", level, mpp=step / 4, **PLAIN)
    slide = tilecache.open(tmp_path)
    assert slide.level_downsamples == steps
    for level, step in enumerate(steps):
        expected = PIXELS[288::step, 384::step][:4, :4]
        same(slide.read_region((384, 288), level, 4), expected)
        same(slide.read_at_mpp((384, 288), step / 4, 4), expected)


def test_a_spacing_that_every_level_repeats_is_ignored(tmp_path):
    for step in (1, 2, 4):
        write_instance(tmp_path / f"{step}.dcm", picture(512, 256)[::step, ::step], mpp=0.25)
    assert tilecache.open(tmp_path).level_downsamples == (1, 2, 4)


def origin(x):
    offsets = item(XOffsetInSlideCoordinateSystem=x, YOffsetInSlideCoordinateSystem=40)
    return {"TotalPixelMatrixOriginSequence": [offsets]}


@pytest.mark.filterwarnings("ignore:.*gives a larger one")
@pytest.mark.parametrize(
    ("size", "first", "second"),
    [
        ((292, 228), {"PyramidUID": "1.1"}, {"PyramidUID": "1.2"}),
        ((292, 228), origin(10), origin(20)),
        ((580, 456), origin(10), origin(20)),
        ((100, 400), {}, {}),
        ((580, 456), {}, {"ExtendedDepthOfField": "YES"}),
    ],
    ids=["uid", "origin", "nearly one size", "proportions", "fused"],
)
def test_two_regions_are_two_images(tmp_path, size, first, second):
    regions = [PIXELS, picture(*size, seed=1)]
    paths = [
        write_dicom(tmp_path / f"{name}.dcm", pixels, **PLAIN, **attributes)
        for name, pixels, attributes in zip("ba", regions, [first, second], strict=True)
    ]
    for number, (path, pixels) in enumerate(zip(paths, regions, strict=True)):
        for slide in (tilecache.open(tmp_path, image=number), tilecache.open(path)):
            assert (slide.image_count, slide.level_downsamples) == (2, (1, 4))
            same(whole(slide), pixels)
            same(whole(slide, 1), pixels[::4, ::4])
    with pytest.warns(UserWarning, match="further images"):
        PatchDataset.from_grid(tmp_path, 64)


def zero_start(path):
    overwrite(path, 0, bytes(4096))


def zero_attributes(path):
    overwrite(path, 400, bytes(512))


DAMAGE = {
    "emptied": lambda path: os.truncate(path, 0),
    "cut in the preamble": lambda path: os.truncate(path, 100),
    "cut in the header": lambda path: os.truncate(path, 700),
    "zeroed": lambda path: overwrite(path, 0, bytes(path.stat().st_size)),
    "zeroed start": zero_start,
    "zeroed attributes": zero_attributes,
    "unfinished": lambda path: (os.truncate(path, 300), path.rename(f"{path}.partial")),
}


def write_series(folder, lower_type):
    for step in (1, 2, 4):
        kind = ["ORIGINAL" if step == 1 else lower_type, "PRIMARY", "VOLUME", "NONE"]
        write_instance(folder / f"{step}.dcm", PIXELS[::step, ::step], mpp=step / 4, ImageType=kind)


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("lower_type", ["ORIGINAL", "DERIVED"])
def test_a_series_whose_largest_level_is_damaged_never_opens_smaller(tmp_path, damage, lower_type):
    write_series(tmp_path / "s", lower_type)
    DAMAGE[damage](tmp_path / "s/1.dcm")
    for path in ("s", "s/2.dcm", "s/4.dcm"):
        with pytest.raises(tilecache.DamagedFileError, match=r"1\.dcm"):
            tilecache.open(tmp_path / path)
    assert tilecache.find_slides(tmp_path) == [str(tmp_path / "s")]


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("lower_type", ["ORIGINAL", "DERIVED"])
def test_a_damaged_lower_level_is_warned_of(tmp_path, damage, lower_type):
    write_series(tmp_path, lower_type)
    DAMAGE[damage](tmp_path / "2.dcm")
    with pytest.warns(UserWarning, match=r"2\.dcm"):
        assert tilecache.open(tmp_path).level_downsamples == (1, 4)
    assert command("info", "--verify", tmp_path).returncode == 1


def test_an_unfinished_level_0_that_is_named_by_its_uid(tmp_path):
    write_series(tmp_path, "DERIVED")
    os.truncate((tmp_path / "1.dcm").rename(tmp_path / "1.2.3.1.partial"), 0)
    with pytest.raises(tilecache.DamagedFileError, match=r"1\.2\.3\.1\.partial"):
        tilecache.open(tmp_path)


def test_a_series_with_no_image_type_is_a_slide(tmp_path):
    write_dicom(tmp_path / "s/a.dcm", PIXELS, ImageType=None, **PLAIN)
    [slide] = tilecache.open_many(tmp_path)
    same(whole(slide, 1), PIXELS[::4, ::4])


def test_a_series_that_has_only_its_label_is_not_passed_over(tmp_path):
    write_instance(tmp_path / "s/label.dcm", picture(64, 64), kind="LABEL")
    [path] = tilecache.find_slides(tmp_path)
    with pytest.raises(tilecache.TileCacheError, match="label"):
        tilecache.open(path)


def test_each_level_shows_the_same_focal_plane(tmp_path):
    planes = [picture(256, 128, seed=seed) for seed in range(3)]
    for depth, step in [(0, 1), (1, 1), (2, 1), (1, 4)]:
        offsets = item(ZOffsetInSlideCoordinateSystem=depth)
        options = {"mpp": step / 4, "TotalPixelMatrixOriginSequence": [offsets], **PLAIN}
        write_instance(tmp_path / f"{depth}-{step}.dcm", planes[depth][::step, ::step], **options)
    slide = tilecache.open(tmp_path)
    first = whole(slide)
    assert slide.planes == 3 and any(np.array_equal(first, plane) for plane in planes)
    for level, step in enumerate(map(int, slide.level_downsamples)):
        same(whole(slide, level), first[::step, ::step])
