"""Patch locations from grids, .h5 files and CSV tables."""

import errno
import io

import h5py
import numpy as np
import pytest
from support.pixels import DEFLATE, padded, picture, reduced, same, write_pages, write_pyramid

import tilecache
from tilecache.torch import PatchDataset
from tilecache.torch._coordinates import csv_table


@pytest.mark.parametrize(
    ("options", "xs", "ys"),
    [
        ({"size": 700}, [0, 700], [0, 700]),
        ({"size": 700, "edges": True}, [0, 700, 1400], [0, 700, 1400]),
        ({"size": 1000, "stride": (500, 600), "edges": True}, [0, 500, 1000], [0, 600]),
        ({"size": 200, "level": 1}, [0, 800], [0, 800]),
        ({"size": 400, "mpp": 1, "stride": 300}, [0, 600, 1200], [0, 600]),
        ({"size": 3000}, [], []),
        ({"size": 3000, "edges": True}, [0], [0]),
    ],
)
def test_a_grid(sample, options, xs, ys):
    found = PatchDataset.from_grid(sample.path, **options).locations
    assert found.tolist() == [[x, y] for y in ys for x in xs]


def test_a_grid_keeps_the_patches_on_tissue(sample, tmp_path):
    tissue = np.zeros((16, 20, 1), np.uint8)
    tissue[4:8, 5:13] = 1
    file = write_pyramid(tmp_path / "m.tif", tissue.repeat(50, 0).repeat(50, 1), codec=DEFLATE)
    for mask in (tissue, tissue[..., 0] > 0, file):
        for share, xs in [(1, [800]), (0.75, [400, 800]), (0, [400, 800, 1200])]:
            found = PatchDataset.from_grid([sample.path], 400, tissue=[mask], min_tissue=share)
            assert found.locations.tolist() == [[x, 400] for x in xs]


def write_h5(path, coords, **attributes):
    with h5py.File(path, "w") as file:
        file.create_dataset("coords", data=coords).attrs.update(attributes)
    return path


def test_clam_files_and_empty_ones(sample, tmp_path):
    h5py.File(tmp_path / "blank.h5", "w").close()
    files = [
        write_h5(tmp_path / "none.h5", []),
        write_h5(tmp_path / "clam.h5", [[40, 80], [0, 0]], patch_size=32, patch_level=1),
        tmp_path / "blank.h5",
    ]
    dataset = PatchDataset.from_h5([sample.path] * 3, files, slide_labels=[5, 6, 7])
    assert (len(dataset), dataset[0][1]) == (2, 6)
    same(dataset[0][0].numpy(), sample.level1[20:52, 10:42].transpose(2, 0, 1))
    assert len(PatchDataset.from_h5(sample.path, files[0])) == 0
    assert PatchDataset.from_h5(sample.path, files[1], 8, 0)[0].shape == (3, 8, 8)


def test_trident_files_downscale_level_0_even_without_an_mpp(tmp_path):
    path = write_pyramid(tmp_path / "a.tif", picture(300, 300), mpp=None)
    file = write_h5(tmp_path / "a.h5", [[10, 20]], patch_size=32, patch_size_level0=64)
    expected = tilecache.open(path, mpp=1).read_at_mpp((10, 20), 2, 32)
    same(PatchDataset.from_h5(path, file, channels_first=False)[0].numpy(), expected)


@pytest.mark.parametrize(
    "attributes",
    [
        {"patch_level": 0, "level_dim": [1600, 2000]},
        {"patch_level": 1, "level_dim": [510, 400]},
        {"patch_level": 1, "level_dim": [2000, 1600]},
        {"patch_level": 1, "level_dim": [2000, 1600], "downsampled_level_dim": [1000, 800]},
        {"patch_level": 5, "level_dim": [62, 50]},
        {"level0_width": 2000, "level0_height": 1700},
        {"name": "other"},
        {"coords": [[0, 0], [2000, 0]]},
    ],
)
def test_another_slides_file_is_refused(sample, tmp_path, attributes):
    (tmp_path / "other.svs").symlink_to(sample.path)
    slides = [tmp_path / "other.svs", sample.path]
    sizes = {"level_dim": [500, 400], "level0_width": 2000, "level0_height": 1600}
    right = write_h5(tmp_path / "a.h5", [[0, 0]], patch_size=8, patch_level=1, name="old", **sizes)
    wrong = write_h5(tmp_path / "b.h5", **{"coords": [[0, 0]], "patch_size": 8, **attributes})
    assert len(PatchDataset.from_h5(slides, [right, right])) == 2
    with pytest.raises(tilecache.InvalidArgumentError, match="b.h5' is not for .*sample.svs"):
        PatchDataset.from_h5(slides, [right, wrong])


def test_a_files_level_number_follows_openslide(tmp_path):
    pixels = picture(320, 192)
    half, quarter = pixels[::2, ::2], pixels[::4, ::4]
    layouts = [
        ([(pixels, {"subifds": 1}), reduced(half), reduced(quarter)], (80, 48), quarter[10:, 20:]),
        ([pixels, reduced(padded(half, 64))], (192, 128), half[20:, 40:]),
    ]
    for number, (pages, size, expected) in enumerate(layouts):
        path = write_pages(tmp_path / f"{number}.tif", pages)
        file = write_h5(tmp_path / "a.h5", [[80, 40]], patch_size=9, patch_level=1, level_dim=size)
        same(PatchDataset.from_h5(path, file, channels_first=False)[0].numpy(), expected[:9, :9])


def test_a_custom_downsample_beside_a_plain_level(sample, tmp_path):
    scales = [(0, 2), (1, 2), (1, 1)]
    files = [
        write_h5(
            tmp_path / f"{n}.h5", [[40, 80]], patch_size=32, patch_level=a, custom_downsample=b
        )
        for n, (a, b) in enumerate(scales)
    ]
    dataset = PatchDataset.from_h5([sample.path] * 3, files, channels_first=False)
    for patch, mpp in zip(dataset, (1, 4, 2), strict=True):
        same(patch.numpy(), tilecache.open(sample.path).read_at_mpp((40, 80), mpp, 32))


@pytest.mark.parametrize(("level", "shrink"), [(0, 1), (0, 2), (1, 1)])
def test_clam_files_that_include_pixels(sample, tmp_path, level, shrink):
    path = write_h5(tmp_path / "a.h5", [[40, 80]])
    size = np.array([2000, 1600]) // 4**level
    with h5py.File(path, "a") as file:
        images = file.create_dataset("imgs", data=sample.pixels[None, 80:96, 40:56])
        images.attrs.update(patch_level=level, level_dim=size, downsampled_level_dim=size // shrink)
    if (level, shrink) == (0, 1):
        found = PatchDataset.from_h5(sample.path, path, channels_first=False)[0]
        same(found.numpy(), sample.pixels[80:96, 40:56])
    else:
        with pytest.raises(tilecache.InvalidArgumentError, match="create_patches.py"):
            PatchDataset.from_h5(sample.path, path, 16)


def test_bad_h5_files_are_named(sample, tmp_path):
    causes = {
        write_h5(tmp_path / "bare.h5", [[1, 2]]): "no patch_size",
        write_h5(tmp_path / "wide.h5", [[1, 2, 3]]): r"shape \(1, 3\)",
        tmp_path / "gone.h5": "no such file",
        sample.path: "cannot be read as HDF5",
    }
    for file, cause in causes.items():
        with pytest.raises(tilecache.TileCacheError, match=f"{file.name}.*{cause}"):
            PatchDataset.from_h5(sample.path, file)


@pytest.fixture
def load(sample, tmp_path):
    (tmp_path / "in here").mkdir()
    for name in ("é.svs", "in here/b.svs"):
        (tmp_path / name).symlink_to(sample.path)

    def load(text, saved_as="utf-8", **options):
        (tmp_path / "table.csv").write_bytes(text.encode(saved_as))
        return PatchDataset.from_csv(tmp_path / "table.csv", 8, **options)

    return load


@pytest.mark.parametrize(
    "text",
    [
        "slide,x,y,label\né.svs,12,1300,1\nin here/b.svs,-4,0,0\n",
        "\ufeffSlide;X;Y;Label\r\né.svs;12,0;1300;1\r\n;;;\r\nin here\\b.svs;-4;0;0",
        "slide\tx\ty\tlabel\r\ré.svs\t12.0\t1.3e3\t1.0\rin here/b.svs\t-4\t0\t0\r",
        ',Label , Y,x,"Slide path",note\n0,1, 1300 ,12,é.svs,"a,\nb"\n1,0,0,-4,./in here/b.svs\n',
        "sep=|\nMy patches\n\nslide|x|y|label|\né.svs|12|1300|1|\n# more\nin here/b.svs|-4|0|0|\n",
        'slide x  y label\né.svs 12 1300 1\nslide x y label\n"in here/b.svs" -4 0 0\n',
        "é.svs,12,1300,1\nin here/b.svs,-4,0,0\n",
    ],
)
def test_csv_dialects(load, tmp_path, text):
    dataset = load(text)
    paths = [dataset.slides[number].path for number in dataset.slide_index]
    assert paths == [f"{tmp_path}/é.svs", f"{tmp_path}/in here/b.svs"]
    assert dataset.locations.tolist() == [[12, 1300], [-4, 0]]
    same(dataset.labels, np.array([1, 0]))


def test_labels_may_be_text_fractions_or_absent(load):
    named = load("slide,x,y,label\né.svs,0,0,tumour\né.svs,0,0,3+4\né.svs,0,0,tumour")
    assert (named.classes, named.labels.tolist()) == (["3+4", "tumour"], [1, 0, 1])
    assert load("slide;x;y;label\né.svs;0;0;0,25").labels.tolist() == [0.25]
    assert load("slide,x,y\né.svs,0,0").labels is load("slide,x,y,label\né.svs,0,0,").labels is None
    assert len(load("slide,x,y,label\n")) == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "row 1: expected a header"),
        ("slide,row,column\né.svs,1,2", "row 1: expected a header.*slide,row,column"),
        ("path,file,x,y\n", "row 1: 'path' and 'file' could each be the slide"),
        ("slide,x,y\n\né.svs,1.5,2", "row 3: x must be a whole number.*'1.5'"),
        ("slide,x,y\né.svs,1,", "row 2: y must be a whole number"),
        ("slide;x;y\né.svs;1.000;2", "row 2: '1.000' may have a decimal or a thousands mark"),
        ('slide,x,y\né.svs,"1,200",2', "row 2: '1,200' may have"),
        ("slide,x,y\né.svs,1,200,2", "row 2: it has 4 cells"),
        ("slide,x,y\nc.svs,1,2", "row 2: there is no slide 'c.svs'"),
        ("slide,x,y,label\né.svs,1,2,1\né.svs,1,2,NA", "row 3: the label is missing"),
        ("slide,x,y,label\né.svs,1,2,A\né.svs,1,2,a", "row 3: the label 'a' is 'A' in row 2"),
        ("slide,x,y,label\né.svs,1,2,A\né.svs,1,2,Ａ.", "row 3: the label 'Ａ.' is 'A' in row 2"),
    ],
)
def test_a_bad_or_ambiguous_cell_is_reported_with_its_row(load, text, message):
    with pytest.raises(tilecache.TileCacheError, match=f"table.csv', {message}"):
        load(text)


def test_an_unreadable_table_is_named_and_an_io_error_is_an_outage(load, tmp_path, monkeypatch):
    class Failing(io.BytesIO):
        def read1(self, size):
            raise OSError(errno.EIO, "Input/output error")

    with pytest.raises(tilecache.NotFoundError, match="gone.csv': no such file"):
        PatchDataset.from_csv(tmp_path / "gone.csv", 8)
    monkeypatch.setattr(csv_table, "open_file", lambda path: Failing())
    with pytest.raises(tilecache.UnavailableError, match="table.csv' cannot be read as a table"):
        load("slide,x,y\n")


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_must_be_named(load, encoding):
    with pytest.raises(tilecache.InvalidArgumentError, match=f"pass encoding=.*{encoding}"):
        load("slide,x,y\né.svs,1,2", encoding)
    assert len(load("slide,x,y\né.svs,1,2", encoding, encoding=encoding)) == 1


@pytest.mark.parametrize("folder", ["C:/slides/", "C:\\slides\\"])
def test_a_table_from_windows_matches_slides_by_file_name(sample, tmp_path, folder):
    slide = tilecache.open(sample.path)
    (tmp_path / "a.csv").write_text(f"slide,x,y\n{folder}{slide.path.rpartition('/')[2]},1,2\n")
    dataset = PatchDataset.from_csv(tmp_path / "a.csv", 8, slides=[sample.path])
    assert [each.path for each in dataset.slides] == [slide.path]
