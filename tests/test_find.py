"""Folders and globs stand for their slides."""

import json
import os
import shutil

import pytest
from support.daemon import command
from support.dicom import write_dicom
from support.pixels import picture
from support.vendors import write_mrxs

import tilecache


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
    assert [slide.dimensions for slide in tilecache.open_many(tmp_path)] == [(268, 268)] * 4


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
