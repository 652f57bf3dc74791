"""Each step at fixed parameters, against torchvision or a reference written here."""

import itertools

import numpy as np
import pytest
import torch
from support.pixels import picture
from torchvision import tv_tensors
from torchvision.transforms import v2

from tilecache import InvalidArgumentError
from tilecache import transforms as T

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SIZES = [(37, 53), (96, 96), (130, 71)]


def noise(channels, size, dtype=torch.uint8):
    """Noise has every colour and the steepest edges."""
    unit = torch.rand(channels, *size, generator=torch.Generator().manual_seed(channels))
    return unit.to(dtype) if dtype.is_floating_point else v2.functional.to_dtype(unit, dtype, True)


def levels_apart(found, expected):
    """The greatest difference, in 255ths of white."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    white = 1 if found.dtype.is_floating_point else torch.iinfo(found.dtype).max
    return float((found.double() - expected.double()).abs().max()) * 255 / white


def both_orders(step, image):
    """The result for a tensor, which must equal that for an array with the channels last."""
    first = step(image)
    last = step(np.ascontiguousarray(image.permute(1, 2, 0).numpy()))
    assert first.is_contiguous() and last.flags.c_contiguous
    assert np.array_equal(first.permute(1, 2, 0).numpy(), last)
    return first


GEOMETRY = {
    "shrink": lambda t: t.Resize((24, 33)),
    "shrink far": lambda t: t.Resize((3, 2)),
    "enlarge": lambda t: t.Resize((150, 201)),
    "shorter side": lambda t: t.Resize(48),
    "max_size": lambda t: t.Resize(48, max_size=50),
    "only max_size": lambda t: t.Resize(None, max_size=60),
    "no antialias": lambda t: t.Resize((20, 45), antialias=False),
    "bicubic": lambda t: t.Resize((60, 40), v2.InterpolationMode.BICUBIC),
    "nearest": lambda t: t.Resize((70, 29), interpolation=0),
    "nearest-exact": lambda t: t.Resize((70, 29), v2.InterpolationMode.NEAREST_EXACT),
    "centre": lambda t: t.CenterCrop((20, 30)),
    "centre with padding": lambda t: t.CenterCrop((100, 60)),
    "impossible crop": lambda t: t.RandomResizedCrop((40, 56), (2, 2), (1.5, 1.5)),
    "mirror": lambda t: t.RandomHorizontalFlip(1),
    "upside down": lambda t: t.RandomVerticalFlip(1),
    "never": lambda t: t.RandomApply([t.RandomVerticalFlip(1)], 0),
    "resize and crop": lambda t: t.Compose([t.Resize(64), t.CenterCrop((31, 50))]),
    "fused": lambda t: t.Compose(
        [
            t.RandomHorizontalFlip(1),
            t.CenterCrop((35, 44)),
            t.Resize((50, 41)),
            t.RandomVerticalFlip(1),
            t.CenterCrop((60, 34)),
            t.RandomHorizontalFlip(1),
        ]
    ),
    "blur": lambda t: t.GaussianBlur(9, 1.7),
    "slight blur": lambda t: t.GaussianBlur(23, 0.3),
    "uneven blur": lambda t: t.GaussianBlur((3, 21), 5),
}
KINDS = [(3, torch.uint8), (1, torch.uint8), (5, torch.uint16), (3, torch.float32)]


@pytest.mark.parametrize("name", GEOMETRY)
def test_geometry_and_blur_match_torchvision(name):
    ours, theirs = GEOMETRY[name](T), GEOMETRY[name](v2)
    for size, (channels, dtype) in itertools.product(SIZES, KINDS):
        image = noise(channels, size, dtype)
        if dtype == torch.uint16:
            # PyTorch has few kernels for this type.
            expected = theirs(image.float()).round().clamp(0, 65535).to(dtype)
        else:
            expected = theirs(image)
        limit = 2 if dtype == torch.uint8 else 0.01
        assert levels_apart(both_orders(ours, image), expected) <= limit, (size, dtype)


@pytest.mark.parametrize("name", GEOMETRY)
def test_masks_match_torchvision_exactly(name):
    for size, dtype in itertools.product(SIZES, [torch.uint8, torch.int32]):
        mask = torch.arange(size[0] * size[1]).reshape(1, *size).to(dtype)
        inputs = tv_tensors.Image(noise(3, size)), tv_tensors.Mask(mask)
        found, expected = (GEOMETRY[name](t)(*inputs)[1] for t in (T, v2))
        assert type(found) is tv_tensors.Mask and torch.equal(found, expected)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize("padding", [3, (5, 1), (1, 2, 30, 0)])
def test_padding_matches_torchvision(mode, padding):
    image, fill = noise(3, (37, 53)), (9, 80, 255) if mode == "constant" else 0
    expected = v2.Pad(padding, fill, mode)(image)
    step = T.RandomCrop(expected.shape[1:], padding, fill=fill, padding_mode=mode)
    assert torch.equal(both_orders(step, image), expected)


def test_masks_are_padded_with_their_own_fill():
    image, mask = noise(3, (4, 4)), torch.ones(4, 4, dtype=torch.uint8)
    by_kind = {tv_tensors.Image: 255, tv_tensors.Mask: 7}
    for fill, colour, label in (by_kind, 255, 7), (200, 200, 200), ((90, 90, 90), 90, 0):
        padded, labels = T.RandomCrop(6, 1, fill=fill)(image, mask)
        assert (padded[0, 0, 0], labels[0, 0], labels[1, 1]) == (colour, label, 1)


@pytest.mark.parametrize(("channels", "dtype"), [*KINDS, (2, torch.float64)])
def test_quarter_turns_are_numpys(channels, dtype):
    torch.manual_seed(0)
    image, seen = noise(channels, (35, 50), dtype), set()
    step = T.Compose([T.RandomRotate90(), T.CenterCrop(33)])
    for pixels, axes in (image, (1, 2)), (image.permute(1, 2, 0).numpy().copy(), (0, 1)):
        turned = [np.rot90(np.asarray(pixels), turns, axes).copy() for turns in range(4)]
        turned = [torch.from_numpy(it) if axes[0] else it for it in turned]
        expected = [T.CenterCrop(33)(it) for it in turned]
        for _ in range(30):
            found = step(pixels)
            [turns] = [at for at, it in enumerate(expected) if np.array_equal(found, it)]
            seen.add((axes, turns))
    assert len(seen) == 8


COLOUR = {
    **{
        f"{name} {value}": lambda t, fixed={name: (value, value)}: t.ColorJitter(**fixed)
        for name in ("brightness", "contrast", "saturation")
        for value in (0, 0.6, 1.4, 3)
    },
    **{
        f"hue {hue}": lambda t, hue=hue: t.ColorJitter(hue=(hue, hue))
        for hue in (-0.5, -0.07, 0.001, 0.3, 0.5)
    },
    "grey": lambda t: t.RandomGrayscale(1),
}


@pytest.mark.parametrize("name", COLOUR)
def test_colour_steps_match_torchvision(name):
    for size, (dtype, limit) in itertools.product(SIZES, [(torch.uint8, 1), (torch.float32, 0.01)]):
        image = noise(3, size, dtype)
        image[:, 0], image[:, 1], image[:, 2] = 0, image.max(), image[0, 2]
        found = both_orders(COLOUR[name](T), image)
        assert levels_apart(found, COLOUR[name](v2)(image)) <= limit


def test_a_whole_colour_jitter_is_torchvisions_in_one_of_its_orders():
    image, f = torch.from_numpy(picture(64, 48)).permute(2, 0, 1), v2.functional
    changes = (f.adjust_brightness, 1.3), (f.adjust_contrast, 0.7), (f.adjust_saturation, 1.2)
    candidates = []
    for order in itertools.permutations([*changes, (f.adjust_hue, 0.08)]):
        candidates.append(image)
        for change, value in order:
            candidates[-1] = change(candidates[-1], float(np.float32(value)))
    step = T.ColorJitter((1.3, 1.3), (0.7, 0.7), (1.2, 1.2), (0.08, 0.08))
    torch.manual_seed(0)
    orders = set()
    for _ in range(200):
        found = step(image)
        order = int(np.argmin([(found != it).sum() for it in candidates]))
        assert levels_apart(found, candidates[order]) <= 2
        orders.add(order)
    assert len(orders) == 24


def test_solarizing_matches_torchvision():
    for dtype, threshold in (torch.uint8, 128), (torch.uint8, 0), (torch.float32, 0.5):
        image = noise(3, (30, 30), dtype)
        found, expected = (t.RandomSolarize(threshold, 1)(image) for t in (T, v2))
        assert torch.equal(found, expected)


TYPES = [torch.uint8, torch.int8, torch.int16, torch.float32, torch.float64]


@pytest.mark.parametrize(
    ("old", "new"), [*itertools.product(TYPES, TYPES), (torch.uint16, torch.uint8)]
)
def test_scaled_conversions_match_torchvision(old, new):
    image = noise(4, (20, 31), old)
    found = both_orders(T.ToDtype(new, scale=True), image)
    limit = 1e-4 if new.is_floating_point else 255 / torch.iinfo(new).max * old.is_floating_point
    assert levels_apart(found, v2.ToDtype(new, scale=True)(image)) <= limit + 1e-9


def test_unscaled_conversions_truncate_and_saturate():
    values = np.array([[0.9, 1.9, 254.99, 300, -4, np.nan]], np.float32)
    assert T.ToDtype(np.uint8)(values).tolist() == [[0, 1, 254, 255, 0, 0]]
    assert T.ToDtype("float32")(np.array([[65535]], np.uint16)).tolist() == [[65535]]


@pytest.mark.parametrize(("channels", "dtype"), [*KINDS, (40, torch.uint16)])
def test_normalizing_matches_torchvision(channels, dtype):
    mean, std = np.linspace(0.2, 0.6, channels), torch.linspace(0.1, 0.3, channels)
    ours, theirs = (
        t.Compose([t.ToDtype(torch.float32, scale=True), t.Normalize(mean, std)]) for t in (T, v2)
    )
    image = noise(channels, (45, 70), dtype)
    assert levels_apart(both_orders(ours, image), theirs(image).float()) < 0.001


def test_masks_are_never_recoloured_and_change_type_only_on_request():
    steps = [T.ColorJitter(1, 1, 1, 0.5), T.HEDJitter(), T.RandomGrayscale(1), T.GaussianBlur(3)]
    steps += [T.RandomSolarize(1, 1), T.ToDtype(torch.float32, True), T.Normalize(MEAN, STD)]
    image, mask = noise(3, (9, 9)), noise(3, (9, 9))
    assert torch.equal(T.Compose(steps)(image, mask)[1], mask)
    types = {tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64, "others": None}
    labels = torch.full((9, 9), 2**31 - 1, dtype=torch.int32)
    floats, wide = T.ToDtype(types, scale=True)(image, labels)
    assert floats.max() <= 1 and wide.dtype == torch.int64 and torch.equal(wide, labels.long())


STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])


def test_stain_jitter_scales_and_shifts_each_stain():
    def stains_of(pixels):
        return -np.log(np.maximum(pixels, 1) / 255).reshape(-1, 3) @ np.linalg.inv(STAINS)

    pixels, step, drawn = noise(3, (32, 32)).permute(1, 2, 0).numpy(), T.HEDJitter(0.1), []
    dim = pixels / np.float32(255 * 2) + np.float32(0.1)
    before = stains_of(dim * 255)
    for seed in range(300):
        # The same seed gives floats the same draw, from which the parameters can be recovered.
        torch.manual_seed(seed)
        after = stains_of(step(dim) * 255)
        scale, shift = np.array([np.polyfit(before[:, at], after[:, at], 1) for at in range(3)]).T
        drawn.append([*(scale - 1), *shift])
        torch.manual_seed(seed)
        expected = (255 * np.exp(-(stains_of(pixels) * scale + shift) @ STAINS)).clip(0, 255)
        assert np.abs(step(pixels).reshape(-1, 3) - expected).max() < 1
    assert np.abs(drawn).max() < 0.101
    assert np.allclose(np.corrcoef(np.transpose(drawn)), np.eye(6), atol=0.2)
    assert np.allclose(np.std(drawn, 0), 0.2 / 12**0.5, rtol=0.1)
    assert np.array_equal(T.HEDJitter(0)(pixels), np.maximum(pixels, 1))


def test_fusing_changes_no_pixel():
    steps = [T.Resize((70, 60)), T.RandomHorizontalFlip(1), T.ColorJitter((1.3, 1.3))]
    steps += [T.ColorJitter(contrast=(0.7, 0.7)), T.CenterCrop(51), T.ColorJitter(hue=(0.1, 0.1))]
    steps += [T.ColorJitter(contrast=(1.2, 1.2)), T.GaussianBlur(5, 1), T.Resize(20)]
    steps += [T.ToDtype(np.float32, True), T.RandomSolarize(0.5, 1), T.ToDtype(np.uint8, True)]
    for first, last in itertools.combinations(range(len(steps) - 2), 2):
        for chosen in steps[first:last], steps[first:last] + steps[-3:]:
            expected = image = noise(3, (64, 80))
            for step in chosen:
                expected = step(expected)
            assert torch.equal(both_orders(T.Compose(chosen), image), expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.Resize(8, v2.InterpolationMode.BOX), "Resize: interpolation must be .*box"),
        (lambda: T.Resize(8, "bicubic", antialias=False), "bicubic with antialias"),
        (lambda: T.Resize((8, 8), max_size=9), "with max_size, size must be one"),
        (lambda: T.Resize(None), "give size or max_size"),
        (lambda: T.CenterCrop(0), "size must be a positive integer"),
        (lambda: T.CenterCrop((1, 2, 3)), r"not \[1,2,3\]"),
        (lambda: T.CenterCrop(2**40), "size must be"),
        (lambda: T.RandomCrop(8, -1), "padding must be"),
        (lambda: T.RandomCrop(8, padding_mode="wrap"), "padding_mode must be"),
        (lambda: T.RandomResizedCrop(8, (1, 0.5)), r"scale must be \(min, max\)"),
        (lambda: T.RandomResizedCrop(8, ratio=(0, 1)), "ratio must be"),
        (lambda: T.RandomHorizontalFlip(2), "p must be a probability"),
        (lambda: T.RandomApply([T.ToImage()], -1), "p must be a probability"),
        (lambda: T.ColorJitter(-0.1), "brightness must be"),
        (lambda: T.ColorJitter(hue=0.6), "hue must be"),
        (lambda: T.HEDJitter(float("nan")), "finite numbers"),
        (lambda: T.GaussianBlur(4), "odd"),
        (lambda: T.GaussianBlur(3, 0), "sigma must be"),
        (lambda: T.ToDtype(torch.bfloat16), "dtype must be one of .*bfloat16"),
        (lambda: T.ToDtype(None), "dtype must be a type"),
        (lambda: T.Normalize([0], [0]), "other than zero"),
        (lambda: T.Normalize([0, 0], [1, 1, 1]), "mean has 2 values, but std has 3"),
        (lambda: T.Compose([]), "at least one"),
        (lambda: T.Compose([T.RandomRotate90]), "takes callables"),
        (lambda: T.Views(T.RandomRotate90()), "takes a list"),
    ],
)
def test_unsupported_arguments_are_refused_at_once(make, message):
    with pytest.raises(InvalidArgumentError, match=message):
        make()
