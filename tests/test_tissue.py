"""Tissue is found, patches are placed in it, and both are shown."""

import sys

import numpy as np
import pytest
from PIL import Image
from support import corpus
from support.cohort import EOSIN, GLASS, ellipse, stained
from support.daemon import command, run
from support.pixels import (
    DEFLATE,
    RGB_JPEG,
    YCBCR_JPEG,
    chunk_span,
    edit_chunk,
    overwrite,
    write_pyramid,
)

import tilecache

TISSUE = ellipse(960, 720)
NONE = np.zeros_like(TISSUE)


def errors(path, expected):
    """The share of the slide that is taken for what it is not."""
    found = tilecache.open(path).tissue_mask()
    assert found.dtype == bool and found.shape == expected.shape
    return (found != expected).mean()


def with_margin(pixels, value):
    pixels[:, -200:] = pixels[:60] = value
    return pixels


def two_stains():
    pixels = stained(TISSUE, (236, 222, 234))
    pixels[:360] = stained(TISSUE, (90, 30, 120))[:360]
    return pixels


SLIDES = {
    "plain": lambda: (stained(TISSUE), TISSUE),
    "glass only": lambda: (stained(NONE), NONE),
    "noisy glass": lambda: (stained(NONE, noise=4), NONE),
    "tinted glass only": lambda: (stained(NONE, glass=(240, 235, 218)), NONE),
    "white": lambda: (np.full((720, 960, 3), 255, "u1"), NONE),
    "black": lambda: (np.zeros((720, 960, 3), "u1"), NONE),
    "tissue only": lambda: (stained(~NONE), ~NONE),
    "pale tissue only": lambda: (stained(~NONE, (236, 220, 233)), ~NONE),
    "pale": lambda: (stained(TISSUE, (236, 223, 234)), TISSUE),
    "pale blue": lambda: (stained(TISSUE, (218, 220, 234)), TISSUE),
    "pale beside dark": lambda: (two_stains(), TISSUE),
    "yellow glass": lambda: (stained(TISSUE, glass=(240, 235, 215)), TISSUE),
    "pink glass": lambda: (stained(TISSUE, glass=(238, 222, 234)), TISSUE),
    "a speck of tissue": lambda: (stained(speck := ellipse(960, 720, radii=(0.02, 0.02))), speck),
    "black margin": lambda: (with_margin(stained(TISSUE), 0), TISSUE),
    "black margin on glass": lambda: (with_margin(stained(NONE), 0), NONE),
    "white margin": lambda: (with_margin(stained(TISSUE, glass=(225, 224, 226)), 255), TISSUE),
    "grey": lambda: (stained(TISSUE, (150,) * 3, (240,) * 3, noise=0), TISSUE),
    "fluorescent": lambda: (stained(TISSUE, (20, 20, 120), (12,) * 3, noise=1), TISSUE),
}


@pytest.mark.parametrize("codec", [DEFLATE, YCBCR_JPEG], ids=["lossless", "jpeg"])
@pytest.mark.parametrize("name", SLIDES)
def test_kinds_of_slides(tmp_path, name, codec):
    pixels, expected = SLIDES[name]()
    path = write_pyramid(tmp_path / "a.tif", pixels, codec=codec)
    assert errors(path, expected) <= 0.002 + 0.03 * expected.mean()


@pytest.mark.parametrize(("dtype", "channels"), [("u1", 1), ("u2", 1), ("u2", 5), ("f4", 2)])
def test_channels_that_glow(tmp_path, dtype, channels):
    noise = np.random.default_rng(0).uniform(0.5, 1.5, (720, 960, channels))
    pixels = (np.where(TISSUE[..., None], 150, 5) * noise).astype(dtype)
    path = write_pyramid(tmp_path / "a.tif", pixels, codec=DEFLATE | {"planarconfig": "contig"})
    assert errors(path, TISSUE) < 0.02


def test_missing_tiles_are_no_tissue(tmp_path):
    path = write_pyramid(tmp_path / "a.tif", stained(TISSUE, glass=(225, 224, 226)), steps=(1,))
    for tag in ("TileOffsets", "TileByteCounts"):
        edit_chunk(path, tag, 3, lambda _: 0)
    assert errors(path, TISSUE) < 0.01


def damage(path, index, page=0):
    offset, length = chunk_span(path, index, page)
    overwrite(path, offset, bytes(length))


def test_a_bad_tile_costs_only_its_own_area(tmp_path):
    path = write_pyramid(tmp_path / "a.tif", stained(TISSUE), steps=(1,))
    damage(path, 5)
    with pytest.warns(UserWarning, match="counts as glass.*a.tif"):
        found = tilecache.open(path).tissue_mask()
    assert not found[245:475, 245:475].any()
    found[200:520, 200:520] = TISSUE[200:520, 200:520]
    assert (found != TISSUE).mean() < 0.01


@pytest.mark.filterwarnings("error")
def test_a_bad_tile_of_a_small_level_is_read_from_a_larger_one(tmp_path):
    path = write_pyramid(tmp_path / "a.tif", stained(TISSUE))
    damage(path, 0, page=1)
    assert (tilecache.open(path).tissue_mask(240) != ellipse(240, 180)).mean() < 0.02
    for index in range(12):
        damage(path, index)
    with pytest.raises(tilecache.DamagedFileError):
        tilecache.open(path).tissue_mask(200)


def test_a_large_slide_with_no_pyramid(tmp_path):
    pixels = stained(TISSUE).repeat(4, 0).repeat(4, 1)
    path = write_pyramid(tmp_path / "a.tif", pixels, steps=(1,), codec=RGB_JPEG)
    assert errors(path, ellipse(1024, 768)) < 0.01


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (900, 2)])
def test_tiny_slides(tmp_path, size):
    for colour in (EOSIN, GLASS):
        pixels = np.full((*size, 3), colour, "u1")
        path = write_pyramid(tmp_path / f"{colour}.tif", pixels, steps=(1,), codec=DEFLATE)
        assert errors(path, np.full(size, colour == EOSIN)) == 0


@pytest.mark.parametrize("path", corpus("svs/CMU-1-Small-Region.svs", "odd/patch.tif"))
def test_real_stain_is_tissue_and_real_glass_is_not(path):
    slide = tilecache.open(path)
    found = slide.tissue_mask(256)
    green = slide.thumbnail(256)[..., 1]
    assert found[green < 170].mean() > 0.99 and found[green > 237].mean() < 0.1


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    return tilecache.open(write_pyramid(tmp_path_factory.mktemp("t") / "a.svs", stained(TISSUE)))


def shares(locations, span):
    return np.array([TISSUE[y : y + span, x : x + span].mean() for x, y in locations])


@pytest.mark.parametrize("least", [0, 0.3, 1])
def test_a_grid_keeps_exactly_the_patches_with_enough_tissue(slide, least):
    everywhere = tilecache.grid(slide, 25, mpp=1.0, stride=7)
    expected = everywhere[shares(everywhere, 50) >= max(least, 1e-4)]
    found = tilecache.grid(slide, 25, mpp=1.0, stride=7, tissue=TISSUE, min_tissue=least)
    assert found.tolist() == expected.tolist()


def test_random_places_are_spread_evenly_over_the_tissue(slide):
    found = tilecache.random_places(slide, 20_000, 20, tissue=TISSUE, min_tissue=0.8, seed=1)
    assert len(found) == 20_000 and shares(found, 20).min() >= 0.8
    allowed = tilecache.grid(slide, 20, stride=2, tissue=TISSUE, min_tissue=0.8)
    bins = {"bins": 6, "range": [(0, 960), (0, 720)]}
    drawn, expected = (np.histogram2d(*each.T, **bins)[0] / len(each) for each in (found, allowed))
    assert np.abs(drawn - expected).max() < 0.01
    assert tilecache.random_places(slide, 5, 20, tissue=NONE).shape == (0, 2)
    corners = tilecache.random_places(slide, 300, (958, 720), tissue=~NONE)
    assert {tuple(each) for each in corners.tolist()} == {(0, 0), (1, 0), (2, 0)}


def test_tissue_along_an_edge_still_gives_many_places(slide):
    strip = np.zeros_like(TISSUE)
    strip[:, :40] = True
    found = tilecache.random_places(slide, 2000, 100, tissue=strip, min_tissue=0.3)
    assert found[:, 0].max() <= 10 and len(np.unique(found, axis=0)) > 600


def test_none_of_this_needs_pytorch(cohort):
    code = f"""
import sys, tilecache
slide = tilecache.open(tilecache.find_slides({str(cohort)!r})[0])
mask = tilecache.open_annotations({str(cohort.parent / "annotations/a.geojson")!r}, mask_of=slide)
print(len(tilecache.grid(slide, 100, tissue=mask)), len(tilecache.grid(slide, 100, tissue="otsu")))
assert "torch" not in sys.modules
"""
    assert run(sys.executable, "-c", code).split() == ["9", "20"]


def has_colour(pixels, colour):
    return (pixels == colour).all(axis=2).any()


def test_the_command_previews_the_slides_that_it_can(cohort, tmp_path):
    out = tmp_path / "out.png"
    done = command("preview", cohort, "--mpp", "1", "--size", "50", "-o", out)
    assert done.returncode == 1 and "d.svs" in done.stderr and "--default-mpp" in done.stderr
    assert "a.svs: 20 patches of 50 px at 1 mpp" in done.stdout
    pictures = np.split(np.asarray(Image.open(out)), 3)
    for pixels in pictures:
        thumbnail, samples = pixels[:, :760], pixels[28:, 768:]
        assert all(has_colour(thumbnail, each) for each in [(0, 170, 0), (0, 70, 255), (0, 0, 0)])
        assert (np.abs(samples.astype(int) - EOSIN).max(axis=2) < 25).mean() > 0.6
    assert command("preview", cohort, "--min-tissue", "50", "-o", out).returncode == 2
