"""Warnings that point at the user's line of code, however deep in the package they arise."""

import os
import sys
import warnings

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MAX_LINES = 3


def warn(message: str) -> None:
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
        level += 1
    warnings.warn(message, stacklevel=level)


def abridged_list(lines: list[str]) -> str:
    """Format the first few lines as an indented list, and count the rest."""
    rest = len(lines) - _MAX_LINES
    shown = lines[:_MAX_LINES] + ([f"and {rest} more"] if rest > 0 else [])
    return "".join(f"\n  {line}" for line in shown)
