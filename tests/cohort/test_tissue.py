"""Tissue detection, the placement of patches in tissue, and previews of both."""

import sys

import numpy as np
import pytest
from PIL import Image
from skimage.filters import gaussian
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
    write_pages,
    write_pyramid,
)

import tilecache

TISSUE = ellipse(960, 720)
NONE = np.zeros_like(TISSUE)


def errors(path, expected):
    """The fraction of the slide's pixels that tissue detection misclassifies."""
    found = tilecache.open(path).tissue_mask()
    assert found.dtype == bool and found.shape == expected.shape
    return (found != expected).mean()


def with_margin(pixels, value):
    pixels[:, -200:] = pixels[:60] = value
    return pixels


def with_pool(colour):
    pool = ellipse(960, 720, radii=(0.12, 0.15))
    return np.where(pool[..., None], stained(pool, colour), stained(TISSUE))


def two_stains(pale=(236, 222, 234)):
    pixels = stained(TISSUE, pale)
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
    "very noisy glass": lambda: (stained(NONE, noise=8), NONE),
    "noise beside tissue": lambda: (stained(TISSUE, noise=6), TISSUE),
    "tinted glass, white margin": lambda: (
        with_margin(stained(TISSUE, glass=(236, 228, 214)), 255),
        TISSUE,
    ),
    "barely coloured": lambda: (stained(TISSUE, (218, 212, 217)), TISSUE),
    "barely coloured beside dark": lambda: (two_stains((218, 212, 217)), TISSUE),
    "strong eosin": lambda: (stained(TISSUE, (225, 60, 140)), TISSUE),
    "blood": lambda: (with_pool((190, 50, 70)), TISSUE),
    "DAB": lambda: (stained(TISSUE, (130, 85, 50)), TISSUE),
    "blue haematoxylin": lambda: (stained(TISSUE, (143, 148, 169)), TISSUE),
    "deep blue counterstain": lambda: (stained(TISSUE, (110, 135, 190)), TISSUE),
    "light green": lambda: (stained(TISSUE, (110, 180, 175)), TISSUE),
    "fluorescent": lambda: (stained(TISSUE, (20, 20, 120), (12,) * 3, noise=1), TISSUE),
}


@pytest.mark.parametrize("codec", [DEFLATE, YCBCR_JPEG], ids=["lossless", "jpeg"])
@pytest.mark.parametrize("name", SLIDES)
def test_kinds_of_slides(tmp_path, name, codec):
    pixels, expected = SLIDES[name]()
    path = write_pyramid(tmp_path / "a.tif", pixels, codec=codec)
    assert errors(path, expected) <= 0.002 + 0.03 * expected.mean()


INKS = {
    "green": (82, 182, 165),
    "blue": (116, 155, 216),
    "navy": (30, 50, 150),
    "midnight blue": (40, 45, 120),
    "blue violet": (100, 105, 190),
    "red": (176, 49, 68),
    "black": (38, 40, 56),
    "purple": (120, 40, 160),
    "orange": (240, 130, 30),
}


def write_inked(path, ink, stroke):
    """Ink lies on the cover slip, so it is out of focus, and darkens what is below."""
    cover = gaussian(stroke.astype(float), 2)[..., None]
    pixels = stained(TISSUE) * np.divide(INKS[ink], GLASS) ** cover
    return write_pyramid(path, pixels.round().astype("u1"), codec=YCBCR_JPEG)


@pytest.mark.parametrize("ink", INKS)
def test_a_ring_of_ink_around_the_tissue(tmp_path, ink):
    ring = ellipse(960, 720, radii=(0.39, 0.46)) & ~ellipse(960, 720, radii=(0.36, 0.42))
    slide = tilecache.open(write_inked(tmp_path / "a.tif", ink, ring))
    found = slide.tissue_mask()
    assert found[ring].mean() < 0.02 and found[TISSUE].mean() > 0.98
    assert slide.tissue_mask(keep_ink=True)[ring].mean() > 0.9


@pytest.mark.parametrize("ink", ["green", "navy", "midnight blue", "red", "black"])
def test_a_stroke_across_the_tissue(tmp_path, ink):
    stroke = np.zeros_like(TISSUE)
    stroke[340:380, 30:930] = True
    found = tilecache.open(write_inked(tmp_path / "a.tif", ink, stroke)).tissue_mask()
    assert found[stroke].mean() < 0.1 and found[TISSUE & ~stroke].mean() > 0.93


#: For each picture, a box in the ink and one in plain tissue, as (top, bottom, left, right)
#: fractions of its size.
PICTURES = {
    "green-pen.png": [(0.5, 0.95, 0.24, 0.36), (0, 1, 0.7, 1)],
    "red-pen.png": [(0.35, 0.8, 0.08, 0.3), (0.3, 0.6, 0.5, 1)],
}


@pytest.mark.parametrize("path", corpus(*(f"pictures/{name}" for name in PICTURES)))
def test_real_ink(path, tmp_path):
    pixels = np.asarray(Image.open(path).convert("RGB"))
    found = tilecache.open(write_pyramid(tmp_path / "a.tif", pixels, codec=DEFLATE)).tissue_mask()
    boxes = (np.array(PICTURES[path.name]) * np.repeat(found.shape, 2)).astype(int)
    ink, tissue = (found[top:bottom, left:right].mean() for top, bottom, left, right in boxes)
    assert ink < 0.05 and tissue > 0.95


def test_the_controls(tmp_path):
    # At 0.5 mpp, the piece and the hole each have 400 µm².
    tissue = TISSUE.copy()
    tissue[40:80, 840:880], tissue[340:380, 400:440] = True, False
    slide = tilecache.open(write_pyramid(tmp_path / "a.tif", stained(tissue), codec=DEFLATE))
    for area, is_changed in [(300, False), (500, True)]:
        assert slide.tissue_mask(min_area=area)[60, 860] != is_changed
        assert slide.tissue_mask(max_hole=area)[360, 420] == is_changed
    assert slide.tissue_mask(threshold=60)[tissue].mean() > 0.98
    assert not slide.tissue_mask(threshold=110).any()
    for name, value in [("min_area", -1), ("max_hole", "big"), ("threshold", 256)]:
        with pytest.raises(ValueError, match=name):
            slide.tissue_mask(**{name: value})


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


def test_edges_cover_all_tissue(slide):
    for size in (100, 230, 950):
        found = tilecache.grid(slide, size, tissue=~NONE, edges=True)
        assert found.tolist() == tilecache.grid(slide, size, edges=True).tolist()
        assert (found.max(axis=0) + size >= (960, 720)).all()


def test_a_grid_on_pixels_that_are_not_square(tmp_path):
    resolution = {"resolution": (40_000, 20_000), "resolutionunit": "centimeter"}
    slide = tilecache.open(write_pages(tmp_path / "a.tif", [stained(TISSUE)], **resolution))
    found = tilecache.grid(slide, 60, mpp=1.0)
    assert found.tolist() == [[x, y] for y in range(0, 720, 120) for x in range(0, 960, 240)]
    corners = tilecache.random_places(slide, 500, 60, mpp=1.0, tissue=~NONE).max(axis=0)
    assert (corners <= (720, 600)).all() and (corners > (700, 580)).all()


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
