"""Children that we stay in touch with: one that answers questions, and one that we listen to."""

from __future__ import annotations

import collections
import contextlib
import queue
import subprocess
import threading
from collections.abc import Callable, Iterator
from typing import IO

from imagebuilder.tools import process

ANSWER = b"\x1eanswer "
"""Marks an answer, since the child or a site's prologue may print other lines too."""


class Channel:
    """A child that answers questions, a line for each, on its standard streams."""

    def __init__(self, child: subprocess.Popen[bytes]) -> None:
        self._child = child
        self._answers: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self.said: collections.deque[str] = collections.deque(maxlen=10)
        """Its last lines that were no answers, to explain a failure with."""
        self._broken = False
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        assert self._child.stdout
        with contextlib.suppress(ValueError):
            for line in self._child.stdout:
                if ANSWER in line:
                    self._answers.put(line.partition(ANSWER)[2])
                else:
                    self.said.append(line.decode(errors="replace").strip())
        self._answers.put(None)

    def ask(self, question: bytes, timeout: float | None) -> bytes | None:
        """Send a question, and return the answer, or None if the child is gone or silent."""
        assert self._child.stdin
        if self._broken:
            return None
        # Until this answer has come. After a timeout or an interruption, it would be taken for the
        # answer to the next question.
        self._broken = True
        with contextlib.suppress(BrokenPipeError):
            self._child.stdin.write(question + b"\n")
            self._child.stdin.flush()
        try:
            answer = self._answers.get(timeout=timeout)
        except queue.Empty:
            return None
        self._broken = answer is None
        return answer


@contextlib.contextmanager
def opened(argv: process.Argv, leave_seconds: float) -> Iterator[Channel]:
    """Start a child and yield the channel to it.

    At the end the child's input is closed, and it has `leave_seconds` to go by itself.
    """
    with process.started(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        assert child.stdin
        try:
            yield Channel(child)
        finally:
            with contextlib.suppress(BrokenPipeError):
                child.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(leave_seconds)


class Watched(contextlib.ExitStack):
    """A child whose output is handed over as it comes. Closing this ends the child.

    `on_output` is given the stream's number, 1 or 2, and the bytes.
    """

    def __init__(self, argv: process.Argv, env: process.Environment, on_output: Callable[[int, bytes], None]) -> None:
        super().__init__()
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self._child = self.enter_context(process.started(argv, env=env, bufsize=0, **pipes))
        self._on_output = on_output
        self._readers = [
            threading.Thread(target=self._read, args=(1, self._child.stdout), daemon=True),
            threading.Thread(target=self._read, args=(2, self._child.stderr), daemon=True),
        ]
        for reader in self._readers:
            reader.start()

    def _read(self, stream: int, pipe: IO[bytes]) -> None:
        with contextlib.suppress(ValueError):  # The pipe was closed.
            while data := pipe.read(2**16):
                self._on_output(stream, data)

    @property
    def status(self) -> int | None:
        """The child's exit status, or None while it runs."""
        return self._child.poll()

    def terminate(self) -> None:
        """Send the child SIGTERM, without waiting for it."""
        self._child.terminate()

    def wait(self, seconds: float) -> None:
        """Wait up to `seconds` for the child's end, and then briefly for the last of its output."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(seconds)
            for reader in self._readers:
                reader.join(2)
