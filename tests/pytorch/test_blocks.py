"""Shuffling by blocks."""

import pickle

import numpy as np
import pytest
import torch
from support.daemon import Daemon
from support.pixels import crops, picture, same, write_pyramid, write_uniform_slide
from torch.utils.data import DataLoader

import tilecache
from tilecache.torch import PatchDataset, PatchLoader, SlideSampler


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blocks")
    return [write_uniform_slide(folder / f"{number}.svs", 48) for number in range(6)]


def numbered_grid(slides, **options):
    grid = PatchDataset.from_grid(slides, 224, **options)
    rows = np.column_stack([grid.slide_index, grid.locations])
    return PatchDataset(grid.slides, rows, 224, labels=np.arange(len(grid)), **options)


def blocks_of(dataset, order):
    cells = np.column_stack([dataset.slide_index, (dataset.locations + 112) // (8 * 240)])
    return np.unique(cells, axis=0, return_inverse=True)[1].ravel()[order]


def test_each_patch_comes_once_with_its_own_pixels(sample):
    dataset = PatchDataset.from_grid(sample.path, 64, channels_first=False)
    loader = PatchLoader(dataset, 50, shuffle="blocks", seed=3, window="4MiB")
    order = list(loader.sampler)
    assert sorted(order) == list(range(len(dataset))) != order
    same(torch.cat(list(loader)).numpy(), crops(sample.pixels, dataset.locations[order], (64, 64)))
    assert list(loader.sampler) != order


def test_the_order_follows_from_the_seed_and_the_window(paths, daemon):
    def order(cache=None, epoch=0, **options):
        options = {"seed": 1, "window": "40MiB", **options}
        loader = PatchLoader(numbered_grid(paths[:2], cache=cache), shuffle="blocks", **options)
        loader.set_epoch(epoch)
        return list(pickle.loads(pickle.dumps(loader)).sampler)

    assert order() == order(daemon.connect()) == order(window=40 << 20)
    assert order() not in (order(seed=2), order(epoch=1), order(window="80MiB"))
    loader = PatchLoader(numbered_grid(paths[:2]), shuffle="blocks")
    assert loader.window == tilecache.stats()["arena_bytes"] * 3 // 4
    assert order(window=None) == order(window=loader.window)


@pytest.mark.parametrize("kind", [PatchLoader, SlideSampler])
def test_with_1_gib_every_batch_draws_on_20_blocks(paths, kind):
    with tilecache.in_process("1GiB") as cache:
        dataset = numbered_grid(paths, cache=cache)
        made = kind(dataset, shuffle="blocks", seed=0)
        blocks = blocks_of(dataset, list(getattr(made, "sampler", made)))
    counts = [len(set(batch)) for batch in blocks[: len(blocks) // 64 * 64].reshape(-1, 64)]
    assert min(counts) >= 20 and np.mean(counts) > 35


@pytest.mark.parametrize(
    ("how", "scale"),
    [
        ("loader", {}),
        ("loader", {"mpp": 1.0}),
        ("loader", {"mpp": 1.0, "resample": "fast"}),
        ("sampler", {}),
        ("workers", {}),
    ],
    ids=str,
)
def test_a_chunk_is_decoded_about_once(paths, how, scale):
    with Daemon("192MiB") as daemon:
        cache = daemon.connect()
        dataset = numbered_grid(paths[: 6 if "resample" in scale else 2], cache=cache, **scale)
        # Fill the arena with an earlier job's tiles, which the shuffled blocks must evict.
        earlier = cache.open(paths[-1])
        for _ in range(3):
            cache.read_batch(earlier, dataset.locations[:700], 240)
        before = cache.stats()["chunks_decoded"]
        sampler = SlideSampler(dataset, shuffle="blocks")
        loader = {
            "loader": PatchLoader(dataset, shuffle="blocks", seed=0),
            "sampler": PatchLoader(dataset, sampler=sampler),
            "workers": DataLoader(dataset, 32, sampler=sampler, num_workers=2),
        }[how]
        seen = torch.cat([labels for _, labels in loader])
        assert sorted(seen.tolist()) == list(range(len(dataset)))
        assert cache.stats()["chunks_decoded"] - before <= 1.4 * 48**2 * len(dataset.slides)


def test_scattered_patches_do_not_ask_for_whole_chunks(paths):
    dense = SlideSampler(numbered_grid(paths[0]), shuffle="blocks")
    locations = np.random.default_rng(0).integers(11000, size=(200, 2))
    scattered = SlideSampler(PatchDataset(paths[0], locations, 224), shuffle="blocks")
    assert type(next(iter(dense))) is not int and type(next(iter(scattered))) is int
    assert sorted(scattered) == list(range(200))


@pytest.mark.parametrize("machines", [[0, 0, 0], [0, 1, 1]])
def test_a_samplers_ranks_get_whole_blocks(paths, machines):
    dataset = numbered_grid(paths)
    samplers = [
        SlideSampler(dataset, shuffle="blocks", rank=rank, machines=machines) for rank in range(3)
    ]
    orders = [list(sampler) for sampler in samplers]
    assert [len(order) for order in orders] == [len(sampler) for sampler in samplers]
    assert sorted(sum(orders, [])) == list(range(len(dataset)))
    shares = [set(blocks_of(dataset, order)) for order in orders]
    assert sum(map(len, shares)) <= len(set.union(*shares)) + 2
    assert samplers[2].window == tilecache.stats()["arena_bytes"] // 4 * 3 // machines.count(
        machines[2]
    )


def test_a_loaders_ranks_get_separate_blocks_whatever_their_seeds(paths, monkeypatch):
    dataset = numbered_grid(paths[:2])
    monkeypatch.setenv("WORLD_SIZE", "4")
    orders = []
    for rank in range(4):
        monkeypatch.setenv("RANK", str(rank))
        loader = PatchLoader(dataset, shuffle="blocks", seed=rank, shard=True)
        loader.set_epoch(rank)
        orders.append(list(loader.sampler))
        assert len(orders[-1]) == len(loader.sampler) == -(-len(dataset) // 4)
    assert set(sum(orders, [])) == set(range(len(dataset)))
    assert sum(len(set(blocks_of(dataset, order))) for order in orders) <= 2 * 36 + 4


def test_empty_datasets_outside_patches_and_bad_arguments(sample, tmp_path):
    class Twice(PatchDataset):
        def __len__(self):
            return 2 * super().__len__()

    empty = PatchDataset(sample.path, [], 8)
    assert (
        list(PatchLoader(empty, shuffle="blocks"))
        == list(SlideSampler(empty, shuffle="blocks"))
        == []
    )
    outside = PatchDataset(sample.path, [(-900, -900), (0, 0), (0, 0)], 8)
    assert sorted(PatchLoader(outside, shuffle="blocks", window=0).sampler) == [0, 1, 2]
    dataset = PatchDataset(write_pyramid(tmp_path / "a.svs", picture(99, 99)), [(0, 0)], 8)
    for kind in (PatchLoader, SlideSampler):
        for given, options, message in [
            (dataset, {"shuffle": "block"}, "'blocks'"),
            (dataset, {"shuffle": True, "window": "1GiB"}, "window is for"),
            (dataset, {"shuffle": "blocks", "window": "much"}, "much"),
            (Twice(sample.path, [(0, 0)], 8), {"shuffle": "blocks"}, "its own way"),
        ]:
            with pytest.raises(tilecache.InvalidArgumentError, match=message):
                kind(given, **options)
