"""Packing an image's files, and reading them back, in a folder that many jobs share."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from imagebuilder.common.digests import digest_of_file, short
from imagebuilder.common.errors import Unavailable
from imagebuilder.common.files import flush_to_disk
from imagebuilder.common.flushing import flushing
from imagebuilder.common.progress import Progress
from imagebuilder.image.enroot.tree import Tree
from imagebuilder.image.image import Image
from imagebuilder.image.streams import Damaged, read_ahead
from imagebuilder.squashfs.contents import first_fault
from imagebuilder.squashfs.flatten import flat_tar, write_pieces
from imagebuilder.store.store import NoLocks, file_lock
from imagebuilder.tools.parallel import each
from imagebuilder.tools.squashfs import packing

_ABANDONED_AFTER_SECONDS = 6 * 3600
# Small files wait for Python and large ones for sqfstar, so each needs room to run ahead.
_PIECES_AHEAD = 64


class _NotWhole(Unavailable):
    """A new squashfs did not come back as it should."""


@contextlib.contextmanager
def only_writer(path: Path, progress: Progress) -> Iterator[None]:
    """Keep other processes from writing this squashfs, and delete what dead ones left of it.

    Where the file system has no locks, or locks that hold on one node only, each writer goes ahead
    with a partial file of its own. sqfstar stamps it with the time, so their hashes may differ. A
    file that ends up beside the other's receipt then counts as damaged.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = path.with_name(f".{path.name}.lock")
    lock.touch()
    # Other users write to this folder too. Only the lock's owner can open it to them.
    with contextlib.suppress(PermissionError):
        lock.chmod(0o666)
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(NoLocks):
            stack.enter_context(_lock_or_wait(lock, path, progress))
            _delete_abandoned(path)
        yield


def _lock_or_wait(lock: Path, path: Path, progress: Progress) -> contextlib.ExitStack:
    """Take the lock, and tell the user if that means waiting. Return what releases it."""
    held = contextlib.ExitStack()
    try:
        held.enter_context(file_lock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB))
    except BlockingIOError:
        progress.say(f"waiting for another process that is writing {path.name}")
        held.enter_context(file_lock(lock))
    return held


def _delete_abandoned(path: Path) -> None:
    """Another node may not see our lock, so its partial file goes only once it is old."""
    for partial in path.parent.iterdir():
        if not (partial.name.startswith(f".{path.name}.") and partial.suffix == ".partial"):
            continue
        with contextlib.suppress(FileNotFoundError, PermissionError):
            is_old = time.time() - partial.stat().st_mtime > _ABANDONED_AFTER_SECONDS
            if is_old or partial.name.startswith(_partial_prefix(path)):
                partial.unlink()


def _partial_prefix(path: Path) -> str:
    node = zlib.crc32(os.fsencode(os.uname().nodename))
    return f".{path.name}.{node:08x}"


@contextlib.contextmanager
def written(progress: Progress, image: Image, tree: Tree, path: Path) -> Iterator[tuple[Path, str]]:
    """Give a hidden squashfs of the tree that has been read back, and its digest. The block renames it to `path`."""
    _require_space(path.parent, tree.size)
    partial = path.with_name(f"{_partial_prefix(path)}{os.urandom(6).hex()}.partial")
    try:
        try:
            digest = _pack_and_read_back(progress, image, tree, partial, quick=True)
        except (Damaged, _NotWhole):
            # The slow way gets round a damaged copy in the store and an odd layer, or else names the cause.
            partial.unlink(missing_ok=True)
            digest = _pack_and_read_back(progress, image, tree, partial, quick=False)
        yield partial, digest
    finally:
        partial.unlink(missing_ok=True)


def _pack_and_read_back(progress: Progress, image: Image, tree: Tree, path: Path, *, quick: bool) -> str:
    """Return the new file's digest."""
    _pack(progress, image, tree, path, quick)
    readings: list[Callable[[], str | None]] = [lambda: digest_of_file(path), lambda: read_back(progress, path, tree)]
    digest, fault = each(lambda reading: reading(), readings)
    if fault:
        raise _NotWhole(
            f"sqfstar left no whole squashfs in {path.parent}: {fault}",
            hint="try another version of squashfs-tools, and check that disk",
        )
    return str(digest)


def read_back(progress: Progress, path: Path, tree: Tree) -> str | None:
    """Read the whole squashfs, and return how it differs from the tree, if it does."""
    with progress.task("reading the squashfs back", tree.size) as task:
        return first_fault(path, tree.entries, task)


def _pack(progress: Progress, image: Image, tree: Tree, path: Path, quick: bool) -> None:
    pieces = read_ahead(flat_tar(image, tree, path.parent, quick=quick), _PIECES_AHEAD)
    with (
        progress.task(f"writing the squashfs of {short(image.id)}", tree.size) as task,
        contextlib.closing(pieces),
        flushing(path),
        packing(path) as tar,
    ):
        write_pieces(pieces, tar, task)
    with path.open("rb+") as file:
        flush_to_disk(file)


def _require_space(folder: Path, unpacked: int) -> None:
    """Require space for the unpacked size.

    The packed size is not known beforehand, and GPU libraries are often compressed already.
    """
    free = shutil.disk_usage(folder).free
    if free < unpacked:
        raise Unavailable(
            f"{folder} has {free / 2**20:.0f} MiB free, and the squashfs may need {unpacked / 2**20:.0f} MiB",
            hint="delete old images there, or name another folder",
        )
