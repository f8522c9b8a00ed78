"""An image's layers: from the index if they are there, else from the store, else from the image's source."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence

from imagebuilder.common.errors import Unavailable
from imagebuilder.image.index.indexer import index_layer
from imagebuilder.image.index.layer_index import LayerIndex, is_indexed, load_index
from imagebuilder.image.sources.source import DIFF_ID_OF_BLOB, ImageSource
from imagebuilder.image.streams import CHUNK_BYTES, Damaged, Hashed, counted, decompressed, drain
from imagebuilder.store.store import Corrupt
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.parallel import each

_MAX_WORKERS = 3


class Layers:
    def __init__(self, workspace: Workspace, name: str, source: ImageSource, diff_ids: Sequence[str]) -> None:
        self._workspace, self._store = workspace, workspace.store
        self._name, self._source, self._diff_ids = name, source, diff_ids
        self._loaded: dict[str, LayerIndex] = {}

    def indexes(self, count: int) -> list[LayerIndex]:
        wanted = self._diff_ids[:count]
        self.confirm(count, every=not self._source.trusts_index)
        missing = [diff_id for diff_id in dict.fromkeys(wanted) if not self._is_at_hand(diff_id)]
        workers = min(_MAX_WORKERS, os.cpu_count() or 1)
        stored = each(self._index_from_store, missing, workers)
        missing = [diff_id for diff_id, done in zip(missing, stored, strict=True) if not done]
        if missing and not self._source.index_at_once(missing):
            each(self._read, map(wanted.index, missing), workers)
        for diff_id in wanted:
            index = self._loaded.get(diff_id) or load_index(self._store, diff_id)
            if index is None:
                raise Unavailable(f"the index of layer {diff_id} was damaged as it was written", hint="check the disk")
            self._loaded[diff_id] = index
        return [self._loaded[diff_id] for diff_id in wanted]

    def confirm(self, count: int, every: bool) -> None:
        """Read each blob that is known to be another layer than the config says, or `every` one not yet read."""

        def doubtful(position: int) -> bool:
            key, expected = self._source.blob_key(position), self._diff_ids[position]
            known = DIFF_ID_OF_BLOB.recall(self._store, key) if key else None
            return key not in (None, expected) and known != expected and (every or known is not None)

        each(self._read, filter(doubtful, range(count)), min(_MAX_WORKERS, os.cpu_count() or 1))

    def plain(self, position: int) -> Iterator[bytes]:
        """The uncompressed tar. Its end comes only if it had the right diff ID."""
        diff_id = self._diff_ids[position]
        with contextlib.suppress(Corrupt):
            if self._store.has(diff_id):
                with self._store.path(diff_id).open("rb") as file:
                    yield from iter(lambda: file.read(CHUNK_BYTES), b"")
                return
        with self._reading(position) as blob:
            chunks = Hashed(decompressed(blob))
            yield from chunks
            _require(diff_id, chunks.digest)

    def _is_at_hand(self, diff_id: str) -> bool:
        return diff_id in self._loaded or is_indexed(self._store, diff_id)

    def _index_from_store(self, diff_id: str) -> bool:
        return index_from_store(self._workspace, diff_id, f"layer {self._diff_ids.index(diff_id) + 1} of {self._name}")

    def _read(self, position: int) -> None:
        diff_id, key = self._diff_ids[position], self._source.blob_key(position)
        with self._store.exclusive(f"index {diff_id}"):
            indexed = is_indexed(self._store, diff_id)
            if indexed and key and DIFF_ID_OF_BLOB.recall(self._store, key) == diff_id:
                return
            with self._reading(position) as blob:
                found = _diff_id_of(blob) if indexed else index_layer(self._store, blob)
                if key:
                    DIFF_ID_OF_BLOB.remember(self._store, key, found)
                _require(diff_id, found)

    @contextlib.contextmanager
    def _reading(self, position: int) -> Iterator[Iterator[bytes]]:
        what = f"layer {position + 1} of {self._name}"
        try:
            with self._workspace.progress.task(f"reading {what}", self._source.blob_size(position)) as task:
                yield counted(self._source.blob(position), task)
        except Damaged as error:
            raise Damaged(f"cannot read {what}: {error.message}", hint="get a fresh copy of the image") from None


def index_from_store(workspace: Workspace, diff_id: str, what: str) -> bool:
    """Whether it is indexed now. The indexer hashes what it reads, so the store's own check is left out."""
    store = workspace.store
    if not store.has(diff_id):
        return False
    path = store.blob_path(diff_id)
    with store.exclusive(f"index {diff_id}"), contextlib.suppress(Damaged):
        if is_indexed(store, diff_id):
            return True
        with workspace.progress.task(f"indexing {what}", path.stat().st_size) as task, path.open("rb") as file:
            return index_layer(store, counted(iter(lambda: file.read(CHUNK_BYTES), b""), task)) == diff_id
    return False


def _diff_id_of(blob: Iterable[bytes]) -> str:
    chunks = Hashed(decompressed(blob))
    drain(chunks)
    return chunks.digest


def _require(expected: str, found: str) -> None:
    if found != expected:
        raise Damaged(f"it is truncated or altered: the config gives the diff ID {expected}, and it hashes to {found}")
