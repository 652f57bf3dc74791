"""Checks what callers pass, before ctypes could wrap a number around or NumPy copy a buffer."""

import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import InvalidArgumentError
from ._url import shown

Array = NDArray[Any]
_whole = operator.index
_USUAL = range(2**30)


def integers(values: ArrayLike, name: str, limit: int = 2**62) -> NDArray[np.int64]:
    """Whole numbers of any numeric type, 12.0 included."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise InvalidArgumentError(f"the {name} must be numbers, in rows of one length") from None
    if array.dtype.kind not in "iuf" or (
        array.dtype.kind == "f" and (array != np.rint(array)).any()
    ):
        raise InvalidArgumentError(f"the {name} must be whole numbers, not {shown(values)}")
    if array.size and not (
        -limit <= int(np.nan_to_num(array.min())) and int(np.nan_to_num(array.max())) < limit
    ):
        raise InvalidArgumentError(f"the {name} is out of range: {shown(values)}")
    return array.astype(np.int64, copy=False)


def vector(values: Any, length: int, name: str, limit: int = 2**62) -> list[int]:
    try:
        plain = [operator.index(value) for value in values]
        if len(plain) == length and -limit <= min(plain) and max(plain) < limit:
            return plain
    except TypeError:
        pass
    array = integers(values, name, limit)
    if array.shape != (length,):
        raise InvalidArgumentError(f"the {name} must be {length} numbers, not {shown(values)}")
    return [int(value) for value in array]


def sides(size: Any, length: int) -> list[int]:
    """A patch's size. One number means a square or a cube."""
    found = vector([size] * length if np.isscalar(size) else size, length, "size", 2**31)
    if min(found) < 1:
        raise InvalidArgumentError(f"the size must be positive, not {tuple(found)}")
    return found


def index(value: Any, name: str) -> int:
    """A level, plane, column or row. The library says what is wrong with a negative one."""
    return vector([value], 1, name, 2**31)[0]


def region(location: Any, level: Any, size: Any) -> tuple[int, int, int, int, int]:
    """x, y, level, width and height. The usual case is quick, as a hit takes microseconds."""
    try:
        (x, y), (width, height) = location, size
        x, y, level, width, height = (
            _whole(x),
            _whole(y),
            _whole(level),
            _whole(width),
            _whole(height),
        )
        if abs(x) | abs(y) | level | (width - 1) | (height - 1) in _USUAL:
            return x, y, level, width, height
    except (TypeError, ValueError):
        pass
    (x, y), (width, height) = vector(location, 2, "location"), sides(size, 2)
    return x, y, index(level, "level"), width, height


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


def is_missing(value: Any) -> bool:
    """Whether it is None, NaN or the like."""
    try:
        return value is None or bool(value != value)
    except TypeError:
        # pandas' NA is neither true nor false.
        return True
    except (ValueError, RuntimeError):
        # An array or a tensor.
        return False


def floats(values: ArrayLike, name: str) -> NDArray[np.float64]:
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise InvalidArgumentError(f"{name} must be a number, not {shown(values)}") from None
