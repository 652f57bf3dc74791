"""Each format gives its reference reader's pixels."""

import json
import os
import shutil
import struct

import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image
from support import corpus
from support.daemon import Daemon, command, output_of, python
from support.pixels import (
    APERIO,
    DEFLATE,
    chunk_span,
    crop,
    edit_chunk,
    edit_tag,
    openslide_level,
    overwrite,
    picture,
    places,
    same,
    write_pyramid,
    write_streams,
)
from support.reference import reader_of
from support.vendors import write_scn

import tilecache

REFUSED = {"ojpeg-tile.tif": "old-style JPEG", "subsampled.tif": "subsampled YCbCr"}
LOSSY = (33003, 33005, 34712, 50001)


def check(slide, expected, level=0, plane=0, tolerance=0):
    """Check partial reads first, while they still miss the cache, and then the whole level."""
    downsample = slide.level_downsamples[level]
    for location in places(expected, 8, margin=10):
        found = slide.read_region(np.rint(location * downsample), level, 70, plane=plane, fill=0)
        same(found, crop(expected, location, (70, 70), 0), tolerance)
    whole = slide.read_region((0, 0), level, slide.level_dimensions[level], plane=plane, fill=0)
    same(whole, expected, tolerance)


@pytest.mark.parametrize("path", corpus("svs/*", "tiff/*", "ome/*", "qptiff/*"))
def test_corpus_tiffs_equal_tifffile(path):
    if path.name in REFUSED:
        with pytest.raises(tilecache.UnsupportedFormatError, match=REFUSED[path.name]):
            tilecache.open(path)
        return
    slide = tilecache.open(path)
    with tifffile.TiffFile(path) as file:
        tolerance = int(file.pages[0].compression in LOSSY)
        if path.name == "cog-sparse.tiff":
            for level in range(slide.level_count):
                assert (slide.read_region((0, 0), level, 600, fill=7) == 7).all()
            return
        for number, level in enumerate(file.series[0].levels):
            axes = [level.axes.index(axis) for axis in "TZYXCS" if axis in level.axes]
            width, height = slide.level_dimensions[number]
            planes = level.asarray().transpose(axes).reshape(-1, height, width, slide.channels)
            assert len(planes) == slide.planes
            for plane, expected in enumerate(planes):
                check(slide, expected, number, plane, tolerance)


@pytest.mark.parametrize("path", corpus("ndpi/*", "dicom/*/*", "svs/*.svs"))
def test_corpus_slides_equal_openslide(path):
    slide, reference = tilecache.open(path), openslide.OpenSlide(path)
    assert slide.level_dimensions == reference.level_dimensions
    assert slide.level_downsamples == reference.level_downsamples
    assert slide.properties == dict(reference.properties)
    assert slide.icc_profile == reference.read_region((0, 0), 0, (1, 1)).info.get("icc_profile")
    assert set(slide.associated_images) == set(reference.associated_images)
    for name, image in reference.associated_images.items():
        same(slide.associated_images[name], np.asarray(image)[..., :3])
    for level, size in enumerate(slide.level_dimensions):
        size = tuple(np.minimum(size, 4096).tolist())
        expected = np.asarray(reference.read_region((0, 0), level, size))[..., :3]
        same(slide.read_region((0, 0), level, size), expected)
    assert reader_of(path) == "native"


@pytest.mark.parametrize("path", corpus("ome/bfconvert-XYC-jpeg*"))
def test_the_bfconvert_twins_show_the_same_colours(path):
    twins = (path, path.with_name("bfconvert-XYC-lzw.ome.tiff"))
    found, expected = (tilecache.open(twin).read_region((0, 0), 0, 512) for twin in twins)
    # The image is fine print, which JPEG blurs, so compare the means of blocks.
    blocks = (found.astype(int) - expected).reshape(32, 16, 32, 16, 3).mean((1, 3))
    assert np.abs(blocks).max() < 3


@pytest.mark.parametrize("layout", ["tiles", "strips", "planar tiles", "planar strips"])
@pytest.mark.parametrize(
    ("compression", "predictor", "dtype", "channels", "byteorder"),
    [
        (None, None, "uint8", 3, "<"),
        (None, None, "float64", 2, ">"),
        ("lzw", True, "uint16", 5, ">"),
        ("lzw", True, "float32", 3, "<"),
        ("zlib", True, "int32", 2, ">"),
        ("zlib", True, "float32", 2, ">"),
        ("zstd", True, "int8", 40, "<"),
        ("zstd", None, "uint32", 7, "<"),
        ("packbits", None, "int16", 4, ">"),
    ],
)
def test_lossless_pixels_are_as_stored(
    tmp_path, layout, compression, predictor, dtype, channels, byteorder
):
    pixels, planar = picture(333, 270, channels, dtype), "planar" in layout
    tifffile.imwrite(
        tmp_path / "a.tif",
        pixels.transpose(2, 0, 1) if planar else pixels,
        photometric="minisblack",
        planarconfig="separate" if planar else "contig",
        **({"tile": (64, 112)} if "tiles" in layout else {"rowsperstrip": 17}),
        compression=compression,
        predictor=predictor,
        byteorder=byteorder,
    )
    check(tilecache.open(tmp_path / "a.tif"), pixels)


@pytest.mark.parametrize(
    ("compression", "arguments", "tolerance"),
    [
        ("webp", {"lossless": True}, 0),
        ("webp", {"level": 70, "lossless": False}, 1),
        (34712, {"reversible": True}, 0),
        (33005, {"level": 38, "codecformat": "j2k", "reversible": False}, 1),
    ],
)
def test_image_codecs_equal_tifffile(tmp_path, compression, arguments, tolerance):
    codec = {"compression": compression, "compressionargs": arguments}
    path = write_pyramid(tmp_path / "a.svs", picture(600, 500), tile=256, codec=codec)
    check(tilecache.open(path), tifffile.imread(path, key=0), tolerance=tolerance)


def test_aperios_ycbcr_jpeg_2000_equals_openslide(tmp_path):
    encode = imagecodecs.jpeg2k_encode
    tiles = [encode(picture(256, 256, seed=n), codecformat="j2k", mct=False) for n in range(4)]
    shape = {"shape": (500, 500, 3), "dtype": "uint8", "tile": (256, 256), "metadata": None}
    tifffile.imwrite(
        path := tmp_path / "a.svs", iter(tiles), **shape, compression=33003, description=APERIO
    )
    check(tilecache.open(path), openslide_level(path))


@pytest.mark.parametrize(
    "encode",
    [
        lambda tile: imagecodecs.htj2k_encode(tile, reversible=True),
        lambda tile: imagecodecs.htj2k_encode(tile, reversible=False),
        lambda tile: imagecodecs.jpeg2k_encode(tile, codecformat="jp2", reversible=True),
        lambda tile: imagecodecs.jpeg2k_encode(tile, 30, codecformat="j2k", resolutions=1),
    ],
)
def test_a_partial_decode_of_jpeg_2000_equals_the_whole(tmp_path, encode):
    write_streams(path := tmp_path / "a.svs", encode, 33005, description=APERIO)
    with tilecache.in_process() as cache:
        expected = cache.open(path).read_region((0, 0), 0, 512)
    same(expected, tifffile.imread(path), 1)
    check(tilecache.open(path), expected)


def test_libvips_stores_jpeg_2000_as_ycbcr(tmp_path):
    def encode(tile):
        planes = np.asarray(Image.fromarray(tile).convert("YCbCr"))
        return imagecodecs.jpeg2k_encode(planes, codecformat="j2k", mct=False)

    pixels = write_streams(tmp_path / "a.tif", encode, 33004, photometric="rgb", software=False)
    check(tilecache.open(tmp_path / "a.tif"), pixels, tolerance=3)


def test_others_store_rgb_under_the_same_code(tmp_path):
    options = {"tile": (256, 256), "compression": 33004, "photometric": "rgb", "metadata": None}
    tifffile.imwrite(path := tmp_path / "a.tif", picture(300, 300) // 2 + 128, **options)
    check(tilecache.open(path), tifffile.imread(path), tolerance=1)


@pytest.mark.parametrize("path", corpus("odd/small_la.tiff"))
def test_a_jpeg_of_grey_and_alpha(path):
    check(tilecache.open(path), tifffile.imread(path))


def test_verify_reports_chunks_with_an_offset_and_no_bytes(tmp_path):
    path = write_pyramid(tmp_path / "a.tif", picture(300, 300), tile=64, codec=DEFLATE)
    edit_chunk(path, "TileByteCounts", 6, lambda _: 0)
    done = command("info", "--verify", "--json", path)
    assert (done.returncode, json.loads(done.stdout)["bad_chunks"]) == (1, 1)
    assert "tile (1, 1)" in done.stderr
    # A writer that leaves a chunk out gives it no offset either.
    edit_chunk(path, "TileOffsets", 6, lambda _: 0)
    assert command("info", "--verify", path).returncode == 0


LEASE = """
import fcntl, os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
fcntl.fcntl(os.open(sys.argv[1], os.O_RDWR), fcntl.F_SETLEASE, fcntl.F_WRLCK)
print(flush=True)
assert signal.sigtimedwait([signal.SIGIO], 60)
"""


def test_opening_waits_for_a_file_servers_lease(sample, tmp_path):
    holder = python(LEASE, path := shutil.copy(sample.path, tmp_path))
    holder.stdout.readline()
    assert tilecache.open(path).dimensions == (2000, 1600)
    output_of(holder)


def test_missing_chunks_give_the_fill(tmp_path):
    pixels = picture(300, 300)
    path = write_pyramid(tmp_path / "a.tif", pixels, tile=64, codec=DEFLATE)
    edit_chunk(path, "TileByteCounts", 6, lambda _: 0)
    slide = tilecache.open(path)
    for fill, value in [(None, 255), (9, 9)]:
        pixels[64:128, 64:128] = value
        same(slide.read_region((0, 0), 0, 300, fill=fill), pixels)


def test_offsets_may_pass_4_gib(tmp_path):
    pixels = picture(300, 300)
    path = write_pyramid(tmp_path / "a.tif", pixels, codec=DEFLATE, bigtiff=True)
    offset, count = chunk_span(path, 1)
    overwrite(path, 5 << 30, path.read_bytes()[offset : offset + count])
    overwrite(path, offset, bytes(count))
    with tifffile.TiffFile(path) as file:
        table = file.pages[0].tags["TileOffsets"].valueoffset
    overwrite(path, table + 8, struct.pack("<Q", 5 << 30))
    check(tilecache.open(path), pixels)


def test_an_ome_pyramid_has_channels_last_and_planes(tmp_path):
    stack = picture(200, 160, 18, "uint16").transpose(2, 0, 1).reshape(2, 3, 3, 160, 200)
    options = {"tile": (64, 64), "photometric": "minisblack", **DEFLATE}
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        metadata = {"axes": "TCZYX", "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25}
        file.write(stack, subifds=1, metadata=metadata, **options)
        file.write(stack[..., ::2, ::2], subfiletype=1, **options)
    slide = tilecache.open(tmp_path / "a.ome.tif")
    assert (slide.planes, slide.channels, slide.mpp) == (6, 3, 0.25)
    for plane in range(6):
        expected = stack[plane // 3, :, plane % 3].transpose(1, 2, 0)
        check(slide, expected, 0, plane)
        check(slide, expected[::2, ::2], 1, plane)


@pytest.mark.parametrize("shrink", [1, 4])
def test_a_mask_is_read_at_its_slides_locations(sample, tmp_path, shrink):
    labels = np.random.default_rng(0).choice(np.uint8([0, 3, 200]), (400, 500, 1))
    full = labels.repeat(4, 0).repeat(4, 1)
    path = write_pyramid(tmp_path / "m.tif", full[::shrink, ::shrink], steps=[1], codec=DEFLATE)
    mask = tilecache.open(path, mask_of=tilecache.open(sample.path))
    same(mask.read_region((-9, 1550), 0, 99), crop(full, (-9, 1550), (99, 99), 0))
    same(mask.read_region((40, 80), 1, 50), crop(labels, (10, 20), (50, 50)))
    assert set(np.unique(mask.read_at_mpp((33, 77), 0.73, 99))) == {0, 3, 200}


@pytest.mark.parametrize("name", [b"SLIDE.SVS", b"no extension", b"caf\xe9 \n.png"])
def test_files_are_recognised_by_content(sample, tmp_path, name):
    path = os.path.join(os.fsencode(tmp_path), name)
    shutil.copy(sample.path, path)
    os.symlink(path, tmp_path / "link")
    for spelling in (path, os.fsdecode(path), tmp_path / "link"):
        same(tilecache.open(spelling).read_region((0, 0), 0, 9), sample.pixels[:9, :9])


@pytest.mark.parametrize("folder", ["/proc/self/fd", "/dev/fd"])
def test_a_path_to_a_descriptor_is_the_clients_own(sample, folder):
    with open(sample.path) as file:
        slide = tilecache.open(f"{folder}/{file.fileno()}")
        same(slide.read_region((0, 0), 0, 9), sample.pixels[:9, :9])


def test_a_vendors_tiff_is_never_read_as_a_generic_one(tmp_path):
    path = write_pyramid(tmp_path / "a.tif", picture(300, 300))
    edit_tag(path, "Software", lambda _: "Philips DP v1.0")
    assert reader_of(path) == "openslide"
    without = Daemon(TILECACHE_OPENSLIDE=str(tmp_path / "none.so"))
    with without, pytest.raises(tilecache.UnsupportedFormatError, match=r"Philips.*\[openslide\]"):
        without.connect().open(path)


def test_an_error_does_not_spoil_an_openslide_handle(tmp_path):
    good = write_scn(tmp_path / "good.scn", picture(1280, 1024))
    bad = shutil.copy(good, tmp_path / "a.scn")
    overwrite(bad, chunk_span(bad, 79)[0], bytes(40))
    slide = tilecache.open(bad)
    with pytest.raises(tilecache.DamagedFileError, match=r"a.scn: level 0, tile \(1, 1\)"):
        slide.read_region((1250, 1000), 0, 10)
    same(slide.read_region((0, 0), 0, 300), openslide_level(good)[:300, :300])
