"""Keeping this process's memory small."""

from __future__ import annotations

import ctypes

_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """Keep glibc from giving each thread a heap of its own, in which its freed buffers would stay.

    Call it before any thread starts.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # Only glibc has it.
        mallopt(_M_ARENA_MAX, 1)
