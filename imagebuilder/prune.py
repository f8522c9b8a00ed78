"""Freeing disk. Whatever goes can be had again, or belongs to no lock that is still in use."""

from __future__ import annotations

import contextlib
import fcntl
import math
import os
import platform
import re
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

from imagebuilder.fetch.inputs import CommitInput, lock_inputs
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.model.artefact_keys import compile_keys, component_keys, system_key
from imagebuilder.model.labels import default_tag
from imagebuilder.store.artefacts import ARTEFACTS, stored_artefact
from imagebuilder.store.base_tags import untag_bases
from imagebuilder.store.images import only_copy
from imagebuilder.store.records import COMMIT_PACKS
from imagebuilder.store.roots import Roots, find_roots
from imagebuilder.store.store import Store, file_lock
from imagebuilder.store.workspace import Workspace

DAY = 86400.0
REPLACED_LOCK_AGE = 30 * DAY
_LONGEST_COMMAND = 7 * DAY
# Only what the store itself would have written: its folder is the user's choice, and may hold more.
_CACHED = {
    "blobs": ("*", r"[0-9a-f]{64}"),
    "index": ("*", r"[0-9a-f]{64}\..+"),
    "records": ("*/*", r"[0-9a-f]{64}"),
    "history": ("*", r"[0-9a-f]{32}"),
    "bytecode": ("*", r"[0-9a-f]{64}(-unverified)?"),
    "logs": ("*/*", r".+\.log"),
}
# A few bytes each, and nothing could make them again.
_IRREPLACEABLE_RECORDS = ("built-here", "listings", "pushed", "restored-from", "tagged")


class Item(NamedTuple):
    """A file or folder of the store, with its size and the time of its last use."""

    kind: str
    path: Path
    bytes: int
    used: float


@dataclass
class Pruned:
    """What `prune` removed, and what stays."""

    removed: list[Item] = field(default_factory=list)
    kept_bytes: int = 0
    locked_bytes: int = 0
    in_use_bytes: int = 0
    locks: int = 0
    unreadable: list[Path] = field(default_factory=list)
    untagged: list[str] = field(default_factory=list)
    """The engine's tags of bases that no lock in use has."""
    warnings: list[str] = field(default_factory=list)


@dataclass
class _Leases:
    any_running: bool = False
    paths: set[Path] = field(default_factory=set)
    """What the running commands have leased."""
    dead_folders: list[Path] = field(default_factory=list)
    """The work folders of commands that were killed."""


class _Onlooker(Store):
    """A store that takes no leases, which would wait for our own lock and count as a use."""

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
    """Remove what is older than `max_age`, and then more until `max_bytes` are left.

    Ages are seconds since the last use. Whatever a lock pins or a running command uses stays.
    """
    store = _Onlooker(root)
    guard = root / "prune.lock"
    if not guard.exists():
        return Pruned()
    with file_lock(guard):
        now = time.time()
        leases = _read_leases(root)
        roots = find_roots(store, now - replaced_lock_age, leases.paths, locks_folder)
        done = Pruned(locks=len(roots.locks), unreadable=roots.unreadable)
        done.removed += [_item("work", path) for path in (*leases.dead_folders, *_abandoned(root, now))]
        done.removed += [_item("roots", path) for path in roots.expired]

        spare = _count_and_find_spare(store, roots, leases, done)
        cutoff = -math.inf
        if max_age is not None:
            cutoff = now - max_age
        _choose(spare, set(_builds(store, roots)), cutoff, max_bytes, done)
        if not dry_run:
            _carry_out(root, done.removed, roots, leases)

        # Last, as the engine may share a full disk with the store.
        bases = {*roots.mentioned, *(lock.base.id for lock in roots.locks.values())}
        untagged = untag_bases(root, bases, leases.paths, dry_run=dry_run)
        done.untagged = untagged.names
        done.warnings = untagged.problems
        return done


def _count_and_find_spare(store: Store, roots: Roots, leases: _Leases, done: Pruned) -> list[Item]:
    """Add the store's sizes to `done`, and return the items that may go."""
    locked = _locked(store, roots)
    spare = []
    for item in _cached(store.root):
        done.kept_bytes += item.bytes
        if item.path in locked:
            done.locked_bytes += item.bytes
        elif item.path in leases.paths or (leases.any_running and item.kind == "logs"):
            done.in_use_bytes += item.bytes
        elif item.path.parent.name not in _IRREPLACEABLE_RECORDS:
            spare.append(item)
    return spare


def _choose(spare: list[Item], builds: set[Path], cutoff: float, max_bytes: int | None, done: Pruned) -> None:
    """Add to `done.removed` what was last used before `cutoff`, and then more until the rest fits.

    The least recently used goes first, and the `builds` of the locks in use go last.
    """
    for item in sorted(spare, key=lambda item: (item.used >= cutoff, item.path in builds, item.used)):
        is_too_large = max_bytes is not None and done.kept_bytes > max_bytes
        if item.used < cutoff or is_too_large:
            done.removed.append(item)
            done.kept_bytes -= item.bytes


def _carry_out(root: Path, removed: list[Item], roots: Roots, leases: _Leases) -> None:
    for item in removed:
        _remove(item.path)
    if not leases.any_running:
        for path in _mutexes(root):
            _remove(path)
    # A replaced lock's time of grace starts no sooner than a file was last seen to hold it.
    for path in filter(Path.exists, roots.in_files):
        os.utime(path)


def _read_leases(root: Path) -> _Leases:
    leases = _Leases()
    for lease in root.glob("work/[0-9]*-*/lease"):
        with contextlib.suppress(FileNotFoundError), lease.open("rb") as file:
            if _is_locked(file) or _may_run_elsewhere(lease):
                leases.any_running = True
                leases.paths |= {root / os.fsdecode(line) for line in file.read().splitlines()}
            else:
                leases.dead_folders.append(lease.parent)
    return leases


def _is_locked(lease: BinaryIO) -> bool:
    """A command locks its file for as long as it lives."""
    try:
        fcntl.flock(lease, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def _may_run_elsewhere(lease: Path) -> bool:
    """Another host's locks may not show here, as under Lustre's `localflock`."""
    hosts = [mark.name.removeprefix("host.") for mark in lease.parent.glob("host.*")]
    is_recent = lease.stat().st_mtime > time.time() - _LONGEST_COMMAND
    return is_recent and any(host != platform.node() for host in hosts)


def _locked(store: Store, roots: Roots) -> set[Path]:
    """Return the files that the locks in use cannot do without."""
    upstream = Upstream(Workspace(store), store.root)
    blobs: set[str | None] = {name for name in roots.mentioned if ":" in name}
    commits = {name for name in roots.mentioned if ":" not in name}
    for lock in roots.locks.values():
        inputs = list(lock_inputs(upstream, lock))
        commits |= {item.commit for item in inputs if isinstance(item, CommitInput)}
        blobs |= {lock.base.id, *(item.blob(upstream) for item in inputs)}
        blobs |= {digest for pin in lock.components.values() for digest in pin.patched_files.values()}
    blobs |= set(map(upstream.stored_pack, commits))
    files = {store.blob_path(blob) for blob in blobs if blob}
    files |= {COMMIT_PACKS.path(store, commit) for commit in commits}
    for lock in roots.locks.values():
        files.update(only_copy(store, default_tag(lock.target)))
    return files | set(_downloaded_builds(store, roots))


def _downloaded_builds(store: Store, roots: Roots) -> Iterator[Path]:
    """Yield the files of builds that had a network.

    They took what no lock pins, so another build might not give the same.
    """
    for lock in roots.locks.values():
        for name, key in (*component_keys(lock).items(), *compile_keys(lock).items()):
            build = lock.components[name].build
            if build and build.network:
                yield from _artefact_files(store, key)


def _builds(store: Store, roots: Roots) -> Iterator[Path]:
    """Yield the files of all builds that the locks in use need."""
    for lock in roots.locks.values():
        for key in (system_key(lock), *component_keys(lock).values(), *compile_keys(lock).values()):
            yield from _artefact_files(store, key)


def _artefact_files(store: Store, key: str) -> Iterator[Path]:
    if artefact := stored_artefact(store, key):
        yield ARTEFACTS.path(store, key)
        yield from map(store.blob_path, artefact.blobs())


def _cached(root: Path) -> Iterator[Item]:
    for kind, (where, name) in _CACHED.items():
        yield from (_item(kind, path) for path in (root / kind).glob(where) if re.fullmatch(name, path.name))


def _abandoned(root: Path, now: float) -> Iterator[Path]:
    """Yield old partial files. Writing one takes a moment, so their writers were killed."""
    for folder in ("records/*", "roots", "places", "bases"):
        for path in root.glob(f"{folder}/.*.partial"):
            if 0 < _item("work", path).used < now - DAY:
                yield path


def _mutexes(root: Path) -> list[Path]:
    return [path for path in root.glob("mutexes/*") if re.fullmatch(r"[0-9a-f]{32}", path.name)]


def _item(kind: str, path: Path) -> Item:
    """Measure a file or folder. One that a running command has just removed has the time 0."""
    used = 0.0
    with contextlib.suppress(FileNotFoundError):
        used = path.lstat().st_mtime
    size = 0
    for file in _files_of(path):
        with contextlib.suppress(FileNotFoundError):
            size += file.lstat().st_size
    return Item(kind, path, size, used)


def _files_of(path: Path) -> Iterator[Path]:
    if not _is_folder(path):
        yield path
        return
    for folder, _, names in os.walk(path):
        for name in names:
            yield Path(folder, name)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _remove(path: Path) -> None:
    if not _is_folder(path):
        path.unlink(missing_ok=True)
        return
    # The folder may be that of a command which is just ending, and removes it too.
    with contextlib.suppress(FileNotFoundError):
        # An unpacked source may hold folders that are read-only.
        for parent, names, _ in os.walk(path):
            for folder in filter(_is_folder, (Path(parent, name) for name in names)):
                folder.chmod(0o700)
        shutil.rmtree(path)
