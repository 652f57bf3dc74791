"""Warnings that point at the caller's line, however deep in the package they arise."""

import os
import sys
import warnings

_PACKAGE = os.path.dirname(__file__) + os.sep
_SHOWN_LINES = 3


def warn(message: str) -> None:
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
        level += 1
    warnings.warn(message, stacklevel=level)


def first_few(lines: list[str]) -> str:
    """An indented list for a message, which counts the lines that it leaves out."""
    rest = len(lines) - _SHOWN_LINES
    shown = lines[:_SHOWN_LINES] + ([f"and {rest} more"] if rest > 0 else [])
    return "".join(f"\n  {line}" for line in shown)
