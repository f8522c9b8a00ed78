"""The locks in use. `prune` keeps what they name."""

from __future__ import annotations

from imagebuilder.model.digests import hex_of
from imagebuilder.model.files import write_atomically
from imagebuilder.model.lock import Lock, lock_text
from imagebuilder.store.store import Store


def register_root(store: Store, lock: Lock) -> None:
    """The file's time says when the lock was last used."""
    path = store.root / "roots" / hex_of(lock.digest)
    if not store.lease(path):
        write_atomically(path, lock_text(lock))
