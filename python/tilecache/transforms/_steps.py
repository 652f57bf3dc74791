"""The native steps. Each only holds its arguments, which the library validates and applies."""

import dataclasses
import enum
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from .._common.arguments import bad_value
from .._reading.native_transform import parse_transform
from ._compose import Transform

Size = int | Sequence[int]
Interval = float | Sequence[float]

_PILLOW_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}


class InterpolationMode(enum.Enum):
    """The supported modes. torchvision's members, Pillow's constants and strings work too."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"


Interpolation = enum.Enum | str | int


def _immutable(value: Any) -> Any:
    """Turn lists, arrays and tensors into tuples and Python numbers."""
    value = value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value
    return tuple(map(_immutable, value)) if isinstance(value, list | tuple) else value


def _for_kinds(name: str, value: object) -> dict[str, Any]:
    """The arguments for images and for masks, where torchvision takes a dict by class."""
    if not isinstance(value, Mapping):
        return {name: value}
    by_name = {getattr(kind, "__name__", kind): _immutable(own) for kind, own in value.items()}
    others = by_name.get("others")
    image = by_name.get("Image", by_name.get("Tensor", others))
    return {name: image, f"mask_{name}": by_name.get("Mask", others)}


class _Step(Transform):
    #: The class of this module that the step's class is, or derives from.
    _kind: ClassVar[Any]

    def __init_subclass__(cls, **keywords: object) -> None:
        super().__init_subclass__(**keywords)
        if cls.__module__ == __name__:
            cls._kind = cls

    def __post_init__(self) -> None:
        parse_transform(f"[{self._json()}]")

    def __setattr__(self, name: str, value: object) -> None:
        # An argument can change only by assignment, so the cached JSON is never stale.
        vars(self).pop("_text", None)
        vars(self)[name] = _immutable(value)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_text"}

    def _arguments(self) -> dict[str, Any]:
        given = {field.name: getattr(self, field.name) for field in dataclasses.fields(self._kind)}
        if "interpolation" in given:
            mode = getattr(given["interpolation"], "value", given["interpolation"])
            mode = _PILLOW_FILTERS.get(mode, mode) if isinstance(mode, int) else mode
            given |= {"interpolation": mode, "antialias": given["antialias"] or False}
        return given

    def _json(self) -> str:
        text: str | None = vars(self).get("_text")
        if text is None:
            name, arguments = self._kind.__name__, self._arguments()
            try:
                text = json.dumps({"name": name, **arguments}, allow_nan=False, default=repr)
            except (TypeError, ValueError):
                raise bad_value(f"{name} takes finite numbers", arguments) from None
            vars(self)["_text"] = text
        return text


# Geometry, which masks follow by nearest neighbour


@dataclass(eq=False)
class Resize(_Step):
    """Resize to (height, width). One number is the shorter side. `max_size` limits the other."""

    size: Size | None
    interpolation: Interpolation = InterpolationMode.BILINEAR
    max_size: int | None = None
    antialias: bool | None = True


@dataclass(eq=False)
class CenterCrop(_Step):
    """Crop (height, width) pixels from the middle. A smaller image is padded with zeros."""

    size: Size


@dataclass(eq=False)
class RandomCrop(_Step):
    """Pad the image, and crop (height, width) pixels at a random place.

    `padding` is one number, (x, y), or (left, top, right, bottom). `fill` is a number, which pads
    masks too, or a colour, or a dict such as `{tv_tensors.Image: 255, tv_tensors.Mask: 0}`.
    """

    size: Size
    padding: Size | None = None
    pad_if_needed: bool = False
    fill: float | Sequence[float] | Mapping[Any, Any] | None = 0
    padding_mode: Literal["constant", "edge", "reflect", "symmetric"] = "constant"

    def _arguments(self) -> dict[str, Any]:
        fills = _for_kinds("fill", self.fill)
        return super()._arguments() | {name: 0 if it is None else it for name, it in fills.items()}


@dataclass(eq=False)
class RandomResizedCrop(_Step):
    """Crop a random share `scale` of the area with an aspect `ratio`, and resize it to `size`."""

    size: Size
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: Interpolation = InterpolationMode.BILINEAR
    antialias: bool | None = True


@dataclass(eq=False)
class RandomHorizontalFlip(_Step):
    """Swap left and right with probability `p`."""

    p: float = 0.5


@dataclass(eq=False)
class RandomVerticalFlip(_Step):
    """Swap top and bottom with probability `p`."""

    p: float = 0.5


@dataclass(eq=False)
class RandomRotate90(_Step):
    """Rotate by 0 to 3 quarter turns, which are equally likely."""


# Colour, for RGB images


@dataclass(eq=False)
class ColorJitter(_Step):
    """Change brightness, contrast, saturation and hue, in a random order.

    Each argument is a (min, max), or a distance from no change. The first three are factors, and
    `hue` is a fraction of a turn, up to 0.5.
    """

    brightness: Interval | None = None
    contrast: Interval | None = None
    saturation: Interval | None = None
    hue: Interval | None = None


@dataclass(eq=False)
class HEDJitter(_Step):
    """Change the amounts of haematoxylin, eosin and DAB (Tellez et al., 2018).

    Each stain's optical density is multiplied by a factor within `theta` of one, and then shifted
    by up to `theta`.
    """

    theta: float = 0.05


@dataclass(eq=False)
class RandomGrayscale(_Step):
    """With probability `p`, set all three channels to the pixel's grey level."""

    p: float = 0.1


@dataclass(eq=False)
class RandomSolarize(_Step):
    """With probability `p`, invert the samples that are `threshold` or more."""

    threshold: float
    p: float = 0.5


# Values, for any number of channels


@dataclass(eq=False)
class GaussianBlur(_Step):
    """Blur with a kernel of `kernel_size`, and a `sigma` that is drawn from (min, max)."""

    kernel_size: Size
    sigma: Interval = (0.1, 2.0)


def _type_name(dtype: Any) -> object:
    if dtype is None or type(dtype).__module__ == "torch":
        return dtype and str(dtype).removeprefix("torch.")
    try:
        return np.dtype(dtype).name
    except TypeError:
        return dtype


@dataclass(eq=False)
class ToDtype(_Step):
    """Convert images to a PyTorch or NumPy type. With `scale`, white becomes 1 in a float.

    Masks keep their type, unless `dtype` is a dict such as `{tv_tensors.Image: torch.float32,
    tv_tensors.Mask: torch.int64}`.
    """

    dtype: Any
    scale: bool = False

    def _arguments(self) -> dict[str, Any]:
        if self.dtype is None:
            raise bad_value("ToDtype: dtype must be a type, such as torch.float32", None)
        types = {name: _type_name(own) for name, own in _for_kinds("dtype", self.dtype).items()}
        return super()._arguments() | types


@dataclass(eq=False)
class Normalize(_Step):
    """Subtract `mean` from each channel of a float image, and divide by `std`."""

    mean: Sequence[float]
    std: Sequence[float]
    inplace: bool = False


@dataclass(eq=False)
class ToImage(_Step):
    """Give an array's or a PIL image's result as a tensor of (channels, height, width)."""


@dataclass(eq=False)
class ToTensor(_Step):
    """Like `ToImage`, and also scale 8-bit images to `float32` from 0 to 1."""
