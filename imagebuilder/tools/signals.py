"""Letting clean-up finish when a signal comes."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def unwind_on_termination() -> None:
    """Make SIGTERM and SIGHUP raise SystemExit, so that each `finally` runs."""

    def unwind(number: int, _frame: FrameType | None) -> None:
        raise SystemExit(128 + number)  # The status that a shell reports for that signal.

    for number in (signal.SIGTERM, signal.SIGHUP):
        # One that is ignored stays so, as SIGHUP must under nohup.
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, unwind)


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Hold back Ctrl-C or a termination until the block has ended."""
    # Python interrupts only the main thread, and lets no other set a handler.
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []

    def note(number: int, _frame: FrameType | None) -> None:
        received.append(number)

    earlier_handlers = {number: signal.signal(number, note) for number in _ENDING}
    try:
        yield
    finally:
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])
