"""What release cc048c3 stored still opens. The scripts in `cc048c3` wrote the fixtures."""

import functools
import itertools
import json
import os
import pickle
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from support.daemon import Daemon
from support.multiplex import markers, write_ome
from support.pixels import same, whole
from support.stored import (
    DISK_HOST,
    ORDERS,
    ORIGIN,
    RANK_1_OF_3,
    SHARDED_ORDERS,
    STEPS,
    grid,
    mixed_grid,
    square,
)
from support.web import Web

import tilecache
from tilecache.torch import PatchDataset

STORED = Path(__file__).with_name("cc048c3")
STATES = json.loads((STORED / "loader_states.json").read_text())
#: States of today's format, over the same files.
STATES_2 = json.loads(STORED.with_name("loader-2.json").read_text())
VOXELS = np.arange(12**3).reshape(12, 12, 12)


@pytest.fixture(scope="module")
def folder():
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        assert len(name) == len(ORIGIN)
        yield Path(shutil.copytree(STORED / "files", name, dirs_exist_ok=True))


def pickled_parts(path):
    """The bytes of a pickled Path, which are its parts, each a memoised short string."""
    return b"\x94".join(b"\x8c%c%s" % (len(part), part.encode()) for part in path.parts[1:])


@pytest.fixture(params=["as stored", "saved again"])
def load(request, folder):
    def load(name):
        data = (STORED / f"{name}.pickle").read_bytes()
        for encode in (bytes, pickled_parts):
            data = data.replace(encode(Path(ORIGIN)), encode(folder))
        found = pickle.loads(data)
        return found if request.param == "as stored" else pickle.loads(pickle.dumps(found))

    return load


def test_handles_read_the_same_pixels(load):
    handles = load("handles")
    for slide, expected in handles.values():
        for level, pixels in enumerate(expected):
            same(slide.read_region((16, 8), level, 96 >> level), pixels)
    assert handles["with an mpp"][0].mpp == 2


def test_a_padded_dicom_gets_its_true_downsamples(load):
    stored = load("padded_dicom")
    region = (320, 192), 2, (64, 64)
    expected = np.pad(square()[192::4, 320::4, 0] < 128, [(0, 2), (0, 4)])
    assert stored["slide"].level_downsamples == stored["drop-in"].level_downsamples == STEPS
    assert (stored["slide"].read_region(*region)[..., 0] < 128).tolist() == expected.tolist()
    for name in ("annotations", "mask"):
        same(stored[name].read_region(*region)[..., 0], expected.astype("u1"))
    patch, mask = stored["dataset"][0]
    assert (patch[0] < 128).tolist() == (mask[0] == 1).tolist() == expected.tolist()


def test_slide_datasets_give_the_same_items(load):
    for dataset, expected in load("slide_datasets").values():
        for found, expected_column in zip(next(iter(dataset)), expected, strict=True):
            same(found.numpy(), expected_column)


def test_volume_datasets_give_patches_of_their_volume(load):
    stored = load("volume_datasets")
    same(stored["volume"][0], VOXELS.astype("i2"))
    [patch] = stored["monai"][0]
    pairs = [(patch["image"], patch["label"])]
    for name in ("torchio", "prepared", "grid"):
        subject = stored[name][1]
        pairs.append((subject.image.data, subject.label.data))
    for image, label in pairs:
        corner = np.unravel_index(int(image.min()), VOXELS.shape)
        box = tuple(map(slice, corner, np.add(corner, image.shape[1:])))
        assert (np.asarray(image[0]) == VOXELS[box]).all()
        assert torch.equal(label > 0, image > 999)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("order", STATES)
def test_a_loader_state_resumes_at_its_next_batch(folder, order):
    loader = ORDERS.get(order, ORDERS["in order"])(grid(folder))
    loader.load_state_dict(STATES[order]["state"])
    by_slide = order == "by slide"
    batches = (batch for _, own in loader.by_slide() for batch in own) if by_slide else loader
    assert [rows.tolist() for _, rows in itertools.islice(batches, 1)] == STATES[order]["next"]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("source", ["state", "pickle"])
@pytest.mark.parametrize("order", SHARDED_ORDERS)
def test_a_rank_finishes_its_epoch_in_the_old_order(folder, load, monkeypatch, order, source):
    def take(loader, count):
        return [rows.tolist() for _, rows in itertools.islice(loader, count)]

    for name, value in RANK_1_OF_3.items():
        monkeypatch.setenv(name, value)
    loader, state, expected = load("loaders")[order]
    make = functools.partial(SHARDED_ORDERS[order], mixed_grid(folder))
    if source == "state":
        (loader := make()).load_state_dict(state)
    first = take(loader, 1)
    (again := make()).load_state_dict(json.loads(json.dumps(loader.state_dict())))
    assert first + take(again, 19) == expected

    (fresh := make()).set_epoch(3)
    fresh.seed = again.seed
    assert take(again, 3) == take(fresh, 3)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("order", STATES_2)
def test_the_orders_of_state_version_2_have_not_changed(folder, order):
    loader = ORDERS[order](grid(folder))
    loader.load_state_dict(STATES_2[order]["state"])
    assert next(iter(loader))[1].tolist() == STATES_2[order]["next"]


def test_a_sum_of_datasets_keeps_each_parts_transform(folder, load):
    old, new = load("loaders")["shuffle"][0].dataset, mixed_grid(folder)
    assert len(old) % 3 and torch.equal(old[3][0], old[-1][0].flip(0))
    assert all(torch.equal(old[at][0], new[at][0]) for at in range(len(new)))


def test_a_state_whose_patches_are_now_placed_differently_starts_its_epoch_again(folder):
    data = grid(folder)
    loader = ORDERS["in order"](data.subset(range(1, len(data))))
    with pytest.warns(UserWarning, match="epoch 2 starts again"):
        loader.load_state_dict(STATES["in order"]["state"])
    assert sum(len(patches) for patches, _ in loader) == len(data) - 1


def test_a_block_shuffle_of_multiplex_slides_starts_its_epoch_again(tmp_path):
    data = PatchDataset.from_grid(write_ome(tmp_path / "a.ome.tif", markers()), 32)
    loader = ORDERS["blocks"](data)
    state = STATES["blocks"]["state"] | {"dataset": loader.state_dict()["dataset"]}
    with pytest.warns(UserWarning, match="other blocks: epoch 2 starts again"):
        loader.load_state_dict(state)
    assert sum(map(len, loader)) == len(data)


def test_a_disk_cache_serves_its_bytes(folder, tmp_path, monkeypatch):
    shutil.copytree(STORED / "disk", tmp_path / f"tilecache-1-{os.geteuid()}")
    monkeypatch.setenv("TILECACHE_DISK", str(tmp_path))
    os.utime(folder / "a.svs", (0, 0))
    with Web(folder, address=DISK_HOST) as web, Daemon() as daemon:
        cache = daemon.connect()
        same(whole(cache.open(f"{web.url}/a.svs")), whole(tilecache.open(folder / "a.svs")))
        assert len(web.requests) == 1 and cache.stats()["disk_hits"] > 0
