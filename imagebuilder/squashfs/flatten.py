"""An image's layers as one tar, which holds just the files that its index lists.

Names and modes come from the index, so the layers' whiteouts need not be worked out a second time.
"""

from __future__ import annotations

import hashlib
import itertools
import posixpath
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, cast

from imagebuilder.common.errors import Unavailable
from imagebuilder.common.progress import Task
from imagebuilder.image import tar, tar_headers
from imagebuilder.image.enroot.tree import Tree
from imagebuilder.image.extent import Extent
from imagebuilder.image.image import Image
from imagebuilder.image.index.entry import Entry, Kind
from imagebuilder.image.streams import CHUNK_BYTES, ChunkReader, drain, in_chunks, read_ahead
from imagebuilder.squashfs.skimming import skimmed

_IN_MEMORY_BYTES = 128 * 2**20
_LATEST_TIME = 2**32 - 1
Piece = bytes | Extent


def flat_tar(image: Image, tree: Tree, scratch: Path, *, quick: bool) -> Iterator[Piece]:
    """Yield the tree as a tar. The caller must compare what it makes of that with the tree.

    `quick` hashes nothing, and takes a layer's first file of the right name and size. That goes
    wrong where a layer is damaged, or has one path twice. Otherwise layers and files are hashed,
    and a large file passes through the folder `scratch`.
    """
    for kind, run in itertools.groupby(_Flattener(image, tree, scratch, quick).pieces(), type):
        if kind is Extent:
            yield from run
        else:
            yield from in_chunks(cast(Iterator[bytes], run))


def write_pieces(pieces: Iterable[Piece], output: IO[bytes], task: Task) -> None:
    """Write what `flat_tar` yields, and count it on a progress bar."""
    for piece in pieces:
        if isinstance(piece, Extent):
            piece.send(output)
        else:
            output.write(piece)
        task.advance(len(piece))


class _Flattener:
    """Copies a tree's files out of an image's layers."""

    def __init__(self, image: Image, tree: Tree, scratch: Path, quick: bool) -> None:
        self._image = image
        self._tree = tree
        self._scratch = scratch
        self._quick = quick

    def pieces(self) -> Iterator[Piece]:
        for path, entry in self._tree.entries.items():
            if entry.kind is not Kind.FILE:
                yield tar_headers.header(path, entry)
        for path, content in self._tree.added.items():
            yield from _file(path, self._tree.entries[path], 0, [content])
        wanted = self._files_by_layer()
        if self._quick:
            self._image.fetch_layers(wanted)
        for position, pending in wanted.items():
            if self._quick:
                yield from self._copy_by_name(position, pending)
            # What is left are the rare files whose name in the layer is not their name in the image.
            if pending:
                yield from self._copy_by_hash(position, pending)
            if pending:
                raise Unavailable(f"no layer of {self._image.name} holds the indexed bytes of {min(pending)}")
        yield tar_headers.END

    def _files_by_layer(self) -> dict[int, dict[str, Entry]]:
        """Return the files that each layer has the last word on."""
        files = {path: entry for path, entry in self._tree.entries.items() if entry.kind is Kind.FILE}
        for path in self._tree.added:
            del files[path]
        wanted = {}
        for position, layer in reversed(list(enumerate(self._image.view().layers))):
            if own := {path: files.pop(path) for path in layer.paths if path in files}:
                wanted[position] = own
        return wanted

    def _members(self, position: int) -> Iterator[tar.Member]:
        source = ChunkReader(read_ahead(self._image.layer_chunks(position, checked=not self._quick)))
        yield from tar.members(source)
        drain(source.rest())  # A layer is compared with its digest at its end.

    def _members_with_extents(self, position: int) -> Iterator[tuple[tar.Member, Extent | None]]:
        if layer := self._image.layer_extent(position):
            return skimmed(layer)
        return ((member, None) for member in self._members(position))

    def _copy_by_name(self, position: int, pending: dict[str, Entry]) -> Iterator[Piece]:
        written: dict[str, Entry] = {}
        for member, extent in self._members_with_extents(position):
            path = _path(member.name)
            entry = pending.get(path)
            if entry is None:
                continue
            if member.type == tar.FILE and member.size == entry.size:
                written[path] = pending.pop(path)
                yield from _file(path, entry, _time_of(member), [extent] if extent else member.content)
            elif member.type == tar.HARD_LINK and written.get(_path(member.link)) == entry:
                del pending[path]
                yield tar_headers.hard_link_header(path, _path(member.link), entry.mode, _time_of(member))

    def _copy_by_hash(self, position: int, pending: dict[str, Entry]) -> Iterator[Piece]:
        by_size = _by_size_and_hash(pending)
        for member in self._members(position):
            if member.type != tar.FILE or not by_size.get(member.size):
                continue
            # The layer can be read only once, and the hash must be known before anything is written.
            with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(self._scratch)) as held:
                hasher = hashlib.sha256()
                for chunk in member.content:
                    hasher.update(chunk)
                    held.write(chunk)
                for path in by_size[member.size].pop(hasher.digest(), []):
                    held.seek(0)
                    content = iter(lambda: held.read(CHUNK_BYTES), b"")
                    yield from _file(path, pending.pop(path), _time_of(member), content)


def _by_size_and_hash(files: Mapping[str, Entry]) -> dict[int, dict[bytes, list[str]]]:
    """Group paths by size first, so that only a file that may be wanted is hashed."""
    by_size: dict[int, dict[bytes, list[str]]] = {}
    for path, entry in files.items():
        by_hash = by_size.setdefault(entry.size, {})
        by_hash.setdefault(entry.sha256, []).append(path)
    return by_size


def _file(path: str, entry: Entry, mtime: int, content: Iterable[Piece]) -> Iterator[Piece]:
    yield tar_headers.header(path, entry, mtime)
    yield from content
    yield tar_headers.padding(entry.size)


def _time_of(member: tar.Member) -> int:
    """The time is kept, because Python takes a .pyc for stale if its source's time differs."""
    return min(member.mtime(), _LATEST_TIME)


def _path(name: str) -> str:
    """Return the absolute path for a name in a tar."""
    return posixpath.normpath(f"/{name.lstrip('/')}")
