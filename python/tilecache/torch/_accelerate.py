"""Notices when Hugging Face Accelerate takes over a loader, a sampler or a dataset.

Accelerate has no hook for that, so these functions look at the call stack. The tests run them
against the real library.
"""

import sys
from collections.abc import Iterator
from types import FrameType

# Accelerate calls a sampler through a few layers of PyTorch's.
_MAX_DEPTH = 12
# The classes that deal one sampler's batches to all ranks.
_DEALERS = ("BatchSamplerShard", "DataLoaderDispatcher")


def _accelerate_frames() -> Iterator[FrameType]:
    frame = sys._getframe().f_back
    for _ in range(_MAX_DEPTH if "accelerate" in sys.modules else 0):
        if frame is None:
            return
        if frame.f_globals.get("__name__", "").startswith("accelerate."):
            yield frame
        frame = frame.f_back


def is_preparing() -> bool:
    """Whether the caller runs within `Accelerator.prepare`."""
    return any(frame.f_code.co_name == "_prepare_one" for frame in _accelerate_frames())


def is_dealing() -> bool:
    """Whether the caller is a sampler whose batches Accelerate will divide among the ranks."""
    owners = (type(frame.f_locals.get("self")).__name__ for frame in _accelerate_frames())
    return any(owner in _DEALERS for owner in owners)


def is_starting_pass() -> bool:
    """Whether the caller runs because one of Accelerate's loaders is starting a pass."""
    return any(frame.f_code.co_name == "__iter__" for frame in _accelerate_frames())
