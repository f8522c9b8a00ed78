"""What a cache's folder holds, as plain data."""

from __future__ import annotations

import os
import posixpath
import re
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

import msgspec

from imagebuilder.common.digests import digest_of
from imagebuilder.model.result import InputFile
from imagebuilder.run.inputs.hashes import hash_files
from imagebuilder.run.inputs.stamps import Stamp

_LOCK = re.compile(r"lock|lock_.*|.*[._]lock")
_NINJA_RECORDS = (".ninja_log", ".ninja_deps")


class CacheEntry(msgspec.Struct, frozen=True, array_like=True):
    """A file, folder or link in a cache."""

    kind: Literal["file", "folder", "link"]
    content: str = ""
    """A link's target, or a file's digest. That is empty if it was being written, or cannot be read."""
    mode: int = 0
    mtime_ns: int = 0
    """Build tools and Python decide by it whether to compile again."""

    @property
    def digest(self) -> str:
        """The digest of a file's bytes, or of a link's target."""
        if self.kind == "link":
            return digest_of(os.fsencode(f"link to {self.content}"))
        return self.content


Contents = dict[str, CacheEntry]
"""By path within the cache."""


def read_contents(folder: Path) -> tuple[Contents, dict[str, Stamp]]:
    """Return all that a folder holds, and each file's stamp. Only files with new stamps are read."""
    contents: Contents = {}
    statuses = {}
    for path, status in _walk(folder):
        if stat.S_ISDIR(status.st_mode):
            contents[path] = CacheEntry("folder")
        elif stat.S_ISLNK(status.st_mode):
            contents[path] = CacheEntry("link", _target(folder / path))
        elif stat.S_ISREG(status.st_mode):
            statuses[path] = status
        else:
            contents[path] = CacheEntry("file")  # A socket or a pipe, which cannot be kept.
    stamps = {path: Stamp.of(status) for path, status in statuses.items()}
    digests = {file.path: file.sha256 for file in hash_files(folder, stamps).files}
    for path, status in statuses.items():
        contents[path] = CacheEntry("file", digests.get(path, ""), stat.S_IMODE(status.st_mode), status.st_mtime_ns)
    return contents, stamps


def _walk(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield each path below a folder, following no link. A compiler may be at work in it."""
    for parent, folders, files in os.walk(folder):
        prefix = f"{parent}/".removeprefix(f"{folder}/")
        for name in (*folders, *files):
            try:
                status = os.lstat(f"{parent}/{name}")
            except OSError:
                continue
            yield prefix + name, status


def _target(link: Path) -> str:
    try:
        return os.readlink(link)
    except OSError:
        return ""


def is_passing(path: str, stamp: Stamp | None) -> bool:
    """Return whether a file is of use only to the process that wrote it: a log, a lock or a socket.

    A lock that was kept would leave later runs waiting for a compile that nobody is doing.
    """
    if stamp is None or path.endswith(".log"):
        return True
    return stamp.size == 0 and _LOCK.fullmatch(posixpath.basename(path)) is not None


def compiled_files(contents: Mapping[str, CacheEntry]) -> list[InputFile]:
    """Return the files and links that a result speaks of. Ninja's records change with no compile."""
    return [
        InputFile(path, 0, entry.digest)
        for path, entry in sorted(contents.items())
        if entry.kind != "folder" and posixpath.basename(path) not in _NINJA_RECORDS
    ]
