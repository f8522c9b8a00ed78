"""Progress on stderr: live on a terminal, plain lines anywhere else."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from imagebuilder.cli.output import paint, printable
from imagebuilder.common.progress import Progress, Task

if TYPE_CHECKING:
    import rich.progress

_HEARTBEAT_SECONDS = 15
_REFRESH_SECONDS = 0.2


def for_stderr() -> Progress:
    """Return the kind of progress that suits where stderr goes."""
    live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb" and not os.environ.get("CI")
    if live:
        return _LiveProgress()
    return _PlainProgress()


class _CountedTask(Task):
    """A task that keeps its bytes and status, and prints as one line."""

    def __init__(self, title: str, total: int | None) -> None:
        self._title = title
        self._total = total
        self._done = 0
        self._status = ""
        self._started = time.monotonic()

    def advance(self, amount: int) -> None:
        self._done += amount

    def status(self, text: str) -> None:
        self._status = text

    def __str__(self) -> str:
        parts = [f"{time.monotonic() - self._started:.0f} s"]
        if self._done and self._total:
            parts.append(f"{self._done / 1e6:.0f} of {self._total / 1e6:.0f} MB")
        elif self._done:
            parts.append(f"{self._done / 1e6:.0f} MB")
        return printable(f"{self._title} ({', '.join(parts)}) {self._status[:120]}".rstrip())


class _PlainProgress(Progress):
    """A short task stays silent; a long one shows that it is alive."""

    def _line(self, text: str) -> None:
        click.echo(text, err=True)

    def say(self, text: str) -> None:
        self._line(printable(text))

    def warn(self, text: str) -> None:
        self._line(f"{paint('warning:', 'yellow')} {printable(text)}")

    @contextlib.contextmanager
    def task(self, title: str, total_bytes: int | None = None) -> Iterator[Task]:
        task = _CountedTask(title, total_bytes)
        ended = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(task, ended), daemon=True)
        watcher.start()
        try:
            yield task
        finally:
            ended.set()
            watcher.join()

    def _watch(self, task: _CountedTask, ended: threading.Event) -> None:
        while not ended.wait(_HEARTBEAT_SECONDS):
            self._line(f"… {task}")


class _LiveProgress(_PlainProgress):
    """One moving line a task. The display is up only while a task is, so results on stdout are never overdrawn."""

    def __init__(self) -> None:
        self._display: rich.progress.Progress | None = None
        self._guard = threading.Lock()

    def _line(self, text: str) -> None:
        with self._guard:
            if self._display is None:
                super()._line(text)
            else:
                from rich.text import Text

                self._display.console.print(Text.from_ansi(text), soft_wrap=True)

    def _watch(self, task: _CountedTask, ended: threading.Event) -> None:
        if ended.wait(_REFRESH_SECONDS):  # A quick task never shows, nor pays for importing rich.
            return
        with self._guard:
            if self._display is None:
                self._display = _start_display()
            display = self._display
            row = display.add_task(str(task))
        while not ended.wait(_REFRESH_SECONDS):
            display.update(row, description=str(task))
        with self._guard:
            display.remove_task(row)
            if not display.tasks:
                display.stop()
                self._display = None


def _start_display() -> rich.progress.Progress:
    import rich.console
    import rich.progress

    display = rich.progress.Progress(
        rich.progress.SpinnerColumn(),
        rich.progress.TextColumn("{task.description}", markup=False),
        console=rich.console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    display.start()
    return display
