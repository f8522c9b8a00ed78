"""Hashing the files of a folder on all cores, and only those whose stamps are new."""

from __future__ import annotations

import contextlib
import hashlib
import os
import platform
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from imagebuilder.common.digests import digest_of, hex_of
from imagebuilder.common.errors import Refused
from imagebuilder.common.files import write_atomically
from imagebuilder.common.progress import Progress, Task
from imagebuilder.model.result import InputFile
from imagebuilder.model.settings import cache_folder
from imagebuilder.run.inputs.stamps import Stamp, list_files, stamp_of
from imagebuilder.tools import parallel

_CHUNK_BYTES = 2**20
_SHOWN_FROM_BYTES = 64 * 2**20
_MOST_REMEMBERED = 50_000
_NANOSECONDS = 10**9
_FINE_TICK_SECONDS = 0.02
_COARSE_TICK_SECONDS = 2
_MOST_CLOCK_SKEW_SECONDS = 3600


@dataclass
class FileHashes:
    """The outcome of hashing some files."""

    files: list[InputFile] = field(default_factory=list)
    """In the order of their paths."""
    changed: list[str] = field(default_factory=list)
    """Those that no longer have the stamp with which they were listed."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """The others that have no hash, each with the reason."""


def digest_of_files(files: Iterable[InputFile]) -> str:
    """Return the one digest of some files: that of a line `HASH  PATH` for each, by path."""
    by_path = sorted((os.fsencode(file.path), hex_of(file.sha256).encode()) for file in files)
    # As `sha256sum --zero` prints them, since a name can hold a line end.
    return digest_of(b"".join(b"%s  %s\0" % (sha256, path) for path, sha256 in by_path))


def hash_folder(root: Path, progress: Progress | None = None, *, skip: Collection[str] = ()) -> list[InputFile]:
    """Return every file below `root` with its hash. Refuse if one cannot be read, or is being written.

    Links are followed. Files and folders with a name in `skip` are left out.
    """
    return require_all(root, hash_files(root, list_files(root, skip=skip), progress))


def require_all(root: Path, hashed: FileHashes) -> list[InputFile]:
    """Return the files that were hashed. Refuse if some could not be."""
    if hashed.changed:
        raise Refused(f"{root / hashed.changed[0]} changed while it was read", hint="wait until it is complete")
    if hashed.unreadable:
        path, reason = min(hashed.unreadable.items())
        raise Refused(f"cannot read {root / path}: {reason}")
    return hashed.files


def hash_files(
    root: Path,
    stamps: Mapping[str, Stamp],
    progress: Progress | None = None,
    *,
    already: Mapping[Stamp, str] | None = None,
) -> FileHashes:
    """Hash these files below `root`, as they were when they had these stamps.

    `already` has hashes that the caller took by way of another folder.
    """
    known = _recall(root)
    known.update(already or {})
    # By stamp, so that a file with several names is read once.
    new = {stamp: root / path for path, stamp in stamps.items() if stamp not in known}
    errors: dict[Stamp, str] = {}
    if new:
        try:
            _hash_new(root, new, known, errors, progress or Progress())
        finally:
            # Also after Ctrl-C, so that the next run goes on from here.
            _remember(root, dict(known), set(stamps.values()))
    hashed = FileHashes()
    for path, stamp in sorted(stamps.items()):
        if stamp in known:
            hashed.files.append(InputFile(path, stamp.size, known[stamp]))
        elif stamp in errors and stamp_of(root / path) == stamp:
            hashed.unreadable[path] = errors[stamp]
        else:
            hashed.changed.append(path)
    return hashed


def _hash_new(
    root: Path,
    new: Mapping[Stamp, Path],
    known: dict[Stamp, str],
    errors: dict[Stamp, str],
    progress: Progress,
) -> None:
    """Add each new file to `known` or to `errors`, unless it has changed."""
    total = sum(stamp.size for stamp in new)
    if total < _SHOWN_FROM_BYTES:
        progress = Progress()
    _wait_for_next_tick(new)
    with progress.task(f"hashing {root}", total) as task:

        def hash_one(stamp: Stamp) -> None:
            try:
                if digest := _digest_if_unchanged(new[stamp], stamp, task):
                    known[stamp] = digest
            except OSError as error:
                errors[stamp] = error.strerror or str(error)

        # The largest first, so that no core is left alone with one at the end.
        by_size = sorted(new, key=lambda stamp: stamp.size, reverse=True)
        parallel.each(hash_one, by_size, workers=os.cpu_count() or 1)


def _wait_for_next_tick(stamps: Iterable[Stamp]) -> None:
    """Wait until a write to any of these files would change its stamp.

    A file system's clock moves in ticks, and two writes within one leave the same ctime. A file
    server's clock need not agree with ours, so a whole tick is waited for.
    """
    long_ago = time.time_ns() - _MOST_CLOCK_SKEW_SECONDS * _NANOSECONDS
    recent = [stamp.ctime_ns for stamp in stamps if stamp.ctime_ns > long_ago]
    if any(ctime % _NANOSECONDS == 0 for ctime in recent):  # Lustre keeps whole seconds.
        time.sleep(_COARSE_TICK_SECONDS)
    elif recent:
        time.sleep(_FINE_TICK_SECONDS)


def _digest_if_unchanged(path: Path, stamp: Stamp, task: Task) -> str | None:
    hasher = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        if Stamp.of(os.fstat(file.fileno())) != stamp:
            return None
        while chunk := file.read(_CHUNK_BYTES):
            hasher.update(chunk)
            task.advance(len(chunk))
        if Stamp.of(os.fstat(file.fileno())) != stamp:
            return None
    return f"sha256:{hasher.hexdigest()}"


def _cache_file(root: Path) -> Path:
    # Nodes may share a home folder, but a device's number means something on one node only.
    key = os.fsencode(f"{platform.node()}:{os.path.realpath(root)}")
    return cache_folder() / "hashes" / hex_of(digest_of(key))


def _recall(root: Path) -> dict[Stamp, str]:
    """Return the hashes that are remembered for a folder. A damaged cache counts as empty."""
    try:
        checksum, _, body = _cache_file(root).read_bytes().partition(b"\n")
        if checksum != digest_of(body).encode():
            return {}
        return dict(msgspec.json.decode(body, type=list[tuple[Stamp, str]]))
    except (OSError, msgspec.DecodeError):
        return {}


def _remember(root: Path, known: Mapping[Stamp, str], in_use: Collection[Stamp]) -> None:
    """Save the hashes that are in use, and the latest of the others, which another run may need."""
    merged = {**_recall(root), **known}
    used = [entry for entry in merged.items() if entry[0] in in_use]
    others = [entry for entry in merged.items() if entry[0] not in in_use]
    body = msgspec.json.encode(others[-_MOST_REMEMBERED:] + used)
    # A node's home may be read-only or full. That costs only time.
    with contextlib.suppress(OSError):
        write_atomically(_cache_file(root), digest_of(body).encode() + b"\n" + body)
