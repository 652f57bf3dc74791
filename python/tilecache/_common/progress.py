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

    def refresh(self, nolock: bool = False, lock_args: object = None) -> None:
        super().refresh(nolock, lock_args)
        if not _is_screen():
            # Slow down only now: a long interval from the start would also delay the first line.
            self.mininterval = _LOG_INTERVAL_SECONDS


def _is_screen() -> bool:
    return bool(sys.stderr) and (sys.stderr.isatty() or "ipykernel" in sys.modules)


def progress_bar(action: str, total: int, show: bool = True, at_once: bool = False) -> ProgressBar:
    """Only a node's first rank shows a bar."""
    is_off = os.environ.get("TILECACHE_PROGRESS", "").lower() in ("0", "false", "no", "off")
    show = show and not is_off and os.environ.get("LOCAL_RANK", "0") == "0" and bool(sys.stderr)
    return ProgressBar(
        desc=action,
        total=total,
        disable=not show,
        delay=0 if at_once or total >= _MANY_STEPS else _DELAY_SECONDS,
        miniters=1,
        bar_format="[{bar:20}] " + _TEXT if _is_screen() else _TEXT,
    )
