"""DICOM slides."""

import os
import pickle
import random
import shutil

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from support import corpus
from support.daemon import Daemon, command, wait_until
from support.dicom import CODECS, frames_of, item, write_dicom, write_instance
from support.pixels import jpeg2000, overwrite, picture, same, whole, ycbcr_stream
from support.reference import compare_native

import tilecache

PIXELS = picture(451, 333)
KEYS = list(frames_of([PIXELS], 64))


@pytest.mark.parametrize("codec", [name for name in CODECS if name != "implicit"])
def test_levels_of_fractional_downsamples_equal_openslides(tmp_path, codec):
    slide = compare_native(write_dicom(tmp_path / "a.dcm", PIXELS, (2, 4), codec=codec))
    assert slide.level_dimensions == ((451, 333), (226, 167), (113, 84))
    assert slide.mpp == 0.25


@pytest.mark.parametrize("codec", ["jpeg", "lossless"])
@pytest.mark.parametrize(
    ("table", "fragments"), [("basic", 1), ("basic", 3), ("extended", 1), ("tiff", 1), (None, 3)]
)
def test_every_way_to_find_the_frames(tmp_path, codec, table, fragments):
    plain = write_instance(tmp_path / "plain/a.dcm", PIXELS, codec=codec)
    path = write_instance(tmp_path / "a.dcm", PIXELS, codec=codec, table=table, fragments=fragments)
    with tilecache.in_process() as cache:
        same(whole(cache.open(path)), whole(tilecache.open(plain)))
        # The daemon builds a frame index only for a file that has no offset table.
        assert (cache.stats()["file_bytes"] > 0) == (table is None)


def test_an_index_is_built_once_and_counts_against_the_budget(tmp_path):
    paths = [write_instance(tmp_path / f"{n}/a.dcm", PIXELS, tile=16) for n in range(8)]
    for budget, is_enough in [("1MiB", True), ("64KiB", False)]:
        with Daemon(TILECACHE_FILE_MEMORY=budget) as daemon:
            cache = daemon.connect()
            slides = cache.open_many(paths)
            for location in [(0, 0), (300, 300)]:
                cache.read_batch(slides, [location] * 8, 8)
            stats = cache.stats()
            assert 4 * 29 * 21 < stats["file_bytes"] <= stats["file_memory"]
            assert (stats["reopens"] == 0) == is_enough


@pytest.mark.parametrize("entry", [0, 7, 2**31])
def test_a_wrong_table_costs_no_pixel(tmp_path, entry):
    good = write_instance(tmp_path / "good/a.dcm", PIXELS, table="basic")
    path = shutil.copy(good, tmp_path / "a.dcm")
    table = path.read_bytes().index(b"\xe0\x7f\x10\x00OB") + 20
    overwrite(path, table + 4 * 9, entry.to_bytes(4, "little"))
    same(whole(tilecache.open(path)), whole(tilecache.open(good)))


@pytest.mark.parametrize("codec", ["jpeg", "jpeg 2000"])
def test_frames_at_half_the_resolution(tmp_path, codec):
    path = write_instance(tmp_path / "a.dcm", PIXELS, codec=codec, keys=KEYS[1:], sparse=True)
    slide = tilecache.open(path)
    fast, usual = (
        slide.read_at_mpp((0, 0), 0.5, (225, 166), resample=how) for how in ("fast", "bilinear")
    )
    assert 0 < np.abs(fast.astype(int) - usual).mean() < 6


def test_sparse_frames_in_any_order(tmp_path):
    keys = random.Random(0).sample(KEYS, 30)
    slide = compare_native(write_instance(tmp_path / "a.dcm", PIXELS, keys=keys, sparse=True))
    _, row, column = min(set(KEYS) - set(keys))
    assert (slide.read_region((64 * column, 64 * row), 0, 64) == 255).all()


@pytest.mark.parametrize("sparse", [False, True])
def test_focal_planes(tmp_path, sparse):
    planes = [picture(200, 130, seed=seed) for seed in range(3)]
    keys = list(frames_of(planes, 64))[:: -1 if sparse else 1]
    path = write_instance(tmp_path / "a.dcm", planes, codec="lossless", keys=keys, sparse=sparse)
    slide = tilecache.open(path)
    same(np.stack([whole(slide, plane=plane) for plane in range(slide.planes)]), np.stack(planes))


def test_focal_planes_in_files_of_their_own(tmp_path):
    planes = [picture(200, 130, seed=seed) for seed in range(3)]
    for name, depth in zip("cab", range(3), strict=True):
        origin = {"TotalPixelMatrixOriginSequence": [item(ZOffsetInSlideCoordinateSystem=depth)]}
        write_instance(tmp_path / name, planes[depth], codec="plain", **origin)
    slide = tilecache.open(tmp_path)
    same(np.stack([whole(slide, plane=plane) for plane in range(slide.planes)]), np.stack(planes))


def test_grey_optical_paths_are_channels(tmp_path):
    pixels = picture(200, 130, 2, "uint16")
    path = write_instance(
        tmp_path / "a.dcm",
        [pixels[..., :1], pixels[..., 1:]],
        codec=(uid.ExplicitVRLittleEndian, "MONOCHROME2", np.ndarray.tobytes),
        TotalPixelMatrixFocalPlanes=1,
        OpticalPathSequence=[item(OpticalPathIdentifier=name) for name in "12"],
    )
    same(whole(tilecache.open(path)), pixels)


def write_concatenation(folder, **options):
    cuts = [0, 5, 31, len(KEYS)]
    return [
        write_instance(
            folder / f"{9 - part}.dcm",
            PIXELS,
            keys=KEYS[cuts[part] : cuts[part + 1]],
            ConcatenationUID="1.2.4",
            InConcatenationNumber=part + 1,
            ConcatenationFrameOffsetNumber=cuts[part],
            **options,
        )
        for part in range(3)
    ]


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("codec", ["lossless", "plain"])
def test_a_concatenation(tmp_path, sparse, codec):
    parts = write_concatenation(tmp_path, sparse=sparse, codec=codec)
    same(whole(tilecache.open(parts[1])), PIXELS)
    parts[1].unlink()
    with pytest.raises(tilecache.DamagedFileError, match="part 2 of its concatenation is missing"):
        tilecache.open(parts[0])


@pytest.mark.parametrize(
    ("codec", "options", "tolerance"),
    [
        ("implicit", {}, 0),
        ((uid.JPEG2000, "YBR_FULL_422", ycbcr_stream), {}, 2),
        ((uid.JPEG2000, "YBR_ICT", ycbcr_stream), {}, 2),
        ((uid.JPEG2000, "YBR_FULL_422", jpeg2000), {}, 0),
        ((uid.JPEG2000Lossless, "YBR_RCT", jpeg2000), {}, 0),
        (
            (uid.ExplicitVRLittleEndian, "RGB", lambda tile: tile.transpose(2, 0, 1).tobytes()),
            {"PlanarConfiguration": 1},
            0,
        ),
    ],
)
def test_other_ways_to_store_colours(tmp_path, codec, options, tolerance):
    path = write_instance(tmp_path / "a.dcm", PIXELS, codec=codec, **options)
    same(whole(tilecache.open(path)), PIXELS, tolerance)


@pytest.fixture
def series(tmp_path):
    """A series with a label image, a macro image, a duplicate level and unrelated files."""
    paths = [write_dicom(tmp_path / "a.dcm", PIXELS)]
    paths.append(write_instance(tmp_path / "label", picture(64, 64), kind="LABEL"))
    paths.append(write_instance(tmp_path / "macro", picture(96, 96), tile=96, kind="OVERVIEW"))
    paths.append(shutil.copy(tmp_path / "a-4.dcm", tmp_path / "a-4 (1).dcm"))
    (tmp_path / "notes.txt").write_text("scanned twice")
    (tmp_path / "._a.dcm").write_bytes(bytes(4096))
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    return paths


def test_any_member_or_the_folder_opens_the_slide(series, tmp_path):
    (tmp_path / "pipe").rename(tmp_path / "folder/pipe")
    expected = compare_native(series[0])
    (tmp_path / "folder/pipe").rename(tmp_path / "pipe")
    with Daemon(TILECACHE_OPENSLIDE="/none.so") as daemon:
        for path in [*series, tmp_path]:
            slide = pickle.loads(pickle.dumps(daemon.connect().open(path)))
            assert slide.level_dimensions == expected.level_dimensions
            assert list(slide.associated_images) == ["label", "macro"]
            same(whole(slide, 1), whole(expected, 1))
    assert command("info", "--verify", series[0]).returncode == 0


@pytest.mark.parametrize("left", [-9, 0, 2000], ids=["header", "no frame", "some frames"])
@pytest.mark.parametrize("fill", [0, 2**28], ids=["cut", "preallocated"])
def test_half_made_copies_are_passed_over(tmp_path, left, fill):
    path = write_dicom(tmp_path / "a.dcm", PIXELS)
    expected = whole(tilecache.open(path), 1)
    data = (tmp_path / "a-4.dcm").read_bytes()
    data = data[: data.index(b"\xe0\x7f\x10\x00OB") + left]
    (tmp_path / ".a-4.dcm.Xy12").write_bytes(data)
    same(whole(tilecache.open(path), 1), expected)
    if left <= 0:
        (tmp_path / ".a-4.dcm.Xy12").rename(tmp_path / "a-4.dcm")
        os.truncate(tmp_path / "a-4.dcm", len(data) + fill)
        with pytest.warns(UserWarning, match="a lower level is missing.*a-4.dcm"):
            assert tilecache.open(path).level_count == 1


def test_a_cut_level_0_is_never_passed_over(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", PIXELS)
    os.truncate(path, path.read_bytes().index(b"\xe0\x7f\x10\x00OB"))
    with pytest.raises(tilecache.DamagedFileError, match="a.dcm: it has no pixel data"):
        tilecache.open(tmp_path / "a-4.dcm")


def test_an_emptied_series_uid(tmp_path):
    assert (
        compare_native(write_dicom(tmp_path / "a.dcm", PIXELS, SeriesInstanceUID="")).level_count
        == 2
    )


def test_a_file_that_is_a_tiff_too_goes_by_its_name(tmp_path):
    for name, format in [("a.dcm", "dicom"), ("b.tif", "generic-tiff")]:
        path = write_instance(tmp_path / name, PIXELS, table="tiff")
        assert tilecache.open(path).format == format


def test_series_that_share_a_folder_stay_apart(tmp_path):
    pictures = [picture(64, 64, seed=seed) for seed in range(20)]
    for number, pixels in enumerate(pictures):
        own = {"SeriesInstanceUID": f"1.2.{number}"}
        write_dicom(tmp_path / f"s{number}.dcm", pixels, codec="plain", **own)
    for number, pixels in enumerate(pictures):
        same(whole(tilecache.open(tmp_path / f"s{number}-4.dcm")), pixels)
    with pytest.raises(tilecache.UnsupportedFormatError, match="20 DICOM series.*s0"):
        tilecache.open(tmp_path)


@pytest.mark.parametrize("how", ["rewritten", "replaced", "removed", "added"])
def test_a_change_to_any_member_is_noticed(cache, tmp_path, how):
    path = write_dicom(tmp_path / "a.dcm", PIXELS, (2, 4), codec="plain")
    slide = cache.open(path)
    same(whole(slide, 1), PIXELS[::2, ::2])
    member, other = tmp_path / "a-2.dcm", PIXELS[::-2, ::2]
    if how in ("replaced", "removed"):
        member.unlink()
    if how == "added":
        write_instance(tmp_path / "a-8.dcm", PIXELS[::8, ::8], codec="plain")
    elif how != "removed":
        write_instance(member, other, codec="plain", mpp=0.5)
    again = cache.open(path)
    assert again.level_count == {"removed": 2, "added": 4}.get(how, 3)
    if how in ("rewritten", "replaced"):
        same(whole(again, 1), other)

        def has_noticed():
            try:
                return np.array_equal(whole(slide, 1), other)
            except tilecache.FileChangedError:
                return True

        wait_until(has_noticed)


@pytest.mark.parametrize("path", corpus("dicom-wsi/*_bot/*", "dicom-wsi/*grayscale/*"))
def test_corpus_files_that_openslide_refuses(path):
    file, slide = pydicom.dcmread(path), tilecache.open(path)
    frames = file.pixel_array.reshape(file.NumberOfFrames, file.Rows, file.Columns, -1)
    across = -(-file.TotalPixelMatrixColumns // file.Columns)
    pixels = whole(slide)
    for number, frame in enumerate(frames):
        row, column = divmod(number, across)
        left, top = column * file.Columns, row * file.Rows
        if "PerFrameFunctionalGroupsSequence" in file:
            [place] = file.PerFrameFunctionalGroupsSequence[number].PlanePositionSlideSequence
            left = place.ColumnPositionInTotalImagePixelMatrix - 1
            top = place.RowPositionInTotalImagePixelMatrix - 1
        found = pixels[top : top + file.Rows, left : left + file.Columns]
        assert found.size
        same(found, frame[: found.shape[0], : found.shape[1]], 1)


@pytest.mark.parametrize("path", corpus("dicom-wsi/wsic-jpeg"))
def test_a_corpus_series(path):
    slide = tilecache.open(path)
    largest = pydicom.dcmread(max(path.iterdir(), key=os.path.getsize))
    assert slide.dimensions == (largest.TotalPixelMatrixColumns, largest.TotalPixelMatrixRows)
    frame = next(pydicom.encaps.generate_frames(largest.PixelData, number_of_frames=1))
    expected = imagecodecs.jpeg8_decode(frame)
    same(slide.read_region((0, 0), 0, expected.shape[1::-1]), expected)


@pytest.mark.parametrize("path", corpus("dicom-wsi/*jpegls/*"))
def test_jpeg_ls_is_refused_by_name(path):
    with pytest.raises(tilecache.UnsupportedFormatError, match="JPEG-LS"):
        tilecache.open(path)


@pytest.mark.parametrize("table", [None, "basic", "tiff"])
@pytest.mark.parametrize("before", [0, 8], ids=["stream", "item"])
def test_a_bad_frame_fails_only_the_reads_that_touch_it(tmp_path, table, before):
    good = write_instance(tmp_path / "good/a.dcm", PIXELS, table=table)
    path = shutil.copy(good, tmp_path / "a.dcm")
    frame = CODECS["jpeg"][2](frames_of([PIXELS], 64)[0, 1, 2])
    overwrite(path, path.read_bytes().index(frame) - before, bytes(40))
    slide, pixels = tilecache.open(path), whole(tilecache.open(good))
    with pytest.raises(tilecache.DamagedFileError, match=r"a.dcm: .*level 0, tile \(2, 1\)"):
        slide.read_region((130, 70), 0, 1)
    same(slide.read_region((0, 128), 0, (451, 205)), pixels[128:])


@pytest.mark.parametrize(
    ("codec", "table"), [("jpeg", None), ("jpeg", "extended"), ("plain", None)]
)
def test_a_cut_file_keeps_its_first_frames(tmp_path, codec, table):
    path = write_instance(tmp_path / "a.dcm", PIXELS, codec=codec, table=table)
    pixels = whole(tilecache.open(path))
    os.truncate(path, path.stat().st_size // 2)
    slide = tilecache.open(path)
    same(slide.read_region((0, 0), 0, 100), pixels[:100, :100])
    with pytest.raises(tilecache.DamagedFileError, match="truncated"):
        slide.read_region((400, 300), 0, 1)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"Rows": 0}, "no rows"),
        ({"Rows": 65535, "Columns": 65535}, "frame's size in bytes is too large"),
        ({"TotalPixelMatrixColumns": 2**31}, "dimension is too large"),
        ({"TotalPixelMatrixColumns": 10**6}, "frames, but has 48"),
        ({"NumberOfFrames": 2**30}, "number of frames is too large"),
        ({"NumberOfFrames": 49}, "do not make the 49 frames"),
        ({"TotalPixelMatrixFocalPlanes": 2**30}, "number of planes is too large"),
        ({"BitsAllocated": 32}, "32 bits"),
        ({"kind": "LABEL"}, "none has the ImageType VOLUME"),
    ],
)
def test_damage_is_named(tmp_path, attributes, message):
    path = write_instance(tmp_path / "a.dcm", PIXELS, **attributes)
    with pytest.raises(tilecache.TileCacheError, match=f"a.dcm: .*{message}"):
        tilecache.open(path).read_region((0, 0), 0, 1)
