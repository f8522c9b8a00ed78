"""A process's log: written as it comes, with no secret in it."""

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
_LONGEST_LINE = 2**20
_LONGEST_SECRET = 2**16


class Log:
    def __init__(self, name: str, secrets: list[str], awaited: list[str], echo: bool) -> None:
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path, self._echo = path, echo
        self._file = path.open("ab", buffering=0)
        declare_variables(secrets)
        # With nothing to hide, output is passed on at once, before its line has ended.
        self._shows_lines = bool(declared())
        self._unseen = set(awaited)
        self._open_lines: dict[int, bytes] = {}
        self._tail: collections.deque[str] = collections.deque(maxlen=_TAIL_LINES)
        self._guard = threading.Lock()
        self._error: OSError | None = None

    def write(self, stream: int, data: bytes) -> None:
        """Only whole lines are kept, so that no secret slips through in two halves."""
        with self._guard:
            if not self._shows_lines:
                self._show(stream, data)
            data = self._open_lines.get(stream, b"") + data
            self._unseen -= {text for text in self._unseen if text.encode() in data}
            end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
            if len(data) - end > _LONGEST_LINE:
                data = _hidden(data)
                end = max(len(data) - _LONGEST_SECRET, 0)
            self._open_lines[stream] = data[end:]
            self._keep(stream, data[:end])

    def _show(self, stream: int, data: bytes) -> None:
        if not self._echo:
            return
        try:
            descriptor = (sys.stdout if stream == 1 else sys.stderr).fileno()
            while data:
                data = data[os.write(descriptor, data) :]
        except OSError:
            self._echo = False

    def _keep(self, stream: int, data: bytes) -> None:
        if not data or self._file.closed:
            return
        data = _hidden(data)
        if self._shows_lines:
            self._show(stream, data)
        data = redact_credentials(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        self._tail.extend(line[:500] for line in re.findall(r"[^\r\n]+", data[-(2**16) :].decode(errors="replace")))
        try:
            self._file.write(data)
        except OSError as error:
            self._error = error

    def has_seen(self, text: str) -> bool:
        return text not in self._unseen

    def require_written(self) -> None:
        if self._error:
            raise Unavailable(f"cannot write {self._path}: {self._error.strerror}")

    def close(self) -> list[str]:
        """The last lines."""
        with self._guard:
            for stream, rest in self._open_lines.items():
                self._keep(stream, rest)
            self._file.close()
            return list(self._tail)


def _hidden(data: bytes) -> bytes:
    return hide(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
