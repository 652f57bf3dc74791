"""A connection to a daemon, made on first use."""

import json
import os
from typing import Any

from .._common.warn import warn
from .._native import QUIET, Bytes, CacheHandle, call, lib


class Connection:
    """The part of `Cache` that images need in order to read."""

    #: The advice about `mpp_tolerance` is given once for each connection.
    _has_advised = False

    def __init__(self, socket: bytes | None, timeout: float = 0, flags: int = 0) -> None:
        self._settings = (socket, timeout, flags)

    def __getattr__(self, name: str) -> CacheHandle:
        # `_handle` connects on first use. `cached_property` holds a lock, which a fork can inherit.
        if name != "_handle":
            raise AttributeError(name)
        return self._connect()

    def _connect(self) -> CacheHandle:
        socket, timeout, flags = self._settings
        new = call(CacheHandle, lib.tilecache_cache_connect, socket, timeout, flags | QUIET)
        handle: CacheHandle = self.__dict__.setdefault("_handle", new)
        if warning := call(Bytes, lib.tilecache_cache_get_warning, new).take():
            warn(warning.decode())
        return handle

    @property
    def socket(self) -> str:
        """The daemon's address, in the form that `connect` and `tilecache --socket` accept."""
        return os.fsdecode(call(Bytes, lib.tilecache_cache_get_socket, self._handle).take())

    def stats(self) -> dict[str, Any]:
        """The daemon's counters: hits, misses, tiles_decoded, evictions, clients and more."""
        return dict(json.loads(call(Bytes, lib.tilecache_stats_get_json, self._handle).take()))

    def close(self) -> None:
        """Disconnect, and stop the daemon if it is in-process. Later reads fail."""
        self._handle = CacheHandle()
