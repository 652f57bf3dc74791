"""Native transforms in datasets and loaders."""

import itertools
import pickle
import threading

import albumentations
import numpy as np
import pytest
import torch
from support.cohort import box, feature, write_geojson
from support.pixels import chunk_span, overwrite, picture, write_pages, write_pyramid
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import tilecache
from tilecache import InvalidArgumentError
from tilecache import transforms as T
from tilecache.torch import PatchDataset, PatchLoader, RandomPatches

PLACES = [(-30, 1500), (1950, -9), *np.random.default_rng(0).integers(0, 1500, (22, 2)).tolist()]


def recipe(side, scale=(0.1, 1)):
    return T.Compose(
        [
            T.RandomResizedCrop(side, scale),
            T.RandomHorizontalFlip(),
            T.RandomRotate90(),
            T.RandomApply([T.HEDJitter()]),
            T.ColorJitter(0.4, 0.4, 0.2, 0.1),
            T.RandomApply([T.GaussianBlur(5)]),
            T.ToDtype(torch.float32, scale=True),
            T.Normalize([0.5] * 3, [0.25] * 3),
        ]
    )


def unchanged(*inputs):
    return inputs if len(inputs) > 1 else inputs[0]


def in_python(transform):
    """The same draws as `transform` has as a dataset's own, but on each whole patch."""
    return T.Compose([unchanged, transform])


def tensors(batches):
    if torch.is_tensor(batches):
        return [batches]
    return [tensor for part in batches if not isinstance(part, str) for tensor in tensors(part)]


def equal(first, second):
    first, second = tensors(first), tensors(second)
    return len(first) == len(second) > 0 and all(map(torch.equal, first, second))


def load(dataset, **options):
    return list(PatchLoader(dataset, **{"batch_size": 5, "seed": 1} | options))


@pytest.fixture(scope="module")
def masks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("masks")
    labels = picture(1000, 800, 1)
    outlines = [feature([box(at, at, at + 70, 1700)], "Tumor") for at in range(0, 1600, 130)]
    return {
        "array": labels[..., 0],
        "tiff": write_pages(folder / "mask.tif", [labels]),
        "polygons": write_geojson(folder / "a.geojson", *outlines),
    }


@pytest.mark.parametrize("mask", ["array", "tiff", "polygons"])
@pytest.mark.parametrize(
    "scale",
    [{}, {"level": 1}, {"mpp": 0.37}, {"mpp": 1.3}, {"mpp": 1.1, "resample": "fast"}],
    ids=str,
)
def test_reading_only_the_crops_gives_the_pixels_of_whole_patches(sample, masks, mask, scale):
    options = {"masks": [masks[mask]], "mask_classes": {"Tumor": 1}, **scale}
    data = PatchDataset([sample.path], [PLACES], (90, 70), **options)
    small = T.Views([recipe(24, (0.02, 0.1)), T.RandomCrop((9, 5))])
    for transform in recipe(32), small, T.Compose([T.Resize(100), T.RandomCrop(20, 30), small]):
        expected = load(data.with_transform(in_python(transform)))
        assert equal(load(data.with_transform(transform)), expected)


def test_crops_of_a_patch_that_is_resized_in_bands(tmp_path):
    for name, channels in ("rgb.tif", 3), ("grey.tif", 1):
        pixels = np.tile(picture(500, 500, channels), (9, 9, 1))
        path = write_pages(tmp_path / name, [pixels], 512, compression=None)
        slide, crop = tilecache.open(path, mpp=1), T.RandomCrop((97, 98))
        data = PatchDataset([slide], [[(7, 5)] * 2], 100, mpp=44.3)
        assert equal(*(load(data.with_transform(it)) for it in (crop, in_python(crop))))


def test_a_crop_decodes_only_its_own_tiles(sample):
    with tilecache.in_process("64MiB") as cache:
        data = PatchDataset([sample.path], [[(0, 0)]], 1200, transform=T.CenterCrop(9), cache=cache)
        [batch] = load(data)
        assert np.array_equal(batch[0].permute(1, 2, 0), sample.pixels[596:605, 596:605])
        assert torch.equal(data[0], batch[0]) and cache.stats()["tiles_decoded"] == 1


@pytest.mark.parametrize("make", [DataLoader, PatchLoader])
def test_random_crops_of_a_grid_in_order_decode_each_chunk_about_once(sample, make):
    with tilecache.in_process("64MiB") as cache:
        data = PatchDataset.from_grid([sample.path], 128, transform=T.RandomCrop(112), cache=cache)
        list(make(data, 16))
        assert cache.stats()["chunks_decoded"] <= 8 * 7 * 1.15


def test_the_patch_and_the_mask_become_lists_of_views(sample, masks):
    views = T.Views([recipe(32), *[recipe(16)] * 2])
    data = PatchDataset([sample.path], [PLACES], 64, transform=views)
    shapes = [(3, 32, 32), (3, 16, 16), (3, 16, 16)]
    assert [view.shape for view in data[0]] == shapes
    for loader in PatchLoader(data, 4), DataLoader(data, 4):
        assert [view.shape for view in next(iter(loader))] == [(4, *shape) for shape in shapes]
    options = {"masks": [masks["array"]], "labels": range(len(PLACES)), "channels_first": False}
    data = PatchDataset([sample.path], [PLACES], 64, transform=views, **options)
    for loader in PatchLoader(data, 4), DataLoader(data, 4), PatchLoader(data, 4, num_workers=1):
        patches, labels, numbers = next(iter(loader))
        assert (patches[1].shape, patches[1].dtype) == ((4, 16, 16, 3), torch.float32)
        assert (labels[0].shape, labels[0].dtype) == ((4, 32, 32, 1), torch.uint8)
        assert numbers.tolist() == [0, 1, 2, 3]


class Doubled(PatchDataset):
    def __getitem__(self, index):
        return super().__getitem__(index), super().__getitem__(index)


@pytest.mark.parametrize("kind", ["native", "mixed", "pil", "subclass", "joined"])
def test_threads_workers_and_resuming_change_no_draw(sample, kind):
    mixed = T.Views([T.Compose([T.RandomCrop(40), unchanged, recipe(16)])] * 2)
    make = Doubled if kind == "subclass" else PatchDataset
    options = {
        "mixed": {"transform": mixed},
        "pil": {"output": "pil", "transform": T.Compose([T.RandomCrop(9), T.ToTensor()])},
    }
    data = make([sample.path], [PLACES], 64, **options.get(kind, {"transform": recipe(16)}))
    data = data + data.with_transform(recipe(16)) if kind == "joined" else data
    expected = load(data, shuffle=True)
    for options in {"transform_threads": 3}, {"num_workers": 2}:
        assert equal(load(data, shuffle=True, **options), expected)
    loader = PatchLoader(data, 5, shuffle=True, seed=1)
    running = iter(loader)
    next(running), next(running)
    resumed = PatchLoader(pickle.loads(pickle.dumps(data)), 5, shuffle=True)
    resumed.load_state_dict(loader.state_dict())
    assert equal(list(resumed), expected[2:])


def test_draws_follow_positions_and_not_batches(sample):
    data = PatchDataset([sample.path], [PLACES], 64, transform=recipe(16))
    assert torch.equal(torch.cat(load(data, batch_size=7)), torch.cat(load(data, batch_size=2)))
    collated = load(data, collate_fn=torch.stack, num_workers=1)
    assert equal(collated, load(data))


def test_samples_views_epochs_seeds_and_ranks_differ(sample, monkeypatch):
    data = PatchDataset([sample.path], [[(500, 500)] * 6], 64, transform=T.Views([recipe(8)] * 2))
    loader = PatchLoader(data, 4, seed=1)
    passes = [list(loader), list(loader), load(data, seed=2), load(data, seed=None)]
    for rank in 0, 1:
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", "2")
        torch.manual_seed(0)
        passes += [load(data, seed=3, shard=False), list(DataLoader(data, 4))]
    monkeypatch.undo()
    workers = DataLoader(data, 2, num_workers=2)
    passes += [list(workers), list(workers)]
    views = torch.cat(tensors(passes))
    assert len(views.unique(dim=0)) == len(views) == len(passes) * 12


def test_endless_patches_draw_from_their_seed(sample):
    def take(source):
        return list(itertools.islice(source, 40))

    data = RandomPatches([sample.path], 64, seed=3, transform=recipe(16))
    first = take(data)
    data.set_epoch(0)
    assert equal(take(data), first)
    assert equal(*(take(PatchLoader(data, 2, seed=4)) for _ in range(2)))


def test_leading_native_steps_run_before_python_sees_the_patch(sample, monkeypatch):
    seen = []

    def record(patch):
        seen.append((tuple(patch.shape), threading.current_thread()))
        return patch

    monkeypatch.setattr("tilecache.transforms._images.apply", None)
    steps = T.Compose([T.Compose([T.RandomCrop(20)]), T.Views([T.Resize(8), T.Resize(9)]), record])
    load(PatchDataset([sample.path], [PLACES], 64, transform=steps))
    assert set(seen) == {((3, side, side), threading.current_thread()) for side in (8, 9)}


def test_other_libraries_steps_may_follow(sample, masks):
    data = PatchDataset([sample.path], [PLACES], 64, masks=[masks["array"]])
    expected = load(data.with_transform(T.Compose([T.RandomCrop(20), T.RandomVerticalFlip(1)])))
    for flip in v2.RandomVerticalFlip(1), albumentations.Compose([albumentations.VerticalFlip(1)]):
        assert equal(load(data.with_transform(T.Compose([T.RandomCrop(20), flip]))), expected)


def test_native_steps_in_python_know_that_the_channels_are_last(sample):
    data = PatchDataset([sample.path], [PLACES], 64, channels_first=False)
    assert equal(*(load(data.with_transform(it)) for it in (recipe(9), in_python(recipe(9)))))
    flipped = [batch.permute(0, 3, 1, 2).flip(3) for batch in load(data)]
    permuting = T.Compose([lambda patch: patch.permute(2, 0, 1), T.RandomHorizontalFlip(1)])
    assert equal(load(data.with_transform(permuting)), flipped)
    with pytest.warns(UserWarning, match="batch_transform takes"):
        PatchLoader(data, batch_transform=T.Resize(8))


def test_rewinding_pytorchs_generator_repeats_a_draw(sample):
    crop = T.RandomCrop(8)

    def pair(patch):
        state, first = torch.get_rng_state(), crop(patch)
        torch.set_rng_state(state)
        return first, crop(patch), crop(patch)

    [(first, again, other)] = load(
        PatchDataset([sample.path], [PLACES], 64, transform=pair), batch_size=99
    )
    assert torch.equal(first, again) and not torch.equal(first, other)


def test_torchvisions_steps_do_not_recolour_the_mask_of_a_pil_image(sample, masks):
    data = PatchDataset([sample.path], [PLACES], 64, masks=[masks["array"]], output="pil")
    steps = [T.RandomCrop(20), v2.RandomInvert(1), T.ToImage()]
    inverted, plain = (load(data.with_transform(T.Compose(it)))[0] for it in (steps, steps[::2]))
    assert torch.equal(inverted[0], 255 - plain[0]) and torch.equal(inverted[1], plain[1])


def test_a_python_step_may_even_out_sizes_that_vary(sample):
    steps = T.Compose([T.RandomRotate90(), v2.Resize((9, 9))])
    data = PatchDataset([sample.path], [PLACES], (64, 48), transform=steps)
    assert equal(load(data), load(data.with_transform(in_python(steps))))


def test_sixteen_bit_channels_get_geometry_and_normalizing(tmp_path):
    pixels = picture(300, 200, 5, "uint16")
    path = write_pages(tmp_path / "plex.tif", [pixels], planarconfig="contig")
    steps = [
        T.CenterCrop(40),
        T.RandomVerticalFlip(1),
        T.Resize(25),
        T.ToDtype(torch.float32, True),
    ]
    augment = T.Compose([*steps, T.Normalize([0.1, 0.2, 0.3, 0.4, 0.5], [0.5] * 5)])
    [batch] = load(PatchDataset([path], [[(30, 20)]], 64, transform=augment))
    assert np.array_equal(batch[0].permute(1, 2, 0), augment(pixels[20:84, 30:94]))
    for colour in T.ColorJitter(0.1), T.HEDJitter(), T.RandomGrayscale(), T.RandomSolarize(1):
        rare = T.Views([T.Compose([T.RandomApply([colour], 1e-9), unchanged])])
        with pytest.raises(InvalidArgumentError, match="plex.tif.*RGB.* 5 channels of uint16"):
            PatchDataset([path], [[(0, 0)]], 64, transform=rare)
        with pytest.raises(InvalidArgumentError, match="needs an RGB image"):
            RandomPatches([path], 64, transform=colour)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (T.RandomRotate90(), "can give 64 x 48 uint8 or 48 x 64 uint8"),
        (T.RandomApply([T.ToDtype(np.float32)]), "one size and type"),
        (T.Compose([T.RandomApply([T.CenterCrop(8)]), T.RandomCrop(9)]), "does not fit"),
        (T.Normalize([0], [1]), "put ToDtype"),
    ],
)
def test_a_transform_that_could_fail_is_refused_with_the_dataset(sample, transform, message):
    with pytest.raises(InvalidArgumentError, match=message):
        PatchDataset([sample.path], [PLACES], (64, 48)).with_transform(transform)


def test_a_damaged_patch_is_filled_and_transformed(tmp_path):
    path = write_pyramid(tmp_path / "a.svs", picture(720, 480), steps=(1,))
    start, size = chunk_span(path, 0)
    overwrite(path, start, bytes(size))
    options = {"on_error": "fill", "transform": T.Compose([T.RandomCrop(30), T.ToTensor()])}
    data = PatchDataset([path], [[(300, 300), (0, 0)]], 64, **options)
    for patches, errors in load(data)[0], next(iter(DataLoader(data, 2))):
        assert [bool(error) for error in errors] == [False, True]
        assert patches[1].min() == 1 > patches[0].min()
