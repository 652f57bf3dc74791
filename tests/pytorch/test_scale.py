"""Large cohorts: the patch table in its compact form, and orders that start anywhere."""

import itertools
import pickle
import shutil
import time
import tracemalloc

import numpy as np
import pytest
import torch
from support.cohort import ellipse
from support.daemon import wait_until
from support.pixels import DEFLATE, picture, same, write_pyramid, write_uniform_slide

import tilecache
from tilecache.torch import PatchDataset, PatchLoader, RandomPatches, SlideSampler

ORDERS = {
    "in order": lambda data: {},
    "shuffle": lambda data: {"shuffle": True},
    "blocks": lambda data: {"shuffle": "blocks"},
    "sampler": lambda data: {"sampler": SlideSampler(data, rank=1, machines=[0, 1, 1])},
    "sampler's blocks": lambda data: {
        "sampler": SlideSampler(data, shuffle="blocks", rank=1, machines=[0, 1, 1])
    },
}


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scale")
    return tilecache.open_many([write_uniform_slide(folder / f"{n}.svs", 48) for n in range(6)])


def take(batches, count):
    return [batch[-1].tolist() for batch in itertools.islice(batches, count)]


def speckled(slide):
    return ellipse(200, 200) & (np.random.default_rng(len(slide.path)).random((200, 200)) < 0.8)


def listed(grid, **options):
    rows = np.column_stack([grid.slide_index, grid.locations])
    return PatchDataset(grid.slides, rows, grid.size, mpp=grid.patch_mpp, **options)


def test_a_grid_has_the_patches_of_its_list_through_sums_splits_and_pickles(slides):
    options = {"tissue": speckled, "stride": (50, 70), "edges": True}
    grid = PatchDataset.from_grid(slides, 8, mpp=[1.0, 2.0], slide_labels=list("ababab"), **options)
    parts = [tilecache.grid(slide, 8, mpp=mpp, **options) for slide in slides for mpp in (1, 2)]
    counts = list(map(len, parts))
    columns = (
        np.concatenate(parts),
        np.repeat(np.arange(12) // 2, counts),
        np.repeat([1.0, 2] * 6, counts),
    )

    def check(dataset, rows):
        dataset = pickle.loads(pickle.dumps(dataset))
        same(dataset.locations, columns[0][rows])
        same(dataset.patch_mpp, columns[2][rows])
        same(dataset.labels, columns[1][rows] % 2)
        paths = np.array([slide.path for slide in dataset.slides])
        assert paths[dataset.slide_index].tolist() == [slides[n].path for n in columns[1][rows]]

    check(grid, slice(None))
    picked = np.random.default_rng(0).integers(-len(grid), len(grid), 500)
    check(grid.subset(picked), picked)
    train, val = grid.split(0.3)
    is_val = np.isin(columns[1], [[s.path for s in slides].index(one.path) for one in val.slides])
    check(val + train, np.argsort(~is_val, kind="stable"))
    check(val + grid.subset(picked), [*np.flatnonzero(is_val), *picked])
    assert len(pickle.dumps(val + train)) < len(grid) * 4


def test_the_table_cannot_be_changed_in_place(slides):
    grid = PatchDataset.from_grid(slides, 2000, slide_labels=range(6))
    for dataset in grid, grid.subset([3, 1]), pickle.loads(pickle.dumps(grid.subset([3, 1]))):
        for column in dataset.locations, dataset.slide_index, dataset.labels:
            with pytest.raises(ValueError, match="read-only"):
                column[0] = 1
    other = grid.with_transform(None)
    other.labels = grid.labels + 1
    assert (grid[0][1], other[0][1]) == (0, 1)
    with pytest.raises(ValueError, match="but 2 labels"):
        other.labels = [1, 2]


@pytest.mark.parametrize("order", ORDERS)
def test_no_order_lists_the_patches_of_a_huge_grid(slides, order):
    def make():
        return PatchLoader(data, 16, seed=0, **ORDERS[order](data))

    tracemalloc.start()
    try:
        data = PatchDataset.from_grid(
            slides, 8, stride=1, slide_labels=range(6), with_locations=True
        )
        data = sum(data.split(0.5), start=data)
        assert len(data) > 10**9 and "1,590,590,028 patches" in repr(data)
        take(loader := make(), 1)
        (late := make()).load_state_dict(loader.state_dict() | {"patches": 300_000_000})
        take(batches := iter(late), 1)
        (later := make()).load_state_dict(late.state_dict())
        assert take(later, 2) == take(batches, 2)
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("form", ["grids", "list"])
def test_a_block_shuffle_of_several_rounds_has_each_patch_once(slides, monkeypatch, form):
    data = PatchDataset.from_grid(slides, 12, mpp=0.5, tissue=speckled, stride=13)
    data = data if form == "grids" else listed(data)
    monkeypatch.setenv("WORLD_SIZE", "2")
    orders = []
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank))
        loader = PatchLoader(data, shuffle="blocks", seed=rank, shard=True)
        orders.append(np.fromiter(loader.sampler, int))
    assert len(orders[0]) == len(orders[1]) == -(-len(data) // 2) > 2**19
    assert np.bincount(np.concatenate(orders), minlength=len(data)).min() == 1
    # A round's last batch is completed from the next round, after resuming too.
    start = len(orders[1]) // 2 - 30
    loader.load_state_dict(loader.state_dict() | {"patches": start})
    loader.dataset = data.with_transform(None)
    loader.dataset.labels = np.arange(len(data))
    assert sum(take(loader, 2), []) == orders[1][start : start + 128].tolist()


@pytest.mark.parametrize(("stride", "copies"), [(1100, 900), ((30_000, 1100), 6000)])
def test_blocks_that_are_grouped_keep_each_patch_once(tmp_path, stride, copies):
    # The grids have over a million blocks, so a group is part of a row of blocks, or a whole row.
    slide = tilecache.open(write_uniform_slide(tmp_path / "a.svs", 400))
    tissue = np.random.default_rng(0).random((50, 50)) < 0.03
    data = PatchDataset.from_grid([slide] * copies, 8, stride=stride, tissue=lambda _: tissue)
    order = np.fromiter(PatchLoader(data, shuffle="blocks").sampler, int)
    same(np.sort(order), np.arange(len(data)))
    assert len(set(order[:100] * copies // len(data))) > 80


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("count", [0, 1, 7, 8, 9, 5000])
def test_eight_shares_cover_the_patches(slides, monkeypatch, count, shuffle):
    data = PatchDataset(slides[0], [(0, 0)] * count, 1, labels=range(count))
    monkeypatch.setenv("WORLD_SIZE", "8")
    shares = []
    for rank in range(8):
        monkeypatch.setenv("RANK", str(rank))
        loader = PatchLoader(data, 99, shuffle=shuffle, shard=True, seed=rank)
        shares.append(sum(batches := take(loader, None), []))
        assert len(batches) == len(loader)
    assert set(sum(shares, [])) == set(range(count))
    assert list(map(len, shares)) == [-(-(count - rank * (not shuffle)) // 8) for rank in range(8)]


def test_prefetching_goes_on_past_a_million_samples(slides, daemon):
    cache = daemon.connect()
    corners = np.zeros((270 * 4096, 2), int)
    batches = cache.batches(cache.open(slides[0].path), corners, 1, batch_size=4096)
    assert sum(map(len, itertools.islice(batches, 262))) > 2**20
    wait_until(lambda: cache.stats()["patches"] >= 265 * 4096)
    # Only a prefetch holds its tile for this long.
    time.sleep(0.6)
    assert cache.stats()["slots_held"] > 0 and len(list(batches)) == 8


def test_a_list_that_is_too_large_is_refused(slides):
    with pytest.raises(tilecache.InvalidArgumentError, match="132549169 locations is too large"):
        tilecache.grid(slides[0], 8, stride=1)


def test_random_patches_keep_their_tissue_compressed(slides):
    tissue = ellipse(1024, 1024)
    assert len(pickle.dumps(RandomPatches(slides, 224, tissue=lambda _: tissue))) < 6 * 12_000


def test_a_state_starts_again_if_the_tiles_have_changed_its_order(tmp_path):
    def make(folder, tile):
        (tmp_path / folder).mkdir()
        path = write_uniform_slide(tmp_path / folder / "a.svs", 3840 // tile, tile)
        return PatchLoader(PatchDataset.from_grid(path, 320), 12, shuffle="blocks", window="9MiB")

    next(iter(loader := make("old", 240)))
    with pytest.warns(UserWarning, match="another order.*epoch 0 starts again"):
        (other := make("new", 160)).load_state_dict(loader.state_dict())
    assert len(list(other)) == 12


def test_batches_have_the_layout_of_their_own_slides(sample, tmp_path):
    grey = write_pyramid(tmp_path / "a.tif", picture(99, 99, 1, "uint16"), codec=DEFLATE)
    with pytest.warns(UserWarning, match="mixes them"):
        data = PatchDataset([shutil.copy(sample.path, tmp_path), grey], [(0, 0), (9, 9)], 8)
    expected = torch.from_numpy(picture(99, 99, 1, "uint16")[9:17, 9:17]).permute(2, 0, 1)
    assert torch.equal(data[1], expected) and torch.equal([*PatchLoader(data, 1)][1][0], expected)
    with pytest.raises(ValueError, match="first image"):
        list(PatchLoader(data, 2))
