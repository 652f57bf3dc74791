"""Finds each item's entry, or makes it: once, however many ranks ask."""

import contextlib
import fcntl
import functools
import hashlib
import json
import os
import secrets
import time
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .._arguments import index
from .._errors import InvalidArgumentError, TileCacheError
from .._find import is_url
from .._image import PathLike
from .._pool import thread_pool
from .._progress import Progress
from .._warn import warn
from ._encoding import Encoder, Kind
from ._entry import VERSION, Entry, Record, read_record, write
from ._files import Named, Sources, stamp
from ._fingerprint import Fingerprint, OpaqueError

_SECONDS_BETWEEN_TRIES = 0.05
# Running a transform may change it, as when it counts its calls. It is then still the transform
# that it was, and this has the digest from before for the one after.
_BEFORE_RUNNING: dict[str, str] = {}


class Recipe(NamedTuple):
    """How items are prepared."""

    make: Callable[[Any], Any]
    #: All that decides what `make` gives, but for the item and its files.
    settings: Any
    #: The values beyond the usual ones that it gives.
    kinds: Mapping[str, Kind]
    #: Those of an item's texts that may name a folder of its files, such as a DICOM series.
    folders_of: Callable[[Any], Iterable[str]] = lambda item: ()


def _folder(cache_dir: PathLike | None) -> Path:
    if cache_dir is None:
        home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        cache_dir = os.environ.get("TILECACHE_PREPARED") or f"{home}/tilecache"
    if not isinstance(cache_dir, str | bytes | os.PathLike) or is_url(cache_dir):
        raise InvalidArgumentError(f"cache_dir must be a folder's path, not {cache_dir!r}")
    return Path(os.fsdecode(cache_dir)).expanduser().absolute() / f"prepared-{VERSION}"


def _key(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _fingerprint(value: Any, name: str) -> Fingerprint:
    try:
        return Fingerprint(value)
    except OpaqueError as error:
        warn(f"a change to {name} cannot be told ({error}), so each run prepares it anew")
        return Fingerprint(secrets.token_bytes())


@contextlib.contextmanager
def _turn(path: Path) -> Iterator[bool]:
    """Whether this caller has the lock. It ends with its holder, so a killed rank stops nobody."""
    with path.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours = True
        except BlockingIOError:
            is_ours = False
        except OSError:
            # The file system has no locks. Ranks then repeat each other's work, and no more.
            is_ours = True
        try:
            yield is_ours
        finally:
            # A child that was forked meanwhile would keep it.
            with contextlib.suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_UN)


class Store:
    """The entries of one recipe, as its files are now."""

    def __init__(self, cache_dir: PathLike | None, recipe: Recipe) -> None:
        self._folder = _folder(cache_dir)
        # Volumes are patients' data. A folder that the user names may be meant for a team.
        self._mode = 0o700 if cache_dir is None else 0o777
        self._recipe = recipe
        self._settings = _fingerprint(recipe.settings, "the transform")
        self._digest = _BEFORE_RUNNING.get(self._settings.digest, self._settings.digest)
        self._named = Named(self._settings.texts)
        # Items may share files and folders.
        self._stamp = functools.cache(stamp)

    def prepare(
        self, items: Sequence[Any], action: str, threads: int | None = 1, progress: bool = True
    ) -> list[Entry]:
        """With `threads=None`, there is one for each CPU."""
        threads = len(os.sched_getaffinity(0)) if threads is None else index(threads, "num_workers")
        prints = [_fingerprint(item, "an item") for item in items]
        entries: dict[int, Entry] = {}
        with Progress("checking prepared volumes", len(items), progress) as bar:
            for at, fingerprint in enumerate(prints):
                if entry := self._find(fingerprint)[1]:
                    entries[at] = entry
                bar.show(at + 1)
        if len(entries) < len(items):
            with Progress(f"{action} in {str(self._folder)!r}", len(items), progress) as bar:
                bar.begin(len(entries))
                self._make_missing(items, prints, entries, max(threads, 1), bar)
            with contextlib.suppress(OpaqueError):
                _BEFORE_RUNNING.setdefault(Fingerprint(self._recipe.settings).digest, self._digest)
        return [entries[at] for at in range(len(items))]

    def _make_missing(
        self,
        items: Sequence[Any],
        prints: Sequence[Fingerprint],
        entries: dict[int, Entry],
        threads: int,
        bar: Progress,
    ) -> None:
        """Ranks share the work: each passes over what another is making, and comes back to it."""
        with self._writing():
            self._folder.mkdir(self._mode, parents=True, exist_ok=True)
        with thread_pool(threads, "tilecache-prepare") as pool:
            # On the caller's own thread, Ctrl-C ends the work at once.
            each: Callable[..., Iterator[Entry | None]] = pool.map if threads > 1 else map
            while missing := [at for at in range(len(items)) if at not in entries]:
                tries = each(lambda at: self._try(items[at], prints[at]), missing)
                for at, entry in zip(missing, tries, strict=True):
                    if entry:
                        entries[at] = entry
                        bar.show(len(entries))
                if len(entries) < len(items):
                    time.sleep(_SECONDS_BETWEEN_TRIES)

    def _known(self, item: Fingerprint) -> Mapping[str, Any]:
        return ChainMap(item.objects, self._settings.objects)

    def _find(self, item: Fingerprint) -> tuple[Path, Entry | None]:
        """The item's entry, or where it belongs.

        Only an entry knows which files it was made of. If they have changed, their present stamps
        give the next key to look under.
        """
        known = self._known(item)
        key = _key(self._digest, item.digest)
        while record := read_record(self._folder / key):
            stamps = {path: self._stamp(path) for path in record.sources}
            named = self._named.stamp(record.named[1:])
            is_current = stamps == record.sources and named == record.named
            if is_current and all(digest in known for digest in record.given):
                given = {digest: known[digest] for digest in record.given}
                return self._folder / key, Entry(self._folder / key, given)
            key = _key(key, stamps, named)
        return self._folder / key, None

    def _try(self, item: Any, fingerprint: Fingerprint) -> Entry | None:
        """None if somebody else is making it."""
        folder, entry = self._find(fingerprint)
        if entry:
            return entry
        lock = folder.with_suffix(".lock")
        with contextlib.ExitStack() as held:
            with self._writing():
                is_ours = held.enter_context(_turn(lock))
            if not is_ours:
                return None
            if not read_record(folder):
                entry = self._make(item, fingerprint, folder)
            # Whoever takes it from now on finds the entry.
            lock.unlink(missing_ok=True)
        return entry

    def _make(self, item: Any, fingerprint: Fingerprint, folder: Path) -> Entry:
        sources = Sources(self._stamp)
        sources.add_files(fingerprint.texts)
        sources.add_missing(fingerprint.texts)
        sources.add_folders(self._recipe.folders_of(item))
        with sources.watching():
            prepared = self._recipe.make(item)
        encoder = Encoder(self._recipe.kinds, self._known(fingerprint))
        tree = encoder.encode(prepared)
        # A loader notes the file's name, which an earlier transform may have worked out.
        sources.add_files(encoder.texts)
        named = self._named.stamp(sources.written)
        record = Record(sources.stamps(), named, [], list(encoder.given), tree)
        with self._writing():
            write(folder, record, encoder.arrays)
        return Entry(folder, encoder.given)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TileCacheError(
                f"cannot write to {str(self._folder)!r}: {error}. Give a `cache_dir` that can be "
                "written, and has room for the prepared volumes"
            ) from error
