"""Progress bars on standard error, shown only for work that turns out to be slow."""

import os
import sys
import threading

from tqdm import tqdm

_DELAY_SECONDS = 0.5
_LOG_INTERVAL_SECONDS = 10
# Work with this many steps shows its bar at once.
_MANY_STEPS = 1000
_TEXT = "tilecache: {desc}: {n}/{total} in {elapsed_s:.0f} s"


class ProgressBar(tqdm):  # type: ignore[misc]
    """A bar without tqdm's monitor thread and process lock, which would outlive it into forks."""

    monitor_interval = 0
    _lock = threading.RLock()
    _logged_count = None

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        """Redraw the bar on a screen, or add a whole line to a log. Returns whether it redrew."""
        if _is_screen():
            return bool(super().display(msg, pos))
        if self.n != self._logged_count:
            print(self, file=self.fp, flush=True)
        self._logged_count = self.n
        # Slow down only now: a long interval from the start would also delay the first line.
        self.mininterval = _LOG_INTERVAL_SECONDS
        return False


# Another thread may hold the lock at the moment of a fork.
os.register_at_fork(after_in_child=lambda: ProgressBar.set_lock(threading.RLock()))


def _is_screen() -> bool:
    return bool(sys.stderr) and (sys.stderr.isatty() or "ipykernel" in sys.modules)


def progress_bar(
    action: str, total: int, show: bool = True, done: int | None = None
) -> ProgressBar:
    """Only a node's first rank shows a bar. With `done`, the bar starts there and shows at once."""
    is_off = os.environ.get("TILECACHE_PROGRESS", "").lower() in ("0", "false", "no", "off")
    show = show and not is_off and os.environ.get("LOCAL_RANK", "0") == "0" and bool(sys.stderr)
    return ProgressBar(
        desc=action,
        total=total,
        initial=done or 0,
        disable=not show,
        delay=0 if done is not None or total >= _MANY_STEPS else _DELAY_SECONDS,
        miniters=1,
        leave=_is_screen(),
        bar_format="[{bar:20}] " + _TEXT if _is_screen() else _TEXT,
    )
