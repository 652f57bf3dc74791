"""Context patches share their patch's centre, also after a transform."""

import random

import albumentations as A
import numpy as np
import pytest
import torch
from support.pixels import DEFLATE, write_pyramid
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import tilecache
from tilecache import InvalidArgumentError
from tilecache import transforms as T
from tilecache.torch import PatchDataset, PatchLoader, RandomPatches

PLACES = [(x, y) for x in (380, 431, 517) for y in range(390, 560, 23)]


@pytest.fixture(scope="module")
def ramp(tmp_path_factory):
    """A slide whose red is x / 4 and whose green is y / 4, so a pixel tells where it is from."""
    y, x = np.mgrid[:1024, :1024] // 4
    pixels = np.stack([x, y, 0 * x], -1).astype("u1")
    path = tmp_path_factory.mktemp("ramp") / "ramp.tif"
    return tilecache.open(write_pyramid(path, pixels, codec=DEFLATE, mpp=0.25))


def centres(patches):
    """The level-0 (x, y) at the centre of each patch."""
    height, width = patches.shape[-2:]
    middle = patches[:, :2, height // 2 - 4 : (height + 9) // 2, width // 2 - 4 : (width + 9) // 2]
    return 4 * middle.float().mean((2, 3)) + 2


def directions(patches):
    """The signs of the changes in red and green, across and down each patch."""
    corner, ends = patches[:, :2, 0, 0].int(), (patches[:, :2, 0, -1], patches[:, :2, -1, 0])
    return torch.stack([(end.int() - corner).sign() for end in ends], 1)


@pytest.mark.parametrize(
    "scale", [{"mpp": 0.5}, {"level": 0}, {"mpp": 0.98, "mpp_tolerance": 0.05}]
)
def test_context_has_the_same_size_and_centre(ramp, scale):
    plain = PatchDataset(ramp, PLACES, (48, 32), **scale)
    dataset = PatchDataset(ramp, PLACES, (48, 32), context_mpp=[2.0, 3.0], **scale)
    [patches] = PatchLoader(dataset)
    assert all(map(torch.equal, patches, next(iter(DataLoader(dataset, 64)))))
    assert torch.equal(patches[0], next(iter(PatchLoader(plain))))
    middles = dataset.locations + dataset.extents / 2
    for mpp, found in zip([2.0, 3.0], patches[1:], strict=True):
        corners = np.rint(middles - np.array([24, 16]) * mpp / 0.25)
        expected = tilecache.read_batch(ramp, corners, (48, 32), mpp=mpp, channels_first=True)
        np.testing.assert_array_equal(found, expected)
        assert (centres(found) - centres(patches[0])).abs().max() <= 4


def test_extents_are_the_true_sizes(ramp):
    places = [(0, 0)] * 2
    assert PatchDataset(ramp, places, (8, 5), [0, 1]).extents.tolist() == [[8, 5], [32, 20]]
    by_mpp = PatchDataset(ramp, places, 10, mpp=[0.33, 0.98], mpp_tolerance=0.05)
    np.testing.assert_allclose(by_mpp.extents, [[13.2, 13.2], [40, 40]])
    assert by_mpp.subset([]).extents.shape == (0, 2) and not by_mpp.extents.flags.writeable
    grid = PatchDataset.from_grid(ramp, 256, mpp=[0.5, 1.0])
    assert grid.extents[:, 0].tolist() == [512] * 4 + [1024]


@pytest.mark.parametrize(
    "crop",
    [
        T.RandomCrop(24),
        T.RandomResizedCrop(32, (0.2, 0.6)),
        T.Compose([T.Resize(96), T.RandomCrop(40)]),
    ],
    ids=repr,
)
def test_native_steps_turn_all_alike_and_keep_the_centre(ramp, crop):
    steps = T.Compose([T.RandomRotate90(), crop, T.RandomHorizontalFlip()])
    mask = (np.arange(1024) // 4).astype("u1") * np.ones((1024, 1), "u1")
    dataset = PatchDataset(ramp, PLACES, 64, mpp=0.5, context_mpp=2.0, masks=mask, transform=steps)
    for loader in PatchLoader(dataset), DataLoader(dataset, 64):
        [((patches, context), masks)] = loader
        assert torch.equal(directions(patches), directions(context))
        assert len(directions(patches).unique(dim=0)) > 3
        assert (centres(patches) - centres(context)).abs().max() <= 5
        assert (centres(patches) - torch.tensor(PLACES) - 64).abs().max() > 15
        assert (masks[:, 0].int() - patches[:, 0]).abs().max() <= 1


def flip_at_random(patch):
    return patch.flip([-1][: random.random() < 0.5] + [-2][: np.random.rand() < 0.5])


@pytest.mark.parametrize(
    "transform",
    [
        v2.Compose([v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()]),
        A.Compose([A.HorizontalFlip(), A.RandomRotate90()]),
        T.Compose([T.RandomHorizontalFlip(), v2.Identity(), T.RandomRotate90()]),
        flip_at_random,
    ],
    ids=["torchvision", "albumentations", "mixed", "function"],
)
@pytest.mark.parametrize("workers", [0, 1])
def test_python_steps_turn_all_alike(ramp, transform, workers):
    masks = None if transform is flip_at_random else np.ones((4, 4), "u1")
    dataset = PatchDataset(ramp, PLACES, 32, context_mpp=[1, 2], transform=transform, masks=masks)
    [batch] = PatchLoader(dataset, num_workers=workers)
    first, *others = map(directions, batch if masks is None else batch[0])
    assert len(first.unique(dim=0)) > 2 and all(torch.equal(first, it) for it in others)


def test_random_patches_with_context_resume(ramp):
    dataset = RandomPatches(ramp, 16, mpp=0.5, context_mpp=8.0, transform=T.RandomRotate90())
    loader = PatchLoader(dataset, 8, shuffle="blocks")
    batches = iter(loader)
    next(batches)
    resumed = PatchLoader(dataset, 8, shuffle="blocks")
    resumed.load_state_dict(loader.state_dict())
    assert all(map(torch.equal, next(batches), next(iter(resumed))))


def test_bad_context(ramp, cohort):
    for options, words in [
        ({"context_mpp": []}, "list of mpp"),
        ({"context_mpp": "wide"}, "must be a number"),
        ({"context_mpp": [2, -1]}, "positive"),
        ({"context_mpp": 0.5, "mpp": 0.5}, "above 0.5"),
        ({"context_mpp": 0.5, "level": 1}, "above 1"),
        ({"context_mpp": 2, "transform": T.Views([T.RandomCrop(8)])}, "pass one"),
    ]:
        with pytest.raises(InvalidArgumentError, match=words):
            PatchDataset.from_grid(ramp, 64, **options)
    with pytest.raises(InvalidArgumentError, match="no mpp"):
        PatchDataset(cohort / "tumour/e.tif", [(0, 0)], 8, context_mpp=2)
    with pytest.warns(UserWarning, match="RandomCrop runs in Python"):
        PatchDataset(ramp, PLACES, 8, context_mpp=2, transform=v2.Compose([v2.RandomCrop(4)]))
    dataset = PatchDataset(ramp, PLACES, 8, context_mpp=2, transform=flip_at_random)
    with pytest.raises(InvalidArgumentError, match="pass num_workers"):
        PatchLoader(dataset, transform_threads=2)
    with pytest.raises(InvalidArgumentError, match="context_mpp"):
        PatchLoader(dataset + PatchDataset(ramp, PLACES, 8))
