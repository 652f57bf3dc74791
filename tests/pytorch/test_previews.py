"""A dataset's pictures show every slide, and the samples as the model gets them."""

import os
import shutil

import albumentations as A
import numpy as np
import pytest
import torch
from PIL import Image
from support.cohort import stained, write_slide
from support.pixels import DEFLATE, write_pyramid
from torchvision.transforms import v2

from tilecache import transforms as T
from tilecache.torch import PatchDataset, RandomPatches

pytestmark = pytest.mark.filterwarnings("ignore:.*slides are skipped")
WIDTH, PANEL = 1288, 544


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    folder = tmp_path_factory.mktemp("previews")
    for name in "x/a.svs", "y/a.svs":
        write_slide(folder / name)
    write_pyramid(folder / "blank.svs", stained(np.zeros((300, 300), bool)), codec=DEFLATE)
    return folder


def panels(dataset, folder):
    """The plain samples of the dataset's first slide, and each further panel of them."""
    picture = np.array(Image.open(dataset.preview(folder)[dataset.slides[0].path])).astype(int)
    ends = range(WIDTH, picture.shape[1] + 1, PANEL)
    return [picture[:, end - 520 : end] for end in ends]


@pytest.mark.parametrize("make", [PatchDataset.from_grid, RandomPatches])
def test_every_slide_has_a_picture_with_its_own_tissue(slides, tmp_path, make):
    def dark(slide):
        return slide.thumbnail(100)[..., 1] < 180

    assert len(make(slides, 64, tissue=dark, skip_bad=True).preview(tmp_path)) == 3
    assert sorted(os.listdir(tmp_path)) == ["blank.png", "x_a.png", "y_a.png"]
    for name, has_tissue in ("x_a", True), ("blank", False):
        picture = np.array(Image.open(tmp_path / f"{name}.png"))
        assert (picture == (0, 170, 0)).all(-1).any() == has_tissue


STATISTICS = [0.7, 0.5, 0.6], [0.2, 0.3, 0.1]


@pytest.mark.parametrize(
    "options",
    [
        {
            "transform": T.Compose(
                [T.RandomHorizontalFlip(1), T.ToTensor(), T.Normalize(*STATISTICS)]
            )
        },
        {"transform": v2.Compose([v2.RandomHorizontalFlip(1), v2.ToDtype(torch.float32)])},
        {"transform": A.Compose([A.HorizontalFlip(p=1), A.Normalize(*STATISTICS)])},
        {"transform": T.RandomHorizontalFlip(1), "channels_first": False},
        {"transform": T.RandomHorizontalFlip(1), "output": "pil"},
    ],
)
def test_samples_are_shown_transformed_in_their_true_colours(slides, tmp_path, options):
    mask = np.tile(np.uint8([0, 0, 1, 2]), (7, 8))[:, :9].repeat(100, 0).repeat(100, 1)
    dataset = PatchDataset.from_grid(slides / "x/a.svs", 124, masks=mask, **options)
    plain, shown = panels(dataset, tmp_path)
    for left in range(0, 520, 132):
        cell = np.s_[:, left : left + 124]
        assert np.abs(shown[cell][:, ::-1] - plain[cell]).max() <= 1
    assert np.abs(shown - plain).max() > 30


def test_views_and_context_get_a_panel_each(slides, tmp_path):
    views = T.Views([T.RandomGrayscale(1), *[T.RandomCrop(16)] * 8])
    _, grey, *small = panels(RandomPatches(slides / "x", 64, transform=views), tmp_path)
    assert len(small) == 2 and not np.ptp(grey, axis=-1).any() and np.ptp(small[0], axis=-1).any()
    assert len(panels(RandomPatches(slides / "x", 64, context_mpp=[2, 4]), tmp_path)) == 3


def test_a_slide_that_cannot_be_read_does_not_stop_the_others(slides, tmp_path):
    copied = shutil.copytree(slides, tmp_path / "slides")
    dataset = PatchDataset.from_grid(copied, 64)
    os.truncate(copied / "x/a.svs", 100)
    with pytest.warns(UserWarning, match="1 slides have no preview"):
        assert len(dataset.preview(tmp_path / "qc")) == 2


def test_no_mask_and_no_other_slides_picture_is_replaced(slides, tmp_path):
    Image.new("L", (900, 700)).save(tmp_path / "a.png")
    for name in "xyxy":
        PatchDataset.from_grid(slides / name, 64, masks=tmp_path / "a.png").preview(tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["a.png", "x_a.png", "y_a.png"]
    assert Image.open(tmp_path / "a.png").mode == "L"
