"""The random parameters have torchvision's distributions."""

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from torchvision.transforms import v2

from tilecache import transforms as T

DRAWS = 1000
# Each pixel holds its own x and y.
PLACES = torch.stack(torch.meshgrid(torch.arange(60.0), torch.arange(40.0), indexing="xy"))
COLOURS = torch.tensor([[0.2, 0.5], [0.3, 0.4], [0.45, 0.3]]).reshape(3, 1, 2)
IMPULSE = torch.nn.functional.pad(torch.ones(1, 1, 1), (9, 9, 9, 9))
NEAREST = v2.InterpolationMode.NEAREST_EXACT


def corners(view):
    left, top, right, bottom = *view[:, 0, 0].tolist(), *view[:, -1, -1].tolist()
    width, height = right - left + 1, bottom - top + 1
    return left, top, right, bottom, width * height, width / (height or 1)


def samples(view):
    return view.flatten().tolist()


CASES = {
    "resized crop": (lambda t: t.RandomResizedCrop(64, interpolation=NEAREST), PLACES, corners),
    "crop that often fails": (
        lambda t: t.RandomResizedCrop(64, (0.7, 1), (0.5, 1.2), NEAREST),
        PLACES,
        corners,
    ),
    "crop": (lambda t: t.RandomCrop((37, 20)), PLACES, corners),
    "padded crop": (
        lambda t: t.RandomCrop((45, 55), 1, True),
        PLACES,
        lambda view: samples(view[:, 20, 20]),
    ),
    "brightness": (lambda t: t.ColorJitter(1.5), COLOURS, samples),
    "contrast": (lambda t: t.ColorJitter(contrast=0.4), COLOURS, samples),
    "saturation": (lambda t: t.ColorJitter(saturation=(0.8, 1.7)), COLOURS, samples),
    "hue": (lambda t: t.ColorJitter(hue=0.1), COLOURS, samples),
    "jitter": (lambda t: t.ColorJitter(0.4, 0.4, 0.2, 0.1), COLOURS, samples),
    "blur": (lambda t: t.GaussianBlur(9), IMPULSE, lambda view: [float(view[0, 9, 9])]),
}


@pytest.mark.parametrize("name", CASES)
def test_parameters_are_distributed_as_torchvisions(name):
    make, image, measure = CASES[name]
    torch.manual_seed(0)
    ours, theirs = (
        np.round([measure(step(image)) for _ in range(DRAWS)], 4) for step in (make(T), make(v2))
    )
    assert len(np.unique(ours, axis=0)) > 20
    assert ks_2samp(ours, theirs, method="asymp").pvalue.min() > 1e-3


def test_steps_apply_independently_with_their_probabilities():
    steps = {
        T.RandomHorizontalFlip(): 0.5,
        T.RandomVerticalFlip(0.2): 0.2,
        T.RandomGrayscale(): 0.1,
        T.RandomSolarize(0): 0.5,
        T.RandomApply([T.CenterCrop(3)], 0.8): 0.8,
        T.RandomApply([lambda image: image + 1], 0.3): 0.3,
        T.RandomRotate90(): 0.75,
    }
    image = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    views = T.Views([*steps, *steps])
    torch.manual_seed(0)
    changed = [[not np.array_equal(it, image) for it in views(image)] for _ in range(2000)]
    assert np.allclose(np.mean(changed, 0), [*steps.values()] * 2, atol=0.035)
    assert np.allclose(np.corrcoef(np.transpose(changed)), np.eye(2 * len(steps)), atol=0.08)
