"""Validates arguments, before ctypes can silently overflow a number or NumPy copy a buffer."""

from collections.abc import Mapping
from operator import index
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._errors import InvalidArgumentError
from .urls import safe_repr

Array = NDArray[Any]
_FAST_RANGE = range(2**30)


def bad_value(rule: str, value: object) -> InvalidArgumentError:
    """The error for a `value` that breaks a `rule`, such as "the size must be a number"."""
    return InvalidArgumentError(f"{rule}, not {safe_repr(value)}")


def int_array(values: ArrayLike, name: str, limit: int = 2**62) -> NDArray[np.int64]:
    """Convert to int64. Floats are accepted if they are whole, such as 12.0."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise InvalidArgumentError(f"the {name} must be numbers, in rows of one length") from None
    kind = array.dtype.kind
    if kind not in "iuf" or (kind == "f" and (array != np.rint(array)).any()):
        raise bad_value(f"the {name} must be whole numbers", values)
    if array.size and not (
        -limit <= int(np.nan_to_num(array.min())) and int(np.nan_to_num(array.max())) < limit
    ):
        raise InvalidArgumentError(f"the {name} is out of range: {safe_repr(values)}")
    return array.astype(np.int64, copy=False)


def int_vector(values: Any, length: int, name: str, limit: int = 2**62) -> list[int]:
    try:
        plain = [index(value) for value in values]
        if len(plain) == length and -limit <= min(plain) and max(plain) < limit:
            return plain
    except TypeError:
        pass
    array = int_array(values, name, limit)
    if array.shape != (length,):
        raise bad_value(f"the {name} must be {length} numbers", values)
    return [int(value) for value in array]


def check_size(size: Any, length: int) -> list[int]:
    """A patch size of `length` positive sides. One number means a square or a cube."""
    found = int_vector([size] * length if np.isscalar(size) else size, length, "size", 2**31)
    if min(found) < 1:
        raise InvalidArgumentError(f"the size must be positive, not {tuple(found)}")
    return found


def check_int(value: object, name: str) -> int:
    """One 32-bit integer, such as a level or a plane. The library reports negative values."""
    return int_vector([value], 1, name, 2**31)[0]


def check_region(location: Any, level: Any, size: Any) -> tuple[int, int, int, int, int]:
    """Return (x, y, level, width, height), with a fast path: a cache hit takes microseconds."""
    try:
        (x, y), (width, height) = location, size
        x, y, level, width, height = index(x), index(y), index(level), index(width), index(height)
        if abs(x) | abs(y) | level | (width - 1) | (height - 1) in _FAST_RANGE:
            return x, y, level, width, height
    except (TypeError, ValueError):
        pass
    (x, y), (width, height) = int_vector(location, 2, "location"), check_size(size, 2)
    return x, y, check_int(level, "level"), width, height


def check_out(out: Array, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if not isinstance(out, np.ndarray):
        raise InvalidArgumentError(f"out must be a NumPy array, not {type(out).__name__}")
    if out.shape != shape or out.dtype != dtype:
        short = ": the buffer is too small" if out.size < np.prod(shape) else ""
        raise InvalidArgumentError(
            f"out must have shape {shape} and dtype {dtype}, not {out.shape} and {out.dtype}{short}"
        )
    if not (out.flags.c_contiguous and out.flags.writeable):
        raise InvalidArgumentError("out must be a writable, C-contiguous buffer")


def check_keywords(given: Mapping[str, object], allowed: type) -> None:
    """Reject a keyword that is not in the TypedDict `allowed`, as a signature would."""
    for name in given:
        if name not in allowed.__annotations__:
            known = ", ".join(allowed.__annotations__)
            raise TypeError(f"unexpected keyword argument {name!r}: the options are {known}")


def is_missing(value: object) -> bool:
    """Whether a value is None, NaN, NaT or pandas' NA."""
    try:
        return value is None or bool(value != value)
    except TypeError:
        # pandas' NA has no truth value.
        return True
    except (ValueError, RuntimeError):
        # Arrays and tensors have no single truth value.
        return False


def float_array(values: ArrayLike, name: str) -> NDArray[np.float64]:
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise bad_value(f"{name} must be a number", values) from None


def check_seed(seed: object) -> int:
    """An integer of any size, or another whole number."""
    return int(seed) if isinstance(seed, int | np.integer) else int_vector([seed], 1, "seed")[0]


def to_numpy(values: Any) -> Any:
    """A tensor may be on a GPU, have a gradient, or have a float type that NumPy lacks."""
    if not hasattr(values, "detach"):
        return np.asarray(values) if hasattr(values, "__array__") else values
    on_cpu = values.detach().cpu()
    return (on_cpu.float() if on_cpu.is_floating_point() else on_cpu).numpy()
