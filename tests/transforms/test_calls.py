"""Transforms as plain callables: their inputs, combinations and pickles."""

import copy
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from support.daemon import output_of, python
from support.pixels import picture
from torchvision import tv_tensors
from torchvision.transforms import v2

from tilecache import InvalidArgumentError
from tilecache import transforms as T

PIXELS = picture(50, 40)
TENSOR = torch.from_numpy(PIXELS).permute(2, 0, 1)
FLIP = T.RandomHorizontalFlip(1)


def test_a_result_is_of_its_inputs_kind():
    assert np.array_equal(FLIP(PIXELS), PIXELS[:, ::-1])
    assert np.array_equal(FLIP(PIXELS[::2, ::-1, 0]), PIXELS[::2, :, 0])
    assert torch.equal(FLIP(TENSOR), TENSOR.flip(2)) and FLIP(TENSOR[0]).shape == (40, 50)
    assert type(FLIP(tv_tensors.Image(TENSOR))) is tv_tensors.Image
    assert FLIP(Image.fromarray(PIXELS)) == Image.fromarray(PIXELS[:, ::-1])
    image, mask, label = FLIP((PIXELS, PIXELS[..., 0] > 128, "tumour"))
    assert np.array_equal(mask, image[..., 0] > 128) and mask.dtype == bool and label == "tumour"
    unchanged = T.RandomHorizontalFlip(0)(PIXELS)
    assert np.array_equal(unchanged, PIXELS) and not np.shares_memory(unchanged, PIXELS)


def test_to_image_and_to_tensor_give_tensors_with_the_channels_first():
    for source in PIXELS, Image.fromarray(PIXELS), TENSOR:
        assert torch.equal(T.Compose([FLIP, T.ToImage()])(source), TENSOR.flip(2))
        assert torch.allclose(T.ToTensor()(source), TENSOR / 255)


def test_to_tensor_scales_only_bytes():
    labels = PIXELS[..., 0].astype(np.int32)
    assert torch.equal(T.ToTensor()(labels), torch.from_numpy(labels)[None])


def test_later_pil_images_are_images_if_they_are_rgb_and_otherwise_masks():
    image, mask = Image.fromarray(PIXELS), Image.fromarray(PIXELS[..., 0])
    for invert in T.RandomSolarize(0, 1), T.Compose([v2.RandomInvert(1)]):
        first, second, labels = invert(image, image, mask)
        assert first == second == Image.fromarray(255 - PIXELS)
        assert np.array_equal(np.asarray(labels).squeeze(), mask)


def test_a_missing_step_points_to_torchvision():
    with pytest.raises(AttributeError, match="no RandomRotation: a Compose also takes"):
        T.RandomRotation(10)


def test_the_images_of_a_batch_get_the_same_parameters():
    batch = T.RandomResizedCrop(16)(TENSOR.expand(2, 5, -1, -1, -1))
    assert batch.shape == (2, 5, 3, 16, 16) and (batch == batch[0, 0]).all()


def test_masks_follow_their_image_also_through_python_steps():
    geometry = [T.RandomCrop(30, 4), T.RandomRotate90(), T.RandomResizedCrop(24, interpolation=0)]
    mixed = T.Compose([geometry[0], v2.RandomVerticalFlip(), *geometry[1:]])
    for step in T.Compose(geometry), mixed:
        for _ in range(20):
            image, mask = step(TENSOR, TENSOR[:1].int())
            assert torch.equal(mask, image[:1].int())


def test_views_share_the_steps_before_them_but_not_their_own_or_those_after():
    crop, same = T.RandomCrop(8), T.RandomHorizontalFlip(0)
    torch.manual_seed(0)
    first, second = T.Compose([crop, T.Views([same, lambda image: image])])(PIXELS)
    assert np.array_equal(first, second) and first.shape == (8, 8, 3)
    for step in T.Views([crop] * 2), T.Compose([T.Views([same] * 2), crop]):
        images, masks = step(PIXELS, PIXELS[..., 0])
        assert not np.array_equal(*images)
        assert np.array_equal(np.array(images)[..., 0], masks)
    assert [view.shape for view in T.Views([crop])(PIXELS)] == [(8, 8, 3)]


def test_pickles_and_copies_draw_alike():
    step = T.Views([T.Compose([T.RandomResizedCrop(9), T.RandomApply([T.HEDJitter()])])] * 2)
    results = []
    for each in step, pickle.loads(pickle.dumps(step)), copy.deepcopy(step):
        torch.manual_seed(3)
        results.append(each(PIXELS))
        assert repr(each) == repr(step)
    assert np.array_equal(results[0], results[1]) and np.array_equal(results[0], results[2])
    assert "RandomApply([HEDJitter(theta=0.05)], p=0.5)" in repr(step)


def test_changes_after_construction_and_subclasses_take_effect():
    class Thumbnail(T.Resize):
        def __init__(self):
            super().__init__((4, 4))

    class Inverted(T.CenterCrop):
        def __call__(self, image):
            return 255 - super().__call__(image)

    steps = T.Compose([T.CenterCrop(20)])
    assert steps(PIXELS).shape == (20, 20, 3)
    steps.transforms[0].size = [10, 12]
    assert steps(PIXELS).shape == (10, 12, 3)
    steps.transforms.append(Thumbnail())
    assert steps(PIXELS).shape == (4, 4, 3)
    assert np.array_equal(T.Compose([FLIP, Inverted((40, 50))])(PIXELS), 255 - PIXELS[:, ::-1])
    with pytest.raises(TypeError, match="never call Own.forward"):
        type("Own", (T.Resize,), {"forward": print})


def test_transforms_need_no_pytorch():
    code = """
import sys, numpy as np
from tilecache import transforms as T
step = T.Compose([T.RandomCrop(2), T.ToDtype(np.float32, scale=True), T.Normalize([0], [2])])
image = np.arange(250, dtype=np.uint8).reshape(10, 25)
print(len({step(image).tobytes() for _ in range(20)}) > 5, "torch" in sys.modules)
"""
    assert output_of(python(code)).split() == ["True", "False"]


BOXES = tv_tensors.BoundingBoxes([[0, 0, 5, 5]], format="XYXY", canvas_size=(40, 50))


@pytest.mark.parametrize(
    ("step", "inputs", "message"),
    [
        (T.ColorJitter(), [PIXELS[..., :2]], "ColorJitter: .* RGB .* 2 channels of uint8"),
        (T.Normalize([0], [1]), [PIXELS], "Normalize: the image is uint8: put ToDtype"),
        (T.Normalize([0, 0], [1, 1]), [PIXELS / 255], "2 values: .* 3 channels"),
        (T.RandomCrop(45), [PIXELS], "45 x 45 pixels does not fit an image of 50 x 40"),
        (T.RandomCrop(9, 40, padding_mode="reflect"), [PIXELS], "too few to mirror"),
        (T.RandomCrop(9, 1, fill=300), [PIXELS], "300 does not fit uint8"),
        (T.GaussianBlur(81), [PIXELS], "too large"),
        (T.RandomSolarize(128, 1), [PIXELS / 255], "white is 1"),
        (T.Resize(2**20), [PIXELS], "too large"),
        (T.ToDtype(np.float32), [Image.fromarray(PIXELS)], r"put ToImage\(\) first"),
        (FLIP, [Image.fromarray(PIXELS).quantize()], "mode P"),
        (FLIP, [PIXELS[:0]], "empty"),
        (FLIP, [PIXELS.astype(np.float16)], "float16"),
        (FLIP, [PIXELS, PIXELS[1:]], "one size"),
        (FLIP, [{"image": PIXELS}], "not dict"),
        (FLIP, [TENSOR, BOXES], "not BoundingBoxes"),
        (FLIP, [TENSOR.to("meta")], "on the CPU"),
        (T.Compose([FLIP, lambda image, mask: image]), [PIXELS, PIXELS], "must return"),
    ],
)
def test_inputs_that_a_step_cannot_take_are_errors(step, inputs, message):
    with pytest.raises(InvalidArgumentError, match=message):
        step(*inputs)
