"""A dataset's transforms, labels, subclasses and checks."""

import numpy as np
import pytest
import torch
from support.pixels import picture, same, write_pages
from torch.utils.data import DataLoader, Subset
from torchvision import tv_tensors
from torchvision.transforms import v2

import tilecache
from tilecache.torch import PatchDataset, PatchLoader

LOADERS = pytest.mark.parametrize("load", [DataLoader, PatchLoader])
LOCATIONS = [(0, 0), (40, 8), (99, 70)]


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    """The paths of a slide and its mask. The slide's pixels are 80 times the mask's labels."""
    folder = tmp_path_factory.mktemp("squares")
    labels = np.random.default_rng(0).choice(np.uint8([0, 1, 3]), (12, 12, 1))
    labels = labels.repeat(16, 0).repeat(16, 1)
    slide = write_pages(folder / "a.tif", [(80 * labels).repeat(3, 2)])
    return slide, write_pages(folder / "m.tif", [labels])


@LOADERS
@pytest.mark.parametrize(
    "move",
    [
        v2.RandomVerticalFlip(1),
        v2.RandomCrop(30),
        v2.RandomRotation(90),
        v2.RandomResizedCrop(99, interpolation=v2.InterpolationMode.NEAREST_EXACT),
    ],
)
def test_a_mask_follows_its_patch_through_torchvision(squares, load, move):
    slide, mask = squares
    transform = v2.Compose([v2.ToImage(), move, v2.ToDtype(torch.float32, scale=True)])
    torch.manual_seed(0)
    [(patches, masks)] = load(
        PatchDataset(slide, LOCATIONS, 64, masks=mask, transform=transform), 3
    )
    assert (type(masks), masks.dtype) == (torch.Tensor, torch.uint8)
    assert set(masks.unique().tolist()) == {0, 1, 3}
    agree = (patches[:, :1] * 255 / 80).round() == masks
    assert agree.float().mean() > 0.95


def test_torchvision_tells_the_image_from_the_mask(squares):
    slide, mask = squares
    pad = v2.Pad(1, fill={tv_tensors.Image: 255, tv_tensors.Mask: 9})
    patch, labels = PatchDataset(slide, LOCATIONS, 8, masks=mask, transform=pad)[0]
    assert (type(patch), patch[0, 0, 0], labels[0, 0, 0]) == (torch.Tensor, 255, 9)
    with pytest.warns(UserWarning, match="channels_first is false"):
        PatchDataset(slide, LOCATIONS, 8, transform=pad, channels_first=False)


def test_a_transform_must_return_the_mask_too(squares):
    slide, mask = squares
    dataset = PatchDataset(slide, LOCATIONS, 8, masks=mask, transform=lambda patch, mask: patch)
    with pytest.raises(tilecache.InvalidArgumentError, match=r"\(patch, mask\), not a Tensor"):
        dataset[0]


@pytest.mark.parametrize(
    ("labels", "classes", "numbers"),
    [
        (["c", "b", "c"], ["c", "a", "b"], [0, 2, 0]),
        (np.array([b"c", b"b", b"c"]), np.array(["a", "b", "c"]), [2, 1, 2]),
        ([5, 3.0, 5], [3, 4, 5], [2, 0, 2]),
        ([1, 0, 1], ["benign", "tumour"], [1, 0, 1]),
        ([True, False, True], ["benign", "tumour"], [1, 0, 1]),
        (["", "None", ""], ["None", ""], [1, 0, 1]),
    ],
)
def test_classes_fix_the_numbering(sample, labels, classes, numbers):
    by_patch = PatchDataset(sample.path, LOCATIONS, 8, labels=labels, classes=classes)
    by_slide = PatchDataset([sample.path] * 3, LOCATIONS, 8, slide_labels=labels, classes=classes)
    for dataset in (by_patch, by_slide):
        assert [int(label) for _, label in dataset] == numbers
        assert dataset.classes == list(map(str, classes))


def test_a_slide_without_patches_keeps_its_class(sample):
    dataset = PatchDataset([sample.path] * 2, [[], LOCATIONS], 8, slide_labels=["a", "b"])
    assert (dataset.classes, dataset.labels.tolist()) == (["a", "b"], [1, 1, 1])


@pytest.mark.parametrize(
    ("cells", "classes"), [("b a", "c b a"), ("2.0 1", "3 2 1"), ("07 NA", "x 07 NA")]
)
def test_classes_number_a_tables_labels(sample, tmp_path, cells, classes):
    rows = [f"{sample.path},0,0,{cell}" for cell in cells.split()]
    (tmp_path / "a.csv").write_text("\n".join(["slide,x,y,label", *rows]))
    dataset = PatchDataset.from_csv(tmp_path / "a.csv", 8, classes=classes.split())
    assert dataset.labels.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": [1, None, 2]}, "patch 1 is missing"),
        ({"labels": ["a", "b", np.nan]}, "patch 2 is missing"),
        ({"labels": np.array([np.nan, "a", "b"], object)}, "patch 0 is missing"),
        ({"labels": [1, np.nan, 0]}, "patch 1 is missing"),
        ({"slide_labels": [None]}, "slide 0 is missing"),
        ({"labels": list("abc"), "classes": ["a", "b"]}, "'c' is not among"),
        ({"labels": [0, 1, 2], "classes": ["a", "b"]}, "'2' is not among"),
        ({"labels": list("aaa"), "classes": ["a", "a"]}, "named twice"),
        ({"labels": list("aaa"), "classes": ["a", None]}, "cannot be a class"),
        ({"labels": list("aaa"), "classes": np.unique(["a", np.nan])}, "cannot be a class"),
        ({"labels": list("aaa"), "classes": {"a", "b"}}, "not a set"),
        ({"level": [0, 1, 2]}, "no level 2"),
        ({"mpp": [1, 1, np.inf]}, "finite"),
        ({"mpp": [1, np.nan, 1]}, "finite"),
    ],
)
def test_bad_labels_and_scales_are_refused(sample, options, message):
    with pytest.raises(tilecache.InvalidArgumentError, match=message):
        PatchDataset(sample.path, LOCATIONS, 8, **options)


def test_a_row_of_targets_may_contain_nan(sample):
    targets = np.array([[1, np.nan], [0, 1], [np.nan, 0]])
    same(
        PatchDataset(sample.path, LOCATIONS, 8, labels=targets, classes=["a", "b"]).labels, targets
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_tissue": 50}, "0 to 1, not 50"),
        ({"min_tissue": np.nan}, "0 to 1"),
        ({"mpp": np.inf}, "finite"),
        ({"tissue": np.ones((200, 160))}, "transposed"),
        ({"tissue": np.ones((1, 160, 200))}, "must be a picture"),
    ],
)
def test_a_bad_grid_is_refused(sample, options, message):
    with pytest.raises(tilecache.InvalidArgumentError, match=message):
        PatchDataset.from_grid(sample.path, 224, **options)


def test_a_bad_slide_anywhere_in_the_list_is_reported_at_once(sample, tmp_path):
    bare = write_pages(tmp_path / "bare.tif", [picture(160, 200, 1)])
    slides, rows = [sample.path, bare], [(0, 0, 0), (1, 0, 0)]
    causes = {
        "gives no mpp": {"mpp": 0.5, "on_error": "fill"},
        "no level 1": {"level": 1},
        "transposed": {"masks": [bare, bare]},
    }
    for cause, options in causes.items():
        with pytest.raises(tilecache.InvalidArgumentError, match=f"bare.tif.*{cause}"):
            PatchDataset(slides, rows, 8, **options)
    with pytest.warns(UserWarning, match="bare.tif' has 1 channels"):
        PatchDataset(slides, rows, 8)
    with pytest.warns(UserWarning, match="1 of 2 patches start beyond"):
        PatchDataset(sample.path, [(0, 0), (0, 1600)], 8)


def test_an_mpp_of_none_is_refused(sample):
    with pytest.raises(tilecache.InvalidArgumentError, match="mpp is None"):
        tilecache.open(sample.path).read_at_mpp((0, 0), None, 8)


class ByItem(PatchDataset):
    def __getitem__(self, index):
        return {"image": super().__getitem__(index) / 2, "index": index}


class ByBatch(PatchDataset):
    def __getitems__(self, indexes):
        patches = super().__getitems__(indexes)
        return [
            {"image": patch / 2, "index": at} for patch, at in zip(patches, indexes, strict=True)
        ]


class OnBatches(ByBatch):
    def __getitem__(self, index):
        return {**super().__getitem__(index), "own": True}


class ThroughBatches(PatchDataset):
    def __getitem__(self, index):
        return {"image": self.__getitems__([index])[0] / 2, "index": index}


class Both(PatchDataset):
    def __getitem__(self, index):
        return {"image": super().__getitem__(index) / 2, "index": index}

    def __getitems__(self, indexes):
        return [self[index] for index in indexes]


class Halving:
    def __getitem__(self, index):
        return {"image": super().__getitem__(index) / 2, "index": index}


class Mixed(Halving, PatchDataset):
    pass


class Grandchild(ByItem):
    pass


@LOADERS
@pytest.mark.parametrize(
    "kind", [ByItem, ByBatch, OnBatches, ThroughBatches, Both, Mixed, Grandchild]
)
def test_a_subclass_makes_its_own_items(sample, load, kind):
    dataset = kind(sample.path, LOCATIONS, 8)
    expected = torch.stack(list(PatchDataset(sample.path, LOCATIONS, 8))) / 2
    batches = list(load(dataset, 2))
    assert [batch["index"].tolist() for batch in batches] == [[0, 1], [2]]
    assert torch.equal(torch.cat([batch["image"] for batch in batches]), expected)
    assert batches[0].keys() == dataset[0].keys()
    assert torch.equal(dataset[2]["image"], expected[2])
    [batch] = DataLoader(Subset(dataset, [1]))
    assert torch.equal(batch["image"][0], expected[1])


@LOADERS
def test_a_subclass_may_have_its_own_length(sample, load):
    class Twice(PatchDataset):
        def __len__(self):
            return 2 * super().__len__()

        def __getitem__(self, index):
            return super().__getitem__(index // 2)

    batches = list(load(Twice(sample.path, LOCATIONS, 8, labels=[7, 8, 9]), 4, shuffle=True))
    assert sorted(torch.cat([labels for _, labels in batches]).tolist()) == [7, 7, 8, 8, 9, 9]


def test_a_subclass_may_have_its_own_indexes(sample):
    class Named(PatchDataset):
        def __getitem__(self, name):
            return super().__getitem__("abc".index(name))[1]

    dataset = Named(sample.path, LOCATIONS, 8, labels=[7, 8, 9])
    assert [each.tolist() for each in DataLoader(dataset, 2, sampler="ca")] == [[9, 7]]
