"""The lifetime of prepared volumes: which ones a later run reuses, and which are evicted."""

import functools
import multiprocessing
import os
import pickle
import time
from pathlib import Path

import h5py
import monai
import monai.transforms as mt
import nibabel as nib
import numpy as np
import pytest
import torch
import torchio as tio
from support.daemon import wait_until
from support.pixels import overwrite

import tilecache
from tilecache._prepared.lease import _clean_up
from tilecache.monai import CacheDataset, PersistentDataset
from tilecache.torchio import GridSampler

pytestmark = pytest.mark.filterwarnings("ignore:this CacheDataset")

FORK = multiprocessing.get_context("fork")
SHAPE = (40, 40, 40)
BYTES = 4 * 40**3
LOAD = mt.LoadImage(ensure_channel_first=True)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILECACHE_PREPARED", str(tmp_path / "store"))
    for name in "abcd":
        nib.save(nib.Nifti1Image(np.ones(SHAPE, "f4"), np.eye(4)), f"{name}.nii")


def arrays():
    return set(Path("store").rglob("*.npy"))


def subject():
    return tio.Subject(one=tio.ScalarImage("a.nii"))


def save_label(value):
    with h5py.File("case1.h5", "w") as file:
        file["label"] = np.full((1, *SHAPE), value, "u1")


def read_label(number):
    with h5py.File(f"case{number}.h5", "r") as file:
        return file["label"][:]


class ReadLabel(mt.Transform):
    def __call__(self, number):
        return read_label(number)


LABELS = {
    "a class": lambda: CacheDataset([1], ReadLabel()),
    "a function": lambda: CacheDataset([1], mt.Lambda(read_label)),
    "TorchIO": lambda: GridSampler(
        subject(), SHAPE, preprocess=tio.Lambda(lambda _: torch.tensor(read_label(1)).float())
    ),
}


@pytest.mark.parametrize("make", LABELS.values(), ids=LABELS)
def test_a_label_file_that_user_code_reads_is_never_stale(make):
    datasets = []
    for value in (1, 2):
        save_label(value)
        datasets.append(make())
    items = [dataset[0] for dataset in datasets]
    assert [(each.one.data if isinstance(each, dict) else each).max() for each in items] == [1, 2]


@pytest.mark.parametrize(
    "noise",
    [
        mt.Lambda(lambda values: values + torch.rand(1)),
        mt.Lambda(torch.rand_like),
        mt.Activations(other=torch.rand_like),
    ],
)
def test_random_numbers_follow_the_seed_as_in_monai(noise):
    for seed in range(3):
        found = []
        for kind in (CacheDataset, monai.data.CacheDataset):
            torch.manual_seed(seed)
            found.append(torch.stack(list(kind(["a.nii", "a.nii"], [LOAD, noise], progress=False))))
        assert torch.equal(*found)


@pytest.mark.parametrize("off", [{"cache_rate": 0.0}, {"cache_num": 0}])
def test_with_caching_off_each_sample_draws_anew_as_in_monai(off):
    dataset = CacheDataset(["a.nii"], [LOAD, mt.Lambda(torch.rand_like)], **off)
    assert not torch.equal(dataset[0], dataset[0]) and not arrays()
    assert CacheDataset(["a.nii"], LOAD, **off)[0].max() == 1 and arrays()


BUILT_IN = [
    LOAD,
    mt.Orientation("RAS", labels=None),
    mt.Spacing(1.5),
    mt.CropForeground(),
    mt.GaussianSmooth(1),
    mt.ScaleIntensityRange(0, 1, 0, 2),
    mt.EnsureType(),
]
REUSED = {
    "MONAI's own": lambda: CacheDataset(["a.nii"], BUILT_IN),
    "TorchIO's own": lambda: GridSampler(subject(), 8, preprocess=tio.Resample(1.5)),
    "cache_dir": lambda: CacheDataset(["a.nii"], [LOAD, mt.Lambda(torch.rand_like)], "store"),
    "PersistentDataset": lambda: PersistentDataset(["a.nii"], [LOAD, mt.Lambda(torch.rand_like)]),
}


@pytest.mark.parametrize("make", REUSED.values(), ids=REUSED)
def test_known_inputs_or_explicit_persistence_allow_reuse(make, capfd):
    make()
    assert "preparing" in capfd.readouterr().err
    make()
    assert "preparing" not in capfd.readouterr().err


def test_a_file_of_an_unknown_format_is_prepared_again(capfd):
    Path("notes.xyz").touch()
    for _ in range(2):
        CacheDataset([{"image": "a.nii", "more": "notes.xyz"}], mt.LoadImaged("image"))
        assert "preparing" in capfd.readouterr().err


def test_paths_in_an_array_count_as_source_files():
    for value in (2, 3):
        np.save("e.npy", np.full(SHAPE, value, "f4"))
        item = {"image": np.array(["e.npy", "e.npy"])}
        assert CacheDataset([item], mt.LoadImaged("image"))[0]["image"].max() == value


def test_a_folder_that_a_transform_names_is_an_unknown_input(capfd):
    os.mkdir("series")
    for _ in range(2):
        step = tio.Clamp(0, 1)
        step.reference = tio.ScalarImage("series")
        GridSampler(subject(), 8, preprocess=step)
        assert "preparing" in capfd.readouterr().err


def test_a_write_within_the_same_second_is_seen(monkeypatch):
    class Coarse:
        def __init__(self, status):
            self.status = status

        def __getattr__(self, name):
            value = getattr(self.status, name)
            return value // 10**9 * 10**9 if name.endswith("time_ns") else value

    stat = os.stat
    monkeypatch.setattr(os, "stat", lambda *given, **options: Coarse(stat(*given, **options)))
    time.sleep(1.02 - time.time() % 1)
    for value in (2, 3):
        np.save("e.npy", np.full(SHAPE, value, "f4"))
        assert CacheDataset(["e.npy"], LOAD)[0].max() == value


class Child:
    """A forked process that calls `work` for each `run_in`, and sends back the result."""

    def __init__(self, work, **environment):
        def serve():
            # OpenMP's threads do not survive a fork, so use one, as a DataLoader's worker does.
            torch.set_num_threads(1)
            os.environ.update(environment)
            while theirs.recv():
                theirs.send(work())
            # A multiprocessing child skips `atexit` handlers, so call the lease's directly.
            _clean_up()

        self.pipe, theirs = FORK.Pipe()
        self.process = FORK.Process(target=serve, daemon=True)
        self.process.start()
        theirs.close()


def run_in(*children):
    for child in children:
        child.pipe.send(True)
    return [child.pipe.recv() for child in children]


def logged(number):
    with open("calls.log", "a") as log:
        print(number, file=log)
    return number + int(Path("offset").read_text())


def test_the_ranks_of_a_job_prepare_once_and_another_job_again():
    datasets = []

    def make():
        datasets.append(CacheDataset(range(4), mt.Lambda(logged, track_meta=False)))
        return sum(datasets[-1])

    def rank(number, port):
        return Child(make, RANK=number, WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT=port)

    *job, other = ranks = [rank("0", "1"), rank("1", "1"), rank("1", "2")]
    for offset, children in enumerate([job, job, job[:1], [other]]):
        Path("offset").write_text(str(offset))
        Path("calls.log").write_text("")
        assert set(run_in(*children)) == {6 + 4 * offset}
        assert sorted(Path("calls.log").read_text().split()) == list("0123")
    for child in ranks:
        child.pipe.send(False)
        child.process.join()
    assert not list(Path("store").rglob("entry.json"))


def test_a_running_job_keeps_its_entries_and_a_killed_one_loses_them(monkeypatch):
    @functools.cache
    def datasets():
        return [CacheDataset(["a.nii"], [LOAD, *more]) for more in ([], [mt.Lambda(abs)])]

    monkeypatch.setenv("TILECACHE_PREPARED_SIZE", "1")
    job = Child(lambda: [dataset[0].numpy().max() for dataset in datasets()])
    assert run_in(job) == [[1, 1]] and len(arrays()) == 2
    os.utime("a.nii")
    CacheDataset(["b.nii"], LOAD)
    assert run_in(job) == [[1, 1]]
    job.process.kill()
    job.process.join()
    CacheDataset(["c.nii"], LOAD)
    assert len(arrays()) == 1


def test_a_holder_on_another_machine_counts_until_its_heartbeat_stops(monkeypatch):
    monkeypatch.setenv("TILECACHE_PREPARED_SIZE", "1")
    CacheDataset(["a.nii"], LOAD)
    [lease] = Path("store").glob("*/leases/*")
    (holder := lease / "rank-1.holder").write_text("elsewhere 1 1")
    CacheDataset(["b.nii"], LOAD)
    assert len(arrays()) == 2
    os.utime(holder, (0, 0))
    CacheDataset(["c.nii"], LOAD)
    assert len(arrays()) == 1


def test_a_child_keeps_the_entries_of_a_dataset_that_its_parent_drops():
    ours, theirs = FORK.Pipe()

    def read(dataset):
        theirs.recv()
        theirs.send(dataset[0].numpy().max())

    child = FORK.Process(target=read, args=[CacheDataset(["a.nii"], [LOAD, mt.Lambda(abs)])])
    child.start()
    theirs.close()
    CacheDataset(["b.nii"], LOAD)
    ours.send(None)
    assert ours.recv() == 1
    child.join()
    CacheDataset(["c.nii"], LOAD)
    assert len(arrays()) == 2


def test_a_pickle_keeps_its_entries():
    saved = pickle.dumps(CacheDataset(["a.nii"], [LOAD, mt.Lambda(abs)]))
    CacheDataset(["b.nii"], LOAD)
    assert pickle.loads(saved)[0].max() == 1


@pytest.mark.parametrize("change", [os.utime, functools.partial(os.chmod, mode=0o600), os.remove])
def test_the_entry_of_a_changed_file_is_evicted(change):
    CacheDataset(["a.nii", "b.nii"], LOAD)
    before = arrays()
    change("a.nii")
    CacheDataset(["c.nii"], LOAD)
    assert len(arrays()) == 2 and len(arrays() & before) == 1


def test_entries_are_evicted_in_lru_order(monkeypatch, capfd):
    monkeypatch.setenv("TILECACHE_PREPARED_SIZE", str(int(3.5 * BYTES)))
    for name in "abcad":
        CacheDataset([f"{name}.nii"], LOAD)
        time.sleep(0.02)
    capfd.readouterr()
    CacheDataset(["a.nii", "c.nii", "d.nii"], LOAD)
    assert len(arrays()) == 3 and "preparing" not in capfd.readouterr().err
    monkeypatch.setenv("TILECACHE_PREPARED_SIZE", "much")
    with pytest.raises(tilecache.InvalidArgumentError, match="TILECACHE_PREPARED_SIZE"):
        CacheDataset(["b.nii"], LOAD)


def test_damage_stops_a_running_torchio_dataset_and_is_then_repaired():
    grid = GridSampler(subject(), SHAPE, preprocess=tio.Clamp(0, 1))
    [array] = arrays()
    wait_until(lambda: time.time_ns() > array.stat().st_ctime_ns + 10**7)
    overwrite(array, BYTES // 2, bytes(4096))
    with pytest.raises(tilecache.DamagedFileError, match="checksum"):
        grid[0]
    assert GridSampler(subject(), SHAPE, preprocess=tio.Clamp(0, 1))[0].one.data.min() == 1
