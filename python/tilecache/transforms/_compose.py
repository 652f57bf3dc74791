"""Combines steps, and splits a combination into its native and its Python part."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._common.arguments import bad_value
from .._errors import InvalidArgumentError
from .._reading.native_transform import NativeTransform, parse_transform
from .._sampling.permutation import derive_key
from .._stored import Versioned
from . import _draws, _images

Step = Callable[..., Any]


class Transform(Versioned):
    """The base class of the native steps and their combinations."""

    def __init_subclass__(cls, **keywords: object) -> None:
        super().__init_subclass__(**keywords)
        for name in {"forward", "make_params", "get_params", "transform"} & set(vars(cls)):
            raise TypeError(f"tilecache would never call {cls.__name__}.{name}: override __call__")

    def _json(self) -> str | None:
        """The step as the library parses it, or None if any of it must run in Python."""
        raise NotImplementedError

    def __call__(self, *inputs: Any) -> Any:
        """Transform an image, or an image and its masks. The result has the form of the inputs."""
        is_packed = len(inputs) == 1 and isinstance(inputs[0], (tuple, list))
        inputs = tuple(inputs[0]) if is_packed else inputs
        if not inputs:
            raise InvalidArgumentError("a transform needs an image")
        outputs = self._apply(inputs)
        return tuple(outputs) if is_packed or len(outputs) > 1 else outputs[0]

    def _apply(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return _images.apply(parse_transform(f"[{self._json()}]"), inputs)[0]

    def _steps(self) -> list[Step]:
        """The steps that this one stands for, with nested `Compose`s flattened."""
        return [self]


def _is_ours(step: object) -> bool:
    """Whether `step` does what its JSON says. A subclass with its own `__call__` may not."""
    return isinstance(step, Transform) and type(step).__call__ is Transform.__call__


def _flatten(steps: Iterable[Any]) -> list[Step]:
    return [part for step in steps for part in (step._steps() if _is_ours(step) else [step])]


def _leading_json(steps: Iterable[Any]) -> list[str]:
    """The JSON of each step before the first one that must run in Python."""
    texts = (step._json() if _is_ours(step) else None for step in steps)
    return list(itertools.takewhile(bool, texts))  # type: ignore[arg-type]


def native_json(transform: object) -> str | None:
    """The JSON of a transform that is wholly native, and has no views."""
    steps = _flatten([transform])
    texts = _leading_json(steps)
    return _json_list(texts) if len(texts) == len(steps) else None


def _call(step: Step | None, inputs: Sequence[Any]) -> Sequence[Any]:
    if step is None:
        return inputs
    outputs = step(*_images.tag_masks(step, inputs))
    if len(inputs) > 1 and not isinstance(outputs, tuple | list):
        found = type(outputs).__name__
        raise InvalidArgumentError(f"with masks, {step!r} must return (patch, mask), not a {found}")
    return outputs if len(inputs) > 1 else [outputs]


@dataclass
class _Chain:
    """A step that runs in Python, and the steps after it."""

    first: Step
    rest: "Compose"

    def __call__(self, *inputs: Any) -> Any:
        outputs = self.rest._apply(_call(self.first, inputs))
        return tuple(outputs) if len(inputs) > 1 else outputs[0]


def all_steps(transform: object) -> Iterator[Any]:
    """A transform of any library, and the steps within it, as far as they are in `transforms`."""
    yield transform
    inner = getattr(transform, "transforms", None)
    inner = [transform.first, transform.rest] if isinstance(transform, _Chain) else inner
    for step in inner if isinstance(inner, list | tuple) else ():
        yield from all_steps(step)


def _python_part(steps: list[Step]) -> Step | None:
    return _Chain(steps[0], Compose(steps[1:])) if len(steps) > 1 else next(iter(steps), None)


class Stages(NamedTuple):
    """A transform as its leading native steps, and what remains of each view for Python."""

    native: NativeTransform | None
    python: list[Step | None]
    #: Whether the result is a list of views, even if it has only one.
    has_views: bool = False

    @property
    def needs_python(self) -> bool:
        return any(step is not None for step in self.python)

    def join(self, views: Sequence[Sequence[Any]]) -> Sequence[Any]:
        """Turn the (patch, mask) of each view into one (patch, mask), whose parts may be lists."""
        return [list(parts) for parts in zip(*views, strict=True)] if self.has_views else views[0]

    def apply(self, inputs: Sequence[Any]) -> Sequence[Any]:
        views = _images.apply(self.native, inputs) if self.native else [inputs]
        return self.join([_call(*pair) for pair in zip(self.python, views, strict=True)])


def _split(steps: list[Step], ending: Sequence[Step] = ()) -> Stages:
    shared = _leading_json(steps)
    rest = steps[len(shared) :]
    if rest and isinstance(rest[0], Views) and _is_ours(rest[0]):
        return _split_views(shared, rest[0], rest[1:], ending)
    native = parse_transform(_json_list(shared, ending)) if shared else None
    return Stages(native, [_python_part(rest)])


def _json_list(texts: list[str], ending: Sequence[Step] = ()) -> str:
    return f"[{','.join(texts + _leading_json(ending) if ending else texts)}]"


def _split_views(
    shared: list[str], step: "Views", after: list[Step], ending: Sequence[Step] = ()
) -> Stages:
    """`shared` is the JSON of the steps before `step`. Those `after` it apply to each view."""
    views = [_flatten([view]) + after for view in step.transforms]
    leading = [_leading_json(view) for view in views]
    lists = _json_list([_json_list(own, ending) for own in leading])
    native = parse_transform(_json_list([*shared, f'{{"name":"Views","views":{lists}}}']))
    python = [_python_part(view[len(own) :]) for view, own in zip(views, leading, strict=True)]
    return Stages(native, python, has_views=True)


def split(transform: Step | None, ending: Sequence[Step] = ()) -> Stages:
    """Split any transform. One that starts with a Python step is left whole.

    `ending` are native steps to append to the native part of each view.
    """
    stages = _split(_flatten([transform]), ending) if _is_ours(transform) else None
    return stages if stages and stages.native else Stages(None, [transform])


class _Combination(Transform):
    def __init__(self, transforms: Iterable[Step]) -> None:
        name = type(self).__name__
        if not isinstance(transforms, Iterable):
            raise bad_value(f"{name} takes a list of transforms", transforms)
        self.transforms = list(transforms)
        if not self.transforms:
            raise InvalidArgumentError(f"{name} needs at least one transform")
        for step in self.transforms:
            if not callable(step) or isinstance(step, type):
                raise bad_value(f"{name} takes callables, such as RandomRotate90()", step)

    def _json_with(self, **fields: object) -> str | None:
        texts = _leading_json(self.transforms)
        if len(texts) < len(self.transforms):
            return None
        return f'{json.dumps(fields)[:-1]},"transforms":{_json_list(texts)}}}'

    def __repr__(self) -> str:
        others = f", p={self.p}" if isinstance(self, RandomApply) else ""
        return f"{type(self).__name__}({self.transforms!r}{others})"


class Compose(_Combination):
    """Apply transforms in order. Any callable may be among them.

    In a dataset, the native steps before the first Python callable run while the patch is read.
    """

    def _json(self) -> str | None:
        return self._json_with(name="Compose")

    def _steps(self) -> list[Step]:
        return _flatten(self.transforms)

    def _apply(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return _split(self._steps()).apply(inputs)


class RandomApply(_Combination):
    """Apply all of the transforms with probability `p`, or else none."""

    def __init__(self, transforms: Iterable[Step], p: float = 0.5) -> None:
        super().__init__(transforms)
        if isinstance(p, str) or not 0 <= p <= 1:
            raise bad_value("RandomApply: p must be a probability from 0 to 1", p)
        self.p = p

    def _json(self) -> str | None:
        return self._json_with(name="RandomApply", p=float(self.p))

    def _apply(self, inputs: Sequence[Any]) -> Sequence[Any]:
        if self._json():
            return super()._apply(inputs)
        is_applied = derive_key(_draws.next_key()) < self.p * 2**64
        return Compose(self.transforms)._apply(inputs) if is_applied else inputs


class Views(_Combination):
    """Make a view of one image with each of the transforms, and return the list of views.

    A dataset reads the patch once. Each view draws its own parameters, also where a transform is
    listed several times. With a mask, the result is (views, masks).
    """

    def _json(self) -> None:
        return None

    def _apply(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return _split_views([], self, []).apply(inputs)
