"""`PatchLoader(bag=k)` gives one bag of fresh patches for each slide."""

import pickle

import numpy as np
import pytest
import torch

import tilecache
from tilecache import InvalidArgumentError
from tilecache import transforms as T
from tilecache.torch import PatchDataset, PatchLoader, RandomPatches

COUNTS = [40, 3, 0, 25, 8, 30]


@pytest.fixture(scope="module")
def paths(sample, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bags")
    for number in range(len(COUNTS)):
        (folder / f"{number}.svs").symlink_to(sample.path)
    return tilecache.find_slides(folder)


def dataset_of(paths, **options):
    """The label of each slide is ten times its number, and its rows are not consecutive."""
    rows = np.array(
        [(at, 16 * n, 100 * at) for at, count in enumerate(COUNTS) for n in range(count)]
    )
    options = {"slide_labels": 10 * np.arange(6), "with_locations": True} | options
    return PatchDataset(paths, np.random.default_rng(0).permutation(rows), (16, 12), **options)


def epoch(loader):
    return [torch.cat(column) for column in zip(*loader, strict=True)]


@pytest.mark.parametrize("shuffle", [False, True])
def test_an_epoch_has_one_fresh_bag_for_each_slide(paths, sample, shuffle):
    loader = PatchLoader(dataset_of(paths), 2, bag=8, shuffle=shuffle, seed=0)
    assert len(loader) == 3 and [len(labels) for _, labels, _ in loader] == [2, 2, 1]
    patches, labels, places = epoch(loader)
    assert patches.shape == (5, 8, 3, 12, 16) and places.shape == (5, 8, 3)
    assert (sorted(labels.tolist()) == labels.tolist()) != shuffle
    assert sorted(labels.tolist()) == [0, 10, 30, 40, 50]
    for bag, label, own in zip(patches, labels, places, strict=True):
        assert (10 * own[:, 0] == label).all()
        repeats = own.unique(dim=0, return_counts=True)[1].tolist()
        assert sorted(repeats) == ([2, 3, 3] if label == 10 else [1] * 8)
        for patch, (_, x, y) in zip(bag, own, strict=True):
            np.testing.assert_array_equal(
                patch.permute(1, 2, 0), sample.pixels[y : y + 12, x : x + 16]
            )
    seen = torch.cat([epoch(loader)[2].flatten(0, 1) for _ in range(40)])
    assert len(seen.unique(dim=0)) == sum(COUNTS)
    assert len(PatchLoader(loader.dataset, 2, bag=8, drop_last=True)) == 2


@pytest.mark.parametrize(("shuffle", "lengths"), [(True, [3, 3]), (False, [3, 2])])
def test_ranks_get_whole_bags(paths, monkeypatch, shuffle, lengths):
    monkeypatch.setenv("WORLD_SIZE", "2")
    seen = []
    for rank, length in enumerate(lengths):
        monkeypatch.setenv("RANK", str(rank))
        loader = PatchLoader(dataset_of(paths), 1, bag=7, shuffle=shuffle, shard=True, seed=rank)
        _, labels, places = epoch(loader)
        assert len(loader) == len(labels) == length and (labels == 10 * places[..., 0].T).all()
        seen += labels.tolist()
    assert set(seen) == {0, 10, 30, 40, 50}


@pytest.mark.parametrize("kind", ["table", "random"])
def test_bags_resume_with_their_augmentation(paths, kind):
    options = {"transform": T.Compose([T.RandomCrop(9), T.HEDJitter(0.1)]), "with_locations": True}
    dataset = (
        dataset_of(paths, **options) if kind == "table" else RandomPatches(paths, 16, **options)
    )
    loader = PatchLoader(dataset, 2, bag=5, shuffle=True)
    batches = iter(loader)
    next(batches)
    state, rest, following = loader.state_dict(), epoch(batches), epoch(loader)
    resumed = pickle.loads(pickle.dumps(PatchLoader(dataset, 3, bag=5, shuffle=True)))
    resumed.load_state_dict(state)
    assert all(map(torch.equal, epoch(resumed) + epoch(resumed), rest + following))
    assert len(following[0]) == len(loader.dataset.slides) - (kind == "table")
    assert (following[-1][..., 0].diff() == 0).all()
    with pytest.raises(InvalidArgumentError, match="bag=5"):
        PatchLoader(dataset, 2, bag=4, shuffle=True).load_state_dict(state)


def test_every_part_of_an_item_gets_the_axis_of_bags(paths):
    options = {"masks": [np.ones((4, 5), "u1")] * 6, "on_error": "fill", "context_mpp": 2.0}
    dataset = dataset_of(paths, slide_labels=np.eye(6), **options)
    patches, masks, labels, errors, places = next(iter(PatchLoader(dataset, 2, bag=3)))
    assert [part.shape for part in patches] == [(2, 3, 3, 12, 16)] * 2
    assert masks.shape == (2, 3, 1, 12, 16) and labels.tolist() == np.eye(6)[:2].tolist()
    assert errors == [("",) * 3] * 2 and places.shape == (2, 3, 3)
    images = next(iter(PatchLoader(dataset_of(paths, output="pil"), 2, bag=3)))[0]
    assert [[image.size for image in bag] for bag in images] == [[(16, 12)] * 3] * 2


def test_workers_and_collate_fn_see_the_same_bags(paths):
    dataset = dataset_of(paths, transform=torch.clone)
    expected = epoch(PatchLoader(dataset, 2, bag=4, seed=0))
    collate = torch.utils.data.default_collate
    for options in {"num_workers": 1}, {"transform_threads": 2}, {"collate_fn": collate}:
        found = epoch(PatchLoader(dataset, 2, bag=4, seed=0, **options))
        assert all(map(torch.equal, found, expected))


def test_a_slide_in_both_parts_of_a_sum_has_one_bag(paths):
    assert len(PatchLoader(dataset_of(paths) + dataset_of(paths), 1, bag=2)) == 5


def test_bad_bags(paths):
    dataset = dataset_of(paths)
    for options, words in [
        ({"bag": 0}, "number of patches"),
        ({"bag": True}, "number of patches"),
        ({"bag": 2.5}, "whole numbers"),
        ({"bag": 2, "shuffle": "blocks"}, "shuffle=True or False"),
        ({"bag": 2, "sampler": [0]}, "no sampler"),
    ]:
        with pytest.raises(InvalidArgumentError, match=words):
            PatchLoader(dataset, **options)
    with pytest.raises(InvalidArgumentError, match="leave out bag"):
        PatchLoader(dataset, bag=2).by_slide()
    with pytest.raises(InvalidArgumentError, match="cannot be weighted"):
        PatchLoader(RandomPatches(paths, 8, weights=range(6)), bag=2)
    dataset.labels = np.arange(len(dataset))
    with pytest.raises(InvalidArgumentError, match="pass slide_labels"):
        PatchLoader(dataset, bag=2)
