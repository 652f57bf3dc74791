"""Connections to a daemon, and caches inside this process."""

import ctypes
import json
import os
import weakref
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from typing import Any

from . import _batches, _interrupt, _native
from ._arguments import index
from ._errors import InvalidArgumentError, TileCacheError
from ._find import absolute, encode_path, expand, find_slides, is_listing, is_url, name_of
from ._image import PathLike
from ._native import NO_AUTOSTART, QUIET, Bytes, CacheHandle, ImageHandle, check, get, lib
from ._progress import Progress
from ._slide import Slide
from ._url import shown
from ._volume import Volume
from ._warn import first_few, warn

# Files that are opened between two reports of progress.
_OPENED_TOGETHER = 256


def _flag(value: bool) -> str:
    return "true" if value else "false"


def _warn_of_larger_image(slide: Slide) -> None:
    if slide._largest_image != 0:
        warn(
            f"{slide.path!r} holds {slide.image_count} images. This is image 0, of "
            f"{slide.dimensions[0]} x {slide.dimensions[1]} pixels, and "
            f"`tilecache.open(path, image={slide._largest_image})` gives a larger one"
        )


def _warn_of_damage(warnings: list[str]) -> None:
    if len(warnings) == 1:
        warn(warnings[0])
    elif warnings:
        warn(f"some files are damaged; `tilecache info` lists all:{first_few(warnings)}")


class Cache:
    """A client of one cache. Get one from `connect` or `in_process`.

    It is safe in threads and forked children. It pickles as its address, along with its slides.
    """

    _has_advised = False

    def __init__(self, socket: bytes | None, timeout: float = 0, flags: int = 0) -> None:
        self._settings = (socket, timeout, flags)

    def __getattr__(self, name: str) -> CacheHandle:
        # Connects on first use. `cached_property` would hold a lock that a fork can inherit.
        if name != "_handle":
            raise AttributeError(name)
        return self._connect()

    def _connect(self) -> CacheHandle:
        socket, timeout, flags = self._settings
        new = get(CacheHandle, lib.tilecache_cache_connect, socket, timeout, flags | QUIET)
        handle: CacheHandle = self.__dict__.setdefault("_handle", new)
        if warning := get(Bytes, lib.tilecache_cache_get_warning, new).take():
            warn(warning.decode())
        return handle

    @property
    def socket(self) -> str:
        """Where the cache listens, as `connect` and `tilecache --socket` take it."""
        return os.fsdecode(get(Bytes, lib.tilecache_cache_get_socket, self._handle).take())

    def _open(self, path: PathLike, **options: str) -> tuple[ImageHandle, str]:
        _interrupt.claim()
        arguments = self._handle, encode_path(path), *_native.options(**options)
        handle = get(ImageHandle, lib.tilecache_image_open_with, *arguments)
        return handle, absolute(path)

    def _open_as_openslide(self, path: PathLike) -> Slide:
        slide = Slide(self, *self._open(path, as_openslide="true"))
        _warn_of_damage(slide._warnings())
        return slide

    def open(
        self,
        path: PathLike,
        image: int | None = None,
        *,
        mpp: float | None = None,
        mask_of: Slide | None = None,
        srgb: bool = False,
    ) -> Slide:
        """Open a slide, by its path or URL. `mpp` replaces the file's micrometres per pixel.

        `image` picks one in a file of several. The default is 0, with a warning if another is
        larger. With `mask_of`, the file is a label mask. It is read at that slide's locations,
        levels and mpp, at any resolution of its own, is never interpolated, and is zero outside.
        `srgb` converts the pixels to sRGB by the slide's ICC profile, if it has one.
        """
        number = 0 if image is None else index(image, "image")
        slide = Slide(self, *self._open(path, image=str(number), srgb=_flag(srgb)))
        _warn_of_damage(slide._warnings())
        if image is None:
            _warn_of_larger_image(slide)
        if mask_of is not None:
            slide = slide._as_mask_of(mask_of)
        return slide if mpp is None else slide._with_mpp(mpp)

    def open_many(self, paths: PathLike | Iterable[PathLike], *, srgb: bool = False) -> list[Slide]:
        """Open slides, many at a time. A folder or a glob stands for the slides that it has.

        If that takes long, progress shows on standard error.
        """
        if isinstance(paths, str | bytes | os.PathLike):
            # A mistyped prefix is not found, and is no file either.
            if not is_listing(paths) and (not is_url(paths) or find_slides(paths)):
                raise InvalidArgumentError(
                    f"give a list of paths, not the one path {name_of(paths)!r}"
                )
            paths = [paths]
        slides = []
        with closing(self._open_each(expand(paths), srgb)) as results:
            for result in results:
                if isinstance(result, TileCacheError):
                    raise result
                slides.append(result)
        return slides

    def _open_each(
        self, paths: Sequence[PathLike], srgb: bool = False
    ) -> Generator[Slide | TileCacheError, None, None]:
        warnings = []
        with Progress("opening slides", len(paths)) as progress:
            for first in range(0, len(paths), _OPENED_TOGETHER):
                results = self._open_together(paths[first : first + _OPENED_TOGETHER], srgb)
                for result in results:
                    warnings += result._warnings() if isinstance(result, Slide) else []
                    yield result
                progress.show(first + len(results))
        _warn_of_damage(warnings)

    def _open_together(self, paths: Sequence[PathLike], srgb: bool) -> list[Slide | TileCacheError]:
        _interrupt.claim()
        names = (ctypes.c_char_p * len(paths))(*map(encode_path, paths))
        addresses = (ctypes.c_void_p * len(paths))()
        statuses = (ctypes.c_int * len(paths))()
        options = _native.options(srgb=_flag(srgb))
        arguments = self._handle, names, len(paths), *options, addresses, statuses
        status = lib.tilecache_image_open_many(*arguments)
        handles = [ImageHandle(address) for address in addresses]
        check(status)
        errors = {
            at: _native.patch_error(status, at) for at, status in enumerate(statuses) if status
        }
        return [errors.get(at) or self._slide(handles[at], path) for at, path in enumerate(paths)]

    def _slide(self, handle: ImageHandle, path: PathLike) -> Slide | TileCacheError:
        try:
            slide = Slide(self, handle, absolute(path))
        except TileCacheError as error:
            return error
        _warn_of_larger_image(slide)
        return slide

    def open_volume(self, path: PathLike) -> Volume:
        """Open a NIfTI or .npy volume."""
        return Volume(self, *self._open(path))

    def read_batch(self, *arguments: Any, **options: Any) -> Any:
        """`tilecache.read_batch`, through this cache."""
        return _batches.read_batch(*arguments, cache=self, **options)

    def batches(self, *arguments: Any, **options: Any) -> Generator[Any, None, None]:
        """`tilecache.batches`, through this cache."""
        return _batches.batches(*arguments, cache=self, **options)

    def prefetch(self, *arguments: Any, **options: Any) -> int:
        """`tilecache.prefetch`, through this cache."""
        return _batches.prefetch(*arguments, cache=self, **options)

    def stats(self) -> dict[str, Any]:
        """The cache's counters."""
        return dict(json.loads(get(Bytes, lib.tilecache_stats_get_json, self._handle).take()))

    def close(self) -> None:
        """Disconnect, and stop an in-process cache. Later reads fail."""
        self._handle = CacheHandle()

    def __enter__(self) -> "Cache":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return (default_cache, ()) if self._settings == (None, 0, 0) else (_shared, self._settings)


_restored: "weakref.WeakValueDictionary[object, Cache]" = weakref.WeakValueDictionary()
_defaults: dict[str | None, Cache] = {}


def _shared(*settings: Any) -> Cache:
    """Slides that arrive in separate pickles still share one connection."""
    return _restored.setdefault(settings, Cache(*settings))


def default_cache() -> Cache:
    socket = os.environ.get("TILECACHE_SOCKET")
    cache = _defaults.get(socket)
    if cache is None or not cache.__dict__.get("_handle", True):
        _defaults.clear()
        cache = _defaults.setdefault(socket, Cache(None))
    return cache


def connect(
    socket: PathLike | None = None, *, timeout: float | None = None, autostart: bool = True
) -> Cache:
    """Connect to the daemon on `socket`, or to the default one, starting it if nobody listens.

    `timeout` is how many seconds a call may wait without progress.
    """
    if timeout is not None and not timeout > 0:
        raise InvalidArgumentError(
            f"the timeout must be a positive number of seconds, not {timeout}"
        )
    cache = Cache(
        None if socket is None else encode_path(socket),
        timeout or 0,
        0 if autostart else NO_AUTOSTART,
    )
    cache._connect()
    if socket is not None:
        # Another process may have another working directory.
        cache._settings = (os.fsencode(cache.socket), *cache._settings[1:])
    return cache


def in_process(memory: int | str = "64MiB", *, threads: int | None = None) -> Cache:
    """Run a cache on threads of this process. Workers can use it too, until it is closed."""
    size = _native.parse_size(memory)
    if size == 0 or (threads is not None and index(threads, "number of threads") < 1):
        raise InvalidArgumentError(
            f"memory and threads must be positive, not {shown(memory)} and {shown(threads)}"
        )
    cache = Cache(None)
    cache._handle = get(CacheHandle, lib.tilecache_cache_start, size, threads or 0)
    cache._settings = (os.fsencode(cache.socket), 0, NO_AUTOSTART)
    return cache
