"""A child that answers questions, a line for each, on its standard streams."""

from __future__ import annotations

import collections
import contextlib
import queue
import subprocess
import threading
from collections.abc import Callable, Iterator

from imagebuilder.tools import process

ANSWER = b"\x1eanswer "
"""Starts an answer. All else that the child or a site's prologue prints is kept only to explain a failure."""


class Channel:
    def __init__(self, child: subprocess.Popen[bytes]) -> None:
        self._child = child
        self._answers: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self.said: collections.deque[str] = collections.deque(maxlen=10)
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
        """None if the child is gone or silent. After that, or an interruption, answers are out of step for good."""
        assert self._child.stdin
        if self._broken:
            return None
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
    """At the end the child's input is closed, and it has `leave_seconds` to go."""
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
    """A child whose output is handed over as it comes. Closing ends it."""

    def __init__(self, argv: process.Argv, env: process.Environment, on_output: Callable[[int, bytes], None]) -> None:
        super().__init__()
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self._child = self.enter_context(process.started(argv, env=env, bufsize=0, **pipes))
        self._readers = [threading.Thread(target=self._read, args=(n, on_output), daemon=True) for n in (1, 2)]
        for reader in self._readers:
            reader.start()

    def _read(self, stream: int, on_output: Callable[[int, bytes], None]) -> None:
        pipe = self._child.stdout if stream == 1 else self._child.stderr
        with contextlib.suppress(ValueError):
            while pipe and (data := pipe.read(2**16)):
                on_output(stream, data)

    @property
    def status(self) -> int | None:
        return self._child.poll()

    def wait(self, seconds: float) -> None:
        """For its end and the last of its output."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(seconds)
            for reader in self._readers:
                reader.join(2)
