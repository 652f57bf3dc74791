"""A shared-memory tile cache for training on whole-slide images and 3D scans.

    slide = tilecache.open("slide.svs")
    patch = slide.read_region((1000, 2000), 0, (224, 224))

The functions here use the daemon that the environment names, and start it if necessary.
"""

import os
from collections.abc import Iterable
from typing import Any

from . import _native, _stored, transforms
from ._cohort.annotations import open_annotations
from ._cohort.placement import grid, random_places
from ._common.paths import PathLike, find_slides
from ._errors import (
    DaemonError,
    DamagedFileError,
    FileChangedError,
    InvalidArgumentError,
    NotFoundError,
    TileCacheError,
    UnavailableError,
    UnsupportedFormatError,
    WaitTimeoutError,
)
from ._reading.batches import FilledBatch, batches, prefetch, read_batch
from ._reading.cache import Cache, connect, default_cache, in_process
from ._reading.channels import Channels
from ._reading.slide import Slide
from ._reading.volume import Volume
from ._stitching.stitcher import Stitcher

__version__: str = _native.lib.tilecache_version_get().decode()
__all__ = [
    "Cache",
    "DaemonError",
    "DamagedFileError",
    "FileChangedError",
    "FilledBatch",
    "InvalidArgumentError",
    "NotFoundError",
    "Slide",
    "Stitcher",
    "TileCacheError",
    "UnavailableError",
    "UnsupportedFormatError",
    "Volume",
    "WaitTimeoutError",
    "batches",
    "connect",
    "find_slides",
    "get_cmake_dir",
    "get_include",
    "get_library_dir",
    "get_pkgconfig_dir",
    "grid",
    "in_process",
    "open",
    "open_annotations",
    "open_many",
    "open_volume",
    "prefetch",
    "random_places",
    "read_batch",
    "stats",
    "transforms",
]

_stored.register_moved_modules()


def open(
    path: PathLike,
    image: int | None = None,
    *,
    mpp: float | None = None,
    mask_of: Slide | None = None,
    srgb: bool = False,
    channels: Channels | None = None,
) -> Slide:
    """Open a slide. See `Cache.open`."""
    return default_cache().open(path, image, mpp=mpp, mask_of=mask_of, srgb=srgb, channels=channels)


def open_many(
    paths: PathLike | Iterable[PathLike], *, srgb: bool = False, channels: Channels | None = None
) -> list[Slide]:
    """Open many slides concurrently. See `Cache.open_many`."""
    return default_cache().open_many(paths, srgb=srgb, channels=channels)


def open_volume(path: PathLike) -> Volume:
    """Open a NIfTI or .npy volume."""
    return default_cache().open_volume(path)


def stats() -> dict[str, Any]:
    """The daemon's counters: hits, misses, tiles_decoded, evictions, clients and more."""
    return default_cache().stats()


def get_library_dir() -> str:
    """The folder of `libtilecache.so`, for linking C and C++ programs."""
    return os.path.dirname(os.path.abspath(__file__))


def get_include() -> str:
    """The folder of `tilecache.h` and `tilecache.hpp`."""
    return os.path.join(get_library_dir(), "include")


def get_cmake_dir() -> str:
    """The folder of `tilecacheConfig.cmake`, for CMake's `-Dtilecache_DIR=`."""
    return os.path.join(get_library_dir(), "cmake")


def get_pkgconfig_dir() -> str:
    """The folder of `tilecache.pc`, for `PKG_CONFIG_PATH`."""
    return os.path.join(get_library_dir(), "pkgconfig")
