"""With `preprocess` and `cache_dir`, patches match what TorchIO makes of whole subjects."""

import pickle
import shutil
import time

import monai.transforms as mt
import numpy as np
import pytest
import SimpleITK as sitk
import torch
import torchio as tio
from support import corpus

import tilecache
from tilecache.torchio import GridSampler, PatchDataset


class Patient(tio.Subject):
    def __init__(self, folder):
        image, labels = tio.ScalarImage(folder / "t1.nrrd", note=3), tio.LabelMap(folder / "l.mha")
        super().__init__(t1=image, labels=labels, name="one")


@pytest.fixture
def subject(tmp_path):
    labels = torch.zeros(1, 20, 25, 30, dtype=torch.uint8)
    labels[0, 8:12, 9:14, 10:20] = 1
    tio.ScalarImage(tensor=torch.rand(1, 40, 50, 60)).save(tmp_path / "t1.nrrd")
    tio.LabelMap(tensor=labels, affine=np.diag([2, 2, 2, 1])).save(tmp_path / "l.mha")
    return Patient(tmp_path)


def with_mask(subject):
    subject.add_image(tio.LabelMap(tensor=subject.t1.data > 0, affine=subject.t1.affine), "mask")
    subject["mean"] = subject.t1.data.mean()
    return subject


def preprocess(spacing=1.5):
    return tio.Compose(
        [tio.Resample("t1"), tio.Resample(spacing), tio.Pad(2), tio.ZNormalization()]
    )


def same_patch(found, expected):
    # TorchIO's own crop drops some keys.
    assert type(found) is type(expected) and found.keys() >= expected.keys()
    for name, image in expected.get_images_dict(intensity_only=False).items():
        assert type(found[name]) is type(image) and found[name].keys() >= image.keys()
        assert found[name].data.dtype == image.data.dtype
        assert torch.equal(found[name].data, image.data)
        np.testing.assert_allclose(found[name].affine, image.affine, atol=1e-5)


@pytest.mark.parametrize("transform", [preprocess(), lambda each: with_mask(preprocess()(each))])
def test_patches_are_those_of_the_preprocessed_subject(subject, tmp_path, transform):
    sampler, locations = tio.LabelSampler(9, "labels"), []
    whole = transform(Patient(tmp_path))
    for _ in range(2):
        torch.manual_seed(0)
        dataset = PatchDataset([subject], 4, sampler, preprocess=transform, cache_dir=tmp_path)
        patches = list(pickle.loads(pickle.dumps(dataset)))
        locations.append([patch.location[:3].tolist() for patch in patches])
        for patch, location in zip(patches, locations[-1], strict=True):
            same_patch(patch, sampler.extract_patch(whole, location))
            assert patch.labels.data[0, 4, 4, 4] == 1 and (patch.name, patch.t1["note"]) == (
                "one",
                3,
            )
            assert [each.name for each in patch.history] == [each.name for each in whole.history]
    assert locations[0] == locations[1] and not subject.t1._loaded
    assert len(list(tmp_path.glob("prepared-2/*/entry.json"))) == 1


def test_a_grid_is_that_of_the_preprocessed_subject(subject):
    for spacing in (1.5, 2):
        whole = preprocess(spacing)(subject)
        grid = GridSampler(subject, 16, 4, 0, preprocess=preprocess(spacing))
        for found, expected in zip(grid, tio.GridSampler(whole, 16, 4, 0), strict=True):
            same_patch(found, expected)
        aggregator = tio.GridAggregator(grid)
        for batch in tio.SubjectsLoader(grid, batch_size=3, num_workers=1):
            aggregator.add_batch(batch["t1"][tio.DATA], batch[tio.LOCATION])
        assert torch.equal(aggregator.get_output_tensor(), whole.t1.data)
        np.testing.assert_allclose(grid.affine, whole.t1.affine)


def test_a_subjects_datasets_transform_is_split_at_its_first_random_step(subject, tmp_path):
    sampler, flip = tio.UniformSampler(8), tio.RandomFlip(0, flip_probability=1)
    subjects = tio.SubjectsDataset([subject] * 2, tio.Compose([preprocess(), flip]))
    whole = preprocess()(subject)
    for cache_dir in (tmp_path, None):
        for patch in PatchDataset(subjects, 1, sampler, cache_dir=cache_dir, num_workers=2):
            same_patch(patch, flip(sampler.extract_patch(whole, patch.location[:3].tolist())))
    subjects.set_transform(tio.Compose([tio.Resample("t1"), flip, tio.ZNormalization()]))
    with pytest.warns(UserWarning, match="ZNormalization .* gets each patch"):
        PatchDataset(subjects, 1, sampler, cache_dir=tmp_path)


def test_a_random_monai_transform_is_refused_as_preprocess(subject):
    def grid(step):
        steps = [tio.Resample("t1"), tio.MonaiAdapter(mt.Compose([step]), include=["t1"])]
        return GridSampler(subject, 8, preprocess=tio.Compose(steps))

    assert grid(mt.ScaleIntensity(5, 6))[0].t1.data.min() >= 5
    with pytest.raises(tilecache.InvalidArgumentError, match="RandGaussianNoise is random"):
        grid(mt.RandGaussianNoise())


def check_whole(path, cache_dir):
    expected = tio.Subject(one=tio.ScalarImage(path))
    size = expected.spatial_shape
    [found] = GridSampler(tio.Subject(one=tio.ScalarImage(path)), size, cache_dir=cache_dir)
    same_patch(found, tio.GridSampler(expected, size)[0])
    return found.one.data


@pytest.mark.parametrize("path", corpus("nrrd/*.nrrd", "nrrd/*.nhdr", "metaimage/*.mh?"))
def test_the_corpus_equals_torchio(path, tmp_path):
    assert check_whole(path, tmp_path).any()


def write_series(image, folder):
    folder.mkdir(exist_ok=True)
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    for k in range(image.GetDepth()):
        piece = image[:, :, k]
        tags = {"0008|0060": "CT", "0020|000e": "1.2.3", "0020|0032": f"0\\0\\{2 * k}"}
        for tag, value in tags.items():
            piece.SetMetaData(tag, value)
        writer.SetFileName(folder / f"{k}.dcm")
        writer.Execute(piece)


def write_slices(field):
    def write(image, path):
        for k, values in enumerate(sitk.GetArrayFromImage(image)):
            values.tofile(path.with_name(f"slice{k}.raw"))
        header = "NDims = 3\nDimSize = 6 5 4\nElementType = MET_SHORT\nElementDataFile = "
        path.write_text(f"{header}{field}\n")

    return write


@pytest.mark.parametrize(
    ("name", "write", "data"),
    [
        ("a.nhdr", sitk.WriteImage, "a.raw"),
        ("a.mhd", sitk.WriteImage, "a.raw"),
        ("a.hdr", sitk.WriteImage, "a.img"),
        ("a.mhd", write_slices("slice%d.raw 0 3 1"), "slice2.raw"),
        (
            "a.mhd",
            write_slices("LIST\n" + "\n".join(f"slice{k}.raw" for k in range(4))),
            "slice2.raw",
        ),
        ("series", write_series, "series/2.dcm"),
    ],
)
def test_a_change_to_any_file_of_an_image_is_detected(tmp_path, name, write, data):
    for value, folder in enumerate([tmp_path / "old", tmp_path / "new"]):
        folder.mkdir()
        write(sitk.GetImageFromArray(np.full((4, 5, 6), value + 1, "i2")), folder / name)
    assert check_whole(tmp_path / "old" / name, tmp_path).max() == 1
    # Wait for more than a tick of the file system's clock, so that the file's times change.
    time.sleep(0.02)
    shutil.copyfile(tmp_path / "new" / data, tmp_path / "old" / data)
    assert check_whole(tmp_path / "old" / name, tmp_path).max() == 2


def test_bad_arguments_give_clear_errors(subject, tmp_path):
    cases = [
        (tio.Compose([tio.ToCanonical(), tio.RandomFlip()]), "RandomFlip is random"),
        (tio.ZNormalization(p=0.5), "ZNormalization is random"),
        ([tio.ToCanonical()], "not list"),
        (lambda each: each.t1, "must give a tio.Subject"),
        (tio.ToCanonical(), "differ in shape"),
        (lambda each: tio.Subject(one=each.t1, odd=range(3)), "a range, which only a pickle"),
    ]
    for transform, message in cases:
        with pytest.raises(tilecache.InvalidArgumentError, match=message):
            GridSampler(subject, 8, preprocess=transform)
    (tmp_path / "series").mkdir()
    for path in ("t1.nrrd", "series"):
        with pytest.raises(tilecache.TileCacheError, match=f"{path}.*With `cache_dir=`"):
            GridSampler(tio.Subject(one=tio.ScalarImage(tmp_path / path)), 8)
