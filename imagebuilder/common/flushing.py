"""Sending a large file to the disk while it is being written, so that its last fsync is short."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path

_PAUSE_SECONDS = 0.2


@contextlib.contextmanager
def flushing(path: Path) -> Iterator[None]:
    """Keep flushing a file, which need not exist yet, for as long as the block runs."""
    ended = threading.Event()
    failures: list[OSError] = []

    def flush() -> None:
        while not ended.wait(_PAUSE_SECONDS):
            try:
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            except FileNotFoundError:
                continue
            except OSError as error:  # The kernel may report a failed write only once.
                failures.append(error)
                return

    thread = threading.Thread(target=flush, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
    thread.join()
    if failures:
        raise failures[0]
