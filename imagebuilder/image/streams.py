"""Streams of chunks: decompressing them, hashing them, and reading them like a file."""

from __future__ import annotations

import contextlib
import hashlib
import io
import queue
import sys
import threading
from collections.abc import Generator, Iterable, Iterator
from typing import Any

from imagebuilder.common.errors import Unavailable
from imagebuilder.common.progress import Task

CHUNK_BYTES = 2**20
MAX_EXPANDED_BYTES = 256 * 2**30
MAX_EXPANSION = 1100
"""Just above what gzip can reach. It applies past the first GiB."""
_CHUNKS_AHEAD = 4
_UNSUPPORTED = {b"BZh91AY": "bzip2", b"\xfd7zXZ\0": "xz"}


class Damaged(Unavailable):
    """A layer or an archive that cannot be read to its end."""


class Hashed:
    """Passes chunks on; `digest` is of those that have passed."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._hasher = iter(chunks), hashlib.sha256()

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        chunk = next(self._chunks)
        self._hasher.update(chunk)
        return chunk

    @property
    def digest(self) -> str:
        return f"sha256:{self._hasher.hexdigest()}"


class ChunkReader(io.RawIOBase):
    """A read-only file over chunks. `read(n)` is short only at the end."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._chunk, self._offset = b"", 0
        self.pulled = 0

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return b"".join(self.rest())
        end = self._offset + size
        if end <= len(self._chunk):
            data, self._offset = self._chunk[self._offset : end], end
            return data
        return b"".join(self.pieces(size))

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def peek(self, size: int) -> bytes:
        while len(self._chunk) - self._offset < size and (more := self._pull()):
            self._chunk, self._offset = self._chunk[self._offset :] + more, 0
        return self._chunk[self._offset : self._offset + size]

    def pieces(self, size: int) -> Iterator[bytes]:
        """The next `size` bytes. Whole chunks are handed on without a copy."""
        while size:
            if self._offset == len(self._chunk):
                self._chunk, self._offset = self._pull(), 0
                if not self._chunk:
                    return
            piece = self._chunk[self._offset : self._offset + size]
            self._offset += len(piece)
            size -= len(piece)
            yield piece

    def rest(self) -> Iterator[bytes]:
        return self.pieces(sys.maxsize)

    def tell(self) -> int:
        return self.pulled - len(self._chunk) + self._offset

    def _pull(self) -> bytes:
        chunk = next(self._chunks, b"")
        self.pulled += len(chunk)
        return chunk


def drain(chunks: Iterable[bytes]) -> None:
    for _ in chunks:
        pass


def counted(chunks: Iterable[bytes], task: Task) -> Iterator[bytes]:
    for chunk in chunks:
        task.advance(len(chunk))
        yield chunk


def compression_of(head: bytes) -> str | None:
    if head.startswith(b"\x1f\x8b\x08"):
        return "gzip"
    skippable_frame = head[1:4] == b"\x2a\x4d\x18" and head[0] >> 4 == 5
    if head.startswith(b"\x28\xb5\x2f\xfd") or skippable_frame:
        return "zstd"
    return next((name for magic, name in _UNSUPPORTED.items() if head.startswith(magic)), None)


def decompressed(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Like the engines, this goes by the first bytes and not by the media type."""
    source = ChunkReader(chunks)
    compression = compression_of(source.peek(8))
    file: Any
    errors: Any
    if compression is None:
        yield from source.rest()
        return
    if compression == "gzip":
        from isal import igzip, isal_zlib

        file, errors = igzip.IGzipFile(fileobj=source), (igzip.BadGzipFile, isal_zlib.error)  # type: ignore[no-untyped-call]
    elif compression == "zstd":
        from imagebuilder.common.zstd import zstd

        file, errors = zstd.ZstdFile(source), zstd.ZstdError
    else:
        raise Damaged(f"it is compressed with {compression}; plain, gzip and zstd are supported")
    size = 0
    try:
        while chunk := file.read(CHUNK_BYTES):
            size += len(chunk)
            if size > min(MAX_EXPANDED_BYTES, 2**30 + MAX_EXPANSION * source.pulled):
                raise Damaged(f"it expands past the limit ({MAX_EXPANSION} times, {MAX_EXPANDED_BYTES // 2**30} GiB)")
            yield chunk
    except EOFError:
        raise Damaged(f"its {compression} stream is truncated") from None
    except errors as error:
        raise Damaged(f"its {compression} stream is damaged: {error}") from None


def read_ahead(chunks: Iterable[bytes]) -> Generator[bytes, None, None]:
    """Makes the chunks in a thread of their own: reading, inflating and hashing release the interpreter's lock."""
    ready: queue.Queue[bytes | BaseException | None] = queue.Queue(_CHUNKS_AHEAD)
    unwanted = threading.Event()

    def produce() -> None:
        try:
            for chunk in chunks:
                ready.put(chunk)
                if unwanted.is_set():
                    return
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    thread = threading.Thread(target=produce, daemon=True)
    thread.start()
    try:
        while (item := ready.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item
    finally:
        unwanted.set()
        with contextlib.suppress(queue.Empty):
            while True:
                ready.get_nowait()
