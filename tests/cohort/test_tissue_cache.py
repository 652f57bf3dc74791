"""Detected tissue is cached on disk."""

import fcntl
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.cohort import ellipse, stained, write_slide
from support.daemon import Daemon
from support.pixels import chunk_span, overwrite, same, write_pyramid

import tilecache
from tilecache.torch import PatchDataset


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILECACHE_TISSUE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def slide(tmp_path, daemon):
    return daemon.connect().open(write_slide(tmp_path / "a.svs"))


def entries(folder):
    return sorted(path for path in folder.rglob("*") if not path.is_dir())


def find(slide, **options):
    """The tissue, and whether any pixel was read to find it."""
    before = slide.cache.stats()["patches"]
    return slide.tissue_mask(**options), slide.cache.stats()["patches"] > before


def test_a_later_run_with_another_daemon_decodes_nothing(cohort):
    runs = []
    for _ in range(2):
        with Daemon() as daemon:
            cache = daemon.connect()
            dataset = PatchDataset.from_grid(cohort / "normal", 64, tissue="otsu", cache=cache)
            runs.append((dataset.locations, cache.stats()["chunks_decoded"]))
    same(runs[0][0], runs[1][0])
    assert runs[0][1] > 0 == runs[1][1]


def test_a_url_is_cached_for_any_credentials(web, monkeypatch):
    was_read = []
    for proxy in "ab":
        monkeypatch.setenv("FTP_PROXY", proxy)
        with Daemon() as daemon:
            was_read.append(find(daemon.connect().open(f"{web.url}/a.svs"))[1])
    assert was_read == [True, False]


def test_each_setting_has_an_entry_of_its_own(slide, folder):
    settings = [
        {},
        {"size": 99},
        {"keep_ink": True},
        {"min_area": 9},
        {"max_hole": 9},
        {"threshold": 9},
    ]
    first = [find(slide, **options) for options in settings]
    for options, (expected, was_read) in zip(settings, first, strict=True):
        found, is_read = find(slide, **options)
        assert was_read and not is_read and np.array_equal(found, expected)
    assert find(slide.cache.open(slide.path, mpp=9))[1] and len(entries(folder)) == 7
    assert {path.stat().st_mode & 0o777 for path in entries(folder)} == {0o600}


def test_new_pixels_are_noticed_even_with_the_same_size_header_and_time(tmp_path):
    def write(middle):
        pixels = stained(ellipse(900, 700, (middle, 0.7), (0.15, 0.2)), noise=0)
        return write_pyramid(tmp_path / f"{middle}.svs", pixels, steps=(1,), codec={}).read_bytes()

    left, right, path = write(0.25), write(0.75), tmp_path / "a.svs"
    assert len(left) == len(right) and left[:4096] == right[:4096]
    path.write_bytes(left)
    before = (slide := tilecache.open(path)).tissue_mask()
    times = path.stat().st_atime_ns, path.stat().st_mtime_ns
    overwrite(path, 0, right)
    os.utime(path, ns=times)
    assert before[490, 225] and not before[490, 675]
    for after in slide.tissue_mask(), tilecache.open(path).tissue_mask():
        assert after[490, 675] and not after[490, 225]


def test_a_damaged_entry_is_replaced(slide, folder):
    expected, _ = find(slide)
    [entry] = entries(folder)
    good = entry.read_bytes()
    find(slide, size=50)
    [other] = set(entries(folder)) - {entry}
    flipped = [
        good[:at] + bytes([good[at] ^ 4]) + good[at + 1 :] for at in (40, len(good) // 2, -6)
    ]
    for damaged in b"", good[:-1], good[:99], bytes(2 * len(good)), other.read_bytes(), *flipped:
        entry.write_bytes(damaged)
        found, was_read = find(slide)
        assert was_read and np.array_equal(found, expected) and entry.read_bytes() == good


def test_a_cache_that_cannot_be_used_costs_only_time(slide, folder, tmp_path, monkeypatch):
    expected, _ = find(slide)
    [entry] = entries(folder)
    (victim := tmp_path / "victim").write_text("kept")
    for obstruct in os.mkfifo, lambda path: path.symlink_to(victim), os.mkdir:
        entry.unlink()
        obstruct(entry)
        same(find(slide)[0], expected)
    monkeypatch.setenv("TILECACHE_TISSUE", str(victim))
    same(find(slide)[0], expected)
    assert victim.read_text() == "kept"


def test_the_cache_stays_within_its_size(tmp_path, folder, monkeypatch):
    slide = tilecache.open(write_slide(tmp_path / "a.svs", (48, 48)))
    monkeypatch.setenv("TILECACHE_TISSUE_SIZE", "0")
    slide.tissue_mask()
    assert not folder.exists()
    monkeypatch.setenv("TILECACHE_TISSUE_SIZE", "4MiB")
    for area in range(2000):
        slide.tissue_mask(min_area=area)
    assert 800 < len(entries(folder)) <= (4 << 20) // 4096
    monkeypatch.setenv("TILECACHE_TISSUE_SIZE", "much")
    with pytest.raises(tilecache.InvalidArgumentError, match="TILECACHE_TISSUE_SIZE.*much"):
        slide.tissue_mask()


def test_the_default_folder_is_in_the_users_cache(slide, tmp_path, monkeypatch):
    monkeypatch.delenv("TILECACHE_TISSUE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    slide.tissue_mask()
    assert len(entries(tmp_path / "home/tilecache/tissue-1")) == 1


def test_damaged_slides_and_users_functions_are_not_cached(tmp_path, slide, folder):
    damaged = write_slide(tmp_path / "b.svs", steps=(1,))
    overwrite(damaged, chunk_span(damaged, 5)[0], bytes(9))
    for side in (0, 1):
        with pytest.warns(UserWarning, match="counts as glass"):
            tilecache.open(damaged).tissue_mask()
        half = np.array([[1 - side, side]])
        dataset = PatchDataset.from_grid(slide, 450, tissue=lambda _, half=half: half)
        assert dataset.locations.tolist() == [[450 * side, 0]]
    assert entries(folder) == []


def test_callers_at_the_same_time_detect_once(slide):
    with ThreadPoolExecutor(8) as pool:
        masks = list(pool.map(lambda _: slide.tissue_mask(), range(8)))
    assert slide.cache.stats()["patches"] == 1 and all(np.array_equal(m, masks[0]) for m in masks)


def test_a_writer_that_dies_lets_the_next_one_go_on(slide, folder):
    expected, _ = find(slide)
    writer = entries(folder)[0].open("wb")
    fcntl.flock(writer, fcntl.LOCK_EX)
    threading.Timer(0.2, writer.close).start()
    same(find(slide)[0], expected)
    assert writer.closed and not find(slide)[1]
