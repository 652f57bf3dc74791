"""Random numbers that follow from a key and a position. NumPy's may change between its releases."""

import hashlib

import numpy as np

from .._common.arguments import Array
from .._native import check, lib

_FLOAT_STEPS = 2**53


def derive_key(*parts: int) -> int:
    """A 64-bit key that differs for each list of integers, of any size or sign."""
    text = ",".join(str(int(part)) for part in parts)
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def permute(positions: Array, length: int, key: int) -> Array:
    """The numbers at these positions of a random order of `range(length)`."""
    numbers = np.array(positions, np.int64, order="C")
    check(lib.tilecache_permute(length, key, numbers.ctypes.data, numbers.size))
    return numbers


def random_integers(positions: Array, key: int) -> Array:
    return permute(positions, 2**63, key)


def random_fractions(positions: Array, key: int) -> Array:
    """A number from 0 to below 1 for each position."""
    return permute(positions, _FLOAT_STEPS, key) / _FLOAT_STEPS


def location_keys(locations: Array, key: int) -> Array:
    """A random integer for each (x, y), which is the same wherever that location occurs."""
    return random_integers((locations[:, 0] << 31 ^ locations[:, 1]) & (2**63 - 1), key)
