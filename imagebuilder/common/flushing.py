"""Sending a large file to the disk while it is being written, so that its last fsync is short."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_PAUSE_SECONDS = 0.03
_STEP_BYTES = 16 * 2**20
"""A multiple of the largest piece in which the kernel caches a file, so that whole pieces are dropped."""


@dataclass
class Flushed:
    """How far a growing file has been flushed."""

    size: int = 0
    """So many bytes have been dropped from memory too, so reading them reads the disk."""


@contextlib.contextmanager
def flushing(path: Path) -> Iterator[Flushed]:
    """Keep flushing a file, which need not exist yet, for as long as the block runs."""
    flushed = Flushed()
    ended = threading.Event()
    failures: list[OSError] = []

    def flush() -> None:
        try:
            while not path.exists():
                if ended.wait(_PAUSE_SECONDS):
                    return
            with path.open("rb") as file:
                while not ended.is_set():
                    if not _flush_growth(file.fileno(), flushed):
                        ended.wait(_PAUSE_SECONDS)
        except FileNotFoundError:
            return  # A writer that failed has deleted it, and says why itself.
        except OSError as error:  # The kernel may report a failed write only once.
            failures.append(error)

    thread = threading.Thread(target=flush, daemon=True)
    thread.start()
    try:
        yield flushed
    finally:
        ended.set()
    thread.join()
    if failures:
        raise failures[0]


def _flush_growth(descriptor: int, flushed: Flushed) -> bool:
    """Flush the file if it has grown by a step. Return whether it had."""
    size = os.fstat(descriptor).st_size
    size -= size % _STEP_BYTES
    if size <= flushed.size:
        return False
    os.fsync(descriptor)
    if hasattr(os, "posix_fadvise"):  # macOS has none.
        os.posix_fadvise(descriptor, flushed.size, size - flushed.size, os.POSIX_FADV_DONTNEED)
    flushed.size = size
    return True
