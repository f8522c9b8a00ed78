"""Reading from a file whose offsets and sizes cannot be trusted."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

MAX_READ = 48 * 2**20
_MAX_READS = 1_000_000


class Malformed(Exception):
    """The data is not what its format promises. The message completes "cannot be read: …"."""


class Reader:
    """Refuses what lies outside the file, and stops a parser that the data sends round in circles."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self.size = size
        self._file = file
        self._reads_left = _MAX_READS
        self._bytes_left = 8 * size + 2**24

    def read(self, offset: int, length: int) -> bytes:
        """Return exactly `length` bytes, or raise Malformed."""
        if offset < 0 or length < 0 or offset + length > self.size:
            raise Malformed("it points past its own end, so it may be truncated")
        self._reads_left -= 1
        self._bytes_left -= length
        if length > MAX_READ or self._reads_left < 0 or self._bytes_left < 0:
            raise Malformed("its tables are larger than any real file's")
        self._file.seek(offset)
        data = self._file.read(length)
        if len(data) != length:
            raise Malformed("it is truncated")
        return data

    def unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        """Return the fields at an offset. `layout` is a format of the `struct` module."""
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))

    def chunks(self, start: int, end: int, size: int) -> Iterator[bytes]:
        """Yield a range of the file, `size` bytes at a time."""
        for offset in range(start, end, size):
            yield self.read(offset, min(size, end - offset))

    def skip_zeros(self, start: int, end: int) -> int:
        """Return the offset of the first byte that is not padding, or `end`."""
        step = 16
        while start < end:
            chunk = self.read(start, min(step, end - start))
            if rest := chunk.lstrip(b"\0"):
                return start + len(chunk) - len(rest)
            start += len(chunk)
            step = min(step * 256, 2**16)
        return end
