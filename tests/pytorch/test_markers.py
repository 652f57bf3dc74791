"""Datasets of multiplex slides: their channels, their planes and their tissue."""

import pickle
import warnings

import h5py
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from support import corpus
from support.multiplex import MARKERS, markers, write_ome
from support.pixels import same

import tilecache
from tilecache import InvalidArgumentError
from tilecache import transforms as T
from tilecache.torch import PatchDataset, PatchLoader, RandomPatches, extract

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
VALUES = {name: 100 * (at + 1) for at, name in enumerate([*MARKERS, "CD20"])}


def write_panel(path, names):
    return write_ome(path, np.full((64, 64, len(names)), [VALUES[it] for it in names], "u2"), names)


def values_of(dataset, count=2):
    batch = next(iter(PatchLoader(dataset, count)))
    return batch[:, :, 0, 0].tolist()


@pytest.fixture
def paths(tmp_path):
    orders = {"a": MARKERS, "b": MARKERS[::-1]}
    return [write_panel(tmp_path / f"{it}.ome.tif", names) for it, names in orders.items()]


@pytest.mark.parametrize(
    ("channels", "expected"),
    [(None, [100, 200, 300, 400, 500]), (["CD8", "DAPI"], [300, 100]), ([3, "CD3"], [400, 200])],
)
def test_every_dataset_has_its_markers_in_one_order(channels, expected, paths, tmp_path):
    grid = PatchDataset.from_grid(paths, 64, channels=channels and iter(channels))
    grid.to_h5(tmp_path / "coords")
    (tmp_path / "a.csv").write_text("slide,x,y\na.ome.tif,0,0\nb.ome.tif,0,0\n")
    for dataset in (
        pickle.loads(pickle.dumps(grid)),
        PatchDataset(map(tilecache.open, paths), [(0, 0), (0, 0)], 64, channels=channels),
        PatchDataset.from_h5(paths, tmp_path / "coords", channels=channels),
        PatchDataset.from_csv(tmp_path / "a.csv", 64, channels=channels),
        RandomPatches(paths, 32, channels=channels),
    ):
        assert values_of(dataset) == [expected] * 2
        assert [VALUES[name] for name in dataset.slides[1].channel_names] == expected


def test_repeated_names_keep_their_order(tmp_path):
    pixels = np.full((64, 64, 3), [1, 2, 3], "u2")
    first = write_ome(tmp_path / "a.ome.tif", pixels, ["DAPI", "CD3", "DAPI"])
    second = write_ome(tmp_path / "b.ome.tif", pixels[..., [1, 0, 2]], ["CD3", "DAPI", "DAPI"])
    assert values_of(PatchDataset.from_grid([first, second], 64)) == [[1, 2, 3]] * 2


@pytest.mark.parametrize("panel", [[*MARKERS[:3], "CD20", MARKERS[4]], MARKERS[:3]])
@pytest.mark.parametrize("channels", [None, ["DAPI", "PanCK"]])
def test_a_missing_marker_names_its_slide(panel, channels, paths, tmp_path):
    odd = write_panel(tmp_path / "odd.ome.tif", panel)
    with pytest.raises(InvalidArgumentError, match=r"odd.ome.tif.* channel .PanCK"):
        PatchDataset.from_grid([odd, *paths], 64, channels=channels)
    with pytest.warns(UserWarning, match="1 of 3 slides are skipped"):
        dataset = RandomPatches([odd, *paths], 64, channels=channels, skip_bad=True)
    assert list(dataset.skipped) == [str(odd)]
    assert values_of(PatchDataset.from_grid([odd, *paths], 64, channels="CD3"), 3) == [[200]] * 3


def test_channels_that_are_matched_by_position_are_reported(paths, tmp_path):
    unnamed = write_ome(tmp_path / "c.ome.tif", markers(64, 64), None)
    with pytest.warns(UserWarning, match=r"(?s)matched by position.*c.ome.tif' has no names"):
        PatchDataset.from_grid([*paths, unnamed], 64)
    odd = write_panel(tmp_path / "odd.ome.tif", ["DAPI", "CD20"])
    swapped = write_panel(tmp_path / "swapped.ome.tif", ["CD3", "DAPI", "CD20"])
    for slides, channels, expected in [
        ([paths[0], odd], [0, 1], [[100, 200], [100, 600]]),
        ([paths[0], odd], 1, [[200], [600]]),
        ([paths[0], swapped], [0, 1], [[100, 200], [200, 100]]),
        (tilecache.open_many(paths, channels=range(5)), [0, 4], [[100, 500], [500, 100]]),
    ]:
        with pytest.warns(UserWarning, match="matched by position"):
            dataset = PatchDataset.from_grid(slides, 64, channels=channels)
        assert values_of(dataset) == expected


def test_datasets_of_other_orders_cannot_be_added(paths):
    with pytest.raises(InvalidArgumentError, match="the same names as channels="):
        PatchDataset.from_grid(paths[0], 64) + PatchDataset.from_grid(paths[1], 64)
    first, second = (PatchDataset.from_grid(path, 64, channels=0) for path in paths)
    with pytest.warns(UserWarning, match="matched by position"):
        first + second
    first, second = (PatchDataset.from_grid(path, 64, channels=MARKERS[:2]) for path in paths)
    assert values_of(first + second) == [[100, 200]] * 2


@pytest.mark.parametrize("channels_first", [True, False])
def test_transforms_get_the_chosen_channels(channels_first, tmp_path):
    path = write_ome(tmp_path / "a.ome.tif", pixels := markers())
    steps = T.Compose([T.CenterCrop(50), T.RandomHorizontalFlip(1), T.Resize(30)])
    options = {"channels": [4, 1], "transform": steps, "channels_first": channels_first}
    found = PatchDataset(path, [(10, 20)], 64, **options)[0].numpy()
    expected = steps(pixels[20:84, 10:74, [4, 1]])
    same(np.moveaxis(found, 0, -1) if channels_first else found, expected)


def test_planes_are_chosen_or_reported(tmp_path):
    stack = np.arange(3 * 64 * 64, dtype="u2").reshape(3, 64, 64)
    for name in "a.ome.tif", "mask.ome.tif":
        tifffile.imwrite(tmp_path / name, stack, metadata={"axes": "TYX"}, photometric="minisblack")
    path = tmp_path / "a.ome.tif"
    for make in PatchDataset.from_grid, RandomPatches:
        with pytest.warns(UserWarning, match=r"(?s)`plane=`.*a.ome.tif' has 3 planes") as caught:
            make(path, 64)
        assert len(caught) == 1
        with pytest.raises(InvalidArgumentError, match="a.ome.tif' has no plane 3"):
            make(path, 64, plane=3)
        for plane in 0, 2:
            same(
                next(iter(PatchLoader(make(path, 64, plane=plane), 1)))[0, 0].numpy(), stack[plane]
            )
    masks = [tmp_path / "mask.ome.tif", stack[1]]
    dataset = PatchDataset.from_grid([path, path], 64, plane=2, masks=masks)
    same(np.concatenate([dataset[at][1].numpy() for at in (0, 1)]).astype("u2"), stack[[2, 1]])
    assert len(dataset.preview(tmp_path / "previews")) == 1


def test_features_are_made_again_for_other_channels(paths, tmp_path):
    for name in "DAPI", "CD8":
        dataset = PatchDataset.from_grid(paths[0], 64, channels=[name])
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "1 files are not from these patches")
            [path] = extract(dataset, first_pixel, tmp_path / "features").files.values()
        with h5py.File(path) as file:
            assert file["features"][:].tolist() == [[VALUES[name]]]


def first_pixel(batch):
    return batch[:, :, 0, 0].to(torch.float32)


def scan(signals, offset=0, noise=0, radius=0.35, margin=0, shading=0, side=384, dtype="u2"):
    """A fluorescence scan of a round section, and where that section is."""
    random, (y, x) = np.random.default_rng(0), np.ogrid[:side, :side]
    section = np.hypot(x - side / 2, y - side / 2) < radius * side
    glass = offset * (1 - shading * (x % 96 / 96))
    channels = []
    for signal in signals:
        cells = np.kron(random.uniform(0.2, 1, (side // 4,) * 2), np.ones((4, 4)))
        channels.append(
            glass + abs(random.normal(0, noise, section.shape)) + section * cells * signal
        )
    pixels = np.stack(channels, -1).astype(dtype)
    pixels[:margin] = pixels[:, :margin] = 0
    return pixels, section


SCANS = {
    "an offset in many channels": {"signals": [9000, 600] * 6, "offset": 600, "noise": 40},
    "a blank channel": {"signals": [9000, 3000, 0], "offset": 120, "noise": 11},
    "a shaded blank channel": {"signals": [9000, 0], "offset": 500, "noise": 2, "shading": 0.2},
    "a margin of zeros": {"signals": [4000, 0], "offset": 600, "noise": 40, "margin": 40},
    "a background of zeros": {"signals": [4000, 0]},
    "one channel": {"signals": [3000], "offset": 2000, "noise": 20},
    "a weak signal": {"signals": [400, 0], "offset": 2000, "noise": 4},
    "a small section": {"signals": [3000, 0], "offset": 300, "noise": 20, "radius": 0.04},
    "a large section": {"signals": [3000, 900, 0], "offset": 300, "noise": 20, "radius": 0.54},
    "8-bit dyes": {"signals": [200, 30, 0], "offset": 12, "noise": 1.5, "dtype": "u1"},
    "floats": {"signals": [0.5, 0], "offset": -0.1, "noise": 0.004, "dtype": "f4"},
}


@pytest.mark.parametrize("kind", SCANS)
def test_tissue_is_found_in_fluorescence(kind, tmp_path):
    pixels, section = scan(**SCANS[kind])
    found = tilecache.open(write_ome(tmp_path / "a.ome.tif", pixels, None)).tissue_mask()
    assert found[section].mean() > 0.97 and found[~section].mean() < 0.05


def test_tissue_follows_the_chosen_channels(tmp_path):
    pixels, section = scan([0, 3000], offset=300, noise=20)
    path = write_ome(tmp_path / "a.ome.tif", pixels, None)
    blank, stained = (tilecache.open(path, channels=at).tissue_mask() for at in (0, 1))
    assert not blank.any() and stained[section].mean() > 0.97


@pytest.mark.parametrize("radius", [0.35, 0.54])
def test_brightfield_keeps_its_tissue_in_grey_pages_and_in_any_channels(radius, tmp_path):
    grain, section = scan([40], radius=radius)
    pixels = np.where(section[..., None], [180, 100, 160] + grain, 242).astype("u1")
    tifffile.imwrite(tmp_path / "rgb.tif", pixels)
    slides = [tilecache.open(tmp_path / "rgb.tif", channels=it) for it in ([2, 1, 0], 1)]
    for slide in tilecache.open(write_ome(tmp_path / "a.ome.tif", pixels, None)), *slides:
        assert (slide.tissue_mask() == section).mean() > 0.98


def test_dim_dyes_are_previewed_with_their_own_contrast(tmp_path):
    pixels, _ = scan([20, 10, 5], offset=2, dtype="u1")
    dataset = PatchDataset.from_grid(write_ome(tmp_path / "a.ome.tif", pixels, None), 384)
    [path] = dataset.preview(tmp_path / "previews").values()
    assert np.asarray(Image.open(path))[200:320, 440:560].mean() > 128
    assert (dataset.slides[0]._picture(384)[150:230, 150:230].mean((0, 1)) > 100).all()


@pytest.mark.parametrize("path", corpus("qptiff/small_vectra.qptiff"))
def test_the_core_in_a_real_scan_is_its_tissue(path):
    found = tilecache.open(path).tissue_mask(480)
    y, x = np.ogrid[:360, :480]
    distance = np.hypot(x - 168, y - 180)
    assert found[distance < 145].mean() > 0.97 and found[distance > 190].mean() < 0.02
