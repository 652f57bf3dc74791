"""Calls a user's encoder."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from ..._common.arguments import Array, bad_value
from ..._errors import InvalidArgumentError
from .identity import modules_in


def _owner(function: object) -> torch.nn.Module | None:
    """The module that is the encoder, or whose method it is."""
    while isinstance(function, functools.partial):
        function = function.func
    owner = getattr(function, "__self__", function)
    return owner if isinstance(owner, torch.nn.Module) else None


def _first_tensor(patches: Any) -> torch.Tensor | None:
    while isinstance(patches, list | tuple) and patches:
        patches = patches[0]
    return patches if torch.is_tensor(patches) else None


class Encoder:
    def __init__(self, function: Callable[[Any], Any]) -> None:
        if not callable(function) or isinstance(function, type):
            raise bad_value("the encoder must be a model, or a function of a batch", function)
        self.function = function
        self._module = _owner(function)
        named = self._module or function
        #: The name that files record. TRIDENT's encoders have theirs in `enc_name`.
        self.name = str(
            getattr(named, "enc_name", getattr(named, "__name__", type(named).__name__))
        )
        #: The shape and the type of one patch's features, once they are known.
        self.layout: tuple[tuple[int, ...], np.dtype[Any]] | None = None

    @property
    def device(self) -> torch.device:
        """The device of the first parameter, or the CPU."""
        parameters = getattr(self._module or self.function, "parameters", None)
        first = next(iter(parameters()), None) if callable(parameters) else None
        return first.device if torch.is_tensor(first) else torch.device("cpu")

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """In training mode, dropout and batch normalisation would change the features."""
        models = modules_in(self.function)
        modes = {part: part.training for model in models for part in model.modules()}
        for model in models:
            model.eval()
        try:
            yield
        finally:
            for part, is_training in modes.items():
                part.training = is_training

    def __call__(self, patches: Any, count: int) -> Array:
        """The features of a batch of `count` patches."""
        try:
            with torch.inference_mode():
                output = self.function(patches)
        except (RuntimeError, TypeError) as error:
            first = _first_tensor(patches)
            is_about_types = any(word in str(error) for word in ("Byte", "unsigned char", "uint8"))
            if first is None or first.dtype != torch.uint8 or not is_about_types:
                raise
            raise InvalidArgumentError(
                f"the encoder failed on uint8 patches ({error}): give the dataset a transform such "
                "as Compose([ToDtype(torch.float32, scale=True), Normalize(mean, std)])"
            ) from error
        if torch.is_tensor(output):
            output = output.detach().cpu()
            output = (output.float() if output.dtype == torch.bfloat16 else output).numpy()
        if not isinstance(output, np.ndarray) or output.shape[:1] != (count,):
            found = getattr(output, "shape", type(output).__name__)
            raise InvalidArgumentError(
                f"for {count} patches, the encoder must return a tensor or an array of shape "
                f"({count}, features), not {found}: wrap it in a function that picks those"
            )
        layout = output.shape[1:], output.dtype
        if self.layout not in (None, layout):
            raise InvalidArgumentError(
                f"the encoder gave features of {self.layout}, and then of {layout}: they need one "
                "shape and type"
            )
        self.layout = layout
        return output
