"""Datasets from folders of slides: their subsets, splits and sums, and `by_slide`."""

import base64
import inspect
import io
import pickle
import re
import shutil
import time
import weakref
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from support.cohort import ellipse, stained, write_slide
from support.pixels import DEFLATE, chunk_span, overwrite, picture, same, write_pyramid
from torch.utils.data import ConcatDataset, DataLoader
from torchvision import transforms
from torchvision.transforms import v2

import tilecache
from tilecache.torch import PatchDataset, PatchLoader, RandomPatches
from tilecache.torch._datasets.keywords import CsvOptions

pytestmark = pytest.mark.filterwarnings("ignore:.*slides are skipped")
DEFAULTS = {"tissue": "otsu", "default_mpp": 0.5, "skip_bad": True}


def grid(slides, size=64, mpp=1.0, **options):
    return PatchDataset.from_grid(slides, size, mpp=mpp, **DEFAULTS | options)


def names(dataset):
    """The name of each patch's slide."""
    return [Path(dataset.slides[number].path).stem for number in dataset.slide_index]


def folder_of(slide):
    return Path(slide.path).parent.name


def test_a_folder_at_two_resolutions(cohort):
    with pytest.warns(UserWarning, match=r"1 of 5 slides.*\n.*d\.svs") as caught:
        dataset = grid(cohort, mpp=[0.5, 1.0], with_locations=True, channels_first=False)
    assert len(caught) == 1 and list(dataset.skipped) == [str(cohort / "tumour/d.svs")]
    assert [Path(slide.path).stem for slide in dataset.slides] == list("abce")
    singly = [len(grid(cohort, mpp=mpp)) for mpp in (0.5, 1.0)]
    assert np.unique(dataset.patch_mpp, return_counts=True)[1].tolist() == singly
    [(patches, rows)] = PatchLoader(dataset, len(dataset))
    assert rows.dtype == torch.int64
    tissue = ellipse(900, 700)
    for patch, (number, x, y), mpp in zip(patches, rows.tolist(), dataset.patch_mpp, strict=True):
        same(patch.numpy(), dataset.slides[number].read_at_mpp((x, y), mpp, 64))
        assert tissue[y : y + int(128 * mpp), x : x + int(128 * mpp)].mean() > 0.47


def test_errors_say_what_to_pass(cohort):
    good = cohort / "normal"
    for slides, options, advice in [
        (cohort, {"skip_bad": False}, r"d\.svs.*skip_bad=True"),
        (cohort / "*/*.tif", {"skip_bad": False, "default_mpp": None}, r"e\.tif.*default_mpp="),
        (cohort / "*/d.svs", {}, "none of the slides"),
        (cohort / "*.ndpi", {}, "no slide in"),
        (good, {"tissue": "Otsu"}, "tissue must be 'otsu'"),
        (good, {"tissue": True}, "tissue must be 'otsu'"),
        (good, {"tissue": lambda slide: None}, "gave None"),
        (good, {"mpp": []}, "such as 0.5"),
        (good, {"mpp": [0.5, -1]}, "positive"),
        (good, {"default_mpp": 0}, "default_mpp must be positive"),
        (good, {"output": "numpy"}, "'tensor' or 'pil'"),
        (good, {"slide_labels": [1]}, "2 slides, but 1 labels"),
        (good, {"mask_classes": {"a": 1}}, "masks="),
        (good, {"masks": cohort.parent / "annotations", "mask_classes": {}}, "lack 'Tumor'"),
        (good, {"transform": [v2.RandomCrop(3)]}, "Compose"),
        ([3], {}, "a folder, a glob"),
    ]:
        with pytest.raises(tilecache.TileCacheError, match=advice):
            grid(slides, **options)


@pytest.mark.parametrize("kind", [PatchDataset.from_grid, RandomPatches])
@pytest.mark.parametrize(
    "options",
    [
        {"tranform": None},
        {"transform": 3},
        {"on_error": "skip"},
        {"output": "numpy"},
        {"resample": "cubic"},
        {"min_tissue": 50},
        {"fill": "white"},
        {"masks": "nowhere"},
        {"mask_classes": {"a": 1}},
        {"slide_labels": [1]},
        {"slide_labels": ["a", "b"], "classes": ["a"]},
    ],
    ids=str,
)
def test_arguments_are_checked_before_tissue_is_found(cohort, kind, options):
    searched = []
    with pytest.raises((TypeError, tilecache.TileCacheError)):
        kind(cohort / "normal", 64, tissue=searched.append, **options)
    assert not searched


def test_the_typed_keywords_are_the_constructors():
    parameters = inspect.signature(PatchDataset).parameters.values()
    names = {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}
    assert CsvOptions.__annotations__.keys() == names


def test_a_subclass_may_have_its_own_keywords(cohort):
    class Weighted(PatchDataset):
        def __init__(self, slides, locations, size, level=0, *, mpp=None, weight=1):
            super().__init__(slides, locations, size, level, mpp=mpp)
            self.weight = weight

    assert Weighted.from_grid(cohort / "normal", 200, weight=2).weight == 2
    with pytest.raises(TypeError, match="'wieght'"):
        Weighted.from_grid(cohort / "normal", 200, tissue=pytest.fail, wieght=2)


def test_patch_mpp_is_the_levels_own_within_the_tolerance(cohort):
    dataset = grid(cohort / "normal", mpp=[0.52, 1.0], mpp_tolerance=0.1)
    assert np.unique(dataset.patch_mpp).tolist() == [0.5, 1.0]


def test_every_slide_without_patches_has_a_reason(cohort, tmp_path):
    shutil.copytree(cohort, tmp_path, dirs_exist_ok=True)
    write_pyramid(tmp_path / "glass.svs", stained(np.zeros((500, 500), bool)))
    write_pyramid(tmp_path / "grey.tif", picture(300, 300, 1), codec=DEFLATE)
    with pytest.warns(UserWarning, match="4 of 7 slides") as caught:
        dataset = grid(tmp_path, default_mpp=None, slide_labels=range(7))
    reasons = {Path(path).name: reason for path, reason in dataset.skipped.items()}
    assert len(caught) == 1 and "no mpp" in reasons["e.tif"] and "tissue" in reasons["glass.svs"]
    assert "1 channels" in reasons["grey.tif"] and "d.svs" in reasons
    assert set(zip(names(dataset), dataset.labels, strict=True)) == {("a", 2), ("b", 3), ("c", 4)}
    assert len(list(PatchLoader(dataset, 1000))) == 1 and len(dataset.slides) == 3
    assert len(grid(tmp_path / "glass.svs")) == 0
    assert len(grid([tmp_path / "glass.svs", cohort / "normal"], skip_bad=False).slides) == 3


@pytest.mark.parametrize("kind", [PatchDataset.from_grid, RandomPatches])
def test_a_slide_is_skipped_for_a_bad_level_and_not_for_a_bad_tile(tmp_path, kind):
    for name, tiles in [("level.svs", range(12)), ("tile.svs", [5])]:
        path = write_slide(tmp_path / name)
        for index in tiles:
            offset, length = chunk_span(path, index)
            overwrite(path, offset, bytes(length))
    dataset = kind(tmp_path, 64, skip_bad=True)
    assert [Path(slide.path).name for slide in dataset.slides] == ["tile.svs"]
    assert "level 0, tile" in dataset.skipped[str(tmp_path / "level.svs")]


def test_labels_and_masks_are_matched_by_name(cohort, tmp_path):
    by_name = {"a": "x", "b.svs": "y", cohort / "tumour/c.svs": "x"}
    dataset = grid(cohort, slide_labels=by_name)
    assert set(zip(names(dataset), dataset.labels, strict=True)) == {("a", 0), ("b", 1), ("c", 0)}
    assert "no key" in dataset.skipped[str(cohort / "tumour/e.tif")]

    for value, name in enumerate(["b_mask.png", "a.svs.png", "deep/c-mask.png", "e.png"], 1):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", (9, 7), value).save(tmp_path / name)
    for masks in (tmp_path, tmp_path / "**/*.png"):
        dataset = grid(cohort, masks=masks, tissue=cohort.parent / "annotations")
        [(_, found)] = PatchLoader(dataset, 1000)
        values = dict(zip(names(dataset), found[:, 0, 0, 0].tolist(), strict=True))
        assert values == {"a": 2, "b": 1, "c": 3, "e": 4}
    (tmp_path / "e.xml").touch()
    with pytest.raises(ValueError, match=r"could be any of .*e\.png.*e\.xml"):
        grid(cohort, masks=tmp_path)
    with pytest.raises(ValueError, match="would share the label of 'a'"):
        grid([cohort / "normal", write_slide(tmp_path / "a.svs")], slide_labels={"a": 0, "b": 1})


def test_a_function_finds_the_tissue(cohort, capsys):
    def left_half(slide):
        time.sleep(0.6)
        return np.array([[1, 0]])

    dataset = grid(cohort / "normal", 50, tissue=left_half, min_tissue=1)
    assert set(dataset.locations[:, 0]) == {0, 100, 200, 300}
    assert "finding tissue: 2/2" in capsys.readouterr().err


def test_a_split_is_by_slide_and_keeps_the_labels_proportions(cohort, tmp_path):
    for number in range(20):
        shutil.copy(cohort / "normal/a.svs", tmp_path / f"{number:02}.svs")
    labels = ["rare" if number < 5 else "usual" for number in range(20)]
    dataset = grid(tmp_path, tissue=None, slide_labels=labels, with_locations=True)
    chosen = set()
    for seed in range(5):
        train, val = dataset.split(0.2, seed=seed)
        assert (len(train.slides), len(val.slides)) == (16, 4) and val.classes == ["rare", "usual"]
        assert sorted(names(train) + names(val)) == names(dataset)
        assert not set(names(train)) & set(names(val)) and (val.labels == 0).mean() == 0.25
        assert names(dataset.split(0.2, seed=seed)[1]) == names(val)
        chosen.add(tuple(names(val)))
    assert len(chosen) > 1
    _, label, (number, *_) = val[-1]
    assert val.slides[number] is val.slides[-1] and label == 1
    _, val = dataset.split(0.5, by=lambda slide: Path(slide.path).name[0])
    assert len({name[0] for name in names(val)}) == 1 and len(val.slides) == 10
    with pytest.raises(ValueError, match="between 0 and 1"):
        dataset.split(20)
    with pytest.raises(ValueError, match="two or more"):
        grid([tmp_path / "00.svs"] * 2).split(0.5)


def assert_items(dataset, expected):
    for restored in (dataset, pickle.loads(pickle.dumps(dataset))):
        [columns] = PatchLoader(restored, 1000)
        for column, wanted in zip(columns, torch.utils.data.default_collate(expected), strict=True):
            same(column.numpy(), wanted.numpy())


def flipped(patch, mask):
    return patch.flip(1), mask.flip(1)


def test_subsets_and_sums_have_the_items_of_their_datasets(cohort):
    options = {"masks": cohort.parent / "annotations", "slide_labels": folder_of}
    dataset = grid(cohort, mpp=[0.5, 1.0], with_locations=True, **options)
    items = list(dataset)
    assert_items(dataset.subset([70, 3, -1, 3]), [items[at] for at in (70, 3, -1, 3)])
    assert_items(dataset.subset(dataset.labels == 1), [item for item in items if item[2] == 1])
    assert len(dataset.subset([])) == 0
    with pytest.raises(ValueError, match="no patch 9999"):
        dataset.subset([9999])

    turned = dataset.with_transform(flipped)
    expected = [(*flipped(*item[:2]), *item[2:]) for item in items]
    assert dataset.transform is None
    mixed = turned.subset([5, 6]) + dataset.subset([7]) + turned.subset([8])
    assert_items(mixed.subset([3, 2, 0]), [expected[8], items[7], expected[5]])

    first = grid(cohort / "tumour", mpp=0.5, **options)
    second = grid(cohort / "normal", mpp=1.0, **options)
    assert (first + second).classes == ["tumour", "normal"] and (second + first).skipped
    renumbered = [(patch, mask, label + 1) for patch, mask, label in second]
    assert_items(first + second, [*first, *renumbered])
    assert len(list(PatchLoader(first + second, 1, shuffle="blocks"))) == len(first) + len(second)


def test_incompatible_datasets_concatenate_only_for_a_dataloader(cohort):
    unlike = grid(cohort, 32) + grid(cohort, 64)
    assert isinstance(unlike, ConcatDataset) and unlike[-1].shape == (3, 64, 64)
    with pytest.raises(ValueError, match=r"differ in size \(\(32, 32\) and \(64, 64\)\)"):
        PatchLoader(unlike)


def test_a_subclass_with_data_for_each_patch_refuses_subset_and_split(cohort):
    class Weighted(PatchDataset):
        pass

    dataset = Weighted.from_grid(cohort / "normal", 200)
    assert type(dataset.subset([1])) is Weighted
    dataset.weights = np.ones(len(dataset))
    with pytest.raises(ValueError, match="as its sampler"):
        dataset.subset([1])
    dataset.weights = np.ones(len(dataset.slides))
    with pytest.raises(ValueError, match="as its sampler"):
        dataset.split(0.5)


def test_pil_images_suit_older_transforms(cohort):
    plain = grid(cohort / "normal")
    older = transforms.Compose([transforms.CenterCrop(64), transforms.ToTensor()])
    dataset = grid(cohort / "normal", output="pil")
    assert dataset[0].mode == "RGB" and isinstance(next(iter(PatchLoader(dataset)))[0], Image.Image)
    [expected] = PatchLoader(plain, 1000)
    for kind in (PatchLoader, DataLoader):
        [found] = kind(dataset.with_transform(older), 1000)
        assert torch.equal(found, expected / 255)
    with pytest.raises(TypeError, match="output='pil'"):
        plain.with_transform(older)[0]


def test_a_mask_beside_a_pil_image_keeps_its_labels(cohort):
    masks = {"masks": cohort.parent / "annotations", "mask_classes": {"Tumor": 200}}
    dataset = grid(cohort / "normal", output="pil", **masks)
    assert dataset[0][1].mode == "L"
    moved = v2.Compose([v2.Resize(45), v2.ColorJitter(0.5), v2.ToImage()])
    [(patches, found)] = PatchLoader(dataset.with_transform(moved), 1000)
    assert patches.shape[1:] == (3, 45, 45) and found.unique().tolist() == [0, 200]


@pytest.mark.parametrize("threads", [0, 2])
def test_batches_slide_by_slide(cohort, threads):
    whole = grid(cohort, masks=cohort.parent / "annotations", with_locations=True)
    picked = np.random.default_rng(0).permutation(np.flatnonzero(whole.slide_index != 1))
    dataset = whole.subset(picked)
    loader = PatchLoader(dataset, 5, transform_threads=threads)
    for pairs in (loader.by_slide(), list(loader.by_slide())[::-1]):
        seen = []
        for slide, batches in pairs:
            seen.append(dataset.slides.index(slide))
            own = PatchLoader(dataset.subset(dataset.slide_index == seen[-1]), 5)
            for found, expected in zip(batches, own, strict=True):
                assert all(map(torch.equal, found, expected))
        assert sorted(seen) == [0, 2, 3]
    with pytest.raises(ValueError, match="leave out shuffle"):
        PatchLoader(dataset, shuffle=True).by_slide()


def test_by_slide_reads_ahead_into_the_next_slide_but_not_skipped_ones(cohort, daemon):
    cache = daemon.connect()
    plain = {"tissue": None, "skip_bad": False, "cache": cache}
    pairs = PatchLoader(
        grid([cohort / "normal", cohort / "*/[ce].*"], 200, 0.5, **plain), 12
    ).by_slide()
    next(pairs)
    assert cache.stats()["chunks_decoded"] == 0
    assert len(list(next(pairs)[1])) == 1
    deadline = time.monotonic() + 30
    while cache.stats()["chunks_decoded"] < 3 * 12 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert cache.stats()["chunks_decoded"] == 3 * 12


def test_ranks_get_whole_slides(cohort, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "3")
    dataset = grid(cohort)
    seen = []
    for rank in "012":
        monkeypatch.setenv("RANK", rank)
        for slide, batches in PatchLoader(dataset, shard=True).by_slide():
            seen.append((dataset.slides.index(slide), sum(map(len, batches))))
    assert sorted(seen) == list(enumerate(np.bincount(dataset.slide_index)))


@pytest.mark.parametrize("kind", [PatchDataset.from_grid, RandomPatches])
def test_a_notebook_shows_the_tissue_the_patches_and_the_masks(tmp_path, kind):
    write_slide(tmp_path / "<b>a.svs")
    (tmp_path / "<i>.svs").touch()
    pictures = []
    for masks in (None, lambda slide: np.ones((7, 9))):
        page = kind(tmp_path, 64, mpp=0.5, masks=masks, **DEFAULTS)._repr_html_()
        assert "&lt;b&gt;a.svs" in page and "&lt;i&gt;.svs" in page and "1 skipped" in page
        [encoded] = re.findall(r'base64,([^"]*)', page)
        pictures.append(np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded)))))
        for colour in [(0, 170, 0), (0, 70, 255), (255, 140, 0)]:
            assert (pictures[-1] == colour).all(axis=2).any()
    assert (pictures[0] != pictures[1]).any(axis=2).mean() > 0.7


def test_slide_numbers_that_could_count_folders_are_refused(cohort):
    with pytest.raises(ValueError, match="could count either"):
        PatchDataset([cohort / "normal", cohort / "tumour/c.svs"], [(1, 0, 0)], 8)
    assert names(PatchDataset(cohort / "normal", [(1, 0, 0)], 8)) == ["b"]


def test_a_folder_of_h5_files_is_matched_by_name(cohort, tmp_path):
    for name, x in [("b_patches.h5", 2), ("a.h5", 1), ("c.h5", 3)]:
        with h5py.File(tmp_path / name, "w") as file:
            file["coords"] = [[x, 0]]
    assert PatchDataset.from_h5(cohort / "normal", tmp_path, 8).locations[:, 0].tolist() == [1, 2]


def test_by_slide_yields_a_repeated_slide_once(cohort):
    both = grid(cohort / "normal", mpp=0.5) + grid(cohort / "normal", mpp=1.0)
    counts = [sum(map(len, batches)) for _, batches in PatchLoader(both).by_slide()]
    assert counts == [len(both) // 2] * 2


def test_a_much_upscaled_slide_gives_a_warning(cohort):
    with pytest.warns(UserWarning, match=r"enlarged over 4 times.*\n.*e\.tif' has 8 mpp"):
        grid(cohort / "tumour/e.tif", default_mpp=8)


def test_a_functions_masks_are_not_all_held_at_once(cohort):
    made = []

    def mask(slide):
        array = np.ones((7, 9), int if "a.svs" in slide.path else bool)
        made.append(weakref.ref(array))
        assert sum(each() is not None for each in made) <= 20
        return array

    slides = tilecache.open_many([cohort / "normal"] * 20)
    [(_, masks)] = PatchLoader(PatchDataset(slides, [(0, 0)] * 40, 8, masks=mask))
    assert masks.unique().tolist() == [1]
