"""Choosing channels, however a file stores them."""

import json
import pickle

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from support import multiplex
from support.daemon import command
from support.multiplex import MARKERS, markers, write_files, write_ome, write_zarr
from support.pixels import chunk_span, crops, overwrite, picture, places, same, whole
from support.web import Web, bucket

import tilecache
from tilecache import InvalidArgumentError

PIXELS = markers()
LAYOUTS = {
    "pages": lambda folder: write_ome(folder / "a.ome.tif", PIXELS),
    "strips": lambda folder: write_ome(folder / "a.ome.tif", PIXELS, tile=None, rowsperstrip=7),
    "files": lambda folder: write_files(folder, PIXELS)[2],
    "qptiff": lambda folder: multiplex.write_qptiff(folder / "a.qptiff", PIXELS),
    "zarr": lambda folder: write_zarr(folder / "a.zarr", PIXELS),
    "zarr in pairs": lambda folder: write_zarr(folder / "a.zarr", PIXELS, per_chunk=2),
    "zarr in one": lambda folder: write_zarr(folder / "a.zarr", PIXELS, per_chunk=5),
    "planar": lambda folder: multiplex.write_samples(folder / "a.tif", PIXELS, "separate"),
    "interleaved": lambda folder: multiplex.write_samples(folder / "a.tif", PIXELS, "contig"),
}


def resized(pixels, size):
    """Pillow's bilinear filter, in floating point."""
    planes = [Image.fromarray(plane) for plane in np.moveaxis(pixels, -1, 0).astype("f4")]
    result = np.stack([np.asarray(it.resize(size, Image.BILINEAR)) for it in planes], -1)
    return (result if pixels.dtype.kind == "f" else result.round()).astype(pixels.dtype)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_chosen_channels_equal_those_of_the_whole_image(layout, tmp_path):
    path, locations = LAYOUTS[layout](tmp_path), places(PIXELS, 5, margin=40)
    names = MARKERS if layout not in ("planar", "interleaved") else [""] * 5
    for numbers in None, [4, 0], [3], [1, 1, 4], [0, 1, 2, 3, 4]:
        chosen = numbers and [names[at] or at for at in numbers]
        slide = pickle.loads(pickle.dumps(tilecache.open(path, channels=chosen, mpp=0.5)))
        numbers = numbers or range(5)
        expected, fill = PIXELS[..., numbers], [10 + at for at in numbers]
        assert slide.channel_names == [names[at] for at in numbers]
        assert slide.channels == len(numbers)
        wanted = crops(expected, locations, (90, 70), fill)
        same(tilecache.read_batch(slide, locations, (90, 70), fill=fill), wanted)
        planar = tilecache.read_batch(slide, locations, (90, 70), fill=fill, channels_first=True)
        same(planar, np.moveaxis(wanted, -1, 1))
        small = resized(expected[:90, :120], (80, 60))
        same(slide.read_at_mpp((0, 0), 0.75, (80, 60)), small, 1)
        planar = tilecache.read_batch(slide, [(0, 0)], (80, 60), mpp=0.75, channels_first=True)
        same(planar[0], np.moveaxis(small, -1, 0), 1)
        width, height = slide.level_tile_sizes[0]
        same(slide.tile(0, 0, 0), expected[:height, :width])


@pytest.mark.parametrize("layout", ["pages", "files", "qptiff", "zarr", "planar"])
def test_only_chosen_channels_are_decoded_and_choices_share_them(layout, tmp_path):
    path = LAYOUTS[layout](tmp_path)
    with tilecache.in_process() as cache:
        counts = []
        for channels in [0, 3], [3, 4], [4, 0]:
            cache.open(path, channels=channels).read_region((0, 0), 0, 64)
            counts.append(cache.stats()["tiles_decoded"])
    assert counts == [2, 3, 3]


def test_other_channels_are_not_fetched_and_their_damage_does_not_matter(tmp_path):
    path = write_ome(tmp_path / "a.ome.tif", markers(512, 512), tile=(512, 512))
    start, length = chunk_span(path, 0, page=1)
    overwrite(path, start, bytes(length))
    with Web(tmp_path) as web:
        slide = tilecache.open(f"{web.url}/a.ome.tif", channels="CD8")
        web.forget()
        same(whole(slide), markers(512, 512)[..., [2]])
        assert sum(web.sizes) < 1.5 * length
    with pytest.raises(tilecache.DamagedFileError):
        whole(tilecache.open(path, channels=["CD3"]))
    assert "5 chunks, 1 bad" in command("info", "--verify", path).stdout


def test_a_scan_of_several_channels_decodes_each_chunk_once(tmp_path):
    pixels = markers(1024, 512, 2, "uint8")
    path = write_ome(tmp_path / "a.ome.tif", pixels, "ab", (256, 256), compression="jpeg")
    with tilecache.in_process() as cache:
        grid = [(x, y) for y in range(0, 512, 64) for x in range(0, 1024, 64)]
        tilecache.read_batch(cache.open(path), grid, 64)
        assert cache.stats()["chunks_decoded"] == 2 * 8


@pytest.mark.parametrize(
    ("channels", "cause"),
    [
        (["CD4"], r'a.ome.tif: there is no channel "CD4": the channels are \["DAPI", "CD3"'),
        (["DAPI"], r'the channels \[0, 3\] are all named "DAPI": give a number'),
        ([""], "there is no channel"),
        ([5], "there is no channel 5: the channels are 0 to 4"),
        ([0] * 1025, "choose 1 to 1024 channels"),
        *((bad, "channels must be a list") for bad in ([], [-1], [1.5], [True], {0}, [2**32])),
    ],
)
def test_a_bad_choice_names_its_cause(channels, cause, tmp_path):
    path = write_ome(tmp_path / "a.ome.tif", PIXELS, ["DAPI", "CD3", "", "DAPI", "CD8"])
    with pytest.raises(InvalidArgumentError, match=cause):
        tilecache.open(path, channels=channels)


def test_colours_can_be_chosen_too(sample):
    slide = tilecache.open_many([sample.path], channels=np.array([2, 0]))[0]
    locations = places(sample.pixels, 4)
    expected = crops(sample.pixels[..., [2, 0]], locations, (224, 224))
    same(tilecache.read_batch(slide, locations, 224), expected)
    with pytest.raises(InvalidArgumentError, match="the file names none: give numbers from 0 to 2"):
        tilecache.open(sample.path, channels=["DAPI"])


def test_the_command_shows_and_chooses_channels(tmp_path):
    path = write_ome(tmp_path / "a.ome.tif", PIXELS)
    assert "channel    4: α-SMA" in command("info", path).stdout
    assert json.loads(command("info", "--json", path).stdout)["channel_names"] == MARKERS
    region = "--at", "0,0", "--size", "300,200", "-o", tmp_path / "a.png"
    assert command("read", path, "--channels", "CD8", *region).returncode == 0
    same(np.asarray(Image.open(tmp_path / "a.png")), PIXELS[..., 2])
    assert "warmed 4 of 4 tiles" in command("warm", path, "--channels", "CD8,0").stdout


@pytest.mark.parametrize("write", [write_ome, write_zarr])
@pytest.mark.parametrize(
    ("names", "fill"), [(["DAPI", "FITC", "Cy3"], 0), (["Red", "Green", "Blue"], 255)]
)
def test_three_dyes_are_padded_with_zero_and_three_colours_with_white(write, names, fill, tmp_path):
    slide = tilecache.open(write(tmp_path / "a", picture(100, 100), names))
    assert slide.read_region((100, 0), 0, 1).ravel().tolist() == [fill] * 3


@pytest.mark.parametrize(("dtype", "channels"), [("f4", 2), ("u1", 1), ("u1", 3), ("i2", 1)])
def test_every_sample_type_is_filtered(dtype, channels, tmp_path):
    pixels = markers(channels=channels, dtype=dtype)
    slide = tilecache.open(write_ome(tmp_path / "a.ome.tif", pixels, None))
    tolerance = 0.01 if dtype == "f4" else 1
    same(slide.read_at_mpp((0, 0), 2.0, (75, 50)), resized(pixels, (75, 50)), tolerance)
    same(slide.read_at_mpp((0, 0), 0.2, 100), resized(pixels[:40, :40], (100, 100)), tolerance)


def test_a_nan_spreads_no_further_than_the_filter(tmp_path):
    pixels = np.ones((40, 40, 1), "f4")
    pixels[20, 20] = np.nan
    tifffile.imwrite(tmp_path / "a.tif", pixels[..., 0])
    found = tilecache.open(tmp_path / "a.tif", mpp=1).read_at_mpp((0, 0), 0.5, 80)
    same(np.isnan(found), np.isnan(resized(pixels, (80, 80))))


def test_the_colours_of_rgba_are_padded_with_white(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.full((8, 8, 4), 7, "u1"), photometric="rgb")
    found = tilecache.open(tmp_path / "a.tif", channels=range(3)).read_region((-1, 0), 0, (2, 1))
    assert found.tolist() == [[[255] * 3, [7] * 3]]


def test_the_indexes_of_a_palette_are_not_interpolated(tmp_path):
    labels = np.indices((64, 64)).sum(0).astype("u1") % 2 * 4
    colours = np.random.default_rng(0).integers(2**16, size=(3, 256), dtype="u2")
    tifffile.imwrite(tmp_path / "a.tif", labels, colormap=colours)
    assert set(np.unique(tilecache.open(tmp_path / "a.tif").thumbnail(20))) == {0, 4}


@pytest.mark.parametrize("planarconfig", ["separate", "contig"])
def test_regions_too_large_to_stage_give_the_same_pixels(planarconfig, tmp_path):
    pixels = np.tile(markers(150, 150, 3, "f4"), (10, 10, 1))
    path = multiplex.write_samples(tmp_path / "a.tif", pixels, planarconfig)
    slide, expected = tilecache.open(path, mpp=1, channels=[2, 0]), pixels[..., [2, 0]]
    for mpp, wanted in (1, expected), (15, resized(expected, (100, 100))):
        for is_first in False, True:
            found = tilecache.read_batch(
                slide, [(0, 0)], len(wanted), mpp=mpp, channels_first=is_first
            )
            same(np.moveaxis(found[0], 0, -1) if is_first else found[0], wanted, 0.01 * (mpp > 1))


@pytest.mark.parametrize("planarconfig", [None, "separate"])
def test_the_limit_on_a_chunk_counts_one_channel(planarconfig, tmp_path):
    shape, plane = (40, 2720, 2720), imagecodecs.zstd_encode(np.full((2720, 2720), 7, "u2"))
    options = {"shape": shape, "dtype": "u2", "rowsperstrip": 2720, "compression": "zstd"}
    options |= {"photometric": "minisblack", "planarconfig": planarconfig}
    tifffile.imwrite(
        path := tmp_path / "a.ome.tif",
        iter([plane] * 40),
        metadata={"axes": "SYX" if planarconfig else "CYX"},
        **options,
    )
    assert (tilecache.open(path, channels=[39]).read_region((0, 0), 0, 8) == 7).all()


@pytest.mark.parametrize("uuid", ["urn:uuid:{}", "urn:uuid:all-the-same"])
def test_a_file_for_each_channel_is_one_image(uuid, tmp_path):
    paths = write_files(tmp_path, PIXELS, uuid=uuid)
    other = write_ome(tmp_path / "z.ome.tif", PIXELS)
    assert tilecache.find_slides(tmp_path) == [str(paths[0]), str(other)]
    for path in paths[0], paths[-1]:
        same(whole(tilecache.open(path), 1), PIXELS[::2, ::2])


def test_a_file_for_each_channel_in_a_bucket(web, monkeypatch):
    root = bucket(web, monkeypatch)
    write_files(web.folder / "b", PIXELS)
    [slide] = tilecache.open_many(f"{root}/")
    same(whole(slide), PIXELS)


def test_a_missing_changed_or_foreign_file_of_a_channel_is_named(tmp_path):
    paths = write_files(tmp_path / "a", PIXELS)
    slide = tilecache.open(paths[0])
    write_files(tmp_path / "b", PIXELS[::-1], uuid="urn:uuid:b{}")[3].rename(paths[3])
    with pytest.raises(tilecache.FileChangedError):
        whole(slide)
    with pytest.raises(tilecache.DamagedFileError, match="morphology_3.* belongs to another image"):
        tilecache.open(paths[0])
    paths[3].unlink()
    with pytest.raises(tilecache.NotFoundError, match="planes in .morphology_3.ome.tif"):
        tilecache.open(paths[0])
