"""Planes, channels, levels and images are kept apart, and each has its true scale."""

import json
import pickle
import warnings

import numpy as np
import pytest
import tifffile
from PIL import Image
from support import corpus
from support.daemon import command
from support.philips import write_philips
from support.pixels import (
    APERIO,
    DEFLATE,
    YCBCR_JPEG,
    edit_tag,
    padded,
    picture,
    reduced,
    same,
    whole,
    write_pages,
    write_pyramid,
)

import tilecache


def check_planes(slide, planes, steps):
    assert (slide.planes, slide.level_downsamples) == (len(planes), steps)
    for plane, pixels in enumerate(planes):
        for level, step in enumerate(steps):
            same(whole(slide, level, plane=plane), pixels[::step, ::step])


@pytest.mark.parametrize("order", ["plane by plane", "level by level"])
@pytest.mark.parametrize("side", [64, 320])
@pytest.mark.parametrize("maker", ["Aperio", "other"])
def test_focal_planes_are_not_levels(tmp_path, order, side, maker):
    planes = [picture(side, side, seed=z) for z in range(3)]
    pairs = [(z, step) for z in range(3) for step in (1, 4)]
    if order == "level by level":
        pairs.sort(key=lambda pair: pair[1])
    pages = []
    for z, step in pairs:
        own = {"description": APERIO} if maker == "Aperio" else {"subfiletype": int(step > 1)}
        pages.append((planes[z][::step, ::step], own))
    check_planes(tilecache.open(write_pages(tmp_path / "a.tif", pages)), planes, (1, 4))


def test_pages_keep_their_own_sub_pyramids(tmp_path):
    planes = [picture(128, 96, 1, seed=z) for z in range(4)]
    pages = []
    for pixels in planes:
        pages += [(pixels, {"subifds": 1}), reduced(pixels[::2, ::2])]
    check_planes(tilecache.open(write_pages(tmp_path / "a.tif", pages)), planes, (1, 2))


@pytest.mark.parametrize("one_directory", [False, True])
@pytest.mark.parametrize(("frames", "slices", "channels"), [(1, 3, 2), (2, 3, 4), (1, 5, 1)])
def test_an_imagej_stack_has_channels_last(tmp_path, one_directory, frames, slices, channels):
    stack = picture(40, 30, frames * slices * channels, "uint16").transpose(2, 0, 1)
    stack = stack.reshape(frames, slices, channels, 30, 40)
    options = {"imagej": True, "truncate": one_directory, "metadata": {"axes": "TZCYX"}}
    tifffile.imwrite(tmp_path / "a.tif", stack, **options)
    planes = stack.reshape(-1, channels, 30, 40).transpose(0, 2, 3, 1)
    check_planes(tilecache.open(tmp_path / "a.tif"), planes, (1,))


def test_a_damaged_page_keeps_its_number(tmp_path):
    planes = [picture(128, 128, 1, seed=z) for z in range(3)]
    path = write_pages(tmp_path / "a.tif", planes)
    edit_tag(path, "TileOffsets", lambda offsets: offsets[:2], page=1)
    slide = tilecache.open(path)
    same(whole(slide, plane=2), planes[2])
    with pytest.raises(tilecache.DamagedFileError, match="plane 1"):
        whole(slide, plane=1)


def ome(body, channels=1, root=""):
    sizes = f'SizeX="128" SizeY="128" SizeC="{channels}" SizeZ="1" SizeT="1"'
    pixels = f'<Pixels DimensionOrder="XYCZT" Type="uint8" {sizes}>{body}</Pixels>'
    return f'<?xml version="1.0"?><OME {root}><Image ID="Image:0">{pixels}</Image></OME>'


@pytest.mark.parametrize("root", ["", 'UUID="urn:uuid:0"'])
def test_an_ome_tiff_needs_all_its_files(tmp_path, root):
    links = "".join(
        f'<TiffData FirstC="{c}" IFD="0"><UUID FileName="{c}.tif">urn:uuid:{c}</UUID></TiffData>'
        for c in range(2)
    )
    path = write_pages(tmp_path / "0.tif", [picture(128, 128, 1)], description=ome(links, 2, root))
    with pytest.raises(tilecache.NotFoundError, match="planes in .1.tif"):
        tilecache.open(path)
    write_pages(tmp_path / "1.tif", [second := picture(128, 128, 1, seed=1)])
    same(whole(tilecache.open(path)), np.dstack([picture(128, 128, 1), second]))
    write_pages(path, [second], description=ome(links.replace("1.tif", "../1.tif"), 2, root))
    with pytest.raises(tilecache.DamagedFileError, match="no name in its folder"):
        tilecache.open(path)


def test_an_ome_pyramid_may_be_in_the_main_chain(tmp_path):
    pixels = picture(128, 128, 1)
    first = {"description": ome('<TiffData IFD="0"/>'), "resolution": (2e4, 2e4)}
    pages = [(pixels, first), reduced(pixels[::2, ::2])]
    slide = tilecache.open(write_pages(tmp_path / "a.tif", pages, resolutionunit="centimeter"))
    check_planes(slide, [pixels], (1, 2))
    assert (slide.format, slide.mpp) == ("ome-tiff", 0.5)


def test_a_label_among_the_subifds_is_no_level(tmp_path):
    pixels = picture(128, 128, 1)
    first = {"description": ome('<TiffData IFD="0"/>'), "subifds": 2}
    pages = [(pixels, first), reduced(pixels[::2, ::2]), reduced(pixels[:9, :40])]
    check_planes(tilecache.open(write_pages(tmp_path / "a.tif", pages)), [pixels], (1, 2))


@pytest.mark.parametrize("lost", [1, 100, 500])
def test_a_cut_description_is_damage(tmp_path, lost):
    path = tmp_path / "a.ome.tif"
    tifffile.imwrite(path, np.zeros((4, 2, 32, 32), "u1"), metadata={"axes": "ZCYX"})
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(tilecache.DamagedFileError, match="truncated"):
        tilecache.open(path)


@pytest.fixture(params=["a.ome.tif", "a.tif"])
def scenes(request, tmp_path):
    """A file with three images: an overview and two scenes."""
    images = [picture(96, 64), picture(300, 200, seed=1), picture(200, 260, seed=2)]
    with tifffile.TiffWriter(tmp_path / request.param) as file:
        for pixels in images:
            file.write(pixels, tile=(64, 64), subifds=1)
            file.write(pixels[::2, ::2], tile=(64, 64), subfiletype=1)
    return tmp_path / request.param, images


def test_several_images_in_a_file(scenes, cache):
    path, images = scenes
    with pytest.warns(UserWarning, match="3 images.*image=1") as caught:
        assert cache.open(path).dimensions == (96, 64)
    assert caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        slides = [cache.open(path, image=number) for number in range(3)]
    for number, slide in enumerate(pickle.loads(pickle.dumps(slides))):
        assert (slide.image, slide.image_count) == (number, 3)
        check_planes(slide, [images[number]], (1, 2))
    for number, message in [(3, "images are 0 to 2"), (-1, "image must be")]:
        with pytest.raises(tilecache.InvalidArgumentError, match=message):
            cache.open(path, image=number)


def test_only_an_image_called_macro_is_the_macro(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for name, side in [("Macrophages 1", 32), ("Macrophages 2", 64), ("macro image", 99)]:
            file.write(picture(side, side), metadata={"Name": name})
    with pytest.warns(UserWarning, match="image=1"):
        assert tilecache.open(tmp_path / "a.ome.tif").associated_images["macro"].shape[0] == 99


def test_an_image_outlives_its_daemon(scenes, daemon):
    path, images = scenes
    slide = daemon.connect().open(path, image=2)
    daemon.kill()
    daemon.start()
    same(whole(slide), images[2])


def test_the_command_takes_an_image(scenes, tmp_path):
    path, images = scenes
    assert "--image 1 is larger" in command("info", path).stderr
    found = json.loads(command("info", "--json", "--verify", "--image=2", path).stdout)
    assert (found["image"], found["image_count"], found["dimensions"]) == (2, 3, [200, 260])
    out = tmp_path / "out.png"
    assert command("read", path, "--image=1", "--at=0,0", "--size=300,200", "-o", out).stderr == ""
    same(np.asarray(Image.open(out)), images[1])


def write_levels(path, pixels, steps, tile, pad):
    levels = [pixels[::step, ::step] for step in steps]
    first, *rest = [padded(level, tile) for level in levels] if pad else levels
    return write_pages(path, [first, *map(reduced, rest)], tile)


@pytest.mark.parametrize(
    ("size", "steps", "tile"),
    [
        ((1408, 1152), (1, 2, 4, 8), 128),
        ((1344, 704), (1, 4, 16), 64),
        ((1472, 1088), (1, 3, 9), 64),
        ((1280, 1280), (1, 2, 4, 8, 16), 256),
    ],
)
@pytest.mark.parametrize("pad", [False, True])
def test_padded_levels_have_their_true_scale(tmp_path, size, steps, tile, pad):
    pixels = picture(*size, 1)
    slide = tilecache.open(write_levels(tmp_path / "a.tif", pixels, steps, tile, pad))
    assert slide.level_downsamples == pytest.approx(steps, rel=0 if pad else 0.005)
    for level, step in enumerate(steps):
        same(whole(slide, level), pixels[::step, ::step])


@pytest.mark.parametrize(
    ("sides", "tile"),
    [((1280, 640, 256, 128), 128), ((768, 384, 256, 128), 128), ((768, 512, 256), 256)],
)
@pytest.mark.parametrize("codec", [DEFLATE, YCBCR_JPEG])
def test_the_pixels_of_a_square_slide_tell_whether_it_is_padded(tmp_path, sides, tile, codec):
    pixels = picture(sides[0], sides[0])
    resized = [np.asarray(Image.fromarray(pixels).resize((side, side))) for side in sides[1:]]
    path = write_pages(tmp_path / "a.tif", [pixels, *map(reduced, resized)], tile, **codec)
    assert tilecache.open(path).level_downsamples == tuple(sides[0] / side for side in sides)
    levels = [padded(pixels[::step, ::step], tile, 255) for step in (4, 16)]
    path = write_pages(tmp_path / "b.tif", [pixels, *map(reduced, levels)], tile, **codec)
    assert tilecache.open(path).level_downsamples == (1, 4, 16)


@pytest.mark.parametrize(
    ("size", "pad_slide", "pad_mask", "shrink"),
    [
        ((1040, 1040), True, False, 1),
        ((1040, 1040), False, True, 1),
        ((1152, 1408), True, True, 4),
        ((1152, 1408), False, True, 2),
        ((1040, 800), True, False, 4),
    ],
)
def test_a_padded_mask_of_any_scale(tmp_path, size, pad_slide, pad_mask, shrink):
    labels = np.zeros((size[1], size[0], 1), np.uint8)
    labels[-208:-48, -208:-48] = 1
    slide = tilecache.open(write_levels(tmp_path / "a.tif", labels, (1, 2, 4), 128, pad_slide))
    path = write_levels(tmp_path / "m.tif", labels[::shrink, ::shrink], (1, 2), 128, pad_mask)
    same(tilecache.open(path, mask_of=slide).read_region((0, 0), 0, size), labels)


def test_a_mask_that_was_resized_to_a_round_size_is_refused(sample, tmp_path):
    path = write_pages(tmp_path / "m.tif", [picture(256, 256, 1) // 99], 256)
    with pytest.raises(ValueError, match=r"m\.tif.*256.*sample\.svs.*2000"):
        tilecache.open(path, mask_of=tilecache.open(sample.path))


@pytest.mark.parametrize("slide_kind", ["philips", "padded", "exact"])
@pytest.mark.parametrize("pad_mask", [False, True])
def test_a_mask_stays_on_its_tissue_whichever_is_padded(tmp_path, slide_kind, pad_mask):
    labels = np.zeros((1040, 1400, 1), np.uint8)
    labels[768:960, 1088:1280] = 1
    pixels = np.where(labels, 20, 240).astype(np.uint8).repeat(3, 2)
    if slide_kind == "philips":
        write_philips(tmp_path / "a.tif", pixels)
    else:
        write_levels(tmp_path / "a.tif", pixels, (1, 2, 4), 128, slide_kind == "padded")
    slide = tilecache.open(tmp_path / "a.tif")
    path = write_levels(tmp_path / "m.tif", labels, (1, 2, 4), 128, pad_mask)
    mask = tilecache.open(path, mask_of=slide)
    for level in range(3):
        box = (1024, 704), level, 320 >> level
        same(mask.read_region(*box)[..., 0] > 0, slide.read_region(*box)[..., 0] < 128)


def test_a_transposed_mask_is_refused(sample, tmp_path):
    path = write_pages(tmp_path / "m.tif", [picture(160, 200, 1)])
    with pytest.raises(tilecache.InvalidArgumentError, match="160 x 200.*transposed"):
        tilecache.open(path, mask_of=tilecache.open(sample.path))


@pytest.mark.parametrize(
    ("value", "unit", "mpp"),
    [
        (72, "inch", None),
        (96, "inch", None),
        (300, "inch", None),
        (10, "centimeter", None),
        (1, "centimeter", None),
        (1, "none", None),
        (50_800, "inch", 0.5),
        (625, "centimeter", 16),
    ],
)
def test_a_placeholder_resolution_is_no_mpp(tmp_path, value, unit, mpp):
    options = {"resolution": (value, value), "resolutionunit": unit}
    slide = tilecache.open(write_pages(tmp_path / "a.tif", [picture(64, 64)], **options))
    assert slide.mpp == mpp
    if mpp is None:
        with pytest.raises(tilecache.InvalidArgumentError, match="gives no mpp"):
            slide.read_at_mpp((0, 0), 0.5, 9)


@pytest.mark.parametrize(
    ("unit", "mpp"), [("micron", 0.25), ("\\u00B5m", 0.25), ("nm", 0.00025), ("pixel", None)]
)
def test_imagejs_unit(tmp_path, unit, mpp):
    options = {"imagej": True, "resolution": (4, 4), "metadata": {"unit": unit}}
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((9, 9), "u1"), **options)
    assert tilecache.open(tmp_path / "a.tif").mpp == mpp


def test_motics_levels_and_mpp(tmp_path):
    pixels = picture(512, 256)
    text = "Motic V1.0.0\n512x256|AppMag = 40|MPP = 0.26"
    path = write_pages(tmp_path / "a.svs", [pixels, pixels[::2, ::2]], description=text)
    slide = tilecache.open(path)
    check_planes(slide, [pixels], (1, 2))
    assert (slide.format, slide.mpp) == ("motic", 0.26)


def dicom_of(storage_class):
    uid = b"1.2.840.10008.5.1.4.1.1." + storage_class
    return bytes(128) + b"DICM\x02\0\x02\0UI" + len(uid).to_bytes(2, "little") + uid


@pytest.mark.parametrize(
    ("name", "contents", "format"),
    [
        ("a.vsi", b"II*\0\x40\0\0\0\x18\0IS", "Olympus VSI"),
        ("a.nrrd", b"NRRD0004\ntype: short\n", "NRRD"),
        ("a.mha", b"ObjectType = Image\nNDims = 3\n", "MetaImage"),
        ("a.dcm", dicom_of(b"2\0"), "DICOM CT"),
        ("a.zarr/.zgroup", b"{}", "Zarr"),
    ],
    ids=range(5),
)
def test_formats_that_are_not_read_are_named(tmp_path, name, contents, format):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(contents)
    for opener in (tilecache.open, tilecache.open_volume):
        with pytest.raises(tilecache.UnsupportedFormatError, match=format):
            opener(tmp_path / name.split("/")[0])


@pytest.mark.parametrize("path", corpus("odd/*.vsi", "nrrd/*.nrrd", "metaimage/*.mh?"))
def test_corpus_formats_that_are_not_read_are_named(path):
    with pytest.raises(tilecache.UnsupportedFormatError, match="is .*(VSI|NRRD|MetaImage)"):
        tilecache.open(path)


def test_a_plain_pyramid_is_one_image(tmp_path):
    slide = tilecache.open(write_pyramid(tmp_path / "a.tif", picture(300, 200)))
    assert (slide.image, slide.image_count, slide.planes) == (0, 1, 1)
