"""A process's log, written as the output comes and with no secret in it."""

from __future__ import annotations

import collections
import os
import re
import sys
import threading
from pathlib import Path

from imagebuilder.common.credentials import redact_credentials
from imagebuilder.common.declared_secrets import declare_variables, declared, hide
from imagebuilder.common.errors import Unavailable

_TAIL_LINES = 15
_TAIL_LINE_LENGTH = 500
_TAIL_BYTES = 2**16
_LONGEST_LINE = 2**20
_LONGEST_SECRET = 2**16


class Log:
    """Takes the output of one container, from any thread.

    `secrets` are the names of the variables to hide, and `awaited` the texts to watch for.
    With `echo`, the output is also copied to ours.
    """

    def __init__(self, name: str, secrets: list[str], awaited: list[str], echo: bool) -> None:
        self._path = Path(name)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._file = self._path.open("ab", buffering=0)
        self._echo = echo
        declare_variables(secrets)
        # With nothing to hide, output is passed on at once, before its line has ended.
        self._echoes_whole_lines = bool(declared())
        self._unseen = set(awaited)
        self._open_lines: dict[int, bytearray] = collections.defaultdict(bytearray)
        self._tail: collections.deque[str] = collections.deque(maxlen=_TAIL_LINES)
        self._guard = threading.Lock()
        self._error: OSError | None = None

    def write(self, stream: int, data: bytes) -> None:
        """Take output from stream 1 or 2.

        Only whole lines are written, so that no secret slips through in two halves.
        """
        with self._guard:
            if not self._echoes_whole_lines:
                self._show(stream, data)
            line = self._open_lines[stream]
            known = len(line)
            line += data
            # Only what is new is searched, or a line that never ends would cost more with each piece.
            self._unseen -= {text for text in self._unseen if _ends_after(line, text.encode(), known)}
            end = max(line.rfind(b"\n", known), line.rfind(b"\r", known)) + 1
            if len(line) - end > _LONGEST_LINE:
                # An endless line is written too, but for an end that may be the start of a secret.
                line[:] = hide_secrets(bytes(line))
                end = max(len(line) - _LONGEST_SECRET, 0)
            self._keep(stream, bytes(line[:end]))
            del line[:end]

    def _show(self, stream: int, data: bytes) -> None:
        if not self._echo:
            return
        ours = sys.stdout if stream == 1 else sys.stderr
        try:
            descriptor = ours.fileno()
            while data:
                written = os.write(descriptor, data)
                data = data[written:]
        except OSError:
            # Whoever read our output has gone. The run and its log go on.
            self._echo = False

    def _keep(self, stream: int, data: bytes) -> None:
        """Write finished lines to the file, and remember the last of them."""
        if not data or self._file.closed:
            return
        data = hide_secrets(data)
        if self._echoes_whole_lines:
            self._show(stream, data)
        text = redact_credentials(data.decode(errors="surrogateescape"))
        data = text.encode(errors="surrogateescape")
        last_lines = re.findall(r"[^\r\n]+", data[-_TAIL_BYTES:].decode(errors="replace"))
        self._tail.extend(line[:_TAIL_LINE_LENGTH] for line in last_lines)
        try:
            self._file.write(data)
        except OSError as error:
            # This may be a reader's thread, so `require_written` raises it in the run's own.
            self._error = error

    def has_seen(self, text: str) -> bool:
        """Return whether one of the awaited texts has been printed."""
        return text not in self._unseen

    def require_written(self) -> None:
        """Raise if some output could not be written, as on a full disk."""
        if self._error:
            raise Unavailable(f"cannot write {self._path}: {self._error.strerror}")

    def close(self) -> list[str]:
        """Write any unfinished lines, and return the last lines of the log."""
        with self._guard:
            for stream, rest in self._open_lines.items():
                self._keep(stream, bytes(rest))
            self._file.close()
            return list(self._tail)


def _ends_after(line: bytearray, text: bytes, position: int) -> bool:
    return line.find(text, max(position - len(text), 0)) >= 0


def hide_secrets(data: bytes) -> bytes:
    """Return output with `***` for each declared secret."""
    return hide(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
