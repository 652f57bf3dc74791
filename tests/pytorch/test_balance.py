"""Class weights, slide weights, and the shares of labels in patches."""

import itertools
import pickle

import numpy as np
import pytest
import torch
from support.cohort import box, feature, write_geojson, write_slide
from support.pixels import DEFLATE, write_pyramid, write_uniform_slide
from torch.utils.data import DataLoader

import tilecache
from tilecache import InvalidArgumentError
from tilecache import transforms as T
from tilecache.torch import PatchDataset, PatchLoader, RandomPatches

CLASSES = {"Tumor": 1, "Stroma": 2}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """In a.svs, Tumor is 1% of the slide. b.svs has only Stroma, and c.svs has no shapes."""
    folder = tmp_path_factory.mktemp("balance")
    for name in "abc":
        write_slide(folder / f"slides/{name}.svs", (1000, 800))
    stroma = feature([box(500, 300, 700, 500)], "Stroma")
    write_geojson(folder / "drawn/a.geojson", feature([box(300, 300, 400, 380)], "Tumor"), stroma)
    write_geojson(folder / "drawn/b.geojson", feature([box(200, 200, 800, 400)], "Stroma"))
    write_geojson(folder / "drawn/c.geojson")
    return folder


def balanced(folder, class_weights, **options):
    options = {"masks": folder / "drawn", "mask_classes": CLASSES, "with_locations": True} | options
    return RandomPatches(folder / "slides", 32, class_weights=class_weights, **options)


def take(loader, batches=10):
    return [torch.cat(column) for column in zip(*itertools.islice(loader, batches), strict=True)]


@pytest.mark.parametrize("shuffle", [False, "blocks"])
def test_a_rare_class_is_half_of_the_patches(folder, shuffle):
    dataset = balanced(folder, {0: 1, "Tumor": 1}, mpp=[0.5, 1.0])
    _, masks, places = take(PatchLoader(dataset, 400, shuffle=shuffle))
    centres = masks[:, 0, 16, 16]
    assert set(centres.tolist()) == {0, 1} and abs(centres.float().mean() - 0.5) < 0.05
    assert set(places[centres == 1, 0].tolist()) == {0}
    assert set(places[centres == 0, 0].tolist()) == {0, 1, 2}
    assert len(places[centres == 1].unique(dim=0)) > 0.8 * centres.sum()


def test_centres_are_exact_where_the_coarse_map_is_not(tmp_path):
    slide = tilecache.open(write_slide(tmp_path / "a.svs", (6000, 300)))
    labels = np.zeros((300, 6000, 1), np.uint16)
    labels[:, ::97], labels[100:103, 50:5000] = 300, 7
    write_pyramid(tmp_path / "mask.tif", labels, steps=(1,), codec=DEFLATE)
    weights = {7: 1, 300: 3}
    dataset = RandomPatches(slide, (16, 21), masks=tmp_path / "mask.tif", class_weights=weights)
    centres = take(DataLoader(dataset, 100))[1][:, 0, 10, 8].int()
    assert centres.all() and abs((centres == 300).float().mean() - 0.75) < 0.05


@pytest.mark.parametrize("kind", ["annotations", "array"])
def test_objects_smaller_than_a_pixel_of_the_map_are_all_drawn(tmp_path, kind):
    slide = tilecache.open(write_uniform_slide(tmp_path / "a.svs", 100))
    corners = np.random.default_rng(0).permutation(np.arange(100, 23900, 476))[:40].reshape(-1, 2)
    masks = write_geojson(
        tmp_path / "a.json", *(feature([box(x, y, x + 4, y + 4)]) for x, y in corners.tolist())
    )
    if kind == "array":
        masks = np.zeros((6000, 6000), "u1")
        masks[corners[:, 1] // 4, corners[:, 0] // 4] = 1
    dataset = RandomPatches(slide, 8, masks=masks, class_weights={1: 1}, with_locations=True)
    _, masks, places = take(PatchLoader(dataset, 300), 1)
    assert masks[:, 0, 4, 4].all() and len((places[:, 1:] // 476).unique(dim=0)) == 20


def test_background_centres_stay_in_tissue(folder):
    dataset = balanced(folder, {0: 1}, tissue="otsu", min_tissue=1)
    patches, masks, _ = take(PatchLoader(dataset, 50))
    assert not masks[:, 0, 16, 16].any() and patches[:, 1].float().mean((1, 2)).max() < 135


def test_area_weights_follow_the_area_of_the_class(folder):
    with pytest.warns(UserWarning, match="c.svs.*no patch has its centre"):
        dataset = balanced(folder, {"Stroma": 1}, weights="area")
    assert abs(take(PatchLoader(dataset, 200))[2][:, 0].float().mean() - 0.75) < 0.04


def test_balanced_patches_resume_pickle_and_differ_between_ranks(folder, monkeypatch):
    dataset = balanced(folder, {0: 1, 1: 1, 2: 1}, transform=T.RandomRotate90())
    loader = PatchLoader(dataset, 300, seed=1)
    batches = iter(loader)
    first, state, rest = take(batches, 2), loader.state_dict(), take(batches, 3)
    resumed = PatchLoader(pickle.loads(pickle.dumps(dataset)), 900)
    resumed.load_state_dict(state)
    assert all(map(torch.equal, take(resumed, 1), rest))
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert not torch.equal(take(PatchLoader(dataset, 600, seed=1), 1)[2], first[2])


def test_a_split_keeps_the_classes_that_each_part_has(folder):
    with pytest.warns(UserWarning, match="no slide with the label 1"):
        parts = balanced(folder, {0: 1, 1: 1}).split(0.3)
    for part in parts:
        share = take(PatchLoader(part, 100))[1][:, 0, 16, 16].float().mean()
        has_tumour = any(slide.path.endswith("a.svs") for slide in part.slides)
        assert abs(share - 0.5 * has_tumour) < 0.06


@pytest.mark.parametrize(
    "weights", [[1, 0, 3], np.array([1.0, 0, 3]), {"c": 0.3, "a": 0.1, "b": 0}], ids=type
)
def test_a_weight_for_each_slide(folder, weights):
    dataset = RandomPatches(folder / "slides", 8, weights=weights, with_locations=True)
    shares = take(PatchLoader(dataset, 400))[1][:, 0].bincount() / 4000
    assert shares[1] == 0 and abs(shares[2] - 0.75) < 0.03


def test_weights_count_the_slides_that_are_skipped(cohort):
    options = {"skip_bad": True, "with_locations": True, "weights": [0, 0, 0, 5, 1]}
    with pytest.warns(UserWarning, match="d.svs"):
        dataset = RandomPatches(cohort, 8, **options)
    [number] = take(PatchLoader(dataset, 20))[1][:, 0].unique()
    assert dataset.slides[number].path.endswith("e.tif")


def test_without_masks_the_classes_are_the_labels_of_the_slides(folder):
    options = {"slide_labels": ["x", "x", "y"], "class_weights": {"x": 1, "y": 3}}
    labels = take(PatchLoader(RandomPatches(folder / "slides", 8, **options), 400))[1]
    assert abs(labels.float().mean() - 0.75) < 0.03


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"class_weights": [1, 1]}, "must map labels"),
        ({"class_weights": {1: -1}}, "0 or more"),
        ({"class_weights": {1: float("nan")}}, "0 or more"),
        ({"class_weights": {1: 0}}, "at least one positive"),
        ({"class_weights": {"Tumour": 1}}, "'Tumor', 'Stroma'"),
        ({"class_weights": {"Tumor": 1, 1: 1}}, "each label once"),
        ({"class_weights": {0: 1, 5: 1}}, "the label 5"),
        ({"masks": None, "mask_classes": None}, "pass masks="),
        (
            {
                "masks": None,
                "mask_classes": None,
                "slide_labels": [*"xxy"],
                "class_weights": {"z": 1},
            },
            "'z'",
        ),
        ({"weights": [1, 2]}, "3 slides, but 2 weights"),
        ({"weights": [1, "x", 2]}, "b.svs"),
        ({"weights": 3}, "one number for each slide"),
        ({"masks": [np.ones((8, 10, 3))] * 3}, "one channel"),
    ],
)
def test_bad_weights(folder, options, words):
    with pytest.raises(InvalidArgumentError, match=words):
        balanced(folder, **{"class_weights": {0: 1, 1: 1}} | options)


@pytest.mark.parametrize("scale", [{}, {"mpp": 0.7, "edges": True}, {"level": 1, "stride": 9}])
def test_mask_shares_are_those_of_the_items_and_decode_nothing(folder, scale):
    with tilecache.in_process() as cache:
        options = {"masks": folder / "drawn", "mask_classes": CLASSES | {"Unused": 3}}
        dataset = PatchDataset.from_grid(
            folder / "slides", (50, 33), cache=cache, **options, **scale
        )
        shares = dataset.mask_shares()
        assert cache.stats()["tiles_decoded"] == 0
        masks = take(PatchLoader(dataset, 500), None)[1].flatten(1).numpy()
        expected = np.stack([(masks == label).mean(1) for label in range(4)], 1)
        np.testing.assert_allclose(shares, expected, atol=1e-6)
        np.testing.assert_array_equal(dataset.mask_shares([2, 9, 1])[:, ::2], shares[:, 2:0:-1])


def test_mask_shares_of_unusual_labels(folder):
    def shares(values, labels=None):
        mask = np.resize(values, (800, 1000))
        return PatchDataset(folder / "slides/a.svs", [(0, 0)], 8, masks=mask).mask_shares(labels)

    assert shares(np.uint16([0, 0, 300, 256]))[0, [0, 256, 300]].tolist() == [0.5, 0.25, 0.25]
    assert shares(np.float32([-1, 70000]), [70000, -1]).tolist() == [[0.5, 0.5]]
    for values, words in ([-1], r"labels=\[0, -1\]"), ([0.5], "whole numbers"):
        with pytest.raises(InvalidArgumentError, match=words):
            shares(values)
    with pytest.raises(InvalidArgumentError, match="pass masks="):
        PatchDataset(folder / "slides/a.svs", [(0, 0)], 8).mask_shares()


@pytest.mark.parametrize("other", [None, 0])
def test_tissue_honours_mask_classes(folder, other):
    files = folder / "slides/a.svs", 20
    options = {"tissue": folder / "drawn/a.geojson", "mask_classes": {"Tumor": 1, "Stroma": other}}
    tumour = [[x, y] for y in range(300, 380, 20) for x in range(300, 400, 20)]
    assert PatchDataset.from_grid(*files, **options).locations.tolist() == tumour
    places = take(PatchLoader(RandomPatches(*files, with_locations=True, **options), 20))[1]
    assert places[:, 1].max() < 400
    with pytest.raises(InvalidArgumentError, match="lack 'Stroma'"):
        PatchDataset.from_grid(*files, **options | {"mask_classes": {"Tumor": 1}})


def test_tissue_outlines_may_have_classes_that_the_masks_lack(folder, tmp_path):
    outline = feature([box(0, 0, 40, 20)], "Tissue"), feature([box(40, 0, 60, 20)], "Fold")
    dataset = PatchDataset.from_grid(
        folder / "slides/a.svs",
        20,
        tissue=write_geojson(tmp_path / "a.geojson", *outline),
        masks=folder / "drawn",
        mask_classes=CLASSES | {"Fold": None},
    )
    assert dataset.locations.tolist() == [[0, 0], [20, 0]]
