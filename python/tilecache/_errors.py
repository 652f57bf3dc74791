"""Exceptions. Each takes one string, so that a DataLoader can re-raise it in the main process."""


class TileCacheError(Exception):
    """The base class of all of tilecache's exceptions."""


class InvalidArgumentError(TileCacheError, ValueError):
    """An argument or setting is invalid, such as a level, a size or a buffer."""


class NotFoundError(TileCacheError, FileNotFoundError):
    """The file does not exist."""


class UnsupportedFormatError(TileCacheError):
    """The file is not in a format that tilecache reads, or it exceeds a limit."""


class DamagedFileError(TileCacheError):
    """The file is truncated or corrupt."""


class FileChangedError(TileCacheError):
    """The file changed after it was opened."""


class WaitTimeoutError(TileCacheError, TimeoutError):
    """A call made no progress within the timeout."""


class DaemonError(TileCacheError):
    """The daemon cannot be reached, refused this client or crashed repeatedly."""


class UnavailableError(TileCacheError):
    """A server or a file system is down, or its credentials or settings do not work."""


#: Errors that are not the file's fault. `skip_bad` never leaves a slide out because of one.
OUTAGES = (DaemonError, WaitTimeoutError, UnavailableError)
#: Errors that stop the work on all slides, where any other is reported for its own slide.
FATAL = (*OUTAGES, InvalidArgumentError)

# The exception for each `tilecache_status` of tilecache.h.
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
