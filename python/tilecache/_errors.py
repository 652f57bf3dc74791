"""Errors. Each takes one string, so that a DataLoader can raise it again in the main process."""

import errno


class TileCacheError(Exception):
    """The base of all our errors."""


class InvalidArgumentError(TileCacheError, ValueError):
    """A bad level, size, buffer or setting."""


class NotFoundError(TileCacheError, FileNotFoundError):
    """There is no such file."""


class UnsupportedFormatError(TileCacheError):
    """The file is no image that tilecache reads, or it is past a limit."""


class DamagedFileError(TileCacheError):
    """The file is cut short or corrupt."""


class FileChangedError(TileCacheError):
    """The file changed after it was opened."""


class WaitTimeoutError(TileCacheError, TimeoutError):
    """Nothing arrived within the timeout."""


class DaemonError(TileCacheError):
    """The daemon cannot be reached, refused this client or kept dying."""


class UnavailableError(TileCacheError):
    """A server or a file system is down, or the credentials or settings for it do not work."""


#: These say nothing of the file that was asked for, so it is never skipped for one of them.
OUTAGES = (DaemonError, WaitTimeoutError, UnavailableError)

_BY_STATUS = {
    1: InvalidArgumentError,
    2: NotFoundError,
    3: UnsupportedFormatError,
    4: DamagedFileError,
    5: FileChangedError,
    7: WaitTimeoutError,
    9: DaemonError,
}


def error_for(status: int, message: bytes, is_outage: bool) -> TileCacheError:
    kind = UnavailableError if is_outage else _BY_STATUS.get(status, TileCacheError)
    return kind(message.decode())


def unreadable(path: str, kind: str, error: Exception) -> TileCacheError:
    """The error for a file that another library failed to read as `kind`."""
    number = getattr(error, "errno", None)
    if number == errno.ENOENT:
        return NotFoundError(f"{path!r}: no such file")
    is_of_file = number in (
        None,
        errno.EACCES,
        errno.EPERM,
        errno.EISDIR,
        errno.ENOTDIR,
        errno.EINVAL,
    )
    error_type = DamagedFileError if is_of_file else UnavailableError
    return error_type(f"{path!r} cannot be read as {kind}: {error}")
