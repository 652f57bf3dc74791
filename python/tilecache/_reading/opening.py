"""Opens files as slides, and warns about what was found."""

import ctypes
from collections.abc import Generator, Sequence

from .. import _native
from .._common.arguments import check_int
from .._common.paths import PathLike, absolute, encode_path
from .._common.warn import abridged_list, warn
from .._errors import TileCacheError
from .._native import ImageHandle, call, check, interrupt, lib
from .connection import Connection
from .slide import Slide

# The number of files that one call into the library opens, between two updates of the progress bar.
_FILES_PER_CALL = 256


def open_handle(connection: Connection, path: PathLike, **options: str | bool) -> ImageHandle:
    interrupt.enable()
    arguments = connection._handle, encode_path(path), *_native.named_options(**options)
    return call(ImageHandle, lib.tilecache_image_open_with, *arguments)


def open_slide(
    connection: Connection, path: PathLike, image: int | None = None, srgb: bool = False
) -> Slide:
    number = 0 if image is None else check_int(image, "image")
    handle = open_handle(connection, path, image=str(number), srgb=bool(srgb))
    slide = Slide(connection, handle, absolute(path))
    _warn_of_damage(slide._warnings())
    if image is None:
        _warn_of_larger_image(slide)
    return slide


def open_as_openslide(connection: Connection, path: PathLike) -> Slide:
    """Open a slide with the levels that OpenSlide would find in it."""
    slide = Slide(connection, open_handle(connection, path, as_openslide=True), absolute(path))
    _warn_of_damage(slide._warnings())
    return slide


def open_each(
    connection: Connection, paths: Sequence[PathLike], srgb: bool = False
) -> Generator[Slide | TileCacheError, None, None]:
    """Yield each path's slide, or the error that stopped it from opening."""
    # Imported here, so that `import tilecache` does not pay for tqdm.
    from .._common.progress import progress_bar

    warnings = []
    with progress_bar("opening slides", len(paths)) as progress:
        for first in range(0, len(paths), _FILES_PER_CALL):
            results = _open_concurrently(connection, paths[first : first + _FILES_PER_CALL], srgb)
            for result in results:
                warnings += result._warnings() if isinstance(result, Slide) else []
                yield result
            progress.update(len(results))
    _warn_of_damage(warnings)


def _open_concurrently(
    connection: Connection, paths: Sequence[PathLike], srgb: bool
) -> list[Slide | TileCacheError]:
    interrupt.enable()
    names = (ctypes.c_char_p * len(paths))(*map(encode_path, paths))
    addresses = (ctypes.c_void_p * len(paths))()
    statuses = (ctypes.c_int * len(paths))()
    options = _native.named_options(srgb=bool(srgb))
    arguments = connection._handle, names, len(paths), *options, addresses, statuses
    status = lib.tilecache_image_open_many(*arguments)
    handles = [ImageHandle(address) for address in addresses]
    check(status)
    errors = {at: _native.patch_error(status, at) for at, status in enumerate(statuses) if status}
    return [errors.get(at) or _wrap(connection, handles[at], path) for at, path in enumerate(paths)]


def _wrap(connection: Connection, handle: ImageHandle, path: PathLike) -> Slide | TileCacheError:
    try:
        slide = Slide(connection, handle, absolute(path))
    except TileCacheError as error:
        return error
    _warn_of_larger_image(slide)
    return slide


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
        warn(f"some files are damaged; `tilecache info` lists all:{abridged_list(warnings)}")
