"""Endless random patches."""

import itertools
import pickle

import numpy as np
import pytest
import torch
from support.cohort import ellipse
from support.daemon import Daemon
from support.pixels import picture, same, write_pyramid
from torch.utils.data import DataLoader

from tilecache.torch import PatchLoader, RandomPatches

pytestmark = pytest.mark.filterwarnings("ignore:.*slides are skipped")


def random_patches(slides, size=8, **options):
    usual = {"mpp": 0.5, "tissue": "otsu", "default_mpp": 0.5, "skip_bad": True}
    return RandomPatches(slides, size, with_locations=True, **usual | options)


def take_locations(batches, count):
    return torch.cat([batch[-1] for batch in itertools.islice(batches, count)]).numpy()


def distinct(rows):
    return set(map(tuple, rows.tolist()))


@pytest.mark.parametrize("shuffle", [False, "blocks"])
def test_patches_are_in_the_tissue_at_each_mpp(cohort, shuffle):
    options = {"slide_labels": [0, 1, 2, 3, 4], "masks": cohort.parent / "annotations"}
    dataset = random_patches(cohort, 32, mpp=[0.5, 1.0], channels_first=False, **options)
    tissue = ellipse(900, 700)
    mpps = []
    # A large window keeps many blocks open, so that a few batches have both resolutions.
    loader = PatchLoader(dataset, 50, shuffle=shuffle, window="4GiB" if shuffle else None)
    for batch in itertools.islice(loader, 4):
        for patch, mask, label, (number, x, y) in zip(*batch, strict=True):
            slide = dataset.slides[number]
            fits = (np.array_equal(slide.read_at_mpp((x, y), mpp, 32), patch) for mpp in (0.5, 1))
            mpps.append([0.5, 1][list(fits).index(True)])
            span = int(64 * mpps[-1])
            assert tissue[y : y + span, x : x + span].mean() > 0.47
            assert label == [0, 1, 2, 4][number]
            assert mask[0, 0, 0] == (
                200 + 20 * number <= x + mpps[-1] < 500 and 200 <= y + mpps[-1] < 450
            )
    assert 0.35 < mpps.count(1) / len(mpps) < 0.65


@pytest.mark.parametrize("shuffle", [False, "blocks"])
@pytest.mark.parametrize(("weights", "share"), [("equal", 0.5), ("area", 0.2)])
def test_slides_are_weighted_equally_or_by_their_area_of_tissue(cohort, shuffle, weights, share):
    tissue = [np.array([[1, 0, 0, 0]] * 3), None]
    dataset = random_patches(cohort / "normal", 2, tissue=tissue, weights=weights)
    # 45,000 patches are more than one round, which has 36,864.
    drawn = take_locations(PatchLoader(dataset, 1000, shuffle=shuffle), 45)
    assert abs((drawn[:, 0] == 0).mean() - share) < 0.04
    assert abs((drawn[drawn[:, 0] == 1, 1] < 450).mean() - 0.5) < 0.06
    assert not np.array_equal(drawn[:1000], drawn[36864:37864])


def test_patches_follow_from_the_seed_the_epoch_and_the_rank(cohort, monkeypatch):
    dataset = random_patches(cohort)
    first = take_locations(PatchLoader(dataset, 10), 10)
    same(take_locations(PatchLoader(random_patches(cohort), 25, shuffle=True), 4), first)
    same(take_locations(DataLoader(pickle.loads(pickle.dumps(dataset)), 20), 5), first)
    loader = PatchLoader(dataset, 100)
    others = [take_locations(loader, 1), take_locations(loader, 1)][1:]
    others.append(take_locations(PatchLoader(random_patches(cohort, seed=1), 100), 1))
    others.append(take_locations(PatchLoader(dataset, 100, seed=1), 1))
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    others.append(take_locations(PatchLoader(dataset, 100), 1))
    assert len(distinct(np.concatenate([first, *others]))) > 495
    with pytest.raises(TypeError, match="endless"):
        len(loader)


@pytest.mark.parametrize(("context", "persist"), [("fork", False), ("spawn", True)])
def test_workers_and_their_passes_differ(cohort, context, persist):
    dataset = random_patches(cohort)
    options = {"multiprocessing_context": context, "persistent_workers": persist}
    loader = DataLoader(dataset, 20, num_workers=2, **options)
    passes = [take_locations(loader, 6), take_locations(loader, 6)]
    assert len(distinct(np.concatenate(passes))) > 236
    dataset.set_epoch(1)
    same(take_locations(loader, 6), passes[1])


def test_a_slide_takes_at_most_100_kb(cohort):
    noise = np.random.default_rng(0).random((2100, 2700)) < 0.7
    dataset = random_patches(cohort, mpp=[0.5, 1, 2], tissue=lambda slide: noise)
    assert len(pickle.dumps(dataset)) < 4 * 100_000
    train, val = dataset.split(0.25)
    assert len(pickle.dumps(val)) < 130_000 and val.slides[0] not in train.slides
    patch, (number, _, _) = next(iter(val.with_transform(torch.Tensor.float)))
    assert (patch.dtype, number) == (torch.float32, 0)


def test_blocks_decode_less(tmp_path):
    path = write_pyramid(tmp_path / "a.svs", picture(1920, 1920), tile=64, steps=(1,))
    paths = [tmp_path / f"{number}.svs" for number in range(40)]
    for each in paths:
        each.write_bytes(path.read_bytes())
    decodes = []
    for shuffle in (True, "blocks"):
        with Daemon("32MiB") as daemon:
            cache = daemon.connect()
            dataset = random_patches(paths, 100, tissue=None, cache=cache)
            take_locations(PatchLoader(dataset, 50, shuffle=shuffle), 60)
            decodes.append(cache.stats()["tiles_decoded"])
    assert decodes[1] < 0.5 * decodes[0]


def test_bad_arguments(cohort):
    for options, advice in [
        ({"weights": "size"}, "'equal' or 'area'"),
        ({"labels": [1]}, "slide_labels"),
        ({"size": 1000}, "no slide has room"),
    ]:
        with pytest.raises(ValueError, match=advice):
            random_patches(cohort, **options)
    with pytest.raises(ValueError, match="leave out the sampler"):
        PatchLoader(random_patches(cohort), sampler=[1])
