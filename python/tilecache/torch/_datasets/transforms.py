"""Validates and calls a dataset's transform, and collates the results."""

import functools
import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.utils.data import default_collate, get_worker_info

from ..._common.arguments import Array, bad_value, check_size
from ..._common.warn import warn
from ..._errors import InvalidArgumentError
from ..._reading.image import Image
from ..._reading.outputs import view_layouts
from ...transforms import Resize, ToDtype
from ...transforms._compose import Stages, split

Transform = Callable[..., Any]
Output = Literal["tensor", "pil"]

# In a worker: the seed that each albumentations transform was last given, by the transform's id.
_worker_seeds: dict[int, int] = {}


@functools.cache
def tensor_types() -> tuple[type[torch.Tensor], type[torch.Tensor]]:
    """torchvision's Image and Mask types. Its transforms would ignore a mask as a plain tensor."""
    try:
        from torchvision.tv_tensors import Image, Mask
    except (ImportError, RuntimeError):
        # torchvision is missing, predates its v2 transforms, or was built for another PyTorch.
        return torch.Tensor, torch.Tensor
    return Image, Mask


def warn_if_channels_last(transform: object, channels_first: bool) -> None:
    if not channels_first and type(transform).__module__.startswith("torchvision."):
        warn("torchvision's transforms take (channels, height, width), and channels_first is false")


def warn_if_batch_channels_last(batch_transform: object, channels_first: bool) -> None:
    if not channels_first and _is_from(batch_transform, "tilecache.transforms"):
        warn("batch_transform takes (channels, height, width), and channels_first is false")


class PerPatchTransforms:
    """The transforms of concatenated datasets. Their table has each patch's index into them."""

    def __init__(self, transforms: list[Transform | None]) -> None:
        self.transforms = transforms


def check_callable(transform: object) -> None:
    if transform is not None and not callable(transform):
        raise bad_value("the transform must be callable, as Compose([...]) is", transform)


def check_native(transform: Any, output: Output, images: Iterable[Image], size: ArrayLike) -> None:
    """Raise if the transform's leading native steps could fail on a patch of one of the images."""
    stages = split(transform)
    if stages.needs_python or output == "pil":
        # Python steps can even out sizes and types that vary, so leave those out of the check.
        stages = split(transform, [Resize((1, 1)), ToDtype(np.float32)])
    if stages.native is None:
        return
    # Only its file tells whether an image with three channels of another type than uint8 is RGB.
    kinds = {
        it if it.channels == 3 and it.dtype != np.uint8 else (it.channels, it.dtype): it
        for it in images
    }
    for image in kinds.values():
        view_layouts(stages.native, image, tuple(check_size(size, 2)), channels_first=True)


def stages_for(
    transform: Any, output: Output, images: Sequence[Image], size: tuple[int, ...]
) -> Stages:
    """Split off the steps that can run while patches are read, which must fill a batch alike."""
    whole = Stages(None, [transform])
    stages = split(transform) if output == "tensor" else whole
    try:
        if stages.native and stages.needs_python and images:
            view_layouts(stages.native, images[0], size, channels_first=True)
    except InvalidArgumentError:
        return whole
    return stages


def check_output(output: Output, images: Iterable[Image]) -> None:
    if output not in ("tensor", "pil"):
        raise bad_value("output must be 'tensor' or 'pil'", output)
    kinds = {(image.channels, image.dtype): image for image in images} if output == "pil" else {}
    for (channels, dtype), image in kinds.items():
        try:
            _to_pil(np.zeros((1, 1, channels), dtype))
        except TypeError:
            raise InvalidArgumentError(
                f"{image.path!r} has {channels} channels of {dtype}, which Pillow cannot hold: "
                "pass output='tensor'"
            ) from None


def _to_pil(pixels: Array) -> object:
    import PIL.Image

    return PIL.Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _is_from(transform: object, package: str | tuple[str, ...]) -> bool:
    return any(base.__module__.startswith(package) for base in type(transform).__mro__)


def is_albumentations(transform: object) -> bool:
    return _is_from(transform, "albumentations.")


def seed_albumentations(transform: Any, seed: int) -> None:
    # Releases without generators of their own use the process's.
    if hasattr(transform, "set_random_state"):
        transform.set_random_state(np.random.default_rng(seed), random.Random(seed))


def reseed_in_worker(transform: Any) -> None:
    """Give an albumentations transform generators that follow from its worker's seed.

    The transform has generators of its own, so all workers and epochs would repeat the same draws.
    """
    seed = torch.initial_seed()
    if get_worker_info() and _worker_seeds.get(id(transform)) != seed:
        _worker_seeds[id(transform)] = seed
        seed_albumentations(transform, seed)


def apply_albumentations(
    transform: Transform, row: Sequence[torch.Tensor], channels_first: bool
) -> Sequence[torch.Tensor]:
    """Transform a patch and any mask, whose channels are last. The results are tensors."""
    reseed_in_worker(transform)
    names = ("image", "mask")[: len(row)]
    arrays = (np.ascontiguousarray(part.numpy()) for part in row)
    result = transform(**dict(zip(names, arrays, strict=True)))
    # ToTensorV2 has put the image's channels first, and a mask's only if it was asked to.
    is_converted = torch.is_tensor(result["image"])
    size = tuple(result["image"].shape[-2:] if is_converted else result["image"].shape[:2])
    parts = []
    for name in names:
        part = result[name]
        part = part if torch.is_tensor(part) else torch.from_numpy(np.ascontiguousarray(part))
        part = part[..., None] if part.ndim == 2 else part
        is_first = is_converted and (name == "image" or tuple(part.shape[:2]) != size)
        wants_first = channels_first or is_converted
        parts.append((part.permute(2, 0, 1) if wants_first and not is_first else part).contiguous())
    return parts


def _call(transform: Transform, *inputs: Any) -> Any:
    try:
        return transform(*inputs)
    except TypeError as error:
        if "PIL" in str(error) and torch.is_tensor(inputs[0]):
            raise TypeError(f"{error}. If it takes PIL images, pass output='pil'") from error
        raise


def apply(
    transform: Transform | None, row: Sequence[torch.Tensor], output: Output
) -> Sequence[Any]:
    """Transform `row`, a patch and an optional mask. For "pil", their channels must be last."""
    inputs = [_to_pil(part.numpy()) for part in row] if output == "pil" else list(row)
    if transform is None:
        return inputs
    if len(row) == 1:
        return [_call(transform, inputs[0])]
    kinds = tensor_types()
    if output == "tensor":
        inputs = [row[0].as_subclass(kinds[0]), row[1].as_subclass(kinds[1])]
    elif _is_from(transform, ("torchvision.transforms.v2", "tilecache.transforms")):
        # These could take a PIL mask for an image, and interpolate and recolour it.
        inputs[1] = row[1].permute(2, 0, 1).as_subclass(kinds[1])
    result = _call(transform, *inputs)
    if not isinstance(result, tuple | list):
        found = "Tensor" if torch.is_tensor(result) else type(result).__name__
        raise InvalidArgumentError(
            f"with masks, the transform must return (patch, mask), not a {found}"
        )
    return [part.as_subclass(torch.Tensor) if type(part) in kinds else part for part in result]


def collate(rows: Sequence[Any]) -> Any:
    """Collate as a DataLoader does, except that PIL images stay in a list."""
    if type(rows[0]).__module__.startswith("PIL."):
        return list(rows)
    if type(rows[0]) in (tuple, list) and not isinstance(rows[0][0], str | bytes):
        return [collate(column) for column in zip(*rows, strict=True)]
    return default_collate(rows)  # type: ignore[arg-type]
