"""How long-running work reports itself. The command line decides what that looks like."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator


class Task:
    """One piece of work under way."""

    def advance(self, amount: int) -> None:
        """Count bytes done."""

    def status(self, text: str) -> None:
        """Say what it is doing now."""


class Progress:
    """Reports nothing; the command line's subclasses write to stderr. Safe to call from any thread."""

    def say(self, text: str) -> None:
        """Print a line that is worth keeping."""

    def warn(self, text: str) -> None:
        """Say that something is off, though the work goes on."""

    @contextlib.contextmanager
    def task(self, title: str, total_bytes: int | None = None) -> Iterator[Task]:
        """Show a piece of work for as long as the block runs."""
        yield Task()
