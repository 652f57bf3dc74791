"""Folders and globs expand to the slides in them."""

import json
import os
import shutil

import numpy as np
import pytest
from support.cohort import ellipse, write_slide
from support.daemon import command
from support.dicom import write_dicom
from support.pixels import DEFLATE, picture, write_pyramid
from support.vendors import write_mrxs

import tilecache
from tilecache.torch import PatchDataset


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def found(place, root):
    return [os.path.relpath(path, root) for path in tilecache.find_slides(place)]


def test_a_folder_gives_its_slides_in_order(tmp_path):
    slides = ["B.SVS", "a.ndpi", "deep/er/c.ome.tiff", "odd\udcff.tif", "store.zarr"]
    others = ["notes.txt", "README", "._a.ndpi", ".trash/x.svs", "a.xml", "lost+found/y.svs"]
    touch(tmp_path, *slides[:-1], "store.zarr/0/x.tif", *others)
    (tmp_path / "deep/circle").symlink_to(tmp_path)
    (tmp_path / "gone.svs").symlink_to("nowhere")
    assert found(tmp_path, tmp_path) == sorted([*slides, "gone.svs"])


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("*.svs", ["a.svs"]),
        ("*", ["a.svs", "b.tif", "x/c.svs", "x/y/d.svs"]),
        ("*/*.svs", ["x/c.svs"]),
        ("**/*.svs", ["a.svs", "x/c.svs", "x/y/d.svs"]),
        ("x/**", ["x/c.svs", "x/y/d.svs"]),
        ("[ab].*", ["a.svs", "b.tif"]),
        ("*.img", ["e.img"]),
        ("*.ndpi", []),
        ("a.svs", ["a.svs"]),
    ],
)
def test_globs(tmp_path, monkeypatch, pattern, names):
    folder = tmp_path / "set [2]"
    touch(folder, "a.svs", "b.tif", "a.txt", "e.img", "x/c.svs", "x/y/d.svs")
    assert found(folder / pattern, folder) == names
    monkeypatch.chdir(folder)
    assert tilecache.find_slides(pattern) == names


def test_a_series_or_an_mrxs_counts_once(tmp_path):
    pixels = picture(268, 268)
    (tmp_path / "case").mkdir()
    write_dicom(tmp_path / "case/level.dcm", pixels)
    (tmp_path / "case/level-4.dcm").rename(tmp_path / "case/1.2.840.4")
    write_dicom(tmp_path / "z.dcm", pixels, SeriesInstanceUID="1.2.3.1")
    write_dicom(tmp_path / "y.dcm", pixels, SeriesInstanceUID="1.2.3.2")
    write_mrxs(tmp_path / "m.mrxs", pixels, overlap=0)
    touch(tmp_path, "m/preview.tif", "cut.dcm", "case/stray.dcm")
    expected = ["case", "cut.dcm", "m.mrxs", "y.dcm", "z.dcm"]
    assert found(tmp_path, tmp_path) == found(tmp_path / "*", tmp_path) == expected
    assert found(tmp_path / "[yz]*.dcm", tmp_path) == ["y.dcm", "z.dcm"]
    (tmp_path / "cut.dcm").unlink()
    with pytest.warns(UserWarning, match="stray.dcm is damaged"):
        assert [slide.dimensions for slide in tilecache.open_many(tmp_path)] == [(268, 268)] * 4


@pytest.mark.parametrize(
    "name",
    [
        "a.svs.partial",
        "a.ndpi.part",
        "a.tif.crdownload",
        "a.svs_.gstmp",
        "a.svs.1f2e.partial",
        "a.svs.6Fa3bC21",
    ],
)
def test_an_unfinished_download_is_listed_and_refused(tmp_path, name):
    write_slide(tmp_path / "a.svs").rename(tmp_path / name)
    touch(tmp_path, "notes.txt.partial")
    assert found(tmp_path, tmp_path) == [name]
    with pytest.raises(tilecache.DamagedFileError, match="download"):
        tilecache.open(tmp_path / name)
    write_slide(tmp_path / "b.svs")
    with pytest.warns(UserWarning, match="1 of 2 slides"):
        assert list(PatchDataset.from_grid(tmp_path, 64, skip_bad=True).skipped) == [
            str(tmp_path / name)
        ]


def test_the_masks_of_slides_are_no_slides(tmp_path):
    slides = ["a.tiff", "b.svs", "c.ome.tif", "no_labels/a.tif", "normal_tissue.tif"]
    slides.append("site2/b_tissue.tif")
    touch(tmp_path, *slides, "a_mask.tiff", "b-Labels.tif", "c_tissue.tif", "masks/b.tif")
    assert found(tmp_path, tmp_path) == found(tmp_path / "*", tmp_path) == slides
    assert found(tmp_path / "masks", tmp_path) == ["masks/b.tif"]


@pytest.mark.parametrize("name", ["gone_mask.tiff", "a_x.tif", "masks/train/b.tif", "other/a.tif"])
def test_a_mask_that_only_its_pixels_give_away_enters_no_dataset(tmp_path, name):
    write_slide(tmp_path / "a.tiff")
    write_slide(tmp_path / "a_rescan.tiff")
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    write_pyramid(
        tmp_path / name, ellipse(900, 700)[..., None] * np.uint8([2, 0, 0]), codec=DEFLATE
    )
    with pytest.warns(UserWarning, match=f"{name}.*looks like a mask"):
        assert len(PatchDataset.from_grid(tmp_path, 64, skip_bad=True).slides) == 2


def test_an_mrxs_that_lacks_its_first_file_is_not_passed_over(tmp_path):
    write_mrxs(tmp_path / "m.mrxs", picture(268, 268), overlap=0)
    (tmp_path / "m.mrxs").unlink()
    assert len(tilecache.find_slides(tmp_path)) == 1
    with pytest.raises(tilecache.TileCacheError, match=r"m\.mrxs"):
        tilecache.open_many(tmp_path)


def test_dots_after_a_link_mean_what_they_do_to_the_system(tmp_path):
    real = write_slide(tmp_path / "store/a.svs")
    (tmp_path / "store/slides").mkdir()
    (tmp_path / "link").symlink_to("store/slides")
    assert os.path.samefile(tilecache.open(tmp_path / "link/../a.svs").path, real)


def test_what_is_missing_is_named(tmp_path):
    assert tilecache.find_slides(tmp_path) == []
    with pytest.raises(tilecache.NotFoundError, match="gone: no such file or folder"):
        tilecache.find_slides(tmp_path / "gone")
    with pytest.raises(tilecache.NotFoundError, match=r"no slide in .*\.svs"):
        tilecache.open_many([tmp_path])
    with pytest.raises(tilecache.InvalidArgumentError, match="no glob"):
        tilecache.find_slides(tmp_path / "[a")


def test_the_command_takes_folders_and_globs(cohort, tmp_path, daemon):
    done = command("info", cohort, "--json")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [line["path"] for line in lines] == tilecache.find_slides(cohort)
    assert done.returncode == 1 and [bool(line["error"]) for line in lines].count(True) == 1
    assert "2 files: 2 readable" in command("info", cohort / "normal/*.svs").stdout

    done = command("warm", cohort / "normal", "--socket", daemon.socket)
    assert done.returncode == 0 and "warmed 24 of 24 tiles" in done.stdout
    shutil.copy(cohort / "labels.csv", tmp_path)
    done = command("info", tmp_path, cohort / "normal")
    assert done.returncode == 1 and "no slide is there" in done.stderr and "a.svs" in done.stdout
