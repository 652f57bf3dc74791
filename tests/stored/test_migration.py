"""The pickle version, the table of moved names, and old pickles that have no fixture."""

import copy
import copyreg
import io
import pickle

import numpy as np
import pytest
import torch
from support import ROOT

import tilecache
from tilecache import _stored
from tilecache.torch import PatchDataset, PatchLoader, RandomPatches, SlideSampler

LOCATIONS = [(n, n) for n in range(9)]


@pytest.fixture
def dataset(sample):
    return PatchDataset(sample.path, LOCATIONS, 8, labels=range(9))


def labels_of(loader):
    return torch.cat([labels for _, labels in loader]).tolist()


def from_version_0(kind, attributes):
    """Load the pickle that a release without versions made of an object with these attributes."""
    blank = object.__new__(kind)

    class OldPickler(pickle.Pickler):
        def reducer_override(self, value):
            return (copyreg.__newobj__, (kind,), attributes) if value is blank else NotImplemented

    OldPickler(file := io.BytesIO()).dump(blank)
    return pickle.loads(file.getvalue())


@pytest.mark.parametrize("module", _stored._MOVED)
def test_every_moved_name_resolves_and_hides_no_module(module):
    path = ROOT.joinpath("python/tilecache", *module.split("."))
    assert not path.with_suffix(".py").exists() and not (path / "__init__.py").exists()
    for name, target in _stored._MOVED[module].items():
        found = pickle.loads(f"ctilecache.{module}\n{name}\n.".encode())
        assert f"{found.__module__}.{found.__qualname__}" == f"tilecache.{target}"


def test_the_wsi_reader_resolves_in_the_module_that_became_a_package():
    assert pickle.loads(b"ctilecache.monai\nTileCacheWSIReader\n.").backend == "tilecache"


def test_every_migration_is_for_a_versioned_class_that_exists():
    assert list(_stored._MIGRATIONS) == list(range(_stored.PICKLE_VERSION))
    for name in (name for migrations in _stored._MIGRATIONS.values() for name in migrations):
        kind = _stored._resolve(name)
        assert issubclass(kind, _stored.Versioned)
        assert f"{kind.__module__}.{kind.__qualname__}" == f"tilecache.{name}"


@pytest.mark.parametrize("protocol", [0, pickle.HIGHEST_PROTOCOL])
def test_a_later_releases_pickle_is_refused_before_its_classes_are_looked_up(
    dataset, monkeypatch, protocol
):
    objects = dataset, PatchLoader(dataset), SlideSampler(dataset), RandomPatches(dataset.slides, 8)
    with monkeypatch.context() as later:
        later.setattr(_stored, "PICKLE_VERSION", _stored.PICKLE_VERSION + 1)
        pickles = [pickle.dumps(each, protocol) for each in objects]
    for data in pickles:
        with pytest.raises(tilecache.InvalidArgumentError, match="upgrade tilecache"):
            pickle.loads(data.replace(b"tilecache.torch.", b"tilecache.later."))


def test_a_later_release_migrates_todays_pickle_once(dataset, monkeypatch):
    data = pickle.dumps(Reopening(dataset.slides, LOCATIONS, 8))
    migrated = []
    migrations = {"torch._datasets.patch_dataset.PatchDataset": migrated.append}
    monkeypatch.setattr(_stored, "_MIGRATIONS", {_stored.PICKLE_VERSION: migrations})
    monkeypatch.setattr(_stored, "PICKLE_VERSION", _stored.PICKLE_VERSION + 1)
    loaded = pickle.loads(data)
    pickle.loads(pickle.dumps(loaded))
    assert migrated == [loaded]


class Reopening(PatchDataset):
    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "note"}

    def __setstate__(self, state):
        vars(self).update(state, note="own")


class TupleState(PatchDataset):
    def __getstate__(self):
        return "own", dict(vars(self))

    def __setstate__(self, state):
        super().__setstate__(state[1])
        self.note = state[0]


class Slotted(PatchDataset):
    __slots__ = ("note",)


class Guarded(PatchDataset):
    def __init__(self, *arguments, **options):
        vars(self).update(changes=[], note="own")
        super().__init__(*arguments, **options)

    def __setattr__(self, name, value):
        self.changes.append(name)
        super().__setattr__(name, "own" if name == "note" else value)


class Noting:
    def __setstate__(self, state):
        vars(self).update(state, note="own")


class MixinFirst(Noting, PatchDataset):
    pass


class MixinLast(PatchDataset, Noting):
    pass


@pytest.mark.parametrize("kind", [Reopening, TupleState, Slotted, Guarded, MixinFirst, MixinLast])
def test_a_subclass_keeps_its_own_way_of_pickling(sample, kind):
    dataset = kind(sample.path, LOCATIONS, 8, labels=range(9))
    dataset.note = "own" if kind is Slotted else "not restored"
    for other in pickle.loads(pickle.dumps(dataset)), copy.copy(dataset), copy.deepcopy(dataset):
        assert (type(other), other.note) == (kind, "own")
        assert labels_of(PatchLoader(other.subset([4, 2]))) == [4, 2]


@pytest.mark.parametrize("kind", [PatchDataset, Reopening, MixinFirst, MixinLast])
def test_a_dataset_of_version_0_gets_the_missing_attributes(dataset, kind):
    added = "skipped", "_outlines", "_output", "_with_locations", "_without_mpp", "_table"
    attributes = {name: value for name, value in vars(dataset).items() if name not in added}
    attributes |= {name: getattr(dataset, name) for name in ("slide_index", "locations", "labels")}
    attributes |= {"_level": np.array(0), "_mpp": None}
    old = from_version_0(kind, attributes | {"_options": {"on_error": "raise", "cache": None}})
    assert labels_of(PatchLoader(old)) == list(range(9)) and old.skipped == {}


def test_the_earliest_loader_keeps_its_order_and_does_not_shard(dataset, monkeypatch):
    attributes = {"dataset": dataset, "batch_size": 4, "shuffle": True, "seed": 5, "epoch": 2}
    attributes |= {"sampler": None, "drop_last": False, "pin_memory": False, "channels_first": True}
    old = from_version_0(PatchLoader, attributes)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    expected = np.random.default_rng([5, 2]).permutation(9).tolist()
    assert labels_of(pickle.loads(pickle.dumps(old))) == labels_of(old) == expected
    assert old.state_dict()["epoch"] == 3


def test_the_earliest_sampler_keeps_its_share(dataset):
    attributes = {"_patches": np.arange(2, 9), "_place": 1, "_ranks": 2, "_length": 4}
    old = from_version_0(SlideSampler, attributes | {"shuffle": True, "seed": 5, "epoch": 0})
    old.set_epoch(3)
    expected = np.resize(np.random.default_rng([5, 3]).permutation(np.arange(2, 9)), 8)[1::2]
    for sampler in old, pickle.loads(pickle.dumps(old)):
        assert len(sampler) == 4
        assert labels_of(PatchLoader(dataset, sampler=sampler)) == expected.tolist()
