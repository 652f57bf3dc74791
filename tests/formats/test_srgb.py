"""Converting to sRGB."""

import io
import pickle

import numpy as np
import pytest
from PIL import Image, ImageCms
from support import corpus
from support.dicom import item, write_instance
from support.pixels import DEFLATE, crops, picture, places, same, whole, write_pages
from support.vendors import write_scn

import tilecache
from tilecache.torch import PatchDataset

PIXELS = picture(600, 400)
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
#: The sRGB profile with its red and green primaries swapped.
PROFILE = SRGB.replace(b"rXYZ", b"....").replace(b"gXYZ", b"rXYZ").replace(b"....", b"gXYZ")


def by_pillow(pixels, profile):
    profiles = io.BytesIO(profile), ImageCms.createProfile("sRGB")
    return np.asarray(ImageCms.profileToProfile(Image.fromarray(pixels), *profiles))


def write_tiff(path, pixels=PIXELS, profile=PROFILE):
    return write_pages(path, [pixels], iccprofile=profile, **DEFLATE)


def write_dicom(path):
    optical_path = item(OpticalPathIdentifier="1", ICCProfile=PROFILE)
    return write_instance(path, PIXELS, OpticalPathSequence=[optical_path])


@pytest.mark.parametrize("write", [write_tiff, write_dicom])
def test_pixels_are_converted_once_and_apart_from_the_stored_ones(cache, tmp_path, write):
    path = write(tmp_path / "a")
    slide, stored = cache.open(path, srgb=True), whole(cache.open(path))
    expected = by_pillow(stored, PROFILE)
    assert np.abs(expected.astype(int) - stored).max() > 100
    locations = places(PIXELS, 20)
    same(cache.read_batch(slide, locations, 90), crops(expected, locations, (90, 90)), 2)
    same(whole(slide), expected, 2)
    before = cache.stats()["tiles_decoded"]
    same(whole(pickle.loads(pickle.dumps(slide))), expected, 2)
    same(whole(cache.open(path)), stored)
    assert cache.stats()["tiles_decoded"] == before
    assert slide.icc_profile == PROFILE


@pytest.mark.parametrize("path", corpus("svs/luna*", "dicom/boxes/*0.dcm", "dicom/highdicom*/*"))
def test_scanners_profiles(path):
    slide = tilecache.open(path)
    size = np.minimum(slide.dimensions, 1500)
    expected = by_pillow(slide.read_region((0, 0), 0, size), slide.icc_profile)
    same(tilecache.open(path, srgb=True).read_region((0, 0), 0, size), expected, 2)


def test_a_dataset_of_converted_slides(tmp_path):
    slides = tilecache.open_many([write_tiff(tmp_path / "a.tif")], srgb=True)
    patch = PatchDataset(slides, [(0, 0)], 64)[0]
    same(patch.numpy().transpose(1, 2, 0), by_pillow(PIXELS, PROFILE)[:64, :64], 2)


def test_a_mask_is_never_converted(tmp_path):
    path = write_tiff(tmp_path / "a.tif")
    with pytest.raises(tilecache.InvalidArgumentError, match="labels cannot be converted"):
        tilecache.open(path, srgb=True, mask_of=tilecache.open(path))


def test_16_bits(tmp_path):
    pixels = picture(100, 100, dtype="uint16")
    slide = tilecache.open(write_tiff(tmp_path / "a.tif", pixels), srgb=True)
    same(whole(slide), pixels[..., [1, 0, 2]], 200)


def test_a_slide_with_no_profile_is_left_as_it_is(cache, sample, tmp_path):
    for path in (sample.path, write_scn(tmp_path / "a.scn", picture(256, 256))):
        stored = whole(cache.open(path))
        before = cache.stats()["tiles_decoded"]
        same(whole(cache.open(path, srgb=True)), stored)
        assert cache.stats()["tiles_decoded"] == before


@pytest.mark.parametrize(
    ("pixels", "profile", "message"),
    [
        (PIXELS, PROFILE[:200], "ICC profile is truncated or corrupt"),
        (PIXELS, PROFILE.replace(b"RGB XYZ ", b"CMYKXYZ "), "not one for RGB"),
        (PIXELS[..., :1], PROFILE, "only RGB pixels"),
    ],
)
def test_a_profile_that_cannot_be_applied_is_an_error(tmp_path, pixels, profile, message):
    path = write_tiff(tmp_path / "a.tif", pixels, profile)
    with pytest.raises(tilecache.TileCacheError, match=f"a.tif: .*{message}"):
        tilecache.open(path, srgb=True)
    same(whole(tilecache.open(path)), pixels)
