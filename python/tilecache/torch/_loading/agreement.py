"""Checks that all ranks have the same patches, before a loader divides them.

A collective call would hang or mismatch if only some ranks made it, so this uses the group's store.
Each rank *announces* a digest of each of its loaders, and a loader's first pass waits until every
rank has announced that digest as often. Two ranks that each wait for a digest that the other lacks
would wait for ever, so their datasets differ.
"""

import contextlib
import hashlib
import json
import time
import zlib
from collections.abc import Callable
from typing import Any

from ..._common.warn import warn
from ..._errors import InvalidArgumentError, WaitTimeoutError
from ..._sampling.shard import own_shard
from .description import Description, first_difference
from .ranks import StoreLostError, group_store, group_timeout

# The pause between polls doubles, so that a long wait of many ranks does not swamp the store.
_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.002, 0.2
# If all ranks have had a dataset before, a further loader of it may be one rank's alone.
_REPEAT_SECONDS = 2.0
# How long a rank waits for the other's description, once their datasets are known to differ.
_DESCRIPTION_SECONDS = 10.0
_ADVICE = "If each rank has a dataset of its own, or only some use this loader, pass shard=False"


def _wait_until(is_done: Callable[[], bool], seconds: float) -> bool:
    # Only the pauses count, because the clock runs on while a job is suspended.
    pause = _MIN_POLL_SECONDS
    while not is_done():
        if seconds <= 0:
            return False
        time.sleep(pause)
        seconds -= pause
        pause = min(2 * pause, _MAX_POLL_SECONDS)
    return True


class Agreement:
    """One loader's comparison with the other ranks. Creating it announces the loader."""

    def __init__(self, describe: Callable[[], Description]) -> None:
        self._describe = describe
        self._checksum = hashlib.sha256(json.dumps(describe()).encode()).hexdigest()
        self._digest = ""
        self._rank, self._ranks = own_shard()
        self._is_reached = False
        with contextlib.suppress(StoreLostError), group_store() as store:
            self._announce(store)

    def _announce(self, store: Any) -> None:
        # Ranks start afresh after each difference, so that it cannot affect later loaders.
        digest = f"{store.add(f'differences/{self._rank}', 0)}-{self._checksum}"
        if digest != self._digest:
            self._digest = digest
            count = store.add(f"announced/{digest}/{self._rank}", 1)
            store.set(f"has/{digest}/{count}/{self._rank}", "")

    def wait(self) -> None:
        """Return once all ranks have the patches. Raise if one differs, or does not come."""
        if self._is_reached:
            return
        try:
            timeout = group_timeout()
            with group_store() as store:
                self._announce(store)
                self._wait(store, timeout)
        except StoreLostError:
            warn(
                f"the process group's store is gone, so rank {self._rank} reads its share of the "
                "patches without comparing them with the other ranks'"
            )
        self._is_reached = True

    def _holders(self, key: str) -> list[str]:
        return [f"has/{key}/{rank}" for rank in range(self._ranks)]

    def _wait(self, store: Any, timeout: float) -> None:
        key = f"{self._digest}/{store.add(f'started/{self._digest}/{self._rank}', 1)}"
        own = f"{self._rank} {key}"
        began = time.monotonic()

        def all_have() -> bool:
            is_repeat = time.monotonic() > began + _REPEAT_SECONDS
            return bool(store.check(self._holders(f"{self._digest}/1" if is_repeat else key)))

        def is_decided() -> bool:
            if all_have() or store.check([f"differs/{key}"]):
                return True
            # One key is enough for all waiting ranks, as each rewrites it at every poll.
            if other := store.compare_set("waiting", "", own).decode():
                self._check_deadlock(store, key, other)
            store.set("waiting", own)
            return False

        try:
            is_in_time = _wait_until(is_decided, timeout)
        finally:
            store.compare_set("waiting", own, "")
        if all_have():
            return
        if is_in_time:
            store.add(f"differences/{self._rank}", 1)
            raise InvalidArgumentError(
                "the ranks' datasets differ, so PatchLoader cannot divide them: "
                f"{self._difference(store, key)}. {_ADVICE}"
            )
        holders = self._holders(f"{self._digest}/1")
        late = [rank for rank, holder in enumerate(holders) if not store.check([holder])]
        raise WaitTimeoutError(
            f"rank {self._rank} waited {timeout:g} s, the process group's timeout, for rank "
            f"{', '.join(map(str, late))} to start a PatchLoader with the same patches. {_ADVICE}"
        )

    def _check_deadlock(self, store: Any, key: str, other: str) -> None:
        """If this rank and the `other` waiting one block each other, tell all that wait too."""
        other_rank, other_key = other.split()
        differences, checksum = other_key.split("/")[0].split("-")
        is_comparable = self._digest.startswith(f"{differences}-") and checksum != self._checksum
        is_stuck = is_comparable and not (
            store.check([f"has/{other_key}/{self._rank}"])
            or store.check([f"has/{key}/{other_rank}"])
        )
        if is_stuck:
            store.set(f"differs/{other_key}", key)
            store.set(f"differs/{key}", other_key)

    def _difference(self, store: Any, key: str) -> str:
        """Exchange descriptions with a rank that has the other dataset, and compare them."""
        own = self._rank, self._describe()
        try:
            other_key = store.get(f"differs/{key}").decode()
            store.set(f"described/{key}", zlib.compress(json.dumps(own).encode()))
            if _wait_until(lambda: store.check([f"described/{other_key}"]), _DESCRIPTION_SECONDS):
                other_rank, other = json.loads(zlib.decompress(store.get(f"described/{other_key}")))
                # The store may end with this process, so give the other rank time to read it too.
                store.set(f"compared/{key}", "")
                with contextlib.suppress(RuntimeError):
                    _wait_until(lambda: store.check([f"compared/{other_key}"]), _REPEAT_SECONDS)
                return first_difference(own, (other_rank, other))
        except RuntimeError:
            pass
        return f"another rank has other slides or patches than rank {self._rank}"
