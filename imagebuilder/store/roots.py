"""The locks whose inputs `prune` keeps.

roots/<hex>   each lock that a command has used; the file's time says when it last did
places/<hex>  each file that such a lock was read from

A lock stays a root for as long as a file at or beside one of those places holds it, and for a while afterwards.
"""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from imagebuilder.common.digests import digest_of, hex_of
from imagebuilder.common.errors import BadInput
from imagebuilder.common.files import decode, read_bytes, write_atomically
from imagebuilder.model.lock import Lock
from imagebuilder.model.lock_file import MAX_LOCK_BYTES, lock_text, read_lock
from imagebuilder.store.store import Store


def register_root(store: Store, lock: Lock, place: Path | None = None) -> None:
    """Note that a command uses this lock.

    `place` is a file that holds the lock, or the one where its project keeps the target's.
    """
    root = _root_path(store, lock)
    if not store.lease(root):
        write_atomically(root, lock_text(lock))
    if place:
        name = os.fsencode(place.absolute())
        note = store.root / "places" / hex_of(digest_of(name))
        if not store.lease(note):
            write_atomically(note, name)


@dataclass
class Roots:
    """The locks that are in use, and the store's notes of those that are not."""

    locks: dict[Path, Lock] = field(default_factory=dict)
    """By the path that each has, or would have, in roots/."""
    in_files: set[Path] = field(default_factory=set)
    """Those of `locks` that a file still holds."""
    mentioned: set[str] = field(default_factory=set)
    """Every hash and commit in the locks that cannot be parsed, such as one in the middle of a merge."""
    expired: list[Path] = field(default_factory=list)
    unreadable: list[Path] = field(default_factory=list)
    """While there are any, nothing expires: one of them may hold any root."""

    def read(self, store: Store, path: Path) -> Path | None:
        """Add the lock in a file, and return its path in roots/. Return None if it does not parse."""
        try:
            lock = read_lock(path)
        except BadInput:
            self._note_mentions(path)
            return None
        root = _root_path(store, lock)
        self.locks[root] = lock
        return root

    def _note_mentions(self, path: Path) -> None:
        try:
            text = decode(read_bytes(path, MAX_LOCK_BYTES), "replace").lower()
        except BadInput:
            self.unreadable.append(path)
            return
        self.mentioned.update(re.findall(r"sha256:[0-9a-f]{64}|\b[0-9a-f]{40}\b", text))


def find_roots(store: Store, cutoff: float, leased: Collection[Path], folder: Path | None) -> Roots:
    """Return the locks that are in use.

    One that no file holds expires if it was last used before `cutoff`. `folder` is one more place to look.
    """

    def is_old(path: Path) -> bool:
        return path not in leased and path.stat().st_mtime < cutoff

    roots = Roots()
    _read_lock_files(store, roots, folder, is_old)
    for path in _entries(store.root / "roots"):
        if path in roots.locks:
            continue
        if is_old(path) and not roots.unreadable and not _is_mentioned(path, roots):
            roots.expired.append(path)
        else:
            roots.read(store, path)
    if roots.unreadable:
        roots.expired = []
    return roots


def _read_lock_files(store: Store, roots: Roots, folder: Path | None, is_old: Callable[[Path], bool]) -> None:
    """Add the locks in `folder`, and those at or beside each place that a lock was read from."""
    places = set()
    files = set()
    if folder:
        files |= _locks_in(folder)
    for note in _entries(store.root / "places"):
        place = Path(os.fsdecode(note.read_bytes()))
        beside = _locks_in(place.parent)
        places.add(place)
        if beside or _may_exist(place) or not is_old(note):
            files |= {place, *beside}
        else:
            roots.expired.append(note)
    for path in filter(_may_exist, sorted(files)):
        if root := roots.read(store, path):
            roots.in_files.add(root)
    # Other programs write *.lock too, so only a file that once held a lock of ours counts.
    roots.unreadable = [path for path in roots.unreadable if path in places]


def _is_mentioned(root: Path, roots: Roots) -> bool:
    """Return whether a file that cannot be parsed may hold this lock.

    The lock is then kept too, as only the whole lock tells the keys of its artefacts.
    """
    try:
        return bool(roots.mentioned) and read_lock(root).target_checksum in roots.mentioned
    except BadInput:
        return False


def _root_path(store: Store, lock: Lock) -> Path:
    return store.root / "roots" / hex_of(lock.digest)


def _entries(folder: Path) -> Iterator[Path]:
    return (path for path in sorted(folder.glob("*")) if re.fullmatch(r"[0-9a-f]{64}", path.name))


def _locks_in(folder: Path) -> set[Path]:
    try:
        return {path for path in folder.iterdir() if path.suffix == ".lock"}
    except OSError:
        return set()


def _may_exist(path: Path) -> bool:
    """Return whether a regular file is there, or may be.

    A pipe, as in `--lock <(git show …)`, is gone for good; a file that we may not look at is not.
    """
    try:
        return stat.S_ISREG(path.stat().st_mode)
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
