"""Progress bars on standard error, shown only for work that turns out to be slow."""

import os
import sys
import threading

from tqdm import tqdm

_DELAY_SECONDS = 0.5
# Work with this many steps shows its bar at once.
_MANY_STEPS = 1000
_TEXT = "tilecache: {desc}: {n}/{total} in {elapsed_s:.0f} s"


class ProgressBar(tqdm):  # type: ignore[misc]
    """A bar without tqdm's monitor thread and process lock, which would outlive it into forks."""

    monitor_interval = 0
    _lock = threading.RLock()


def progress_bar(action: str, total: int, show: bool = True, at_once: bool = False) -> ProgressBar:
    """Only a node's first rank shows a bar. A log file gets an update every ten seconds."""
    is_off = os.environ.get("TILECACHE_PROGRESS", "").lower() in ("0", "false", "no", "off")
    show = show and not is_off and os.environ.get("LOCAL_RANK", "0") == "0" and bool(sys.stderr)
    is_screen = show and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    return ProgressBar(
        desc=action,
        total=total,
        disable=not show,
        delay=0 if at_once or total >= _MANY_STEPS else _DELAY_SECONDS,
        mininterval=0.1 if is_screen else 10,
        miniters=1,
        bar_format="[{bar:20}] " + _TEXT if is_screen else _TEXT,
    )
