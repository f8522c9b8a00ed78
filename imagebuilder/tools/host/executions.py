"""Learning that a file was executed, however briefly, from Linux's fanotify.

Since Linux 5.13 that needs no privilege. inotify would not do: it cannot tell running from reading.
"""

from __future__ import annotations

import ctypes
import os
import struct

_FAN_CLOEXEC = 0x1
_FAN_NONBLOCK = 0x2
_FAN_REPORT_FID = 0x200
_FAN_MARK_ADD = 0x1
_FAN_OPEN = 0x20
_FAN_OPEN_EXEC = 0x1000
_AT_FDCWD = -100
_AT_SYMLINK_FOLLOW = 0x400
_MAX_HANDLE_BYTES = 128
_PID_OFFSET = 20
# An event's file handle follows its metadata, the header of its information and the file system's ID.
_HANDLE_OFFSET = 24 + 4 + 8


class Executions:
    """A set of files, of which the kernel tells us each that any process of this machine executes."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._paths: dict[bytes, list[str]] = {}
        self._events = _checked(self._libc.fanotify_init(_FAN_CLOEXEC | _FAN_NONBLOCK | _FAN_REPORT_FID, os.O_RDONLY))

    def watch(self, path: str, *, is_library: bool = False) -> None:
        """Add a file. Raise OSError if its file system cannot report on it.

        To the kernel, loading a library is only opening it, so that is what is reported of one.
        """
        name = os.fsencode(path)
        handle = ctypes.create_string_buffer(struct.pack("I", _MAX_HANDLE_BYTES), 8 + _MAX_HANDLE_BYTES)
        mount_id = ctypes.c_int()
        _checked(self._libc.name_to_handle_at(_AT_FDCWD, name, handle, ctypes.byref(mount_id), _AT_SYMLINK_FOLLOW))
        mask = ctypes.c_uint64(_FAN_OPEN if is_library else _FAN_OPEN_EXEC)
        _checked(self._libc.fanotify_mark(self._events, _FAN_MARK_ADD, mask, _AT_FDCWD, name))
        self._paths.setdefault(_handle_at(handle.raw, 0), []).append(path)

    def executed(self) -> set[str]:
        """Return the files that other processes have executed since the last call."""
        paths: set[str] = set()
        while True:
            try:
                events = os.read(self._events, 2**16)
            except BlockingIOError:
                return paths
            while events:
                [length] = struct.unpack_from("I", events)
                [pid] = struct.unpack_from("i", events, _PID_OFFSET)
                if length > _HANDLE_OFFSET and pid != os.getpid():
                    paths.update(self._paths.get(_handle_at(events, _HANDLE_OFFSET), ()))
                events = events[length:]

    def close(self) -> None:
        """Stop watching."""
        os.close(self._events)


def _handle_at(data: bytes, offset: int) -> bytes:
    """Return a `struct file_handle`: its size, its type and its bytes."""
    [size] = struct.unpack_from("I", data, offset)
    return data[offset : offset + 8 + size]


def _checked(status: int) -> int:
    if status < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return status
