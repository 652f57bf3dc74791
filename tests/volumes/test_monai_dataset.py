"""tilecache.monai.CacheDataset gives the same items as MONAI's datasets for the same seed."""

import datetime
import json
import pickle
import threading
import warnings

import monai
import monai.transforms as mt
import nibabel as nib
import numpy as np
import pytest
import torch
from monai.data import DataLoader, MetaTensor

from tilecache.monai import CacheDataset, DecathlonDataset, PersistentDataset, SmartCacheDataset

KEYS, SIZE = ["image", "label"], (16, 20, 12)
AFFINE = np.array([[0, 2, 0, 5], [-1, 0, 0, -6], [0, 0, 1.5, 7], [0, 0, 0, 1.0]])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, rng, items = tmp_path_factory.mktemp("monai"), np.random.default_rng(0), []
    for n in range(2):
        labels = np.zeros((60 + n, 40, 44), "u1")
        labels[30:50, 10:30, 20:40], labels[3, 5, 7:9] = 1, 2
        for name, values in zip(KEYS, [rng.random((*labels.shape, 2), "f4"), labels], strict=True):
            nib.save(nib.Nifti1Image(values, AFFINE), folder / f"{name}{n}.nii.gz")
        paths = {name: str(folder / f"{name}{n}.nii.gz") for name in KEYS}
        items.append(
            {**paths, "id": f"case {n}", "class": (n, 1.5), "on": datetime.date(2020, 1, 2)}
        )
    return items


def fixed():
    return [
        mt.LoadImaged(KEYS, ensure_channel_first=True),
        mt.Orientationd(KEYS, "RAS"),
        mt.Spacingd(KEYS, (1.2, 1.2, 1.2), mode=("bilinear", "nearest")),
        mt.NormalizeIntensityd("image"),
    ]


def assert_same(found, expected):
    """Compare values, types and metadata recursively, ignoring the ids of transforms."""
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        for key in expected.keys() - ({"id"} if "orig_size" in expected else set()):
            assert_same(found[key], expected[key])
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, torch.Tensor):
        assert found.dtype == expected.dtype and torch.equal(found, expected)
        assert_same(vars(found), vars(expected))
    else:
        np.testing.assert_equal(found, expected)
        assert getattr(found, "dtype", None) == getattr(expected, "dtype", None)


def compare(data, make, warning=None, rounds=3, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ours = CacheDataset(data, make(), **options)
    messages = [str(each.message) for each in caught if "CacheDataset" in str(each.message)]
    assert [warning in each for each in messages] == [True] if warning else not messages
    theirs = monai.data.Dataset(data, make())
    if not isinstance(theirs.transform, mt.OneOf):
        theirs = monai.data.CacheDataset(data, make(), progress=False)
    for dataset in ours, theirs:
        dataset.transform.set_random_state(7)
    for index in [*range(len(data))] * rounds:
        assert_same(ours[index], theirs[index])
    return ours


def pos_neg(**options):
    return mt.RandCropByPosNegLabeld(KEYS, "label", SIZE, num_samples=3, **options)


def by_classes(**options):
    return mt.RandCropByLabelClassesd(KEYS, "label", SIZE, num_samples=3, **options)


CROPS = {
    "one": lambda: [mt.RandSpatialCropd(KEYS, SIZE)],
    "of any size": lambda: [mt.RandSpatialCropd(KEYS, (8, -1, 30), random_size=True)],
    "too large": lambda: [mt.RandSpatialCropd(KEYS, (8, 999, 999))],
    "several": lambda: [mt.RandSpatialCropSamplesd(KEYS, SIZE, 3)],
    "by label": lambda: [pos_neg(pos=2)],
    "by label and image": lambda: [pos_neg(image_key="image", image_threshold=1.5)],
    "by ready lists": lambda: [
        mt.FgBgToIndicesd("label"),
        pos_neg(fg_indices_key="label_fg_indices", bg_indices_key="label_bg_indices"),
    ],
    "by lists that are missing": lambda: [pos_neg(fg_indices_key="fg", bg_indices_key="bg")],
    "by a label of bytes": lambda: [mt.CastToTyped(KEYS, [torch.float16, torch.uint8]), pos_neg()],
    "by a mask": lambda: [mt.CastToTyped(KEYS, [torch.bfloat16, torch.bool]), pos_neg()],
    "by classes": lambda: [by_classes(num_classes=4, ratios=[1, 1, 3, 1], warn=False)],
    "by a few of each": lambda: [by_classes(num_classes=3, max_samples_per_class=5)],
    "by one-hot classes": lambda: [
        mt.AsDiscreted("label", to_onehot=3),
        by_classes(image_key="image", image_threshold=-1, warn=False),
    ],
    "by ready classes": lambda: [
        mt.ClassesToIndicesd("label", num_classes=3),
        by_classes(indices_key="label_cls_indices"),
    ],
    "of plain tensors": lambda: [mt.EnsureTyped(KEYS, track_meta=False), pos_neg()],
    "of arrays": lambda: [mt.ToNumpyd(KEYS), pos_neg()],
    "of pictures": lambda: [
        mt.Lambdad(KEYS, lambda x: x.as_tensor()[..., 30], track_meta=False),
        mt.RandCropByPosNegLabeld(KEYS, "label", (9, 8)),
    ],
}


@pytest.mark.parametrize("name", CROPS)
def test_crops_match_monai_and_are_read_through_the_cache(data, daemon, name):
    cache = daemon.connect()
    compare(
        data, lambda: mt.Compose([*fixed(), *CROPS[name](), mt.RandFlipd(KEYS, 0.5)]), cache=cache
    )
    assert cache.stats()["patches"] >= 3 * len(data) * len(KEYS)


def test_only_the_patch_is_read(daemon, tmp_path):
    image = torch.rand(1, 200, 200, 200)
    crop = mt.RandCropByPosNegLabeld(KEYS, "label", 8, image_key="image")
    cache = daemon.connect()
    dataset = CacheDataset([{"image": image, "label": image > 0.9}], crop, tmp_path, cache=cache)
    with torch.profiler.profile(profile_memory=True) as profile:
        [patch] = dataset[0]
    assert max(event.cpu_memory_usage for event in profile.events()) < 2**17
    assert cache.stats()["tiles_decoded"] <= 16
    assert patch["image"].untyped_storage().nbytes() == 4 * 8**3
    with open("/proc/self/maps") as maps:
        assert str(tmp_path) not in maps.read()


def add_one(item):
    return {**item, "image": item["image"] + 1}


@pytest.mark.parametrize(
    ("make", "warning"),
    [
        (lambda: mt.Compose(fixed()), "no random crop"),
        (lambda: mt.Compose([*fixed(), mt.RandFlipd(KEYS, 0.5), pos_neg()]), "is RandFlipd"),
        (lambda: mt.Compose([*fixed(), add_one, pos_neg()]), "add_one is no MONAI transform"),
        (
            lambda: mt.Compose([*fixed(), pos_neg(), mt.RandRotated(KEYS, 1, prob=1)], lazy=True),
            "lazy",
        ),
        (lambda: mt.Compose([*fixed(), mt.RandSpatialCropd("image", 8)]), "'label' is not among"),
        (lambda: mt.OneOf([mt.Compose(fixed()), mt.Compose(fixed()[:1])]), "is OneOf"),
        (
            lambda: mt.Compose([*fixed(), mt.SplitDimd("image", list_output=True), pos_neg()]),
            "gets a list",
        ),
        (
            lambda: mt.Compose([*fixed(), mt.Lambdad("class", lambda n: complex(*n)), pos_neg()]),
            "a complex, which only a pickle",
        ),
    ],
)
def test_other_pipelines_match_monai_and_warn_that_volumes_are_read_whole(data, make, warning):
    compare(data, make, warning, rounds=2)


def test_items_need_not_be_dicts(data):
    def make():
        return [mt.LoadImage(ensure_channel_first=True), mt.RandSpatialCrop(8)]

    compare([item["image"] for item in data], make, "is RandSpatialCrop,")


def test_a_compose_inside_another_is_prepared_too(data, daemon):
    cache = daemon.connect()
    compare(data, lambda: [mt.Compose(fixed()), mt.Compose([pos_neg()])], cache=cache)
    assert cache.stats()["patches"]


def test_a_function_in_an_inner_compose_runs_each_time_as_in_monai(data):
    noise = mt.Lambdad("image", lambda x: x + torch.rand(1))
    with pytest.warns(UserWarning, match="Lambdad is in or after an inner Compose"):
        dataset = CacheDataset(data, [mt.Compose([*fixed(), noise])])
    assert not torch.equal(dataset[0]["image"], dataset[0]["image"])


def test_without_metadata(data):
    monai.data.set_track_meta(False)
    try:
        dataset = compare(data, lambda: [fixed()[0], pos_neg()])
        assert type(dataset[0][0]["image"]) is torch.Tensor
    finally:
        monai.data.set_track_meta(True)
    assert type(compare(data, lambda: [fixed()[0], pos_neg()])[0][0]["image"]) is MetaTensor


def test_workers_are_seeded_as_in_monai(data):
    def batches(dataset):
        loader = DataLoader(dataset, num_workers=2, generator=torch.Generator().manual_seed(0))
        return [batch["image"] for _ in range(2) for batch in loader]

    data = [{key: item[key] for key in KEYS} for item in data]
    ours = pickle.loads(pickle.dumps(CacheDataset(data, [*fixed(), pos_neg()])))
    theirs = monai.data.CacheDataset(data, [*fixed(), pos_neg()], progress=False)
    for found, expected in zip(batches(ours), batches(theirs), strict=True):
        assert torch.equal(found, expected) and torch.equal(found.affine, expected.affine)


@pytest.mark.filterwarnings("ignore:this CacheDataset")
def test_a_stored_item_can_be_inverted_and_changed(data):
    transform = mt.Compose(fixed()[:3])
    CacheDataset(data, fixed()[:3])
    dataset = CacheDataset(data, transform)
    back = transform.inverse(dataset[0])["label"]
    assert back.shape == (1, 60, 40, 44)
    np.testing.assert_allclose(back.affine, AFFINE, atol=1e-6)
    dataset[0]["label"].zero_()
    assert dataset[0]["label"].any()


def test_the_arguments_and_methods_of_monais_three_datasets_work(data, tmp_path, capfd):
    transform = mt.Compose([*fixed(), pos_neg()])
    PersistentDataset(data, transform, tmp_path / "a", hash_transform=pickle.dumps)
    assert "preparing volumes in" in (shown := capfd.readouterr().err) and "2/2" in shown
    assert len(list(tmp_path.glob("a/*/*/entry.json"))) == 4
    CacheDataset(data, transform, cache_dir=tmp_path / "b", num_workers=2, progress=False)
    CacheDataset(data, transform, cache_dir=tmp_path / "b", cache_rate=0.5, copy_cache=False)
    assert "preparing" not in capfd.readouterr().err
    smart = SmartCacheDataset(
        data, transform, 0.5, cache_num=1, num_init_workers=None, shuffle=False
    )
    smart.start(), smart.update_cache(), smart.shutdown()
    assert [item[0]["id"] for item in (*smart[1:], smart[-2])] == ["case 1", "case 0"]
    smart.set_data(data[1:])
    smart.transform = mt.Compose([*fixed(), mt.RandSpatialCropd(KEYS, 5)])
    assert [item["label"].shape for item in smart] == [(1, 5, 5, 5)]
    smart.transform = [*fixed(), mt.RandSpatialCropd(KEYS, 6)]
    assert smart[0]["label"].shape == (1, 6, 6, 6)
    smart.transform.transforms += (mt.CenterSpatialCropd(KEYS, 2),)
    assert smart[0]["label"].shape == (1, 2, 2, 2)
    assert len(CacheDataset([], transform)) == 0
    with pytest.raises(TypeError, match="'cache_dri'"):
        CacheDataset(data, transform, cache_dri=tmp_path)


def test_a_bad_file_is_named_and_earlier_entries_are_kept(data, tmp_path):
    bad = {**data[1], "label": str(tmp_path / "missing.nii")}
    with pytest.raises(RuntimeError) as caught:
        CacheDataset([data[0], bad], [*fixed(), pos_neg()], cache_dir=tmp_path)
    assert "missing.nii" in str(caught.value.__cause__)
    assert len(list(tmp_path.glob("*/*/entry.json"))) == 1
    assert not [each for each in threading.enumerate() if "prepare" in each.name]


@pytest.mark.parametrize(
    "crop",
    [mt.RandCropByPosNegLabeld(KEYS, "label", SIZE), mt.RandSpatialCropd(KEYS, SIZE)],
    ids=lambda crop: type(crop).__name__,
)
def test_a_shape_mismatch_names_the_files(data, crop):
    item = {"image": data[0]["image"], "label": data[1]["label"]}
    with pytest.raises(ValueError, match=r"image0.*\(60, 40, 44\).*label1.*\(61, 40, 44\)"):
        CacheDataset([item], [fixed()[0], crop])[0]


def test_decathlon_sections_match_monai(tmp_path):
    (folder := tmp_path / "Task09_Spleen").mkdir()
    for number in range(5):
        nib.save(nib.Nifti1Image(np.full((8, 8, 8), number, "f4"), None), folder / f"{number}.nii")
    training = [{"image": f"{number}.nii", "label": "0.nii"} for number in range(5)]
    names = "name", "description", "reference", "licence", "tensorImageSize", "modality", "labels"
    properties = dict.fromkeys((*names, "numTraining", "numTest"), "some")
    (folder / "dataset.json").write_text(json.dumps(properties | {"training": training}))
    keys = ["image", "label"]
    steps = [mt.LoadImaged(keys, ensure_channel_first=True), mt.RandSpatialCropd(keys, 4)]
    for section in "training", "validation":
        arguments = tmp_path, folder.name, section, mt.Compose(steps), False, 3, 0.4
        ours, theirs = DecathlonDataset(*arguments), monai.apps.DecathlonDataset(*arguments)
        assert [it["image"].max() for it in ours] == [it["image"].max() for it in theirs]
        assert ours.get_indices().tolist() == theirs.get_indices().tolist()
        assert ours.get_properties("labels") == theirs.get_properties("labels")
        assert ours.get_properties() == theirs.get_properties()
