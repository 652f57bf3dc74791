"""Python work in a loader: processes, threads, `collate_fn`, `batch_transform`, albumentations."""

import itertools
import multiprocessing
import os
import random
import threading
import time

import albumentations as A
import numpy as np
import pytest
import torch
from support.pixels import chunk_span, overwrite, picture, places, same, write_pages, write_pyramid
from torch.utils.data import DataLoader

import tilecache
from tilecache.torch import PatchDataset, PatchLoader, RandomPatches

WAYS = [{}, {"transform_threads": 2}, {"num_workers": 2}]
EVERY_WAY = pytest.mark.parametrize("way", WAYS, ids=str)
IN_BACKGROUND = pytest.mark.parametrize("way", WAYS[1:], ids=str)


def numbered(sample, count=30, kind=PatchDataset, **options):
    return kind(sample.path, places(sample.pixels, count), 16, labels=range(count), **options)


def columns(batches):
    return [torch.cat(column) for column in zip(*batches, strict=True)]


def noise(patch):
    return torch.tensor([torch.rand(()), random.random(), np.random.rand()])


class Negated(PatchDataset):
    def __getitem__(self, index):
        patch, label = super().__getitem__(index)
        return patch, -label


@pytest.mark.parametrize("kind", [PatchDataset, Negated])
@pytest.mark.parametrize("shuffle", [False, "blocks"])
def test_workers_give_the_batches_of_the_calling_thread(sample, kind, shuffle):
    dataset = numbered(sample, kind=kind, transform=lambda patch: (patch.flip(1), os.getpid()))
    own, theirs = (
        list(PatchLoader(dataset, 7, shuffle=shuffle, seed=0, num_workers=count))
        for count in (0, 2)
    )
    for ((patches, _), labels), ((expected, _), wanted) in zip(theirs, own, strict=True):
        assert torch.equal(patches, expected) and torch.equal(labels, wanted)
    processes = {int(pid) for (_, pids), _ in theirs for pid in pids}
    assert len(processes) == 2 and os.getpid() not in processes
    assert not multiprocessing.active_children()


def test_workers_serve_random_patches_and_slides(cohort):
    options = {"with_locations": True, "transform": torch.Tensor.float}
    endless = RandomPatches(cohort / "normal", 100, **options)
    grid = PatchDataset.from_grid(cohort / "normal", 100, **options)
    found = []
    for count in (0, 2):
        slides = PatchLoader(grid, 10, num_workers=count).by_slide()
        batches = [*itertools.islice(PatchLoader(endless, 10, num_workers=count), 5)]
        found.append(columns(batches + [batch for _, own in slides for batch in own]))
    assert all(map(torch.equal, *found))


def test_the_workers_draws_follow_from_the_seed_the_epoch_the_rank_and_the_position(
    sample, monkeypatch
):
    def make(workers=2, **options):
        return PatchLoader(numbered(sample, transform=noise), 5, num_workers=workers, **options)

    loader = make(seed=1)
    before = torch.get_rng_state()
    first, second = columns(loader)[0], columns(loader)[0]
    assert torch.equal(torch.get_rng_state(), before)
    assert torch.equal(columns(make(3, seed=1))[0], first)

    next(batches := iter(loader := make()))
    (resumed := make(1)).load_state_dict(loader.state_dict())
    rest = columns(batches)[0]
    assert torch.equal(columns(resumed)[0], rest)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    draws = torch.cat([first, second, rest, columns(make(seed=1, shard=False))[0]])
    assert all(len(column.unique()) == len(draws) for column in draws.T)


def test_workers_can_be_spawned(sample, monkeypatch):
    spawn = multiprocessing.get_context("spawn")
    monkeypatch.setattr(multiprocessing.context._default_context, "_actual_context", spawn)
    dataset = PatchDataset.from_grid(sample.path, 400, transform=torch.Tensor.float)
    assert torch.equal(
        torch.cat(list(PatchLoader(dataset, 7, num_workers=1))), torch.stack(list(dataset))
    )


@EVERY_WAY
def test_errors_keep_their_type_and_their_place(tmp_path, way):
    path = write_pyramid(tmp_path / "a.svs", picture(480, 240))
    overwrite(path, chunk_span(path, 1)[0], b"\0\0")
    dataset = PatchDataset(path, [(0, 0), (300, 0)], 9, transform=torch.Tensor.float)
    for bad, error in (1, tilecache.DamagedFileError), (2, IndexError):
        batches = iter(PatchLoader(dataset, 1024, sampler=[0] * 4096 + [bad], **way))
        assert [len(next(batches)) for _ in range(4)] == [1024] * 4
        with pytest.raises(error):
            next(batches)
    assert not multiprocessing.active_children()


@IN_BACKGROUND
@pytest.mark.parametrize("kind", [PatchDataset, Negated])
def test_transforms_stop_when_their_pass_ends(sample, way, kind):
    calls = multiprocessing.Value("i")

    def slow(patch):
        time.sleep(0.01)
        with calls.get_lock():
            calls.value += 1
        return patch

    batches = iter(PatchLoader(numbered(sample, 500, kind, transform=slow), 50, **way))
    next(batches)
    started = calls.value
    batches.close()
    ended = calls.value
    time.sleep(0.1)
    assert calls.value == ended < started + 40
    assert not any("tilecache-transform" in thread.name for thread in threading.enumerate())


@EVERY_WAY
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_transforms_keep_the_callers_grad_mode(sample, way, mode):
    def modes(patch):
        return torch.tensor([torch.is_grad_enabled(), torch.is_inference_mode_enabled()])

    with mode():
        found, _ = columns(PatchLoader(numbered(sample, transform=modes), 10, **way))
        assert (found == modes(None)).all()


def test_callbacks_on_threads_get_the_callers_gpu(sample, monkeypatch):
    current = threading.local()
    current.gpu = 3
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: getattr(current, "gpu", 0))
    monkeypatch.setattr(torch.cuda, "set_device", lambda gpu: setattr(current, "gpu", gpu))

    def label(_):
        return np.full((4, 5), torch.cuda.current_device())

    def transform(patch, mask):
        return torch.cuda.current_device(), mask

    dataset = PatchDataset.from_grid(
        sample.path, 400, tissue=label, masks=label, transform=transform
    )
    [(gpus, masks)] = PatchLoader(dataset, transform_threads=2)
    assert gpus.tolist() == [3] * 20 and masks.unique().tolist() == [3]


@EVERY_WAY
@pytest.mark.parametrize("kind", [PatchDataset, Negated])
def test_collate_fn_gets_the_items_and_batch_transform_gets_its_result(sample, way, kind):
    def collate(items):
        return {"sums": torch.stack([patch.sum() + label for patch, label in items])}

    def finish(batch):
        return batch["sums"].device.type, threading.current_thread()

    dataset = numbered(sample, kind=kind)
    found = PatchLoader(dataset, 7, collate_fn=collate, **way)
    for batch, expected in zip(found, DataLoader(dataset, 7, collate_fn=collate), strict=True):
        assert torch.equal(batch["sums"], expected["sums"])
    moved = PatchLoader(
        dataset, 7, collate_fn=collate, batch_transform=finish, device="meta", **way
    )
    assert list(moved) == [("meta", threading.current_thread())] * 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_workers": -1}, "num_workers is negative"),
        ({"num_workers": 1, "transform_threads": 1}, "not both"),
        ({"collate_fn": 3}, "collate_fn must be callable"),
        ({"batch_transform": [abs]}, "batch_transform must be callable"),
    ],
)
def test_bad_arguments(sample, options, message):
    with pytest.raises(tilecache.InvalidArgumentError, match=message):
        PatchLoader(numbered(sample), **options)


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    """A dataset whose pixels are 80 times its masks' labels."""
    folder = tmp_path_factory.mktemp("squares")
    labels = (
        np.random.default_rng(0).choice(np.uint8([0, 1, 3]), (48, 48, 1)).repeat(4, 0).repeat(4, 1)
    )
    slide = write_pages(folder / "a.tif", [(80 * labels).repeat(3, 2)])
    return lambda **options: PatchDataset(slide, [(9, 9)] * 16, 64, masks=labels, **options)


@pytest.mark.parametrize(
    "last", [[], [A.ToTensorV2()], [A.ToTensorV2(transpose_mask=True)]], ids=repr
)
@pytest.mark.parametrize("options", [{}, {"output": "pil"}, {"channels_first": False}], ids=str)
def test_albumentations_moves_a_patch_and_its_mask_together(squares, last, options):
    steps = A.Compose([A.RandomCrop(40, 30), A.HorizontalFlip(), A.VerticalFlip(), *last])
    dataset = squares(transform=steps, **options)
    for [(patches, masks)] in PatchLoader(dataset), DataLoader(dataset, 16):
        if not last and not dataset.channels_first:
            patches, masks = patches.movedim(3, 1), masks.movedim(3, 1)
        assert (patches.shape, masks.shape) == ((16, 3, 40, 30), (16, 1, 40, 30))
        assert (patches == 80 * masks).all() and len(masks.unique(dim=0)) > 8


def test_albumentations_without_masks_and_in_a_sum_of_datasets(sample):
    plain = numbered(sample, 4)
    flipped = plain.with_transform(A.Compose([A.HorizontalFlip(p=1)]))
    [(patches, _)], [(expected, _)] = PatchLoader(flipped + plain), PatchLoader(plain)
    same(patches.numpy(), torch.cat([expected.flip(3), expected]).numpy())
    same(flipped[1][0].numpy(), patches[1].numpy())


@pytest.mark.parametrize("load", [PatchLoader, DataLoader])
@pytest.mark.parametrize("seed", [None, 5])
def test_albumentations_draws_anew_in_each_worker_and_epoch(squares, load, seed):
    loader = load(squares(transform=A.Compose([A.RandomCrop(20, 20)], seed=seed)), 4, num_workers=2)
    batches = torch.stack([patches for _ in range(2) for patches, _ in loader])
    assert len(batches.unique(dim=0)) == 8
