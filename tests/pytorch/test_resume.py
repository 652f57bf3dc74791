"""A loader that loads a saved state resumes at the next batch."""

import itertools
import json
import random

import pytest
import torch
from support import ROOT
from support.stored import ORDERS, endless
from torch.utils.data import RandomSampler, WeightedRandomSampler

from tilecache.torch import PatchDataset, PatchLoader

BATCHES = 11


def grid(slides, **options):
    return PatchDataset.from_grid(
        slides, 8, stride=(112, 180), with_locations=True, **options
    ).subset(range(104))


@pytest.fixture(scope="module")
def data(cohort):
    return grid([cohort / "normal"] * 2)


def take(batches, count=None):
    return [locations.tolist() for _, locations in itertools.islice(batches, count)]


def resumed(make, data, loader):
    text = json.dumps(loader.state_dict())
    assert len(text) < (
        6000 if isinstance(loader.sampler, RandomSampler | WeightedRandomSampler) else 400
    )
    other = make(data)
    other.load_state_dict(json.loads(text))
    assert other.state_dict() == json.loads(text)
    return other


@pytest.mark.parametrize("stop", [0, 3, BATCHES, BATCHES + 1])
@pytest.mark.parametrize("order", [name for name in ORDERS if name != "weighted"])
def test_a_loader_resumes_at_the_next_batch_twice(data, order, stop):
    def passes(loader):
        while True:
            yield from loader

    loader = ORDERS[order](data)
    loader.set_epoch(4)
    batches = passes(loader)
    take(batches, stop)
    first = resumed(ORDERS[order], data, loader)
    expected = take(batches, 2 * BATCHES)
    again = passes(first)
    assert take(again, 2) == expected[:2]
    assert take(passes(resumed(ORDERS[order], data, first)), 2 * BATCHES - 2) == expected[2:]


def test_set_epoch_overrides_a_loaded_state(data):
    make = ORDERS["shuffle"]
    loader = make(data)
    epochs = [take(loader), take(loader)]
    for stop, epoch, expected in [(3, 0, epochs[0][3:]), (3, 1, epochs[1]), (BATCHES, 0, [])]:
        loader.set_epoch(0)
        take(loader, stop)
        other = resumed(make, data, loader)
        other.set_epoch(epoch)
        assert len(other) == BATCHES and take(other) == expected
    loader.set_epoch(0)
    assert take(resumed(make, data, loader)) == epochs[0]


class Recording:
    """A sampler that notes the epoch of each pass. With `name`, the loader can see its epoch."""

    def __init__(self, name):
        self.name, self.epochs = name, []
        self.set_epoch(0)

    def set_epoch(self, epoch):
        setattr(self, self.name, epoch)

    def __iter__(self):
        self.epochs.append(getattr(self, self.name))
        return iter(range(30))


@pytest.mark.parametrize("name", ["epoch", "_hidden"])
def test_a_sampler_is_told_each_epoch_unless_the_user_tells_it(data, name):
    loader = PatchLoader(data, 10, sampler=(sampler := Recording(name)))
    for count in None, 1, None:
        take(loader, count)
    for _ in range(2):
        sampler.set_epoch(7)
        take(loader)
    batches = iter(loader)
    loader.set_epoch(4)
    take(batches, 1)
    loader.set_epoch(4)
    del batches
    take(loader, 1)
    assert sampler.epochs == [0, 1, 2, 7, 7, 4, 4]
    other = PatchLoader(data, 10, sampler=(sampler := Recording(name)))
    other.load_state_dict(loader.state_dict())
    assert [len(take(other)), len(take(other)), sampler.epochs] == [2, 3, [4, 5]]


def test_replaying_a_sampler_leaves_the_global_generator_unchanged(data):
    def make(data):
        return PatchLoader(data, 10, sampler=WeightedRandomSampler(range(104), 104))

    batches = iter(loader := make(data))
    take(batches, 3)
    other = resumed(make, data, loader)
    torch.rand(1)
    before = torch.get_rng_state()
    assert take(other) == take(batches) and torch.equal(torch.get_rng_state(), before)


def test_a_sampler_that_cannot_be_replayed_gives_a_warning(data):
    def make(data):
        return PatchLoader(data, 10, sampler=random.sample(range(104), 104))

    take(loader := make(data), 3)
    with pytest.warns(UserWarning, match="another order"):
        assert len(take(resumed(make, data, loader))) == BATCHES - 3


@pytest.mark.parametrize("order", ["blocks", "slides' blocks", "random blocks"])
def test_the_resumed_order_ignores_the_arena_size_and_the_batch_size(data, cohort, daemon, order):
    batches = iter(loader := ORDERS[order](data))
    take(batches, 2)
    elsewhere = grid([cohort / "normal"] * 2, cache=daemon.connect())
    other = resumed(ORDERS[order], elsewhere, loader)
    other.batch_size = 20
    assert sum(take(other, 4), []) == sum(take(batches, 8), [])


def test_resuming_does_not_read_the_skipped_patches(cohort, daemon):
    cache = daemon.connect()
    data = grid([cohort / "normal"] * 2, cache=cache)
    loader = PatchLoader(data, 10)
    loader.load_state_dict(loader.state_dict() | {"patches": 100})
    assert len(take(loader)[0]) == cache.stats()["patches"] == 4
    far = PatchLoader(endless(data), 10)
    far.load_state_dict(far.state_dict() | {"patches": 36864 * 10**6 - 15})
    later = resumed(ORDERS["random"], data, far)
    take(later, 2)
    assert take(resumed(ORDERS["random"], data, later), 2) == take(far, 4)[2:]


def test_by_slide_resumes(data, monkeypatch):
    def flat(pairs):
        return ((slide.path, locations.tolist()) for slide, own in pairs for _, locations in own)

    batches = flat((loader := PatchLoader(data, 10)).by_slide())
    list(itertools.islice(batches, 8))
    other = resumed(ORDERS["in order"], data, loader)
    assert list(flat(other.by_slide())) == list(batches) != []

    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    next(flat((loader := PatchLoader(data, 10, shard=True)).by_slide()))
    monkeypatch.setenv("RANK", "1")
    other = PatchLoader(data, 10, shard=True)
    whole = list(flat(other.by_slide()))
    with pytest.warns(UserWarning, match="this rank starts again"):
        other.load_state_dict(loader.state_dict())
    assert list(flat(other.by_slide())) == whole


def test_a_state_that_does_not_fit_is_refused(data, monkeypatch):
    take(loader := ORDERS["shuffle"](data), 3)
    state = loader.state_dict()
    for other, given, cause in [
        (ORDERS["blocks"](data), state, "shuffle=True, and this one has shuffle='blocks'"),
        (ORDERS["shuffle"](data.subset(range(100))), state, "other patches"),
        (loader, state | {"version": 3}, "version 3"),
        (loader, state | {"patches": "3"}, "its patches is '3'"),
        (loader, {"version": 1}, "missing"),
        (loader, None, "state_dict gave"),
    ]:
        with pytest.raises(ValueError, match=cause):
            other.load_state_dict(given)
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    other = PatchLoader(data, 13, shuffle=True, shard=True)
    with pytest.warns(UserWarning, match="epoch 0 starts again"):
        other.load_state_dict(state)
    assert len(take(other)) == 4


@pytest.mark.parametrize("order", ["shuffle", "blocks", "random", "random blocks"])
def test_a_state_of_version_1(data, order):
    stored = json.loads((ROOT / "tests/stored/loader-1.json").read_text())[order]
    loader = ORDERS[order](data)
    loader.load_state_dict(stored["state"])
    assert take(loader, 1) == stored["next"]
