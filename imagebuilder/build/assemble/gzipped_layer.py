"""Writes a layer that is bound for a registry: its gzip blob, its tar and its index, in one pass.

A gzip file may be a row of members, and a wheel's deflated file is such a member but for a header and a trailer. So
those files are not compressed again. The tar is what the blob unpacks to, so the blob needs no further check.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterable, Iterator
from typing import cast

from imagebuilder.image.destinations.gzipping import GZIPPED, gzipped, written_to
from imagebuilder.image.index.indexer import index_tar
from imagebuilder.image.streams import Damaged, decompressed, in_chunks, read_ahead
from imagebuilder.store.store import Store
from imagebuilder.store.wheels import Deflated

_MEMBER_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
_MEMBER_TRAILER = struct.Struct("<II")


def write_gzipped_layer(store: Store, pieces: Iterable[bytes | Deflated]) -> str:
    """Store the layer whose tar these pieces are, and return its diff ID.

    Raises Damaged if a wheel's file does not unpack to just what the wheel states.
    """
    members = _Members(pieces)
    with store.writer() as blob, store.writer() as tar:
        plain = members.of_stated_size(decompressed(written_to(blob, in_chunks(members))))
        # One thread inflates, one hashes and writes, and this one indexes. Only the second may close the first.
        index_tar(store, written_to(tar, read_ahead(plain)), lambda: tar.digest)
    GZIPPED.remember(store, tar.digest, blob.digest)
    return tar.digest


class _Members:
    """The gzip members of a tar's pieces."""

    def __init__(self, pieces: Iterable[bytes | Deflated]) -> None:
        self._pieces = pieces
        self._stated = 0
        """What the members so far should unpack to."""

    def __iter__(self) -> Iterator[bytes]:
        for kind, run in itertools.groupby(self._counted(), type):
            if kind is Deflated:
                for file in cast(Iterator[Deflated], run):
                    yield _MEMBER_HEADER
                    yield from file.chunks
                    yield _MEMBER_TRAILER.pack(file.crc, file.size % 2**32)
            else:
                yield from gzipped(cast(Iterator[bytes], run))

    def of_stated_size(self, plain: Iterable[bytes]) -> Iterator[bytes]:
        """Pass on what the members unpack to. A zip reader stops at a file's stated size, and gzip does not."""
        size = 0
        for chunk in plain:
            size += len(chunk)
            if size > self._stated:
                break
            yield chunk
        if size != self._stated:
            raise Damaged("a wheel's file has another size than the wheel states")

    def _counted(self) -> Iterator[bytes | Deflated]:
        for piece in self._pieces:
            self._stated += piece.size if isinstance(piece, Deflated) else len(piece)
            yield piece
