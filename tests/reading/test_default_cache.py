"""`in_process(as_default=True)`, with which users test unchanged code."""

import os

import numpy as np
import pytest
from support.daemon import output_of, python
from support.pixels import same
from torch.utils.data import DataLoader

import tilecache
import tilecache.openslide
from tilecache.torch import PatchDataset


def test_it_serves_every_way_of_opening_until_it_is_closed(sample, tmp_path):
    np.save(tmp_path / "a.npy", np.ones((4, 4, 4), "u1"))
    usual = tilecache.stats()
    with tilecache.in_process(as_default=True) as cache:
        slide = tilecache.open(sample.path)
        same(slide.read_region((0, 0), 0, 9), sample.pixels[:9, :9])
        tilecache.openslide.OpenSlide(sample.path).read_region((0, 0), 0, (9, 9))
        tilecache.open_volume(tmp_path / "a.npy").read((0, 0, 0), 2)
        assert len(list(DataLoader(PatchDataset.from_grid(sample.path, 800), num_workers=1))) == 4
        code = "import sys, tilecache; tilecache.open(sys.argv[1]).read_region((0, 0), 0, 9)"
        output_of(python(code, sample.path))
        assert slide.cache is cache and tilecache.stats()["pid"] == os.getpid()
        assert cache.stats()["patches"] == 8
    assert all(tilecache.stats()[name] == usual[name] for name in ("pid", "patches"))
    with pytest.raises(tilecache.TileCacheError):
        slide.read_region((0, 0), 0, 9)


@pytest.mark.parametrize("order", [1, -1])
def test_the_latest_open_one_is_the_default(sample, monkeypatch, order):
    monkeypatch.delenv("TILECACHE_SOCKET")
    first, last = [tilecache.in_process(as_default=True) for _ in range(2)][::order]
    first.close()
    assert tilecache.open(sample.path).cache is last
    last.close()
    assert "TILECACHE_SOCKET" not in os.environ


def test_a_child_that_outlives_it_starts_no_daemon_in_its_place():
    code = """
import tilecache
input()
try:
    tilecache.stats()
except tilecache.DaemonError as error:
    print(error)
"""
    with tilecache.in_process(as_default=True):
        child = python(code)
    print(file=child.stdin, flush=True)
    assert "no daemon is running" in output_of(child)
