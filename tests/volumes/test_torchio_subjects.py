"""tilecache.torchio.SubjectsDataset gives TorchIO's subjects, and keeps no voxels."""

import gc
import os
import pickle
import sys
import weakref

import nibabel as nib
import numpy as np
import pytest
import torch
import torchio as tio
from support.daemon import run

import tilecache
from tilecache.torchio import PatchDataset, SubjectsDataset

AFFINE = np.array([[0, 2, 0, 5], [1, 0, 0, -6], [0, 0, 3, 7], [0, 0, 0, 1.0]])


def same_subject(found, expected):
    assert type(found) is type(expected) and found.keys() == expected.keys()
    assert found.get("age") == expected.get("age")
    assert str(found.history) == str(expected.history)
    for name, image in expected.get_images_dict(intensity_only=False).items():
        own = found[name]
        assert (type(own), own.keys(), own.path) == (type(image), image.keys(), image.path)
        torch.testing.assert_close(own.data, image.data, rtol=0, atol=0, equal_nan=True)
        np.testing.assert_array_equal(own.affine, image.affine)


def reads_of(cache):
    stats = cache.stats()
    return stats["hits"] + stats["misses"]


@pytest.fixture
def files(tmp_path):
    random = np.random.default_rng(0)
    volumes = {
        "plain.nii.gz": np.where(random.random((20, 30, 10)) < 0.9, 1.5, np.nan).astype("f4"),
        "unsigned.nii": random.integers(2**16, size=(9, 8, 7), dtype="u2"),
        "scaled.nii": random.integers(999, size=(9, 8, 7), dtype="i2"),
        "scaled-wide.nii": random.integers(2 * 10**8, size=(9, 8, 7), dtype="i4"),
        "double.nii": random.random((9, 8, 7)),
        "flat.nii": random.random((9, 8), "f4"),
        "series.nii": random.random((9, 8, 7, 2), "f4"),
        "vectors.nii": random.random((9, 8, 7, 1, 2), "f4"),
    }
    for name, values in volumes.items():
        image = nib.Nifti1Image(values, AFFINE)
        image.header.set_slope_inter(*((0.3, -7) if name.startswith(("sc", "d")) else (None, None)))
        image.header.set_intent("vector" if values.ndim == 5 else "none")
        nib.save(image, tmp_path / name)
    tio.ScalarImage(tensor=torch.rand(1, 5, 6, 7)).save(tmp_path / "other.nrrd")
    return {name.split(".")[0]: tmp_path / name for name in [*volumes, "other.nrrd"]}


def test_subjects_of_any_shapes_and_types_match_torchio(files):
    shapes = (1, 40, 50, 60), (3, 70, 90, 1), (2, 1, 1, 1)
    dtypes = torch.float32, torch.bfloat16, torch.uint16, torch.int64, torch.complex128, torch.bool
    tensors = [(1000 * torch.rand(shape)).to(dtype) for shape in shapes for dtype in dtypes]
    images = {f"t{at}": tio.ScalarImage(tensor=it, affine=AFFINE) for at, it in enumerate(tensors)}
    subjects = [
        tio.Subject(images, age=40, turned=tio.LabelMap(tensor=tensors[0].transpose(1, 3))),
        tio.Subject({name: tio.ScalarImage(path, note="kept") for name, path in files.items()}),
        tio.Subject(both=tio.ScalarImage([files["scaled"]] * 2), held=images["t0"]),
    ]
    ours, theirs = SubjectsDataset(subjects), tio.SubjectsDataset(subjects)
    assert len(ours) == 3
    for dataset in ours, pickle.loads(pickle.dumps(ours)):
        for index in 0, 1, -1:
            same_subject(dataset[index], theirs[index])
    same_subject(ours.dry_iter()[0], subjects[0])
    assert not SubjectsDataset(subjects, load_getitem=False)[1].plain._loaded
    with pytest.raises(IndexError):
        ours[3]


def test_transforms_give_torchios_results_and_change_nothing_stored(files):
    held = tio.ScalarImage(tensor=torch.rand(1, 20, 30, 10), affine=AFFINE)
    subjects = [tio.Subject(held=held, read=tio.ScalarImage(files["plain"]))]
    steps = tio.Compose([tio.RandomFlip((0, 1)), tio.RandomNoise(), tio.CropOrPad(16)])
    with tilecache.in_process() as cache:
        ours = SubjectsDataset(subjects, steps, cache=cache)
        for seed in range(3):
            torch.manual_seed(seed)
            expected = tio.SubjectsDataset(subjects, steps)[0]
            torch.manual_seed(seed)
            same_subject(ours[0], expected)
        assert cache.stats()["tiles_decoded"] == 2 and reads_of(cache) == 6
        ours.set_transform(None)
        ours[0].held.data.zero_()
        assert torch.equal(ours[0].held.data, held.data)
        queue = tio.Queue(ours, 4, 2, tio.UniformSampler(8))
        assert queue[0].held.shape == (1, 8, 8, 8)


@pytest.mark.parametrize("kind", ["subjects", "patches", "patches of subjects"])
def test_tensors_go_through_the_cache_and_are_not_kept(kind):
    values = torch.rand(1, 40, 40, 40)
    expected, alive = values.clone(), weakref.ref(values)
    subjects = [tio.Subject(scan=tio.ScalarImage(tensor=values)) for _ in range(3)]
    with tilecache.in_process() as cache:
        if kind != "patches":
            dataset = subjects = SubjectsDataset(subjects, cache=cache)
        if kind != "subjects":
            dataset = PatchDataset(subjects, 1, tio.UniformSampler(40), cache=cache)
        del values, subjects
        gc.collect()
        assert alive() is None and len(pickle.dumps(dataset)) < 20_000
        for batch in tio.SubjectsLoader(dataset, batch_size=3, num_workers=1):
            assert torch.equal(batch["scan"][tio.DATA], expected.expand(3, -1, -1, -1, -1))
        # The subjects share one tensor, and so one volume.
        assert reads_of(cache) == 3 * cache.stats()["tiles_decoded"] > 0


JOB = """
import pathlib, sys, torch, torchio as tio
from tilecache.torchio import GridSampler, PatchDataset, SubjectsDataset
scans = [tio.ScalarImage(tensor=torch.rand(1, 16, 16, 16)) for _ in range(3)]
datasets = [
    SubjectsDataset([tio.Subject(atlas=scans[0], scan=scan) for scan in scans[1:]]),
    PatchDataset([tio.Subject(scan=scans[0])], 1, tio.UniformSampler(8), preprocess=tio.Crop(1)),
    GridSampler(tio.Subject(scan=scans[0]), 8),
]
for dataset in datasets:
    next(iter(tio.SubjectsLoader(dataset, num_workers=1)))
print(len(list(pathlib.Path(sys.argv[1]).rglob("*.npy"))))
"""


def test_each_tensor_is_stored_once_and_leaves_nothing_on_disk(tmp_path):
    environment = os.environ | {"TILECACHE_PREPARED": str(tmp_path)}
    assert run(sys.executable, "-c", JOB, tmp_path, env=environment).strip() == "5"
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["lock"]
