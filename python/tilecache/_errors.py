"""Errors. Each takes one string, so that a DataLoader can raise it again in the main process."""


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


_BY_STATUS = {
    1: InvalidArgumentError,
    2: NotFoundError,
    3: UnsupportedFormatError,
    4: DamagedFileError,
    5: FileChangedError,
    7: WaitTimeoutError,
    9: DaemonError,
}


def error_for(status: int, message: bytes) -> TileCacheError:
    return _BY_STATUS.get(status, TileCacheError)(message.decode())
