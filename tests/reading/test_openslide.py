"""`tilecache.openslide` against OpenSlide."""

import copy
import ctypes
import pickle

import numpy as np
import openslide as theirs
import pytest
import tifffile
from openslide.deepzoom import DeepZoomGenerator
from PIL import Image, ImageCms
from support import corpus
from support.daemon import output_of, python
from support.pixels import (
    APERIO,
    DEFLATE,
    YCBCR_JPEG,
    edit_chunk,
    padded,
    picture,
    reduced,
    same,
    write_pages,
    write_pyramid,
)
from support.reference import compare, same_image

import tilecache.openslide as ours


@pytest.mark.parametrize(
    "path",
    corpus("svs/*.svs", "ndpi/*", "dicom/*/*", "tiff/boxes*", "tiff/panimg*", "tiff/test_orient*"),
)
def test_the_corpus(path):
    compare(path)


@pytest.mark.parametrize("path", corpus("odd/patch.tif", "odd/small_la.tiff", "ome/*visinity*"))
def test_corpus_files_that_native_reads_see_otherwise(path):
    compare(path)


def odd_layouts():
    pixels = picture(448, 320)
    half, quarter = pixels[::2, ::2], pixels[::4, ::4]
    xml = '<OME><Image><Pixels SizeX="448" SizeY="320" SizeC="3"/></Image></OME>'
    resolution = {"resolution": (2e4, 2e4), "resolutionunit": "centimeter"}
    return {
        "SubIFDs and chain": [(pixels, {"subifds": 1}), reduced(half), reduced(quarter)],
        "padded": [pixels, reduced(padded(half, 64)), reduced(padded(quarter, 64))],
        "72 dpi": [(pixels, {"resolution": (72, 72), "resolutionunit": "inch"})],
        "OME": [(pixels, {"description": xml, **resolution}), reduced(half)],
        "Motic": [(pixels, {"description": "Motic V1|MPP = 0.26"}), half],
        "planes": [pixels, pixels[::-1], reduced(half), reduced(half[::-1])],
        "a larger image": [half, pixels],
    }


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("layout", odd_layouts())
def test_levels_and_mpp_are_openslides_where_native_reads_know_better(tmp_path, layout):
    compare(write_pages(tmp_path / "a.tif", odd_layouts()[layout]))


@pytest.fixture
def aperio(tmp_path):
    """An Aperio slide with a scanner's metadata and associated images."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    pixels, text = picture(1024, 768), APERIO + "|ICC Profile = sRGB|Note = a=b"
    with tifffile.TiffWriter(tmp_path / "a.svs") as file:
        tiled = {"tile": (64, 64), "metadata": None, **DEFLATE}
        file.write(pixels, description=text, iccprofile=profile, **tiled)
        file.write(pixels[::9, ::9], description=text, metadata=None)
        file.write(pixels[::4, ::4], description="Aperio", **tiled)
        for name, kind in [("label", 1), ("macro", 9)]:
            file.write(pixels[:50, :kind], description=f"Aperio\n{name} 1x1", subfiletype=kind)
    return tmp_path / "a.svs"


def test_an_aperio_slide(aperio):
    compare(aperio)


def test_aperios_missing_chunks_are_drawn_from_the_level_below(aperio):
    edit_chunk(aperio, "TileByteCounts", 1, lambda _: 0)
    edit_chunk(aperio, "TileByteCounts", 0, lambda _: 0, page=2)
    arguments = (0, 0), 1, (100, 100)
    found, expected = (each.OpenSlide(aperio).read_region(*arguments) for each in (ours, theirs))
    assert (expected.getpixel((5, 5))[3], expected.getpixel((20, 5))[3]) == (255, 0)
    same_image(found, expected, 1)


def test_fractional_downsamples_missing_chunks_and_large_levels(tmp_path):
    pixels = np.tile(picture(1283, 301), (1, 7, 1))
    path = write_pyramid(tmp_path / "a.tif", pixels, tile=64, steps=(1, 2, 7), codec=YCBCR_JPEG)
    for page in range(3):
        edit_chunk(path, "TileByteCounts", 1, lambda _: 0, page)
    compare(path, 1)


@pytest.mark.parametrize("missing", [[0, 1], [1, 3], [0, 1, 2, 3]])
def test_the_bounds_of_a_sparse_tiff(tmp_path, missing):
    # A level with no tiles is damage, unless it is the only one.
    steps = (1,) if len(missing) == 4 else (1, 4)
    path = write_pyramid(tmp_path / "a.tif", picture(120, 100), tile=64, steps=steps, codec=DEFLATE)
    for index in missing:
        edit_chunk(path, "TileByteCounts", index, lambda _: 0)
    compare(path)


@pytest.mark.parametrize(
    ("channels", "dtype", "options"),
    [
        (1, "uint8", {"photometric": "miniswhite"}),
        (1, "int8", {}),
        (1, "uint16", {}),
        (1, "uint8", {"photometric": "palette", "colormap": picture(256, 3, 1, "uint16")[..., 0]}),
        (3, "uint16", {"photometric": "rgb"}),
        (4, "uint8", {"photometric": "rgb", "extrasamples": ["unassalpha"]}),
        (4, "uint8", {"photometric": "rgb", "extrasamples": ["assocalpha"]}),
    ],
)
def test_other_colours(tmp_path, channels, dtype, options):
    pixels = np.sort(picture(128, 128, channels, dtype), axis=2).squeeze()
    tifffile.imwrite(tmp_path / "a.tif", pixels, tile=(64, 64), **DEFLATE, **options)
    compare(tmp_path / "a.tif")


def test_lowlevels_optional_functions(aperio):
    for module in (ours, theirs):
        assert module.lowlevel.cache_create.available and module.lowlevel.get_version.available
    slide, reference = ours.OpenSlide(aperio), theirs.OpenSlide(aperio)._osr
    calls = [("read_icc_profile", ()), ("read_associated_image_icc_profile", ("thumbnail",))]
    calls += [("get_icc_profile_size", ()), ("get_associated_image_icc_profile_size", ("label",))]
    for name, arguments in calls:
        found, expected = getattr(ours.lowlevel, name), getattr(theirs.lowlevel, name)
        assert found.available and found(slide, *arguments) == expected(reference, *arguments)


def test_the_public_names():
    for name in dir(theirs):
        if name.startswith("PROPERTY_NAME"):
            assert getattr(ours, name) == getattr(theirs, name)
        elif name[0] != "_" and "slide" in name.lower():
            members = {member for member in vars(getattr(theirs, name)) if member[0] != "_"}
            assert members <= set(dir(getattr(ours, name)))
    assert ours.lowlevel.OpenSlideError is ours.OpenSlideError


@pytest.mark.parametrize("module", [ours, theirs])
def test_errors_and_closing(module, sample, tmp_path):
    tifffile.imwrite(tmp_path / "strips.tif", picture(30, 20))
    for path in (tmp_path / "gone.svs", tmp_path / "strips.tif", __file__):
        assert module.OpenSlide.detect_format(path) is None
        with pytest.raises(module.OpenSlideUnsupportedFormatError, match="Unsupported or missing"):
            module.OpenSlide(path)
    with module.open_slide(sample.path) as slide:
        slide.set_cache(module.OpenSlideCache(1))
        with pytest.raises(TypeError):
            slide.set_cache(None)
        with pytest.raises(module.OpenSlideError):
            slide.read_region((0, 0), 0, (-1, 1))
        with pytest.raises(KeyError):
            slide.associated_images["label"]
    with pytest.raises(ctypes.ArgumentError):
        slide.read_region((0, 0), 0, (1, 1))


def test_ordinary_pictures_go_to_pillow(tmp_path):
    Image.fromarray(picture(80, 60)).save(path := tmp_path / "a.png")
    found, expected = ours.open_slide(path), theirs.open_slide(path)
    assert found.detect_format(path) == "PNG"
    for at in [(-5, -9), (70, 50), (200, 0)]:
        same_image(found.read_region(at, 0, (30, 30)), expected.read_region(at, 0, (30, 30)))
    same_image(found.get_thumbnail((20, 20)), expected.get_thumbnail((20, 20)))


class Named(ours.OpenSlide):
    def __init__(self, path, name):
        super().__init__(path)
        self.name = name


def test_a_subclass_pickles_and_its_images_can_be_drawn_on(sample):
    slide = copy.deepcopy(pickle.loads(pickle.dumps(Named(sample.path, "mine"))))
    image = slide.read_region((0, 0), 0, (9, 9))
    image.putpixel((0, 0), (1, 2, 3, 4))
    assert slide.name == "mine"
    same(np.asarray(slide.read_region((0, 0), 0, (9, 9)))[..., :3], sample.pixels[:9, :9])


def test_deep_zoom(sample):
    found, expected = (DeepZoomGenerator(each.OpenSlide(sample.path)) for each in (ours, theirs))
    assert found.get_dzi("png") == expected.get_dzi("png")
    for level, (columns, rows) in enumerate(expected.level_tiles):
        address = (columns - 1, rows // 2)
        same_image(found.get_tile(level, address), expected.get_tile(level, address))


@pytest.mark.parametrize("before", ["", "import openslide as early, openslide.deepzoom"])
def test_install_gives_libraries_our_module(sample, before):
    code = f"""
import sys, tilecache.openslide as early
{before}
import tilecache.openslide
tilecache.openslide.install()
import openslide.lowlevel, openslide.deepzoom
from openslide.lowlevel import OpenSlideError
slide = openslide.open_slide(sys.argv[1])
print(early.OpenSlide is openslide.OpenSlide, type(slide).__module__, OpenSlideError.__module__)
print(openslide.deepzoom.DeepZoomGenerator(slide).get_tile(11, (0, 0)).size)
"""
    shared, slide, error, size = output_of(python(code, sample.path)).split(maxsplit=3)
    assert (shared, size) == ("True", "(255, 255)\n")
    assert slide.startswith("tilecache") and error.startswith("tilecache")
