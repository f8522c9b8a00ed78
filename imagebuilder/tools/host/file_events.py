"""Linux's inotify, which reports what any process of this machine does to the files of a folder."""

from __future__ import annotations

import ctypes
import os
import select
import struct
from typing import NamedTuple

MODIFIED = 0x2
CLOSED_WRITABLE = 0x8
CLOSED_READ_ONLY = 0x10
OPENED = 0x20
MOVED_AWAY = 0x40
MOVED_HERE = 0x80
CREATED = 0x100
DELETED = 0x200
OVERFLOW = 0x4000
IS_FOLDER = 0x40000000

_WANTED = MODIFIED | CLOSED_WRITABLE | CLOSED_READ_ONLY | OPENED | MOVED_AWAY | MOVED_HERE | CREATED | DELETED
_HEADER = struct.Struct("iIII")
_BUFFER_BYTES = 5 * 2**20  # The kernel's default queue fits, whatever the names.


class Event(NamedTuple):
    """Something that happened to a path. It does not say which process did it."""

    kind: int
    path: str


class FileEvents:
    """A queue of the events in some folders. Subfolders must be added one by one."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._descriptor = _checked(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._folders: dict[int, str] = {}
        self._poll = select.poll()
        self._poll.register(self._descriptor, select.POLLIN)

    def add(self, folder: str) -> None:
        """Report the events of a folder's entries too."""
        watch = _checked(self._libc.inotify_add_watch(self._descriptor, os.fsencode(folder), _WANTED))
        self._folders[watch] = folder

    def take(self) -> list[Event]:
        """Return the events that are waiting, oldest first."""
        if not self._poll.poll(0):
            return []
        data = os.read(self._descriptor, _BUFFER_BYTES)
        events = []
        offset = 0
        while offset < len(data):
            watch, kind, _, length = _HEADER.unpack_from(data, offset)
            offset += _HEADER.size
            name = os.fsdecode(data[offset : offset + length].rstrip(b"\0"))
            offset += length
            events.append(Event(kind, f"{self._folders.get(watch, '')}/{name}"))
        return events

    def close(self) -> None:
        """Stop watching."""
        os.close(self._descriptor)


def _checked(answer: int) -> int:
    if answer < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return answer
