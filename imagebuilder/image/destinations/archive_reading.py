"""Reading a new archive back from the disk. That starts while it is written, on the part that has been flushed."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
import tarfile
import threading
from collections.abc import Iterator
from typing import BinaryIO

from imagebuilder.common.flushing import Flushed
from imagebuilder.image.extent import Extent, SharedFile
from imagebuilder.image.streams import read_ahead
from imagebuilder.tools.parallel import each

_PAUSE_SECONDS = 0.01
_HEAD_BYTES = 2 * 2**20
"""A member's header is written last, which may send this much on either side of it to the disk again."""


class MemberHash:
    """The hash of a member's content, as far as it has been read."""

    def __init__(self, file: SharedFile, start: int) -> None:
        self._file = file
        self._start = start
        self._hasher = hashlib.sha256()
        self._hash_of_head = b""
        self._position = start
        self.end = sys.maxsize
        """The writer sets it before it writes anything further."""

    def is_behind(self, offset: int) -> bool:
        """Return whether there is something to read before this offset of the file."""
        return max(self._position, self._start + _HEAD_BYTES) < self._settled(offset)

    def read_to(self, offset: int, stopped: threading.Event) -> None:
        """Read on towards an offset of the file, or the member's end."""
        if not self._hash_of_head:
            self._hasher.update(self._head())
            self._hash_of_head = self._hasher.digest()
            self._position += _HEAD_BYTES
        for chunk in self._chunks_to(self._settled(offset)):
            self._hasher.update(chunk)
            self._position += len(chunk)
            if stopped.is_set():
                return

    def holds(self, size: int) -> bool:
        """Return whether what was read is the start of the finished member, whose header states this size."""
        return self._position <= self._start + size and self._hash_of_head == hashlib.sha256(self._head()).digest()

    def digest(self, size: int) -> str:
        """Read the rest of the finished member, and return its digest."""
        for chunk in self._chunks_to(self._start + size):
            self._hasher.update(chunk)
        return f"sha256:{self._hasher.hexdigest()}"

    def _settled(self, offset: int) -> int:
        """Return how much before this offset will not be written again with the next member's header."""
        return min(offset, self.end) - _HEAD_BYTES

    def _head(self) -> bytes:
        return Extent(self._file, self._start, _HEAD_BYTES).read()

    def _chunks_to(self, offset: int) -> Iterator[bytes]:
        return read_ahead(Extent(self._file, self._position, offset - self._position).chunks())


class ArchiveReading:
    """Hashes each member of an archive, as the disk has it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._opened = SharedFile(os.fdopen(os.dup(file.fileno()), "rb"))
        self._hashes: dict[int, MemberHash] = {}

    def expect(self, start: int) -> MemberHash:
        """Note that a member's content is about to be written at this offset."""
        return self._hashes.setdefault(start, MemberHash(self._opened, start))

    @contextlib.contextmanager
    def following(self, flushed: Flushed) -> Iterator[None]:
        """Read whatever has been flushed, for as long as the block runs."""
        ended = threading.Event()

        def follow() -> None:
            # `first_fault` takes up where this stops, and so meets the same error.
            with contextlib.suppress(OSError):
                while not ended.wait(_PAUSE_SECONDS):
                    self._read_to(flushed.size, ended)

        thread = threading.Thread(target=follow, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
        thread.join()

    def first_fault(self, expected: dict[str, str]) -> str | None:
        """Return how the finished file differs from the expected members, if it does. Each has its digest."""
        self._file.seek(0)
        members = []
        # What follows a damaged header is then found to be missing.
        with contextlib.suppress(tarfile.TarError), tarfile.open(fileobj=self._file, mode="r:") as archive:
            for member in archive:
                members.append(member)
        members.sort(key=lambda member: member.size, reverse=True)
        found = dict(zip((member.name for member in members), each(self._digest, members), strict=True))
        differing = [name for name in expected | found if expected.get(name) != found.get(name)]
        if differing:
            return f"{min(differing)} differs"
        return None

    def _read_to(self, offset: int, stopped: threading.Event) -> None:
        members = list(self._hashes.values())  # A copy, as the writer adds to them.
        each(lambda member: member.read_to(offset, stopped), [one for one in members if one.is_behind(offset)])

    def _digest(self, member: tarfile.TarInfo) -> str:
        begun = self._hashes.get(member.offset_data)
        if begun is None or not begun.holds(member.size):
            begun = MemberHash(self._opened, member.offset_data)
        return begun.digest(member.size)
