"""Finds each item's entry, or makes it. An entry is made once, however many ranks need it."""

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

from .._common.arguments import bad_value, check_int
from .._common.launcher import rank_and_world_size
from .._common.paths import PathLike, is_path, is_url
from .._common.progress import ProgressBar, progress_bar
from .._common.warn import warn
from .._errors import TileCacheError
from .._native.threads import count_cpus, thread_pool
from .._stored import PREPARED_LAYOUT, EarlierEntries
from .encoding import Encoder, ValueCodec
from .entry import Entry, key_of, read_record, stamp_of, verified_record, write_entry
from .eviction import making_room, size_limit
from .fingerprint import Fingerprint, OpaqueError
from .known_inputs import has_known_inputs
from .lease import Lease
from .locks import POLL_SECONDS, locked
from .source_files import Stamp, Stamps, files_among, folders_among, is_image, with_companions

_MAX_CHECKING_THREADS = 8
# Maps the digest of transforms that have run to their digest before they ran. A transform that
# changes its own state, for example by counting calls, thus keeps its entries.
_digest_before_running: dict[str, str] = {}


class Reuse(enum.Enum):
    """Whether later jobs may reuse an entry. If not, the entry is temporary."""

    ALWAYS = enum.auto()
    #: Only if the framework's own code made the entry, from plain data and image files.
    IF_INPUTS_ARE_KNOWN = enum.auto()
    NEVER = enum.auto()


class Recipe(NamedTuple):
    """How items are prepared."""

    make: Callable[[Any], Any]
    #: Everything that determines the result of `make`, other than the item and its files.
    settings: object
    #: Codecs for the framework's own types in the results of `make`.
    codecs: Mapping[str, ValueCodec]
    #: Returns the strings in an item that may name a folder of inputs, such as a DICOM series.
    folders_of: Callable[[Any], Iterable[str]]
    #: Whether an object, class or function is the framework's own, and reads only named files.
    is_trusted: Callable[[object], bool] = lambda value: False
    #: Whether an item holds its own voxels. A copy of those is kept only if the user opts in.
    is_in_memory: Callable[[Any], bool] = lambda item: False


class _PlannedItem(NamedTuple):
    item: object
    fingerprint: Fingerprint
    #: The stamps of the item's files, by their real paths.
    sources: Mapping[str, Stamp]
    key: str
    is_temporary: bool


def _folder(cache_dir: PathLike | None) -> Path:
    if cache_dir is None:
        home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        cache_dir = os.environ.get("TILECACHE_PREPARED") or f"{home}/tilecache"
    if not is_path(cache_dir) or is_url(cache_dir):
        raise bad_value("cache_dir must be a folder's path", cache_dir)
    return Path(os.fsdecode(cache_dir)).expanduser().absolute() / f"prepared-{PREPARED_LAYOUT}"


class Store:
    """The entries of one recipe. A store caches file stamps, so use each for one `prepare`."""

    def __init__(self, cache_dir: PathLike | None, recipe: Recipe, reuse: Reuse) -> None:
        self._folder = _folder(cache_dir)
        self._is_default = cache_dir is None
        self._recipe = recipe
        self._reuse = reuse
        self._rank, self._ranks = rank_and_world_size()
        self._stamps = Stamps()
        self._settings, is_transparent = self._fingerprint(recipe.settings, "the transform")
        files = files_among(self._settings.texts)
        has_folder = reuse is not Reuse.ALWAYS and folders_among(self._settings.paths)
        if has_folder or not (is_transparent and self._may_reuse(recipe.settings, files)):
            self._reuse = Reuse.NEVER
        self._digest = _digest_before_running.get(self._settings.digest, self._settings.digest)
        # Only images count as inputs: another file that a transform names may be its log.
        images = with_companions(list(filter(is_image, files)))
        stamps = list(map(self._stamps.of, images))
        self._key = key_of(self._digest, stamps, str(torch.get_default_dtype()))
        self._earlier = EarlierEntries(
            self._folder, self._digest, files, with_companions, self._stamps.of
        )
        self._lease: Lease | OSError

    def _fingerprint(self, value: object, name: str) -> tuple[Fingerprint, bool]:
        """Return the fingerprint and True, or a random one and False if the value is opaque."""
        try:
            return Fingerprint(value), True
        except OpaqueError as error:
            if self._reuse is Reuse.ALWAYS:
                warn(f"a change to {name} cannot be told ({error}), so each run prepares it anew")
            return Fingerprint(secrets.token_bytes()), False

    def _may_reuse(self, value: object, paths: list[str]) -> bool:
        if self._reuse is not Reuse.IF_INPUTS_ARE_KNOWN:
            return self._reuse is Reuse.ALWAYS
        return has_known_inputs(value, self._recipe.is_trusted) and all(map(is_image, paths))

    def _plan(self, items: Sequence[object]) -> list[_PlannedItem]:
        plan = []
        repeats: Counter[str] = Counter()
        for item in items:
            fingerprint, is_transparent = self._fingerprint(item, "an item")
            files = files_among(fingerprint.texts)
            folders = folders_among(self._recipe.folders_of(item))
            stamps = list(map(self._stamps.of, with_companions(files) + folders))
            key = key_of(self._key, fingerprint.digest, stamps)
            is_temporary = not (is_transparent and self._may_reuse(item, files + folders))
            is_temporary |= self._reuse is not Reuse.ALWAYS and self._recipe.is_in_memory(item)
            if is_temporary:
                # Unknown code may be random, so each repeat of an item gets its own entry.
                repeats[key] += 1
                key = key_of(key, repeats[key])
            sources = {stamp[0]: stamp for stamp in stamps if stamp}
            plan.append(_PlannedItem(item, fingerprint, sources, key, is_temporary))
        return plan

    def prepare(
        self, items: Sequence[object], action: str, threads: int | None = 1, progress: bool = True
    ) -> list[Entry]:
        """Return each item's entry. With `threads=None`, there is one thread for each CPU."""
        cpus = count_cpus()
        threads = cpus if threads is None else check_int(threads, "num_workers")
        plan = self._plan(items)
        distinct = list({planned.key: planned for planned in plan}.values())
        self._lease = self._take_lease(distinct)
        entries = self._find_all(distinct, progress)
        if len(entries) < len(distinct):
            with self._writing():
                limit = size_limit(self._writable_lease().folder, self._is_default)
            self._stamps.settle()
            action = f"{action} in {str(self._folder)!r}"
            bar = progress_bar(action, len(distinct), progress, done=len(entries))
            with making_room(self._folder, limit), bar:
                self._make_missing(distinct, entries, max(threads, 1), bar)
            with contextlib.suppress(OpaqueError):
                after = Fingerprint(self._recipe.settings).digest
                _digest_before_running.setdefault(after, self._digest)
        return [entries[planned.key] for planned in plan]

    def _take_lease(self, plan: list[_PlannedItem]) -> Lease | OSError:
        """Return an error instead of raising it: a read-only store serves the entries it has."""
        keys = [planned.key for planned in plan if not planned.is_temporary]
        temporary_keys = [planned.key for planned in plan if planned.is_temporary]
        try:
            # Volumes are patient data, so the default folder is private. A `cache_dir` need not be.
            self._folder.mkdir(0o700 if self._is_default else 0o777, parents=True, exist_ok=True)
            return Lease.take(self._folder, keys, temporary_keys)
        except OSError as error:
            return error

    def _writable_lease(self) -> Lease:
        if isinstance(self._lease, OSError):
            raise self._lease
        return self._lease

    def _path(self, planned: _PlannedItem) -> Path:
        parent = self._writable_lease().folder if planned.is_temporary else self._folder
        return parent / planned.key

    def _find_all(self, plan: list[_PlannedItem], progress: bool) -> dict[str, Entry]:
        """Find stored entries. Ranks start at different items, and trust each other's checks."""
        first = len(plan) * self._rank // self._ranks
        plan = [planned for planned in plan[first:] + plan[:first] if not planned.is_temporary]
        threads = min(count_cpus(), _MAX_CHECKING_THREADS)
        entries = {}
        with (
            thread_pool(threads, "tilecache-check") as pool,
            progress_bar("checking prepared volumes", len(plan), progress) as bar,
        ):
            for planned, entry in zip(plan, pool.map(self._find, plan), strict=True):
                if entry:
                    entries[planned.key] = entry
                bar.update()
        return entries

    def _find(self, planned: _PlannedItem) -> Entry | None:
        if entry := self._open(self._path(planned), planned):
            return entry
        folder = self._earlier.find(planned.fingerprint.digest)
        return self._open(folder, planned) if folder else None

    def _open(self, folder: Path, planned: _PlannedItem) -> Entry | None:
        """Return the entry in `folder`, or None if it is missing or damaged."""
        lease = self._lease if isinstance(self._lease, Lease) else None
        known = self._known_objects(planned)
        with contextlib.suppress(OSError, ValueError, KeyError):
            stamp = stamp_of(folder)
            # The folder's mtime is when the entry was last written or verified. If that was during
            # this lease, another rank has done it. Eviction takes the mtime as the last use.
            if lease and self._ranks > 1 and folder.stat().st_mtime_ns > lease.start_ns:
                record = read_record(folder)
            elif verified := verified_record(folder):
                record = verified
                with contextlib.suppress(OSError):
                    os.utime(folder)
            else:
                return None
            given = {digest: known[digest] for digest in record["given"]}
            return Entry(folder, given, stamp, lease)
        return None

    def _known_objects(self, planned: _PlannedItem) -> Mapping[str, Any]:
        return ChainMap(planned.fingerprint.objects, self._settings.objects)

    def _make_missing(
        self, plan: list[_PlannedItem], entries: dict[str, Entry], threads: int, bar: ProgressBar
    ) -> None:
        """Share the work among ranks: skip an item that another is making, and retry it later."""
        with thread_pool(threads, "tilecache-prepare") as pool:
            # With `threads=1`, use the calling thread, so that Ctrl-C interrupts the work at once.
            map_items: Callable[..., Iterator[Entry | None]] = pool.map if threads > 1 else map
            while missing := [planned for planned in plan if planned.key not in entries]:
                for planned, entry in zip(missing, map_items(self._try_make, missing), strict=True):
                    if entry:
                        entries[planned.key] = entry
                        bar.update()
                if len(entries) < len(plan):
                    time.sleep(POLL_SECONDS)

    def _try_make(self, planned: _PlannedItem) -> Entry | None:
        """Open or make an item's entry. Returns None if another process holds its lock."""
        folder = self._path(planned)
        lock = folder.with_suffix(".lock")
        with contextlib.ExitStack() as held:
            with self._writing():
                is_ours = held.enter_context(locked(lock))
            if not is_ours:
                return None
            entry = self._open(folder, planned) or self._make(planned, folder)
            # Removing the lock file is safe: whoever takes the lock from now on finds the entry.
            lock.unlink(missing_ok=True)
        return entry

    def _make(self, planned: _PlannedItem, folder: Path) -> Entry:
        encoder = Encoder(self._recipe.codecs, self._known_objects(planned))
        tree = encoder.encode(self._recipe.make(planned.item))
        fields = {"sources": planned.sources, "given": list(encoder.given), "item": tree}
        with self._writing():
            write_entry(folder, fields, encoder.arrays)
            return Entry(folder, encoder.given, stamp_of(folder), self._writable_lease())

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TileCacheError(
                f"cannot write to {str(self._folder)!r}: {error}. Give a `cache_dir`, or set "
                "TILECACHE_PREPARED to a folder, that can be written and has room for the volumes"
            ) from error
