"""Stores MONAI's MetaTensor in a prepared item."""

from typing import Any

import torch
from monai.data.meta_tensor import MetaTensor
from monai.utils.enums import TraceKeys

from .._prepared import ValueCodec


def with_meta(values: torch.Tensor, attributes: dict[str, Any]) -> MetaTensor:
    """Make a MetaTensor with exactly these attributes. Its constructor would add metadata."""
    tensor = values.as_subclass(MetaTensor)
    vars(tensor).update(attributes)
    return tensor


def _without_ids(trace: Any) -> Any:
    """Remove transforms' ids from a trace. `inverse` compares them, but they differ by process."""
    if type(trace) is list:
        return list(map(_without_ids, trace))
    if type(trace) is not dict:
        return trace
    return {
        key: TraceKeys.NONE if key == TraceKeys.ID else _without_ids(value)
        for key, value in trace.items()
    }


def _split(tensor: MetaTensor) -> list[Any]:
    trace = _without_ids(tensor.applied_operations)
    return [tensor.as_tensor(), {**vars(tensor), "_applied_operations": trace}]


_CODEC = ValueCodec(lambda value: type(value) is MetaTensor, _split, lambda it: with_meta(*it))
CODECS = {"meta_tensor": _CODEC}
