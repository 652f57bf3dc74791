"""The public `Cache`: a connection to a daemon, which may be in this process."""

import os
import weakref
from collections.abc import Generator, Iterable
from contextlib import closing
from typing import Any, Literal, overload

from numpy.typing import ArrayLike
from typing_extensions import Unpack

from .. import _native
from .._common.arguments import Array, check_int
from .._common.paths import PathLike, absolute, encode_path, list_slides
from .._common.urls import safe_repr
from .._errors import InvalidArgumentError, TileCacheError
from .._native import NO_AUTOSTART, CacheHandle, call, lib
from .batches import FilledBatch, ReadOptions, Slides, batches, make_request, prefetch, read_request
from .channels import Channels
from .channels import parse as parse_channels
from .connection import Connection
from .opening import open_each, open_handle, open_slide
from .request import OnError
from .slide import Slide
from .volume import Volume


class Cache(Connection):
    """A client of one daemon. Get one from `connect` or `in_process`.

    It is safe to use in threads and forked children. It pickles as the daemon's address.
    """

    def open(
        self,
        path: PathLike,
        image: int | None = None,
        *,
        mpp: float | None = None,
        mask_of: Slide | None = None,
        srgb: bool = False,
        channels: Channels | None = None,
    ) -> Slide:
        """Open a slide, by path or URL. `mpp` overrides the file's micrometres per pixel.

        `image` selects one image in a file that has several. The default is 0, with a warning if
        another is larger. `srgb` converts pixels to sRGB with the slide's ICC profile, if any.

        `channels` lists the names or numbers of the channels to read, in order. Where the file
        stores channels apart, the others are neither fetched, decoded nor cached.

        `mask_of` opens the file as a label mask of that slide. Whatever its own resolution, a mask
        is read with its slide's locations, levels and mpp, by nearest neighbour, and is zero
        outside its bounds.
        """
        chosen = parse_channels(channels)
        slide = open_slide(self, path, image, srgb)
        if chosen:
            slide = slide._with_channels(chosen)
        if mask_of is not None:
            slide = slide._as_mask_of(mask_of)
        return slide if mpp is None else slide._with_mpp(mpp)

    def open_many(
        self,
        paths: PathLike | Iterable[PathLike],
        *,
        srgb: bool = False,
        channels: Channels | None = None,
    ) -> list[Slide]:
        """Open many slides concurrently. A folder or a glob is replaced by the slides in it.

        A progress bar appears on standard error if this is slow.
        """
        chosen, slides = parse_channels(channels), []
        with closing(open_each(self, list_slides(paths), srgb)) as results:
            for result in results:
                if isinstance(result, TileCacheError):
                    raise result
                slides.append(result._with_channels(chosen) if chosen else result)
        return slides

    def open_volume(self, path: PathLike) -> Volume:
        """Open a NIfTI or .npy volume."""
        return Volume(self, open_handle(self, path), absolute(path))

    @overload
    def read_batch(
        self,
        slides: Slides,
        locations: ArrayLike,
        size: ArrayLike,
        level: ArrayLike = 0,
        out: Array | None = None,
        *,
        on_error: Literal["raise"] = "raise",
        **options: Unpack[ReadOptions],
    ) -> Array: ...
    @overload
    def read_batch(
        self,
        slides: Slides,
        locations: ArrayLike,
        size: ArrayLike,
        level: ArrayLike = 0,
        out: Array | None = None,
        *,
        on_error: Literal["fill"],
        **options: Unpack[ReadOptions],
    ) -> FilledBatch: ...
    def read_batch(
        self,
        slides: Slides,
        locations: ArrayLike,
        size: ArrayLike,
        level: ArrayLike = 0,
        out: Array | None = None,
        *,
        on_error: OnError = "raise",
        **options: Unpack[ReadOptions],
    ) -> Array | FilledBatch:
        """Call `tilecache.read_batch` with this cache."""
        request = make_request(slides, locations, size, level, on_error, self, options)
        return read_request(request, out)

    def batches(
        self,
        slides: Slides,
        locations: ArrayLike,
        size: ArrayLike,
        level: ArrayLike = 0,
        batch_size: int = 64,
        *,
        on_error: OnError = "raise",
        **options: Unpack[ReadOptions],
    ) -> Generator[Any, None, None]:
        """Call `tilecache.batches` with this cache."""
        return batches(
            slides, locations, size, level, batch_size, on_error=on_error, cache=self, **options
        )

    def prefetch(
        self,
        slides: Slides,
        locations: ArrayLike,
        size: ArrayLike,
        level: ArrayLike = 0,
        *,
        on_error: OnError = "raise",
        **options: Unpack[ReadOptions],
    ) -> int:
        """Call `tilecache.prefetch` with this cache."""
        return prefetch(slides, locations, size, level, on_error=on_error, cache=self, **options)

    def close(self) -> None:
        """Disconnect, and stop the daemon if it is in-process. Later reads fail."""
        _resign(self)
        super().close()

    def __enter__(self) -> "Cache":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return (default_cache, ()) if self._settings == (None, 0, 0) else (_restore, self._settings)


_restored: "weakref.WeakValueDictionary[object, Cache]" = weakref.WeakValueDictionary()
_defaults: dict[str | None, Cache] = {}
#: Each open cache that was made the default, oldest first, with the `TILECACHE_SOCKET` before it.
_appointed: dict[Cache, str | None] = {}


def _appoint(cache: Cache) -> None:
    """Make `cache` the default. The environment makes it that of child processes too."""
    _appointed[cache] = os.environ.get("TILECACHE_SOCKET")
    os.environ["TILECACHE_SOCKET"] = cache.socket


def _resign(cache: Cache) -> None:
    """Undo `_appoint`, in whatever order the caches are closed."""
    if cache not in _appointed:
        return
    own, earlier = os.fsdecode(cache._settings[0] or b""), _appointed.pop(cache)
    _appointed.update({other: earlier for other, socket in _appointed.items() if socket == own})
    if os.environ.get("TILECACHE_SOCKET") == own:
        del os.environ["TILECACHE_SOCKET"]
        if earlier is not None:
            os.environ["TILECACHE_SOCKET"] = earlier


def _restore(*settings: Any) -> Cache:
    """Unpickle a cache. Slides that arrive in separate pickles still share one connection."""
    return _restored.setdefault(settings, Cache(*settings))


def default_cache() -> Cache:
    """The cache that the environment names. A closed one is replaced."""
    socket = os.environ.get("TILECACHE_SOCKET")
    for appointed in list(_appointed):
        if os.fsdecode(appointed._settings[0] or b"") == socket:
            return appointed
    cache = _defaults.get(socket)
    if cache is None or not cache.__dict__.get("_handle", True):
        _defaults.clear()
        cache = _defaults.setdefault(socket, Cache(None))
    return cache


def connect(
    socket: PathLike | None = None, *, timeout: float | None = None, autostart: bool = True
) -> Cache:
    """Connect to the daemon on `socket`, or to the default one, and start it if necessary.

    `timeout` is how many seconds a call may wait without progress.
    """
    if timeout is not None and not timeout > 0:
        raise InvalidArgumentError(
            f"the timeout must be a positive number of seconds, not {timeout}"
        )
    address = None if socket is None else encode_path(socket)
    cache = Cache(address, timeout or 0, 0 if autostart else NO_AUTOSTART)
    cache._connect()
    if socket is not None:
        # Pickle the absolute address: another process may have another working directory.
        cache._settings = (os.fsencode(cache.socket), *cache._settings[1:])
    return cache


def in_process(
    memory: int | str = "64MiB", *, threads: int | None = None, as_default: bool = False
) -> Cache:
    """Run a daemon on threads of this process. Workers can use it too, until it is closed.

    With `as_default`, it also serves `tilecache.open`, the drop-ins and the datasets until then, in
    this process and in those that it starts.
    """
    size = _native.parse_size(memory)
    if size == 0 or (threads is not None and check_int(threads, "number of threads") < 1):
        raise InvalidArgumentError(
            f"memory and threads must be positive, not {safe_repr(memory)} and {safe_repr(threads)}"
        )
    cache = Cache(None)
    cache._handle = call(CacheHandle, lib.tilecache_cache_start, size, threads or 0)
    cache._settings = (os.fsencode(cache.socket), 0, NO_AUTOSTART)
    if as_default:
        _appoint(cache)
    return cache
