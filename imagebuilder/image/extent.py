"""Bytes that lie in a file, and need not pass through Python to be copied."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from imagebuilder.image.streams import CHUNK_BYTES, Damaged


class SharedFile:
    """Takes over a file, and closes it once no extent needs it."""

    def __init__(self, file: IO[bytes]) -> None:
        self.descriptor = file.fileno()
        weakref.finalize(self, file.close)


@dataclass(frozen=True)
class Extent:
    """A range of an open file. Several threads may read at once, as this never moves the file's position."""

    file: SharedFile
    start: int
    size: int

    @classmethod
    def of(cls, file: IO[bytes]) -> Extent:
        """Take over a file, and return all of it."""
        return cls(SharedFile(file), 0, os.fstat(file.fileno()).st_size)

    def __len__(self) -> int:
        return self.size

    def part(self, offset: int, size: int) -> Extent:
        """Return up to `size` bytes, from an offset within this extent."""
        return Extent(self.file, self.start + offset, max(min(size, self.size - offset), 0))

    def read(self) -> bytes:
        """Return the bytes, which are fewer if the file has been cut short."""
        return os.pread(self.file.descriptor, self.size, self.start)

    def chunks(self) -> Iterator[bytes]:
        """Yield the bytes."""
        for offset in range(0, self.size, CHUNK_BYTES):
            yield self.part(offset, CHUNK_BYTES).read()

    def send(self, output: IO[bytes]) -> None:
        """Write the bytes to a pipe. Where it can, the kernel hands over its cached pages with no copy."""
        output.flush()
        rest = self
        # Not every system can do that, and a real failure comes again below.
        with contextlib.suppress(OSError):
            while rest and (sent := os.sendfile(output.fileno(), self.file.descriptor, rest.start, rest.size)):
                rest = rest.part(sent, rest.size)
        if sum(map(output.write, rest.chunks())) < rest.size:
            raise Damaged("the file of a layer was cut short while it was read")
