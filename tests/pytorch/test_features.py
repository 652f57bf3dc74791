"""`extract` and `to_h5` write one whole file for each slide, and reruns trust only their own."""

import os
import shutil
import signal

import h5py
import numpy as np
import pytest
import torch
from support.cohort import stained, write_slide
from support.daemon import python
from support.pixels import DEFLATE, chunk_span, overwrite, write_pyramid
from torch import nn
from torchvision.transforms import v2

import tilecache
from tilecache import InvalidArgumentError
from tilecache import transforms as T
from tilecache.torch import PatchDataset, PatchLoader, RandomPatches, extract

pytestmark = pytest.mark.filterwarnings("ignore:.*(slides are skipped|will be replaced)")
NAMES = ["b.h5", "blank.h5", "normal_a.h5", "tumour_a.h5"]


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    """Two slides have the same name, and one has no tissue."""
    folder = tmp_path_factory.mktemp("features") / "slides"
    for seed, name in enumerate(["normal/a.svs", "tumour/a.svs", "tumour/b.svs"]):
        write_slide(folder / name, (900 + 100 * seed, 700), seed)
    write_pyramid(folder / "normal/blank.svs", stained(np.zeros((300, 300), bool)), codec=DEFLATE)
    return folder


def grid(slides, **options):
    return PatchDataset.from_grid(slides, **{"size": 32, "mpp": 1.0, "tissue": "otsu"} | options)


def mean(patches):
    return patches.float().mean((2, 3))


def corner(patches):
    return patches[:, :, 0, 0].float()


def read(path):
    with h5py.File(path) as file:
        return {name: file[name][()] for name in file} | dict(file["coords"].attrs)


def stamps(folder):
    return {path.name: path.stat().st_ino for path in folder.iterdir()}


@pytest.mark.parametrize("skip_bad", [False, True])
def test_each_slide_gets_its_own_file(slides, tmp_path, skip_bad):
    extras = {"slide_labels": lambda slide: 1, "with_locations": True}
    dataset = grid(slides, skip_bad=skip_bad, **extras)
    done = extract(dataset, mean, tmp_path, batch_size=20)
    assert sorted(os.listdir(tmp_path)) == NAMES and len(done.files) == 4 and not done.failed
    for slide, batches in PatchLoader(dataset, 1000).by_slide():
        [(patches, _, places)], found = batches, read(done.files[slide.path])
        np.testing.assert_array_equal(found["coords"], places[:, 1:])
        np.testing.assert_allclose(found["features"], mean(patches), rtol=1e-6)
    blank = read(tmp_path / "blank.h5")
    assert blank["coords"].shape == (0, 2) and blank["features"].shape == (0, 3)
    again = PatchDataset.from_h5(slides, tmp_path)
    np.testing.assert_array_equal(again.locations, dataset.locations)


def test_extract_shows_its_progress(slides, tmp_path, capsys):
    dataset = grid(slides, size=8)
    extract(dataset, mean, tmp_path, batch_size=500)
    assert f"extracting features: {len(dataset)}/{len(dataset)}" in capsys.readouterr().err


def test_the_attributes_that_clam_and_trident_read(slides, tmp_path):
    slide = tilecache.open(slides / "tumour/b.svs", mpp=0.2527)
    dataset = PatchDataset.from_grid(slide, 64, mpp=0.5, stride=48)
    found = read(dataset.to_h5(tmp_path)[slide.path])
    assert (found["patch_size"], found["patch_level"], found["overlap"]) == (64, 0, 16)
    assert (found["level0_width"], found["level0_height"], found["name"]) == (1100, 700, "b")
    assert found["patch_size_level0"] == round(dataset.extents[0, 0]) == 127
    assert round(64 * found["level0_magnification"] / found["target_magnification"]) == 127
    assert round(64 * found["custom_downsample"]) == 127 and found["target_magnification"] == 20
    assert found["coords"].dtype == np.int64

    dataset = PatchDataset.from_grid(slide, 64, mpp=2.0)
    found = read(dataset.to_h5(tmp_path, for_clam=True)[slide.path])
    assert (found["patch_size"], found["patch_level"], found["custom_downsample"]) == (127, 1, 1)
    assert found["level_dim"].tolist() == [275, 175] and found["downsample"].tolist() == [4, 4]
    assert PatchDataset.from_h5(slide, tmp_path).size == (64, 64)


@pytest.mark.parametrize(
    "options",
    [
        {"mpp": None},
        {"mpp": None, "level": 1},
        {"mpp": 0.5},
        {"mpp": 0.77, "size": (40, 24)},
        {"mpp": 1.95, "mpp_tolerance": 0.05},
    ],
)
def test_to_h5_is_the_inverse_of_from_h5(slides, tmp_path, options):
    dataset = grid(slides, **options)
    dataset.to_h5(tmp_path)
    again = PatchDataset.from_h5(slides, tmp_path)
    for name in "size", "slide_index", "locations", "extents", "patch_mpp":
        np.testing.assert_array_equal(getattr(again, name), getattr(dataset, name))
    assert all(map(torch.equal, PatchLoader(again), PatchLoader(dataset)))


def test_a_slide_without_an_mpp_comes_back(cohort, tmp_path):
    dataset = grid(cohort / "tumour/e.tif", default_mpp=0.4)
    dataset.to_h5(tmp_path / "first")
    again = PatchDataset.from_h5(cohort / "tumour/e.tif", tmp_path / "first")
    assert torch.equal(again[3], dataset[3])
    [path] = again.to_h5(tmp_path / "second").values()
    assert "mpp" not in read(path) and read(path)["patch_size_level0"] == 80


class Counting:
    def __init__(self):
        self.seen = 0

    def __call__(self, patches):
        self.seen += len(patches)
        return mean(patches)


def test_a_rerun_skips_finished_slides(slides, tmp_path):
    dataset, encoder = grid(slides), Counting()
    extract(dataset, encoder, tmp_path / "out")
    before = stamps(tmp_path / "out")
    moved = shutil.copytree(slides, tmp_path / "moved")
    for same, again in (dataset, encoder), (grid(moved), Counting()):
        seen = again.seen
        assert len(extract(same, again, tmp_path / "out").files) == 4 and again.seen == seen
    # Other code that gives the same features counts as the same encoder.
    extract(dataset, mean, tmp_path / "out")
    assert stamps(tmp_path / "out") == before

    os.truncate(tmp_path / "out/b.h5", 3000)
    with pytest.warns(UserWarning, match="1 files.*will be replaced"):
        extract(dataset, Counting(), tmp_path / "out")
    assert [name for name, it in stamps(tmp_path / "out").items() if it != before[name]] == ["b.h5"]


def linear(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, 4))


@pytest.mark.parametrize(
    "change",
    [
        {"mpp": 1.01},
        {"size": 33, "stride": 32},
        {"min_tissue": 0.9},
        {"transform": T.Compose([T.RandomVerticalFlip(1), T.ToTensor()])},
        {"transform": T.Compose([T.RandomGrayscale(0.02), T.ToTensor()])},
        {"transform": v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.RandomInvert(1)])},
        {"encoder": linear(1)},
        {"encoder": corner},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_file_with_other_settings_is_not_done(slides, tmp_path, change):
    options = {"transform": T.ToTensor(), "encoder": linear(0)}
    for folder, own in ("old", {}), ("old", change), ("fresh", change):
        settings = options | own
        encoder = settings.pop("encoder")
        extract(grid(slides, **settings), encoder, tmp_path / folder)
    for name in NAMES:
        np.testing.assert_equal(read(tmp_path / "old" / name), read(tmp_path / "fresh" / name))


def test_datasets_share_a_folder_without_losing_files(slides, tmp_path):
    parts = [grid(slides / name / "a.svs") for name in ("normal", "tumour")]
    for part in parts * 2:
        extract(part, mean, tmp_path)
    before = stamps(tmp_path)
    assert sorted(before) == ["a.h5", "tumour_a.h5"]
    both = parts[0] + parts[1]
    extract(both, mean, tmp_path)
    extract(both.subset(both.slide_index == 0), mean, tmp_path)
    assert stamps(tmp_path) == before
    with pytest.raises(InvalidArgumentError, match="features.*, which would be lost"):
        both.to_h5(tmp_path)
    again = PatchDataset.from_h5(both.slides, tmp_path)
    np.testing.assert_array_equal(again.locations, both.locations)


def test_an_encoder_is_compared_on_each_slide_and_each_feature(slides, tmp_path):
    def encoder(limit):
        return lambda patches: torch.cat([1e5 + mean(patches), mean(patches).clamp(limit)], 1)

    dataset = PatchDataset(
        [slides / "normal/blank.svs", slides / "tumour/b.svs"], [(0, 0), (400, 300)], 8
    )
    for limit in 0, 140:
        extract(dataset, encoder(limit), tmp_path)
    assert read(tmp_path / "b.h5")["features"].min() == 140


def test_uncompressed_slides_that_start_alike_are_told_apart(tmp_path):
    pixels = np.zeros((512, 512, 3), "u1")
    for value, name in enumerate(["x", "y", "x"], 1):
        pixels[256:], path = value, tmp_path / name / "a.tif"
        path.parent.mkdir(exist_ok=True)
        write_pyramid(path, pixels, steps=(1,), codec={})
        [file] = extract(PatchDataset(path, [(0, 300)], 8), mean, tmp_path / "out").files.values()
        assert read(file)["features"].tolist() == [[value] * 3]
    assert sorted(os.listdir(tmp_path / "out")) == ["a.h5", "y_a.h5"]


def test_a_subset_keeps_a_file_that_another_job_writes_meanwhile(slides, tmp_path):
    dataset = grid(slides / "tumour")
    first, second = (dataset.subset(dataset.slide_index == number) for number in (0, 1))

    def encoder(patches):
        extract(second, mean, tmp_path)
        return mean(patches)

    extract(first, encoder, tmp_path, batch_size=1000)
    assert [len(read(tmp_path / f"{name}.h5")["features"]) for name in "ab"] == [
        len(first),
        len(second),
    ]


def test_a_slide_of_other_channels_is_reported(slides, tmp_path):
    grey = write_pyramid(tmp_path / "grey.tif", np.zeros((64, 64, 1), "u1"), codec=DEFLATE)
    with pytest.warns(UserWarning, match="1 channels of uint8"):
        done = extract(grid([grey, slides / "tumour"], tissue=None), mean, tmp_path / "out")
    assert list(done.failed) == [str(grey)] and len(done.files) == 2


def test_a_subclass_gives_the_encoder_its_context(slides, tmp_path):
    class Passing(PatchDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)

    dataset = Passing(slides / "tumour/b.svs", [(0, 0)], 8, context_mpp=2)
    extract(dataset, lambda patches: torch.cat([*map(mean, patches)], 1), tmp_path)
    assert read(tmp_path / "b.h5")["features"].shape == (1, 6)


def test_a_bad_slide_is_reported_and_the_rest_go_on(slides, tmp_path):
    copied = shutil.copytree(slides, tmp_path / "slides")
    offset, size = chunk_span(copied / "tumour/a.svs", 6)
    overwrite(copied / "tumour/a.svs", offset, b"\xff" * size)
    (copied / "cut.svs").write_bytes(b"II*\0")
    dataset = grid(copied, tissue=None, skip_bad=True)
    with pytest.warns(UserWarning, match="1 of 4 slides have no features"):
        done = extract(dataset, mean, tmp_path / "out", batch_size=8)
    assert sorted(done.failed) == [str(copied / "cut.svs"), str(copied / "tumour/a.svs")]
    assert sorted(os.listdir(tmp_path / "out")) == NAMES[:3] and len(done.files) == 3

    with pytest.warns(UserWarning, match="encoded as blank"):
        extract(grid(copied / "tumour/a.svs", tissue=None, on_error="fill"), mean, tmp_path / "f")
    found = read(tmp_path / "f/a.h5")
    assert np.flatnonzero(found["features"].min(1) == 255).tolist() == found["filled"].tolist()


def test_the_encoder_runs_in_evaluation_and_inference_mode(slides, tmp_path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.frozen = nn.BatchNorm1d(3), nn.Dropout().eval()

        def embed(self, patches):
            assert torch.is_inference_mode_enabled() and not self.norm.training
            return self.norm(mean(patches)).bfloat16()

    model = Model()
    extract(grid(slides), model.embed, tmp_path)
    extract(grid(slides), lambda patches: model.embed(patches), tmp_path / "wrapped")
    assert model.norm.training and not model.frozen.training
    assert read(tmp_path / "b.h5")["features"].dtype == np.float32


def test_patches_go_to_the_device_of_the_parameters(slides, tmp_path):
    class Model(nn.Linear):
        def forward(self, patches):
            return np.full((len(patches), 1), patches.is_meta)

    extract(grid(slides), Model(1, 1, device="meta"), tmp_path)
    assert read(tmp_path / "b.h5")["features"].all()


def test_ranks_share_the_slides_and_draw_as_one_process_does(slides, tmp_path, monkeypatch):
    dataset = grid(slides, transform=T.RandomCrop(8))
    extract(dataset, corner, tmp_path / "alone")
    monkeypatch.setenv("WORLD_SIZE", "2")
    shares = []
    for rank in "10":
        monkeypatch.setenv("RANK", rank)
        shares.append(extract(dataset, corner, tmp_path / "shared", batch_size=7).files)
    assert all(shares) and sum(map(len, shares)) == 4
    for name in NAMES:
        np.testing.assert_equal(read(tmp_path / "shared" / name), read(tmp_path / "alone" / name))


JOB = """
import os, resource, signal, sys
from tilecache.torch import PatchDataset, extract
dataset = PatchDataset.from_grid(sys.argv[1], 32, mpp=1.0, tissue="otsu")
calls = []

def encoder(patches):
    calls.append(1)
    if len(calls) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    return patches.float().mean((2, 3))

limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
try:
    extract(dataset, lambda patches: patches.flatten(1), sys.argv[2])
except OSError:
    print(os.listdir(sys.argv[2]), flush=True)
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
extract(dataset, encoder, sys.argv[2], batch_size=1000)
"""


def test_a_full_disk_or_a_crash_leaves_only_whole_files(slides, tmp_path):
    job = python(JOB, slides, tmp_path)
    assert job.communicate()[0] == "[]\n" and job.returncode == -signal.SIGKILL
    before = stamps(tmp_path)
    assert [name for name in before if name.endswith(".h5")] == ["normal_a.h5"]
    extract(grid(slides), mean, tmp_path)
    after = stamps(tmp_path)
    assert sorted(after) == NAMES and after["normal_a.h5"] == before["normal_a.h5"]


DIGESTS = """
import albumentations as A, torch
from torchvision.transforms import v2
from tilecache.torch._features.identity import Identity
torch.manual_seed(0)
model = torch.nn.Linear(2, 2)
for each in A.Compose([A.Normalize()]), v2.Compose([v2.Resize(8)]), lambda batch: model(batch):
    print(Identity(each).digest)
"""


def test_transforms_and_encoders_have_the_same_digests_in_every_process():
    jobs = [python(DIGESTS, PYTHONHASHSEED=seed) for seed in "12"]
    first, second = (job.communicate()[0].split() for job in jobs)
    assert len(first) == 3 and first == second


def test_bad_arguments(slides, tmp_path):
    dataset = grid(slides)
    (tmp_path / "file").touch()
    for options, words in [
        ({"dataset": RandomPatches(slides, 8)}, "needs a PatchDataset"),
        ({"dataset": grid(slides, mpp=[1, 2])}, "for each mpp"),
        ({"encoder": "resnet18"}, "a model, or a function"),
        ({"encoder": lambda patches: {"features": patches}}, "not dict"),
        ({"encoder": lambda patches: mean(patches)[:1]}, r"not \(1, 3\)"),
        ({"encoder": nn.Conv2d(3, 1, 1)}, "ToDtype"),
        ({"folder": tmp_path / "file"}, "pass a folder"),
        ({"folder": "s3://bucket/features"}, "local path"),
        ({"batch_size": 0}, "positive"),
    ]:
        with pytest.raises(InvalidArgumentError, match=words):
            extract(**{"dataset": dataset, "encoder": mean, "folder": tmp_path} | options)
    assert os.listdir(tmp_path) == ["file"]


def test_awkward_names(sample, tmp_path):
    names = [
        "a.svs",
        "a.tif",
        "A.svs",
        os.fsdecode(b"\xff.svs"),
        "x" * 250 + ".svs",
        "a_tissue.svs",
    ]
    for name in names:
        shutil.copy(sample.path, tmp_path / name)
    dataset = PatchDataset([tmp_path / name for name in names], [(n, 0) for n in range(6)], 8)
    assert len(set(dataset.to_h5(tmp_path / "out").values())) == 6
    again = PatchDataset.from_h5(dataset.slides, tmp_path / "out")
    np.testing.assert_array_equal(again.locations, dataset.locations)
