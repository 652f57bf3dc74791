"""Decides which of TorchIO's transforms run before a patch is cut, and which after."""

from collections.abc import Callable, Iterator
from typing import Any

import torchio as tio
from torchio.transforms.augmentation import RandomTransform
from torchio.transforms.preprocessing.intensity import normalization_transform as normalisation

from .._common.warn import warn
from .._errors import InvalidArgumentError

Transform = Callable[[tio.Subject], tio.Subject]

_FOR_WHOLE_SUBJECTS = tio.Resample, tio.Resize, tio.CropOrPad, normalisation.NormalizationTransform


def _is_monai_compose(step: object) -> bool:
    """Test by name, as MONAI may not be installed."""
    return type(step).__name__ == "Compose" and type(step).__module__.startswith("monai.")


def _walk(transform: Any) -> Iterator[object]:
    """Yield a transform and, recursively, every transform inside it."""
    yield transform
    if hasattr(transform, "monai_transform"):
        yield from _walk(transform.monai_transform)
    elif isinstance(transform, tio.Compose) or _is_monai_compose(transform):
        for step in transform.transforms:
            yield from _walk(step)


def _is_random(step: object) -> bool:
    if hasattr(step, "set_random_state"):
        return not _is_monai_compose(step)
    return isinstance(step, RandomTransform) or getattr(step, "probability", 1) not in (0, 1)


def check_deterministic(preprocess: object) -> None:
    if not (preprocess is None or callable(preprocess)):
        raise InvalidArgumentError(
            f"preprocess must be a transform, such as tio.Compose, not {type(preprocess).__name__}"
        )
    for step in filter(_is_random, _walk(preprocess)):
        raise InvalidArgumentError(
            f"preprocess runs once for each subject, but its {type(step).__name__} is random: "
            "give that as `transform`"
        )


def _may_be_random(transform: object) -> bool:
    """A plain function or a Lambda may be random, as it cannot be inspected."""
    return any(
        _is_random(step) or isinstance(step, tio.Lambda) or not isinstance(step, tio.Transform)
        for step in _walk(transform)
    )


def split(transform: Transform | None) -> tuple[Transform | None, Transform | None]:
    """Return the steps before the first one that may be random, and the remaining steps."""
    if transform is None or not _may_be_random(transform):
        return transform, None
    if type(transform) is not tio.Compose or _is_random(transform) or transform.keep:
        return None, transform
    steps = transform.transforms
    first = list(map(_may_be_random, steps)).index(True)
    return tio.Compose(steps[:first]), tio.Compose(steps[first:])


def needs_whole_subjects(transform: Transform | None) -> bool:
    return any(isinstance(step, _FOR_WHOLE_SUBJECTS) for step in _walk(transform))


def warn_if_for_whole_subjects(transform: Transform | None) -> None:
    for step in _walk(transform):
        if isinstance(step, _FOR_WHOLE_SUBJECTS):
            warn(
                f"the {type(step).__name__} of this SubjectsDataset gets each patch here, and not "
                "the whole subject as in a Queue: give it as `preprocess`"
            )
            return
