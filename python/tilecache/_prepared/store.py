"""Finds each item's entry, or makes it: once, however many ranks ask."""

import contextlib
import enum
import os
import secrets
import time
from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from .._common.arguments import check_int
from .._common.launcher import rank_and_world_size
from .._common.paths import PathLike, is_url
from .._common.progress import ProgressBar, progress_bar
from .._common.urls import safe_repr
from .._common.warn import warn
from .._errors import InvalidArgumentError, TileCacheError
from .._native.threads import thread_pool
from .._stored import PREPARED_LAYOUT, EarlierEntries
from .encoding import Encoder, Kind
from .entry import Entry, key_of, read_fields, stamp_of, verified_record, write
from .eviction import making_room, size_limit
from .fingerprint import Fingerprint, OpaqueError
from .known_inputs import is_plain
from .lease import Lease
from .locks import POLL_SECONDS, locked
from .source_files import Stamp, Stamps, files_among, folders_among, is_image, with_companions

_MAX_CHECKING_THREADS = 8
# Running a transform may change it, as when it counts its calls. It is then still the transform
# that it was, and this has the digest from before for the one after.
_BEFORE_RUNNING: dict[str, str] = {}


class Reuse(enum.Enum):
    """When an entry outlives its job."""

    ALWAYS = enum.auto()
    #: Only the framework's own code has made it, from plain data and image files.
    IF_INPUTS_ARE_KNOWN = enum.auto()
    NEVER = enum.auto()


class Recipe(NamedTuple):
    """How items are prepared."""

    make: Callable[[Any], Any]
    #: All that decides what `make` gives, but for the item and its files.
    settings: object
    #: The values beyond the usual ones that it gives.
    kinds: Mapping[str, Kind]
    #: Those of an item's texts that may name a folder of its files, such as a DICOM series.
    folders_of: Callable[[Any], Iterable[str]]
    #: Whether an object, class or function is the framework's own, and reads only named files.
    is_trusted: Callable[[object], bool] = lambda value: False


class _Task(NamedTuple):
    item: object
    fingerprint: Fingerprint
    #: The stamps of its files, by their real paths.
    sources: Mapping[str, Stamp]
    key: str
    is_temporary: bool


def _folder(cache_dir: PathLike | None) -> Path:
    if cache_dir is None:
        home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        cache_dir = os.environ.get("TILECACHE_PREPARED") or f"{home}/tilecache"
    if not isinstance(cache_dir, str | bytes | os.PathLike) or is_url(cache_dir):
        raise InvalidArgumentError(f"cache_dir must be a folder's path, not {safe_repr(cache_dir)}")
    return Path(os.fsdecode(cache_dir)).expanduser().absolute() / f"prepared-{PREPARED_LAYOUT}"


class Store:
    """The entries of one recipe, as its files are now. Make one for each call of `prepare`."""

    def __init__(self, cache_dir: PathLike | None, recipe: Recipe, reuse: Reuse) -> None:
        self._folder = _folder(cache_dir)
        self._is_default = cache_dir is None
        self._recipe = recipe
        self._reuse = reuse
        self._rank, self._ranks = rank_and_world_size()
        self._stamps = Stamps()
        self._settings, is_told = self._fingerprint(recipe.settings, "the transform")
        files = files_among(self._settings.texts)
        has_folder = reuse is not Reuse.ALWAYS and folders_among(self._settings.paths)
        if has_folder or not (is_told and self._may_reuse(recipe.settings, files)):
            self._reuse = Reuse.NEVER
        self._digest = _BEFORE_RUNNING.get(self._settings.digest, self._settings.digest)
        # Other files that a transform names may be its logs.
        images = with_companions(list(filter(is_image, files)))
        stamps = list(map(self._stamps.of, images))
        self._key = key_of(self._digest, stamps, str(torch.get_default_dtype()))
        self._earlier = EarlierEntries(
            self._folder, self._digest, files, with_companions, self._stamps.of
        )
        self._lease: Lease | OSError

    def _fingerprint(self, value: object, name: str) -> tuple[Fingerprint, bool]:
        """A random one, and False, if the value does not tell what it consists of."""
        try:
            return Fingerprint(value), True
        except OpaqueError as error:
            if self._reuse is Reuse.ALWAYS:
                warn(f"a change to {name} cannot be told ({error}), so each run prepares it anew")
            return Fingerprint(secrets.token_bytes()), False

    def _may_reuse(self, value: object, paths: list[str]) -> bool:
        if self._reuse is not Reuse.IF_INPUTS_ARE_KNOWN:
            return self._reuse is Reuse.ALWAYS
        return is_plain(value, self._recipe.is_trusted) and all(map(is_image, paths))

    def _plan(self, items: Sequence[object]) -> list[_Task]:
        tasks = []
        repeats: Counter[str] = Counter()
        for item in items:
            fingerprint, is_told = self._fingerprint(item, "an item")
            files = files_among(fingerprint.texts)
            folders = folders_among(self._recipe.folders_of(item))
            stamps = list(map(self._stamps.of, with_companions(files) + folders))
            key = key_of(self._key, fingerprint.digest, stamps)
            is_temporary = not (is_told and self._may_reuse(item, files + folders))
            if is_temporary:
                # Unknown code may give each repeat of an item another result.
                repeats[key] += 1
                key = key_of(key, repeats[key])
            sources = {stamp[0]: stamp for stamp in stamps if stamp}
            tasks.append(_Task(item, fingerprint, sources, key, is_temporary))
        return tasks

    def prepare(
        self, items: Sequence[object], action: str, threads: int | None = 1, progress: bool = True
    ) -> list[Entry]:
        """With `threads=None`, there is one for each CPU."""
        threads = (
            len(os.sched_getaffinity(0)) if threads is None else check_int(threads, "num_workers")
        )
        tasks = self._plan(items)
        distinct = list({task.key: task for task in tasks}.values())
        self._lease = self._take_lease(distinct)
        entries = self._find_all(distinct, progress)
        if len(entries) < len(distinct):
            with self._writing():
                limit = size_limit(self._writable_lease().folder, self._is_default)
            self._stamps.settle()
            action = f"{action} in {str(self._folder)!r}"
            bar = progress_bar(action, len(distinct), progress, at_once=True)
            with making_room(self._folder, limit), bar:
                bar.update(len(entries))
                self._make_missing(distinct, entries, max(threads, 1), bar)
            with contextlib.suppress(OpaqueError):
                _BEFORE_RUNNING.setdefault(Fingerprint(self._recipe.settings).digest, self._digest)
        return [entries[task.key] for task in tasks]

    def _take_lease(self, tasks: list[_Task]) -> Lease | OSError:
        """The error counts only if something must be written: a read-only store is still read."""
        keys = [task.key for task in tasks if not task.is_temporary]
        try:
            # Volumes are patients' data. A folder that the user names may be meant for a team.
            self._folder.mkdir(0o700 if self._is_default else 0o777, parents=True, exist_ok=True)
            return Lease.take(self._folder, keys, [task.key for task in tasks if task.is_temporary])
        except OSError as error:
            return error

    def _writable_lease(self) -> Lease:
        if isinstance(self._lease, OSError):
            raise self._lease
        return self._lease

    def _path(self, task: _Task) -> Path:
        return (self._writable_lease().folder if task.is_temporary else self._folder) / task.key

    def _find_all(self, tasks: list[_Task], progress: bool) -> dict[str, Entry]:
        """Each rank starts at another place, and passes over what the others have verified."""
        first = len(tasks) * self._rank // self._ranks
        tasks = [task for task in tasks[first:] + tasks[:first] if not task.is_temporary]
        threads = min(len(os.sched_getaffinity(0)), _MAX_CHECKING_THREADS)
        entries = {}
        with (
            thread_pool(threads, "tilecache-check") as pool,
            progress_bar("checking prepared volumes", len(tasks), progress) as bar,
        ):
            for task, entry in zip(tasks, pool.map(self._find, tasks), strict=True):
                if entry:
                    entries[task.key] = entry
                bar.update()
        return entries

    def _find(self, task: _Task) -> Entry | None:
        entry = self._open(self._path(task), task)
        if not entry and not task.is_temporary:
            folder = self._earlier.find(task.fingerprint.digest)
            return self._open(folder, task) if folder else None
        return entry

    def _open(self, folder: Path, task: _Task) -> Entry | None:
        """None unless the entry is there, and sound."""
        lease = self._lease if isinstance(self._lease, Lease) else None
        known = self._known(task)
        with contextlib.suppress(OSError, ValueError, KeyError):
            stamp = stamp_of(folder)
            # The folder's mtime is when the entry was last written or verified. If that was during
            # this lease, another rank has done it. Eviction takes the mtime as the last use.
            if lease and self._ranks > 1 and folder.stat().st_mtime_ns > lease.start_ns:
                record = read_fields(folder)
            elif verified := verified_record(folder):
                record = verified
                with contextlib.suppress(OSError):
                    os.utime(folder)
            else:
                return None
            given = {digest: known[digest] for digest in record["given"]}
            return Entry(folder, given, stamp, lease)
        return None

    def _known(self, task: _Task) -> Mapping[str, Any]:
        return ChainMap(task.fingerprint.objects, self._settings.objects)

    def _make_missing(
        self, tasks: list[_Task], entries: dict[str, Entry], threads: int, bar: ProgressBar
    ) -> None:
        """Ranks share the work: each passes over what another is making, and comes back to it."""
        with thread_pool(threads, "tilecache-prepare") as pool:
            # On the caller's own thread, Ctrl-C ends the work at once.
            each: Callable[..., Iterator[Entry | None]] = pool.map if threads > 1 else map
            while missing := [task for task in tasks if task.key not in entries]:
                for task, entry in zip(missing, each(self._try, missing), strict=True):
                    if entry:
                        entries[task.key] = entry
                        bar.update()
                if len(entries) < len(tasks):
                    time.sleep(POLL_SECONDS)

    def _try(self, task: _Task) -> Entry | None:
        """None if somebody else is making it."""
        folder = self._path(task)
        lock = folder.with_suffix(".lock")
        with contextlib.ExitStack() as held:
            with self._writing():
                is_ours = held.enter_context(locked(lock))
            if not is_ours:
                return None
            entry = self._open(folder, task) or self._make(task, folder)
            # Whoever takes it from now on finds the entry.
            lock.unlink(missing_ok=True)
        return entry

    def _make(self, task: _Task, folder: Path) -> Entry:
        encoder = Encoder(self._recipe.kinds, self._known(task))
        tree = encoder.encode(self._recipe.make(task.item))
        fields = {"sources": task.sources, "given": list(encoder.given), "item": tree}
        with self._writing():
            write(folder, fields, encoder.arrays)
            return Entry(folder, encoder.given, stamp_of(folder), self._writable_lease())

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TileCacheError(
                f"cannot write to {str(self._folder)!r}: {error}. Give a `cache_dir` that can be "
                "written, and has room for the prepared volumes"
            ) from error
