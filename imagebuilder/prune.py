"""Freeing disk. Whatever goes can be fetched or made again, or belongs to no lock that is still in use."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from imagebuilder.fetch.inputs import CommitInput, lock_inputs
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.model.artefact_keys import component_keys, system_key
from imagebuilder.store.artefacts import ARTEFACTS, stored_artefact
from imagebuilder.store.base_tags import untag_bases
from imagebuilder.store.records import COMMIT_PACKS
from imagebuilder.store.roots import Roots, find_roots
from imagebuilder.store.store import Store, file_lock
from imagebuilder.store.workspace import Workspace

DAY = 86400.0
REPLACED_LOCK_AGE = 30 * DAY
# Only what the store itself would have written: its folder is the user's choice, and may hold more.
_CACHED = {
    "blobs": ("*", r"[0-9a-f]{64}"),
    "index": ("*", r"[0-9a-f]{64}\..+"),
    "records": ("*/*", r"[0-9a-f]{64}"),
    "history": ("*", r"[0-9a-f]{32}"),
    "logs": ("*/*", r".+\.log"),
}
# A few bytes each, and nothing could make them again.
_TESTIMONY = ("built-here", "listings", "pushed", "tagged")


class Item(NamedTuple):
    kind: str
    path: Path
    bytes: int
    used: float


@dataclass
class Pruned:
    removed: list[Item] = field(default_factory=list)
    kept_bytes: int = 0
    locked_bytes: int = 0
    in_use_bytes: int = 0
    locks: int = 0
    unreadable: list[Path] = field(default_factory=list)
    untagged: list[str] = field(default_factory=list)
    """The engine's tags of bases that no lock in use has."""
    warnings: list[str] = field(default_factory=list)


class _Onlooker(Store):
    """Looks without leasing, which would wait for our own lock and count as a use."""

    def lease(self, path: Path) -> bool:
        return path.exists()


def prune(
    root: Path,
    *,
    max_bytes: int | None = None,
    max_age: float | None = None,
    replaced_lock_age: float = REPLACED_LOCK_AGE,
    locks_folder: Path | None = None,
    dry_run: bool = False,
) -> Pruned:
    """Ages are seconds since the last use. For size the least recently used goes first, and a root's builds last."""
    store, guard = _Onlooker(root), root / "prune.lock"
    if not guard.exists():
        return Pruned()
    with file_lock(guard):
        now = time.time()
        running, leased, dead = _read_leases(root)
        roots = find_roots(store, now - replaced_lock_age, leased, locks_folder)
        locked, builds = _locked(store, roots), set(_builds(store, roots))
        done = Pruned(locks=len(roots.locks), unreadable=roots.unreadable)
        done.removed += [_item("work", path) for path in (*dead, *_abandoned(root, now))]
        done.removed += [_item("roots", path) for path in roots.expired]
        spare = []
        for item in _cached(root):
            done.kept_bytes += item.bytes
            if item.path in locked:
                done.locked_bytes += item.bytes
            elif item.path in leased or (running and item.kind == "logs"):
                done.in_use_bytes += item.bytes
            elif item.path.parent.name not in _TESTIMONY:
                spare.append(item)

        def is_old(item: Item) -> bool:
            return max_age is not None and item.used < now - max_age

        for item in sorted(spare, key=lambda item: (not is_old(item), item.path in builds, item.used)):
            if is_old(item) or (max_bytes is not None and done.kept_bytes > max_bytes):
                done.removed.append(item)
                done.kept_bytes -= item.bytes
        if not dry_run:
            for path in (*(item.path for item in done.removed), *(() if running else _mutexes(root))):
                _remove(path)
            for path in filter(Path.exists, roots.in_files):
                os.utime(path)  # So that its time of grace starts no sooner than its file was last seen to hold it.
        # Last, as the engine may share a full disk with the store.
        bases = {*roots.mentioned, *(lock.base.id for lock in roots.locks.values())}
        untagged = untag_bases(root, bases, leased, dry_run=dry_run)
        done.untagged, done.warnings = untagged.names, untagged.problems
        return done


def _read_leases(root: Path) -> tuple[bool, set[Path], list[Path]]:
    """Whether any command is running, what those have leased, and the work folders of those that died."""
    running, leased, dead = False, set(), []
    for lease in root.glob("work/[0-9]*-*/lease"):
        with contextlib.suppress(FileNotFoundError), lease.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                dead.append(lease.parent)
            except BlockingIOError:
                running = True
                leased |= {root / os.fsdecode(line) for line in file.read().splitlines()}
    return running, leased, dead


def _locked(store: Store, roots: Roots) -> set[Path]:
    upstream = Upstream(Workspace(store), store.root)
    blobs: set[str | None] = {name for name in roots.mentioned if ":" in name}
    commits = {name for name in roots.mentioned if ":" not in name}
    for lock in roots.locks.values():
        inputs = list(lock_inputs(upstream, lock))
        commits |= {item.commit for item in inputs if isinstance(item, CommitInput)}
        blobs |= {lock.base.id, *(item.blob(upstream) for item in inputs)}
        blobs |= {digest for pin in lock.components.values() for digest in pin.patched_files.values()}
    blobs |= set(map(upstream.stored_pack, commits))
    files = {store.blob_path(blob) for blob in blobs if blob} | {COMMIT_PACKS.path(store, c) for c in commits}
    return files | set(_downloaded_builds(store, roots))


def _downloaded_builds(store: Store, roots: Roots) -> Iterator[Path]:
    """A build that had a network took what no lock pins, so another build might not give the same."""
    for lock in roots.locks.values():
        for name, key in component_keys(lock).items():
            build = lock.components[name].build
            if build and build.network:
                yield from _artefact_files(store, key)


def _builds(store: Store, roots: Roots) -> Iterator[Path]:
    for lock in roots.locks.values():
        for key in (system_key(lock), *component_keys(lock).values()):
            yield from _artefact_files(store, key)


def _artefact_files(store: Store, key: str) -> Iterator[Path]:
    if artefact := stored_artefact(store, key):
        yield ARTEFACTS.path(store, key)
        yield from map(store.blob_path, artefact.blobs())


def _cached(root: Path) -> Iterator[Item]:
    for kind, (where, name) in _CACHED.items():
        yield from (_item(kind, path) for path in (root / kind).glob(where) if re.fullmatch(name, path.name))


def _abandoned(root: Path, now: float) -> Iterator[Path]:
    """Writing one of these takes a moment, so an old one's writer was killed."""
    partial = (path for where in ("records/*", "roots", "places", "bases") for path in root.glob(f"{where}/.*.partial"))
    return (path for path in partial if 0 < _item("work", path).used < now - DAY)


def _mutexes(root: Path) -> list[Path]:
    return [path for path in root.glob("mutexes/*") if re.fullmatch(r"[0-9a-f]{32}", path.name)]


def _item(kind: str, path: Path) -> Item:
    """A running command may remove a file while we look."""
    size, used = 0, 0.0
    with contextlib.suppress(FileNotFoundError):
        used = path.lstat().st_mtime
    inside = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    for file in inside if _is_folder(path) else [path]:
        with contextlib.suppress(FileNotFoundError):
            size += file.lstat().st_size
    return Item(kind, path, size, used)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _remove(path: Path) -> None:
    if not _is_folder(path):
        path.unlink(missing_ok=True)
        return
    # It may be a command's own, which is just ending. An unpacked source may hold folders that are read-only.
    with contextlib.suppress(FileNotFoundError):
        for parent, names, _ in os.walk(path):
            for folder in filter(_is_folder, (Path(parent, name) for name in names)):
                folder.chmod(0o700)
        shutil.rmtree(path)
