"""PatchDataset, PatchLoader and SlideSampler."""

import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.daemon import Daemon, output_of, python
from support.pixels import (
    DEFLATE,
    crop,
    edit_chunk,
    openslide_level,
    picture,
    places,
    same,
    write_pyramid,
)
from torch.utils.data import DataLoader

import tilecache
from tilecache.torch import PatchDataset, PatchLoader, SlideSampler


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    paths = [write_pyramid(folder / f"{n}.svs", picture(600, 500, seed=n)) for n in range(5)]
    labels = [picture(600, 500, 1, seed=n) // 64 for n in range(5)]
    masks = [write_pyramid(folder / f"{n}.tif", labels[n], codec=DEFLATE) for n in range(5)]
    pixels = [openslide_level(path) for path in paths]
    locations = [places(pixels[n], count, n, 20) for n, count in enumerate([9, 0, 20, 4, 12])]
    rows = np.array([(n, *at) for n in range(5) for at in locations[n]])

    def expected(arrays, fill):
        return np.stack([crop(arrays[n], at, (32, 24), fill) for n, *at in rows])

    return SimpleNamespace(
        paths=paths,
        masks=masks,
        locations=locations,
        rows=rows,
        patches=expected(pixels, 255).transpose(0, 3, 1, 2),
        mask_patches=expected(labels, 0).transpose(0, 3, 1, 2),
    )


def concatenate_batches(batches):
    return [torch.cat(column).numpy() for column in zip(*batches, strict=True)]


def test_every_form_of_locations_gives_the_same_patches(cohort):
    forms = [
        (cohort.paths, cohort.locations),
        (cohort.paths, [part.tolist() for part in cohort.locations]),
        (map(tilecache.open, cohort.paths), torch.tensor(cohort.rows)),
        ([cohort.paths[n] for n in cohort.rows[:, 0]], cohort.rows[:, 1:].astype(float)),
    ]
    for slides, locations in forms:
        same(torch.stack(list(PatchDataset(slides, locations, (32, 24)))).numpy(), cohort.patches)


@pytest.mark.parametrize(
    "load",
    [
        lambda dataset: DataLoader(dataset, 8, num_workers=2),
        lambda dataset: DataLoader(dataset, 8, num_workers=1, multiprocessing_context="spawn"),
        lambda dataset: PatchLoader(dataset, 8),
    ],
)
def test_batches_have_patches_masks_and_labels(cohort, load):
    dataset = PatchDataset(
        cohort.paths, cohort.rows, (32, 24), masks=cohort.masks, slide_labels=list("babab")
    )
    patches, masks, labels = concatenate_batches(loader := load(dataset))
    same(patches, cohort.patches)
    same(masks, cohort.mask_patches)
    same(labels, 1 - cohort.rows[:, 0] % 2)
    assert (dataset.classes, len(loader)) == (["a", "b"], 6)


@pytest.mark.parametrize("load", [DataLoader, PatchLoader])
def test_transforms(cohort, load):
    given = cohort.paths, cohort.rows, (32, 24)
    halved = PatchDataset(*given, transform=lambda patch: patch / 2)
    same(torch.cat(list(load(halved, 7))).numpy(), cohort.patches / np.float32(2))
    paired = PatchDataset(*given, masks=cohort.masks, transform=lambda a, b: (a[0], b.flip(1)))
    patches, masks = concatenate_batches(load(paired, 7))
    same(patches, cohort.patches[:, 0])
    same(masks, cohort.mask_patches[:, :, ::-1])


def test_levels_and_mpp_may_differ_by_patch(sample):
    slide, where = tilecache.open(sample.path), [(40, 80)] * 2
    by_level = PatchDataset(slide, where, 20, [0, 1], channels_first=False)
    by_mpp = PatchDataset(slide, where, 20, mpp=[0.5, 2], channels_first=False)
    for level in range(2):
        same(by_level[level].numpy(), slide.read_region((40, 80), level, 20))
        same(by_mpp[level].numpy(), slide.read_region((40, 80), level, 20))


def test_the_loader_shuffles_by_seed_and_epoch(cohort):
    dataset = PatchDataset(cohort.paths, cohort.rows, (32, 24), labels=range(45))
    options = {"shuffle": True, "seed": 3, "drop_last": True, "channels_first": False}
    loader, twin = PatchLoader(dataset, 8, **options), PatchLoader(dataset, 8, **options)
    (patches, first), (_, second) = concatenate_batches(loader), concatenate_batches(loader)
    same(patches, cohort.patches[first].transpose(0, 2, 3, 1))
    assert len(set(first)) == 40 == 8 * len(loader) and first.tolist() != second.tolist()
    twin.set_epoch(1)
    same(concatenate_batches(twin)[1], second)
    assert concatenate_batches(PatchLoader(dataset, 2, sampler=[7, 7, 3]))[1].tolist() == [7, 7, 3]
    assert list(PatchLoader(dataset, 64, drop_last=True)) == []


def test_the_loader_keeps_its_order_over_a_long_epoch(sample):
    where = places(sample.pixels[:200, :200], 70_001, margin=0)
    found = torch.cat(list(PatchLoader(PatchDataset(sample.path, where, 1), 1000)))
    same(found.numpy()[..., 0, 0], sample.pixels[where[:, 1], where[:, 0]])


@pytest.mark.parametrize("load", [DataLoader, PatchLoader])
def test_each_patch_has_its_own_error(tmp_path, load):
    path = write_pyramid(tmp_path / "a.tif", picture(500, 500))
    edit_chunk(path, "TileByteCounts", 1, lambda count: count // 2)
    [(patches, errors)] = load(PatchDataset(path, [(0, 0), (300, 0)], 9, on_error="fill"), 2)
    assert errors[0] == "" and "tile (1, 0)" in errors[1] and (patches[1] == 255).all()
    with pytest.raises(tilecache.DamagedFileError):
        list(load(PatchDataset(path, [(300, 0)], 9), 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": [1]}, "45 patches, but 1 labels"),
        ({"masks": []}, "5 slides, but 0 masks"),
        ({"locations": [(5, 0, 0)]}, "slide numbers must be 0 to 4"),
        ({"locations": [(0, 0)]}, "5 slides, but 1 rows"),
        ({"level": 1, "mpp": 1}, "not both"),
    ],
)
def test_bad_arguments_are_refused_at_construction(cohort, options, message):
    with pytest.raises(tilecache.InvalidArgumentError, match=message):
        PatchDataset(cohort.paths, **{"locations": cohort.rows, "size": 8, **options})


@pytest.mark.parametrize("drop_last", [False, True])
def test_the_sampler_assigns_whole_slides_to_machines(cohort, drop_last):
    dataset, machines = PatchDataset(cohort.paths, cohort.rows, 8), ["a", "b", "a"]
    samplers = [
        SlideSampler(dataset, rank=n, machines=machines, drop_last=drop_last) for n in range(3)
    ]
    shares = [list(sampler) for sampler in samplers]
    assert {len(part) for part in shares} == {len(sampler) for sampler in samplers}
    assert {len(part) for part in shares} == {14 if drop_last else 16}
    assert not set(dataset.slide_index[shares[0] + shares[2]]) & set(dataset.slide_index[shares[1]])
    assert len(set(sum(shares, []))) == (42 if drop_last else 45)
    samplers[0].set_epoch(1)
    assert list(samplers[0]) != shares[0]


def test_the_sampler_warns_of_an_epoch_that_is_set_too_late(cohort, recwarn):
    dataset = PatchDataset(cohort.paths, cohort.rows, 8)
    late, started_once, timely = (SlideSampler(dataset) for _ in range(3))
    next(iter(DataLoader(dataset, 2, sampler=started_once)))
    started_once.set_epoch(3)
    timely.set_epoch(3)
    passes = [iter(DataLoader(dataset, 2, sampler=each, num_workers=1)) for each in (late, timely)]
    timely.set_epoch(4)
    assert not [found for found in recwarn if "set_epoch" in str(found.message)]
    with pytest.warns(UserWarning, match=r"order of epoch 0.*set_epoch\(3\)"):
        late.set_epoch(3)
    assert [len(list(batches)) for batches in passes] == [23, 23]


TRAINING = """
import json, sys, numpy as np, torch, torch.distributed as dist
from tilecache.torch import PatchDataset, PatchLoader, SlideSampler
dist.init_process_group("gloo")
paths, rows = json.load(open("job.json"))
dataset = PatchDataset(paths, rows, (32, 24), labels=range(len(rows)))
loader, seen, total = PatchLoader(dataset, 4, sampler=SlideSampler(dataset)), [], 0
for patches, indexes in loader:
    dist.all_reduce(torch.ones(1))
    seen += indexes.tolist()
    total += int(patches.sum())
json.dump([seen, total], open(f"rank-{dist.get_rank()}.json", "w"))
dist.destroy_process_group()
"""


def test_torchrun_on_two_nodes_with_a_daemon_each(cohort, tmp_path, monkeypatch, free_port):
    (tmp_path / "train.py").write_text(TRAINING)
    (tmp_path / "job.json").write_text(
        json.dumps([[*map(str, cohort.paths)], cohort.rows.tolist()])
    )
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port}"]
    with Daemon() as first, Daemon() as second:
        nodes = []
        for number, daemon in enumerate((first, second)):
            monkeypatch.setenv("TILECACHE_SOCKET", daemon.socket)
            arguments = [*torchrun, f"--node-rank={number}", "train.py"]
            nodes.append(subprocess.Popen(arguments, cwd=tmp_path))
        assert [node.wait(200) for node in nodes] == [0, 0]
        served = [daemon.connect().stats()["patches"] for daemon in (first, second)]
    ranks = [json.loads((tmp_path / f"rank-{rank}.json").read_text()) for rank in range(4)]
    for seen, total in ranks:
        assert (len(seen), total) == (12, cohort.patches[seen].sum())
    here, there = (ranks[n][0] + ranks[n + 1][0] for n in (0, 2))
    assert not set(cohort.rows[here, 0]) & set(cohort.rows[there, 0])
    assert (set(here + there), served) == (set(range(45)), [24, 24])


def test_each_framework_is_imported_only_by_its_adapter():
    code = "import sys, tilecache; print(*sys.modules); import tilecache.torch; print(*sys.modules)"
    core, adapter = map(str.split, output_of(python(code)).splitlines())
    assert not {"torch", "PIL"} & set(core) and not {"monai", "torchio", "h5py"} & set(adapter)
