"""tilecache.torchio gives the same patches as TorchIO's own samplers."""

import nibabel as nib
import numpy as np
import pytest
import torch
import torchio as tio

import tilecache
from tilecache.torchio import GridSampler, PatchDataset

AFFINE = np.array([[0, 2, 0, 5], [1, 0, 0, -6], [0, 0, 3, 7], [0, 0, 0, 1.0]])
SHAPE, SIZE = (70, 50, 64), (16, 9, 12)


@pytest.fixture
def make_subject(tmp_path):
    rng, labels = np.random.default_rng(0), np.zeros(SHAPE, np.uint16)
    labels[30:50, 10:40, 20:60], labels[10, 20, 30], labels[0, 0, 0] = 1, 2, 3
    volumes = {
        "a.nii": rng.random(SHAPE, "f4"),
        "b.nii.gz": rng.random(SHAPE, "f4"),
        "l.nii": labels,
    }
    for name, values in volumes.items():
        nib.save(nib.Nifti1Image(values, AFFINE), tmp_path / name)
    return lambda **keys: tio.Subject(
        one=tio.ScalarImage(tmp_path / "a.nii", note="kept"),
        both=tio.ScalarImage([tmp_path / "a.nii", tmp_path / "b.nii.gz"]),
        held=tio.ScalarImage(tensor=volumes["b.nii.gz"][None], affine=AFFINE),
        labels=tio.LabelMap(tmp_path / "l.nii"),
        age=40,
        **keys,
    )


def same_patch(found, expected):
    assert found.keys() == expected.keys() and found.age == 40 and found.one["note"] == "kept"
    assert torch.equal(found.location, expected.location)
    for name, image in expected.get_images_dict(intensity_only=False).items():
        assert type(found[name]) is type(image)
        assert found[name].data.dtype == image.data.dtype
        assert torch.equal(found[name].data, image.data)
        np.testing.assert_allclose(found[name].affine, image.affine, atol=1e-5)


def test_uniform_patches_match_torchio(make_subject):
    subject, loaded, sampler = make_subject(), make_subject(), tio.UniformSampler(SIZE)
    loaded.load()
    patches = list(PatchDataset([subject, make_subject(num_samples=0)], 6, sampler))
    assert len({tuple(patch.location.tolist()) for patch in patches}) == 6
    for patch in patches:
        same_patch(patch, sampler.extract_patch(loaded, patch.location[:3].tolist()))
    assert not subject.one._loaded


@pytest.mark.parametrize(
    ("sampler", "shares"),
    [
        (tio.LabelSampler(SIZE, label_probabilities={0: 1, 1: 1, 2: 2, 3: 9}), [0.25, 0.25, 0.5]),
        (tio.LabelSampler(SIZE, "labels"), [0, 1, 0]),
        (tio.WeightedSampler(SIZE, "labels"), [0, 1, 0]),
    ],
)
def test_centres_follow_the_weights(make_subject, sampler, shares):
    torch.manual_seed(0)
    centres = [
        int(patch.labels.data[0, 8, 4, 6]) for patch in PatchDataset([make_subject()], 400, sampler)
    ]
    np.testing.assert_allclose(np.bincount(centres, minlength=3) / 400, shares, atol=0.07)


def test_transforms_and_the_loader(make_subject):
    transform = tio.Compose([tio.RandomFlip(), tio.RescaleIntensity((5, 6))])
    subjects = tio.SubjectsDataset([make_subject(name=name) for name in "abcd"], transform)
    with pytest.warns(UserWarning, match="RescaleIntensity .* gets each patch"):
        dataset = PatchDataset(subjects, 2, tio.UniformSampler(SIZE))
    loader = tio.SubjectsLoader(dataset, batch_size=4, sampler=dataset.shuffled(2), num_workers=2)
    batches = [*loader, *loader]
    assert [len(set(batch["name"])) for batch in batches] == [2] * 4
    assert len({tuple(at.tolist()) for batch in batches for at in batch[tio.LOCATION]}) == 16
    data = batches[0]["both"][tio.DATA]
    assert (data.shape, data.min(), data.max()) == ((4, 2, *SIZE), 5, 6)


@pytest.mark.parametrize("padding", [None, -1])
def test_the_aggregator_reassembles_the_grid(make_subject, padding):
    arguments = (40, 30, 64), (4, 8, 0), padding
    grid, theirs = (
        GridSampler(make_subject(), *arguments),
        tio.GridSampler(make_subject(), *arguments),
    )
    for found, expected in zip(grid, theirs, strict=True):
        same_patch(found, expected)
    aggregator = tio.GridAggregator(grid)
    for batch in tio.SubjectsLoader(grid, batch_size=3):
        aggregator.add_batch(batch["both"][tio.DATA], batch[tio.LOCATION])
    assert torch.equal(aggregator.get_output_tensor(), make_subject().both.data)


def test_a_shape_mismatch_names_the_files(tmp_path):
    for name, depth in [("image.nii", 8), ("label.nii", 9)]:
        nib.save(nib.Nifti1Image(np.ones((8, 8, depth), "u1"), np.eye(4)), tmp_path / name)
    image, label = tio.ScalarImage(tmp_path / "image.nii"), tio.LabelMap(tmp_path / "label.nii")
    with pytest.raises(ValueError, match=r"image\.nii.*\(8, 8, 8\).*label\.nii.*\(8, 8, 9\)"):
        PatchDataset([tio.Subject(image=image, label=label)], 1, tio.UniformSampler(4))


def test_bad_arguments_give_clear_errors(make_subject):
    odd = make_subject(odd=tio.ScalarImage(tensor=torch.ones(1, *SHAPE)))
    cases = [
        (odd, tio.UniformSampler(8), "'one' and 'odd' differ"),
        (make_subject(), tio.UniformSampler(60), "larger than"),
        (make_subject(), tio.LabelSampler(8, label_probabilities={3: 1}), "map is empty"),
    ]
    for subject, sampler, message in cases:
        with pytest.raises(tilecache.InvalidArgumentError, match=message):
            PatchDataset([subject], 1, sampler)


@pytest.mark.filterwarnings("ignore:Error loading image")
@pytest.mark.parametrize(
    ("qform", "sform"),
    [
        ((np.eye(4), 1), (AFFINE, 2)),
        ((np.eye(4), 1), (AFFINE + 0.1 * np.eye(4, k=2), 2)),
        ((None, 0), (AFFINE + 0.1 * np.eye(4, k=2), 2)),
        ((None, 0), (None, 0)),
    ],
)
def test_the_affine_matches_torchio_where_nibabel_differs(tmp_path, qform, sform):
    image = nib.Nifti1Image(np.arange(512, dtype="f4").reshape(8, 8, 8), None)
    image.set_qform(*qform)
    image.set_sform(*sform)
    nib.save(image, path := tmp_path / "a.nii")
    found, expected = (
        kind(tio.Subject(one=tio.ScalarImage(path)), 4)[5].one
        for kind in (GridSampler, tio.GridSampler)
    )
    assert torch.equal(found.data, expected.data)
    np.testing.assert_allclose(found.affine, expected.affine, atol=1e-5)


def test_nan_and_infinity_are_zero_as_in_torchio(tmp_path):
    values = np.resize(np.float32([1, np.nan, np.inf, -np.inf, 2]), (4, 4, 4))
    nib.save(nib.Nifti1Image(values, AFFINE), path := tmp_path / "a.nii")
    found = GridSampler(tio.Subject(one=tio.ScalarImage(path)), 4)[0]
    assert torch.equal(found.one.data, tio.ScalarImage(path).data)


def test_an_images_custom_reader_is_used(make_subject, tmp_path):
    def doubled(path):
        return 2 * nib.load(path).get_fdata(dtype="f4")[None], AFFINE

    def subject():
        return make_subject(own=tio.ScalarImage(tmp_path / "a.nii", reader=doubled))

    with pytest.warns(UserWarning, match="loaded whole"):
        grid = GridSampler(subject(), 32)
    same_patch(grid[3], tio.GridSampler(subject(), 32)[3])
    assert torch.equal(grid[3].own.data, 2 * grid[3].one.data)
