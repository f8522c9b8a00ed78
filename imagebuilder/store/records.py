"""Records: small JSON values that the store keeps from one command to the next.

A record's file is records/<kind>/<sha256 of the key>. Its first line is a checksum of the key and
the value, and the rest is the value.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from imagebuilder.common.digests import digest_of, hex_of
from imagebuilder.store.store import Store

T = TypeVar("T")


@dataclass(frozen=True)
class Record(Generic[T]):
    """One kind of record. Declare it once, in the module that owns it, and say what its keys are."""

    kind: str
    """The folder's name. Users' stores hold it, so it is never changed."""
    value_type: type[T]

    def path(self, store: Store, key: str) -> Path:
        """Return the file in which the value for this key is, or would be."""
        return store.root / "records" / self.kind / hex_of(digest_of(_as_bytes(key)))

    def recall(self, store: Store, key: str) -> T | None:
        """Return the value for this key. One that is damaged, or of another shape, counts as absent."""
        path = self.path(store, key)
        if not store.lease(path):
            return None
        try:
            checksum, _, body = path.read_bytes().partition(b"\n")
            if checksum != _checksum(key, body):
                return None
            return msgspec.json.decode(body, type=self.value_type)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def remember(self, store: Store, key: str, value: T | None) -> None:
        """Store the value for this key, in place of any earlier one. None is recalled as absent."""
        body = msgspec.json.encode(value)
        path = self.path(store, key)
        store.lease(path)
        # No fsync: a record that a power cut tore fails its checksum, as a blob would its hash.
        with store.scratch() as folder:
            (folder / "record").write_bytes(_checksum(key, body) + b"\n" + body)
            path.parent.mkdir(parents=True, exist_ok=True)
            (folder / "record").replace(path)


COMMIT_PACKS = Record("commits", str)
"""For each git commit, the blob that holds its pack."""


def _checksum(key: str, body: bytes) -> bytes:
    return digest_of(_as_bytes(key) + body).encode()


def _as_bytes(key: str) -> bytes:
    # A key may hold a file's name, which need not be UTF-8.
    return key.encode(errors="surrogateescape")
