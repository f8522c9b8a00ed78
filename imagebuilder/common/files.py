"""Reading text as people save it, and writing files whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from imagebuilder.common.errors import BadInput

MAX_TEXT_BYTES = 4 * 2**20
_SURELY_LOCKED_SECONDS = 60
CONFLICT_MARKER = re.compile(r"^(<{7}|>{7})( |\r?$)", re.MULTILINE)


def decode(data: bytes, errors: str = "strict") -> str:
    """UTF-8 or UTF-16, with or without a byte-order mark, as text with LF line ends."""
    return data.decode(json.detect_encoding(data), errors).replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    if len(data) > limit:
        raise BadInput(f"{path} is larger than the limit of {limit // 2**20} MiB")
    return data


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    data = read_bytes(path, limit)
    try:
        text = decode(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}:{line}: the text is not UTF-8 or UTF-16", hint="save the file as UTF-8") from error
    refuse_conflict_markers(path, text)
    return text


def refuse_conflict_markers(path: Path, text: str) -> None:
    if marker := CONFLICT_MARKER.search(text):
        line = text.count("\n", 0, marker.start()) + 1
        raise BadInput(f"{path}:{line}: a merge-conflict marker", hint="finish the merge, then try again")


@contextlib.contextmanager
def atomic_file(path: Path, *, tidy: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once the block has ended well.

    Where the file system allows, it has no name until it is whole, so that a kill leaves nothing behind.
    `tidy` removes what killed writers of this path did leave, which takes a listing of its folder.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{path.name[:100]}."
    partial = path.with_name(f"{prefix}{os.urandom(6).hex()}.partial")
    if tidy:
        _remove_abandoned(path.parent, prefix)
    try:
        with full_disk_named(path):
            nameless = _nameless_file(path.parent)
            with nameless or partial.open("x+b") as file:
                with contextlib.suppress(OSError):  # A cluster's file system may have no locks.
                    fcntl.flock(file, fcntl.LOCK_EX)
                yield file
                file.flush()
                os.fsync(file.fileno())
                if nameless:
                    # Only with a descriptor does Python call linkat, which follows the link.
                    os.link(f"/proc/self/fd/{file.fileno()}", partial, src_dir_fd=file.fileno())
                partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def flush_to_disk(file: BinaryIO) -> None:
    """Writes the file out and drops it from memory, so that reading it back reads the disk."""
    file.flush()
    os.fsync(file.fileno())
    if hasattr(os, "posix_fadvise"):  # macOS has none.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def write_atomically(path: Path, data: bytes | str, *, tidy: bool = True) -> None:
    with atomic_file(path, tidy=tidy) as file:
        file.write(data.encode() if isinstance(data, str) else data)


@contextlib.contextmanager
def full_disk_named(place: Path) -> Iterator[None]:
    """The error of a failed write names no file, and a command writes to several disks."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT) and error.filename is None:
            error.filename = str(place)
        raise


def _nameless_file(folder: Path) -> BinaryIO | None:
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            return open(os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666), "w+b")
    return None


def _remove_abandoned(folder: Path, prefix: str) -> None:
    """A writer locks its file before the first byte, and the kernel frees the lock however the writer ends."""
    ours = re.compile(rf"{re.escape(prefix)}[0-9a-f]{{12}}\.partial")
    with contextlib.suppress(OSError):
        for name in filter(ours.fullmatch, os.listdir(folder)):
            with contextlib.suppress(OSError), (folder / name).open("r+b") as file:
                status = os.fstat(file.fileno())
                if status.st_size or status.st_mtime < time.time() - _SURELY_LOCKED_SECONDS:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    (folder / name).unlink()
