"""How MONAI's tensors are stored."""

from typing import Any

import torch
from monai.data.meta_tensor import MetaTensor
from monai.utils.enums import TraceKeys

from .._prepared import Kind


def with_meta(values: torch.Tensor, attributes: dict[str, Any]) -> MetaTensor:
    """The constructor would add to the metadata."""
    tensor = values.as_subclass(MetaTensor)
    vars(tensor).update(attributes)
    return tensor


def _without_ids(trace: Any) -> Any:
    """Inverting compares the ids of transforms, which mean nothing to another process."""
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


KINDS = {
    "meta_tensor": Kind(lambda value: type(value) is MetaTensor, _split, lambda it: with_meta(*it))
}
