"""Comparisons with OpenSlide."""

import json
import random

import numpy as np
import openslide as theirs

import tilecache
import tilecache.openslide as ours

from .daemon import command
from .pixels import crop, openslide_level, places, same, whole


def same_image(found, expected, tolerance=0):
    assert (found.mode, found.size, found.info) == (expected.mode, expected.size, expected.info)
    same(np.asarray(found), np.asarray(expected), tolerance)


def compare(path, tolerance=0):
    found, expected, rng = ours.OpenSlide(path), theirs.OpenSlide(path), random.Random(0)
    for name in ("dimensions", "level_count", "level_dimensions", "level_downsamples", "_filename"):
        assert getattr(found, name) == getattr(expected, name)
    assert repr(found) == repr(expected)
    assert found.properties == dict(expected.properties)
    assert ours.detect_format(path) == theirs.OpenSlide.detect_format(path)
    assert (found.color_profile is None) == (expected.color_profile is None)
    assert list(found.associated_images) == list(expected.associated_images)
    for name, image in expected.associated_images.items():
        same_image(found.associated_images[name], image)
    for downsample in (*expected.level_downsamples, 0.1, 3.99999, 4, 1e9):
        best = expected.get_best_level_for_downsample(downsample)
        assert found.get_best_level_for_downsample(downsample) == best
    for _ in range(60):
        location = [rng.randrange(-side // 8, side + 9) for side in expected.dimensions]
        level = rng.randrange(-1, expected.level_count + 1)
        arguments = location, level, (rng.randrange(300), rng.randrange(300))
        allowed = max(tolerance, level > 0)
        same_image(found.read_region(*arguments), expected.read_region(*arguments), allowed)
    for level, size in enumerate(expected.level_dimensions):
        arguments = (0, 0), level, [min(side, 4400) for side in size]
        same_image(found.read_region(*arguments), expected.read_region(*arguments), tolerance)
    same_image(found.get_thumbnail((90, 70)), expected.get_thumbnail((90, 70)), tolerance)


def reader_of(path):
    return json.loads(command("info", "--json", path).stdout)["reader"]


def compare_native(path):
    """Check that `open` and the drop-in both match OpenSlide, without falling back to it."""
    assert reader_of(path) == "native"
    slide, reference = tilecache.open(path), theirs.OpenSlide(path)
    assert slide.level_dimensions == reference.level_dimensions
    assert slide.level_downsamples == reference.level_downsamples
    assert slide.properties == dict(reference.properties)
    assert slide.format == reference.properties["openslide.vendor"]
    # Read patches before whole levels, which would put all their tiles in the cache.
    for level, downsample in enumerate(slide.level_downsamples):
        pixels = openslide_level(path, level)
        for location in places(pixels, 8, margin=0) if downsample.is_integer() else ():
            found = slide.read_region(location * int(downsample), level, (70, 50))
            same(found, crop(pixels, location, (70, 50)))
        same(whole(slide, level), pixels)
    compare(path)
    return slide
