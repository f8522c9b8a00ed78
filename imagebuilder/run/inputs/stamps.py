"""Listing the files of a folder, each with a stamp that any write to it changes."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from imagebuilder.common.errors import BadInput

ITSELF = "."
"""The path, within an input that is one file, of that file."""


class Stamp(NamedTuple):
    """What the file system says of a file. A program can set the mtime back, but not the ctime."""

    device: int
    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> Stamp:
        """Return the stamp in an answer of `stat`."""
        return cls(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def stamp_of(path: Path | str) -> Stamp | None:
    """Return the stamp of the regular file that a path leads to, or None if it leads to none."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return Stamp.of(status)


def list_files(root: Path, *, skip: Collection[str] = (), follow_links: bool = True) -> dict[str, Stamp]:
    """Return the regular files below `root`, by their paths within it.

    Files and folders with a name in `skip` are left out, and so are links that lead nowhere.
    """
    if stamp := stamp_of(root):
        return {ITSELF: stamp}
    files = {}
    for path, entry in _walk(root, skip, follow_links):
        if stamp := stamp_of(entry.path):
            files[path] = stamp
    return files


def list_links(root: Path, *, skip: Collection[str] = ()) -> dict[str, Stamp]:
    """Return the links below `root` with their own stamps, which change if one is pointed elsewhere."""
    links = {}
    if root.is_dir():
        for path, entry in _walk(root, skip, follow_links=True):
            if entry.is_symlink():
                with contextlib.suppress(FileNotFoundError):
                    links[path] = Stamp.of(entry.stat(follow_symlinks=False))
    return links


def _walk(root: Path, skip: Collection[str], follow_links: bool) -> Iterator[tuple[str, os.DirEntry[str]]]:
    # Each folder comes with the real paths of those above it, as a link may lead back to one.
    waiting: list[tuple[str, tuple[str, ...]]] = [("", ())]
    while waiting:
        prefix, above = waiting.pop()
        real = os.path.realpath(root / prefix)
        if real in above:
            continue
        for entry in _entries(root / prefix, is_root=not prefix):
            if entry.name in skip or (entry.is_symlink() and not follow_links):
                continue
            yield prefix + entry.name, entry
            if os.path.isdir(entry):
                waiting.append((f"{prefix}{entry.name}/", (*above, real)))


def _entries(folder: Path, is_root: bool) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError as error:
        # Containers run as we do, so a subfolder that is closed to us, like lost+found, is no input.
        if isinstance(error, PermissionError | FileNotFoundError) and not is_root:
            return []
        raise BadInput(f"cannot read {folder}: {error.strerror}") from error
