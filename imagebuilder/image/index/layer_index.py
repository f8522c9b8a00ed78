"""The index of one layer, on disk under its diff ID.

A file is: payloads (kept text, facts of binaries), frames of entries, a table of contents, and a trailer with the
table's place and a checksum of it all. Every part is deflated. Only the entries are held in memory.
"""

from __future__ import annotations

import contextlib
import os
import struct
import sys
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import msgspec
from isal import isal_zlib
from msgspec.structs import replace

from imagebuilder.common.digests import hex_of
from imagebuilder.image.binary.facts import EXTRACTOR_VERSION
from imagebuilder.image.index.entry import Entry, Trait
from imagebuilder.image.index.layer_tree import LayerTree
from imagebuilder.store.store import Store

INDEX_FORMAT = 1
INDEX_VERSION = f"{INDEX_FORMAT}.{EXTRACTOR_VERSION}"
_FRAME_ENTRIES = 4096
_TRAILER = struct.Struct("<QI")
Span = tuple[int, int]
"""The offset and size of a part of the file."""


class _Frame(msgspec.Struct, array_like=True):
    """Some thousand entries, in the order of their paths."""

    paths: bytes
    """Joined by NUL. Names need not be UTF-8, which msgpack's strings must."""
    entries: list[Entry]
    odd_links: dict[int, bytes]
    """The links that are not ASCII, by position. They are kept apart for the same reason."""


class _IndexContents(msgspec.Struct, array_like=True):
    """The table of contents."""

    diff_id: str
    frames: list[Span]
    payloads: dict[bytes, Span]
    removed: bytes
    opaque: bytes


@dataclass
class LayerIndex:
    """A loaded index: what a layer adds, removes and hides. Payloads stay on disk until they are asked for."""

    file: Path
    removed: list[str]
    opaque: list[str]
    payloads: dict[bytes, Span]
    paths: list[str] = field(default_factory=list)
    """Sorted."""
    entries: list[Entry] = field(default_factory=list)

    def below(self, folder: str) -> list[str]:
        """Return the layer's paths below a folder."""
        # "0" is the character after "/".
        return self.paths[bisect_left(self.paths, f"{folder}/") : bisect_left(self.paths, f"{folder}0")]

    def has(self, path: str) -> bool:
        """Return whether the layer has this path."""
        position = bisect_left(self.paths, path)
        return self.paths[position : position + 1] == [path]

    def payload(self, trait: Trait, sha256: bytes) -> bytes | None:
        """Return the kept text or encoded facts of the file with this hash, if this layer has them."""
        span = self.payloads.get(_key(trait, sha256))
        if span is None:
            return None
        with self.file.open("rb") as file:
            return _part(file, span)


class IndexWriter:
    """Writes an index: payloads as the layer is read, and the entries at the end."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._checksum = 0
        self._payloads: dict[bytes, Span] = {}

    def has(self, trait: Trait, sha256: bytes) -> bool:
        """Return whether this payload is written already, for another file with the same bytes."""
        return _key(trait, sha256) in self._payloads

    def add(self, trait: Trait, sha256: bytes, payload: bytes) -> None:
        """Write the kept text or encoded facts of the file with this hash."""
        self._payloads[_key(trait, sha256)] = self._write(payload)

    def finish(self, store: Store, diff_id: str, tree: LayerTree) -> None:
        """Write the entries, and move the index into the store.

        It needs no fsync: a torn one fails its checksum and is made again.
        """
        paths = sorted(tree.entries)
        frames = []
        for start in range(0, len(paths), _FRAME_ENTRIES):
            frame = _frame(tree, paths[start : start + _FRAME_ENTRIES])
            frames.append(self._write(msgspec.msgpack.encode(frame)))
        removed = _joined(sorted(tree.removed))
        opaque = _joined(sorted(tree.opaque))
        contents = _IndexContents(diff_id, frames, self._payloads, removed, opaque)
        offset, _ = self._write(msgspec.msgpack.encode(contents))
        self._file.write(_TRAILER.pack(offset, self._checksum))
        self._file.close()
        path = index_path(store, diff_id)
        store.lease(path)
        path.parent.mkdir(exist_ok=True)
        os.replace(self._file.name, path)

    def _write(self, data: bytes) -> Span:
        packed = isal_zlib.compress(data, 1)
        self._checksum = isal_zlib.crc32(packed, self._checksum)
        return self._file.tell(), self._file.write(packed)


def _frame(tree: LayerTree, paths: list[str]) -> _Frame:
    frame = _Frame(_joined(paths), [tree.entries[path] for path in paths], {})
    for position, entry in enumerate(frame.entries):
        if not entry.link.isascii():
            frame.odd_links[position] = _joined([entry.link])
            frame.entries[position] = replace(entry, link="")
    return frame


def index_path(store: Store, diff_id: str) -> Path:
    """Return where a layer's index is. The name has the version, so that an older index is not found."""
    return store.root / "index" / f"{hex_of(diff_id)}.{INDEX_VERSION}"


def is_indexed(store: Store, diff_id: str) -> bool:
    """Return whether an intact index of this layer is at hand."""
    with _opened(store, diff_id) as found:
        return found is not None


def is_indexed_here(store: Store, diff_id: str) -> bool:
    """Return whether the store has an intact index that was made from the layer itself, and is not on loan."""
    with _opened(store, diff_id, own_only=True) as found:
        return found is not None


def load_index(store: Store, diff_id: str) -> LayerIndex | None:
    """Return a layer's index. One that is damaged counts as absent."""
    with _opened(store, diff_id) as found:
        if found is None:
            return None
        file, contents = found
        index = LayerIndex(Path(file.name), _split(contents.removed), _split(contents.opaque), contents.payloads)
        for span in contents.frames:
            frame = msgspec.msgpack.decode(_part(file, span), type=_Frame)
            for position, link in frame.odd_links.items():
                frame.entries[position] = replace(frame.entries[position], link=_split(link)[0])
            # Interned, so that the planned files and each RECORD share these strings.
            index.paths += map(sys.intern, _split(frame.paths))
            index.entries += frame.entries
        return index


@contextlib.contextmanager
def _opened(store: Store, diff_id: str, own_only: bool = False) -> Iterator[tuple[BinaryIO, _IndexContents] | None]:
    """Give the open index and its table of contents, or None if it is absent or damaged."""
    for path in _index_files(store, diff_id, own_only):
        with path.open("rb") as file:
            contents = _checked_contents(file)
            if contents and contents.diff_id == diff_id:
                yield file, contents
                return
    yield None


def _index_files(store: Store, diff_id: str, own_only: bool) -> Iterator[Path]:
    """Yield the store's own index of a layer, and then those that this command has on loan."""
    own = index_path(store, diff_id)
    if store.lease(own):
        yield own
    if own_only:
        return
    for loan in store.loans.of_layers([diff_id]):
        if lent := loan.index_file(diff_id):
            yield lent


def _checked_contents(file: BinaryIO) -> _IndexContents | None:
    """Return the table of contents, if the whole file has the right checksum."""
    end = os.fstat(file.fileno()).st_size - _TRAILER.size
    checksum = 0
    for start in range(0, end, 2**20):
        checksum = isal_zlib.crc32(file.read(min(2**20, end - start)), checksum)
    try:
        offset, expected = _TRAILER.unpack(file.read())
        if checksum != expected or offset >= end:
            return None
        return msgspec.msgpack.decode(_part(file, (offset, end - offset)), type=_IndexContents)
    except (struct.error, isal_zlib.IsalError, msgspec.DecodeError):  # type: ignore[misc]
        return None


def _part(file: BinaryIO, span: Span) -> bytes:
    """Read and inflate one part."""
    offset, size = span
    return isal_zlib.decompress(os.pread(file.fileno(), size, offset))


def _key(trait: Trait, sha256: bytes) -> bytes:
    return bytes([trait]) + sha256


def _joined(paths: list[str]) -> bytes:
    return "\0".join(paths).encode(errors="surrogateescape")


def _split(joined: bytes) -> list[str]:
    if not joined:
        return []
    return joined.decode(errors="surrogateescape").split("\0")
