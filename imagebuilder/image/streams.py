"""Streams of chunks: decompressing them, hashing them, and reading them like a file."""

from __future__ import annotations

import contextlib
import hashlib
import io
import queue
import sys
import threading
from collections.abc import Generator, Iterable, Iterator
from typing import Any, BinaryIO, TypeVar

from imagebuilder.common.errors import Unavailable
from imagebuilder.common.progress import Task

T = TypeVar("T")
CHUNK_BYTES = 2**20
MAX_EXPANDED_BYTES = 256 * 2**30
MAX_EXPANSION = 1100
"""The limit on a stream's ratio of compression, just above what gzip can reach. It applies past the first GiB."""
_CHUNKS_AHEAD = 4
_UNSUPPORTED = {b"BZh91AY": "bzip2", b"\xfd7zXZ\0": "xz"}


class Damaged(Unavailable):
    """A layer or an archive that cannot be read to its end."""


class Hashed:
    """An iterator that passes chunks on and hashes them."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._hasher = hashlib.sha256()

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        chunk = next(self._chunks)
        self._hasher.update(chunk)
        return chunk

    @property
    def digest(self) -> str:
        """The digest of the chunks that have passed so far."""
        return f"sha256:{self._hasher.hexdigest()}"


class ChunkReader(io.RawIOBase):
    """A read-only file over chunks. `read(n)` is short only at the end."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._chunk = b""
        self._offset = 0
        self.pulled = 0
        """How many bytes were taken from the source, consumed or not."""

    def readable(self) -> bool:
        """Return True, as `io` asks of a file that can be read."""
        return True

    def read(self, size: int | None = -1) -> bytes:
        """Return the next `size` bytes, or all that are left."""
        if size is None or size < 0:
            return b"".join(self.rest())
        end = self._offset + size
        if end <= len(self._chunk):
            data = self._chunk[self._offset : end]
            self._offset = end
            return data
        return b"".join(self.pieces(size))

    def readinto(self, buffer: Any) -> int:
        """Fill a buffer with the next bytes, and return their number."""
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def peek(self, size: int) -> bytes:
        """Return the next `size` bytes without consuming them."""
        while len(self._chunk) - self._offset < size:
            more = self._pull()
            if not more:
                break
            self._chunk = self._chunk[self._offset :] + more
            self._offset = 0
        return self._chunk[self._offset : self._offset + size]

    def pieces(self, size: int) -> Iterator[bytes]:
        """Yield the next `size` bytes. Whole chunks are handed on without a copy."""
        while size:
            if self._offset == len(self._chunk):
                self._chunk = self._pull()
                self._offset = 0
                if not self._chunk:
                    return
            piece = self._chunk[self._offset : self._offset + size]
            self._offset += len(piece)
            size -= len(piece)
            yield piece

    def rest(self) -> Iterator[bytes]:
        """Yield all the bytes that are left."""
        return self.pieces(sys.maxsize)

    def tell(self) -> int:
        """Return the number of bytes consumed."""
        return self.pulled - len(self._chunk) + self._offset

    def _pull(self) -> bytes:
        """Take the next chunk from the source. It is empty at the end."""
        chunk = next(self._chunks, b"")
        self.pulled += len(chunk)
        return chunk


def chunks_of(file: BinaryIO) -> Iterator[bytes]:
    """Yield the rest of an open file."""
    return iter(lambda: file.read(CHUNK_BYTES), b"")


def in_chunks(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Join small pieces, since each write to a pipe has its cost. A large piece is not copied."""
    held: list[bytes] = []
    size = 0
    for piece in pieces:
        if size + len(piece) > CHUNK_BYTES:
            yield b"".join(held)
            held, size = [], 0
        held.append(piece)
        size += len(piece)
    yield b"".join(held)


def drain(chunks: Iterable[bytes]) -> None:
    """Read chunks to their end, for the sake of whatever hashes or checks them."""
    for _ in chunks:
        pass


def counted(chunks: Iterable[bytes], task: Task) -> Iterator[bytes]:
    """Pass chunks on, and advance a progress bar by their size."""
    for chunk in chunks:
        task.advance(len(chunk))
        yield chunk


def compression_of(head: bytes) -> str | None:
    """Return the name of the compression that a stream's first 8 bytes show, if any."""
    if head.startswith(b"\x1f\x8b\x08"):
        return "gzip"
    # A zstd stream may start with a skippable frame, whose magic number is 0x184D2A50 to 0x184D2A5F.
    skippable_frame = head[1:4] == b"\x2a\x4d\x18" and head[0] >> 4 == 5
    if head.startswith(b"\x28\xb5\x2f\xfd") or skippable_frame:
        return "zstd"
    for magic, name in _UNSUPPORTED.items():
        if head.startswith(magic):
            return name
    return None


def decompressed(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the plain bytes of a stream that may be compressed.

    Like the engines, this goes by the first bytes and not by the media type.
    """
    source = ChunkReader(chunks)
    compression = compression_of(source.peek(8))
    if compression is None:
        yield from source.rest()
        return
    file, errors = _open_compressed(source, compression)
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


def _open_compressed(source: ChunkReader, compression: str) -> tuple[Any, tuple[Any, ...]]:
    """Return a file of the plain bytes, and the errors that it raises on damaged data."""
    if compression == "gzip":
        from isal import igzip, isal_zlib

        file = igzip.IGzipFile(fileobj=source)  # type: ignore[no-untyped-call]
        return file, (igzip.BadGzipFile, isal_zlib.error)
    if compression == "zstd":
        from imagebuilder.common.zstd import zstd

        return zstd.ZstdFile(source), (zstd.ZstdError,)
    raise Damaged(f"it is compressed with {compression}; plain, gzip and zstd are supported")


def diff_id_of(blob: Iterable[bytes]) -> str:
    """Return a layer's diff ID, which is the digest of its uncompressed tar."""
    plain = Hashed(decompressed(blob))
    drain(plain)
    return plain.digest


def read_ahead(chunks: Iterable[T], ahead: int = _CHUNKS_AHEAD) -> Generator[T, None, None]:
    """Yield the same chunks, but make them in a thread of their own.

    That is quicker because reading, inflating and hashing release the interpreter's lock.
    """
    ready: queue.Queue[T | BaseException | None] = queue.Queue(ahead)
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
        # The thread may be waiting for space in the queue, and sees the event only after that.
        with contextlib.suppress(queue.Empty):
            while True:
                ready.get_nowait()
