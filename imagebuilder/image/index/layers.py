"""An image's layers: from the index if they are there, else from the store, else from the image's source."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence

from imagebuilder.common.errors import Unavailable
from imagebuilder.image.extent import Extent
from imagebuilder.image.index.indexer import index_layer
from imagebuilder.image.index.layer_index import LayerIndex, is_indexed, load_index
from imagebuilder.image.index.spool import Spool, spool_in
from imagebuilder.image.sources.source import DIFF_ID_OF_BLOB, ImageSource
from imagebuilder.image.streams import (
    ChunkReader,
    Damaged,
    Hashed,
    chunks_of,
    compression_of,
    counted,
    decompressed,
    diff_id_of,
    drain,
    read_ahead,
)
from imagebuilder.store.store import Corrupt
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.parallel import each

_MAX_WORKERS = 3
_MAX_DOWNLOADS = 8


class Layers:
    """Gives an image's layers as indexes or as tars, and compares what it reads with the config's diff IDs."""

    def __init__(self, workspace: Workspace, name: str, source: ImageSource, diff_ids: Sequence[str]) -> None:
        self._workspace = workspace
        self._store = workspace.store
        self._name = name
        self._source = source
        self._diff_ids = diff_ids
        self._loaded: dict[str, LayerIndex] = {}
        self._spool: Spool | None = None
        if workspace.spool_folder:
            self._spool = spool_in(workspace.spool_folder, sum(layer.size for layer in source.descriptors))

    def indexes(self, count: int) -> list[LayerIndex]:
        """Return the indexes of the first `count` layers, making those that are missing."""
        wanted = self._diff_ids[:count]
        self.confirm(count, every=not self._source.trusts_index)
        missing = [diff_id for diff_id in dict.fromkeys(wanted) if not self._is_at_hand(diff_id)]
        self._make_indexes(missing)
        for diff_id in wanted:
            index = self._loaded.get(diff_id) or load_index(self._store, diff_id)
            if index is None:
                raise Unavailable(f"the index of layer {diff_id} was damaged as it was written", hint="check the disk")
            self._loaded[diff_id] = index
        return [self._loaded[diff_id] for diff_id in wanted]

    def confirm(self, count: int, every: bool) -> None:
        """Read each blob that is known to be another layer than the config says, or `every` one not yet read."""
        doubtful = [position for position in range(count) if self._is_doubtful(position, every)]
        each(self._read, doubtful, _workers())

    def plain(self, position: int) -> Iterator[bytes]:
        """Yield a layer's uncompressed tar. The end comes only if it had the right diff ID."""
        diff_id = self._diff_ids[position]
        with contextlib.suppress(Corrupt):
            if self._store.has(diff_id):
                with self._store.path(diff_id).open("rb") as file:
                    yield from chunks_of(file)
                return
        with self._reading(position) as blob:
            chunks = Hashed(decompressed(blob))
            yield from chunks
            _require_diff_id(diff_id, chunks.digest)

    def unchecked(self, position: int) -> Iterator[bytes]:
        """Yield a layer's uncompressed tar without hashing it."""
        if extent := self.extent(position):
            yield from extent.chunks()
        else:
            with self._reading(position) as blob:
                yield from decompressed(blob)

    def extent(self, position: int) -> Extent | None:
        """Return a layer's uncompressed tar, unchecked, if it lies in a file on this machine."""
        diff_id = self._diff_ids[position]
        if self._spool and diff_id in self._spool:
            return self._spool.take(diff_id)
        if self._store.has(diff_id):
            return Extent.of(self._store.blob_path(diff_id).open("rb"))
        extent = self._source.blob_extent(position)
        if extent and not compression_of(extent.part(0, 8).read()):
            return extent
        return None

    def fetch(self, positions: Iterable[int]) -> None:
        """Download and inflate layers side by side, for `unchecked`. One alone is quicker as a stream."""
        spool = self._spool
        if spool is None or not self._source.registry_reference or self._source.engine_id:
            return
        missing = {self._diff_ids[position]: position for position in positions}
        wanted = [diff_id for diff_id in missing if diff_id not in spool and not self._store.has(diff_id)]
        if len(wanted) > 1:
            each(
                lambda diff_id: drain(spool.keeping(diff_id, self.unchecked(missing[diff_id]))), wanted, _MAX_DOWNLOADS
            )

    def _spooled(self, diff_id: str, blob: Iterable[bytes]) -> Iterable[bytes]:
        """Pass a blob on. If it is compressed and will be needed again, inflate and keep it on the way."""
        source = ChunkReader(blob)
        if self._spool is None or not compression_of(source.peek(8)):
            return source.rest()
        plain = ChunkReader(self._spool.keeping(diff_id, read_ahead(decompressed(source.rest()))))
        if compression_of(plain.peek(8)):
            raise Damaged("it is compressed twice")
        return plain.rest()

    def _make_indexes(self, diff_ids: list[str]) -> None:
        """Index layers from the store where it has them, and the rest from the source."""
        from_store = each(self._index_from_store, diff_ids, _workers())
        missing = [diff_id for diff_id, done in zip(diff_ids, from_store, strict=True) if not done]
        if missing and not self._source.index_at_once(missing):
            each(self._read, map(self._diff_ids.index, missing), _workers())

    def _is_doubtful(self, position: int, every: bool) -> bool:
        key = self._source.blob_key(position)
        expected = self._diff_ids[position]
        # An uncompressed blob's digest is its diff ID.
        if key is None or key == expected:
            return False
        known = DIFF_ID_OF_BLOB.recall(self._store, key)
        if known is None:
            return every
        return known != expected

    def _is_at_hand(self, diff_id: str) -> bool:
        return diff_id in self._loaded or is_indexed(self._store, diff_id)

    def _index_from_store(self, diff_id: str) -> bool:
        what = f"layer {self._diff_ids.index(diff_id) + 1} of {self._name}"
        return index_from_store(self._workspace, diff_id, what)

    def _read(self, position: int) -> None:
        """Read a layer from the source, to index it or else only to check its diff ID."""
        diff_id = self._diff_ids[position]
        key = self._source.blob_key(position)
        with self._store.exclusive(f"index {diff_id}"):
            indexed = is_indexed(self._store, diff_id)
            if indexed and key and DIFF_ID_OF_BLOB.recall(self._store, key) == diff_id:
                return
            with self._reading(position) as blob:
                chunks = self._spooled(diff_id, blob)
                found = diff_id_of(chunks) if indexed else index_layer(self._store, chunks)
                if key:
                    DIFF_ID_OF_BLOB.remember(self._store, key, found)
                _require_diff_id(diff_id, found)

    @contextlib.contextmanager
    def _reading(self, position: int) -> Iterator[Iterator[bytes]]:
        """Give a layer's stored bytes, with a progress bar, and name the layer in any error."""
        what = f"layer {position + 1} of {self._name}"
        try:
            with self._workspace.progress.task(f"reading {what}", self._source.blob_size(position)) as task:
                yield counted(self._source.blob(position), task)
        except Damaged as error:
            raise Damaged(f"cannot read {what}: {error.message}", hint="get a fresh copy of the image") from None


def index_from_store(workspace: Workspace, diff_id: str, what: str) -> bool:
    """Index a layer whose tar is in the store. Return whether it is indexed now.

    The indexer hashes what it reads, so the store's own check is left out.
    """
    store = workspace.store
    if not store.has(diff_id):
        return False
    path = store.blob_path(diff_id)
    with store.exclusive(f"index {diff_id}"), contextlib.suppress(Damaged):
        if is_indexed(store, diff_id):
            return True
        with workspace.progress.task(f"indexing {what}", path.stat().st_size) as task, path.open("rb") as file:
            return index_layer(store, counted(chunks_of(file), task)) == diff_id
    return False


def _workers() -> int:
    return min(_MAX_WORKERS, os.cpu_count() or 1)


def _require_diff_id(expected: str, found: str) -> None:
    if found != expected:
        raise Damaged(f"it is truncated or altered: the config gives the diff ID {expected}, and it hashes to {found}")
