"""Progress on standard error, for work that turns out to be long."""

import os
import sys
import time

# Work shows once it has taken so many seconds, or at once if it has so many steps.
_LONG_SECONDS = 0.5
_MANY_STEPS = 1000
_BAR = 20


def _is_wanted() -> bool:
    """Of a node's ranks, only the first speaks."""
    setting = os.environ.get("TILECACHE_PROGRESS", "").lower()
    is_first = os.environ.get("LOCAL_RANK", "0") == "0"
    return is_first and sys.stderr is not None and setting not in ("0", "false", "no", "off")


class Progress:
    """A bar that is rewritten on a screen. A log gets a new line every ten seconds."""

    def __init__(self, action: str, total: int, is_wanted: bool = True) -> None:
        self._action = action
        self._total = total
        self._is_wanted = is_wanted and _is_wanted()
        self._rewrites = self._is_wanted and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self._began = time.monotonic()
        self._due = self._began + (0 if total >= _MANY_STEPS else _LONG_SECONDS)
        self._has_shown = False

    def begin(self, done: int) -> None:
        """Shows at once, for work whose every step is long."""
        self._due = 0
        self.show(done)

    def show(self, done: int) -> None:
        now = time.monotonic()
        if not self._is_wanted or (
            now < self._due and not (self._has_shown and done == self._total)
        ):
            return
        self._due = now + (0.1 if self._rewrites else 10)
        self._has_shown = True
        line = f"tilecache: {self._action}: {done}/{self._total} in {now - self._began:.0f} s"
        bar = "#" * (_BAR * done // max(self._total, 1))
        sys.stderr.write(f"\r[{bar:<{_BAR}}] {line}" if self._rewrites else f"{line}\n")
        sys.stderr.flush()

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *error: object) -> None:
        if self._has_shown and self._rewrites:
            sys.stderr.write("\n")
