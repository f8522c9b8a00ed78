"""Reading text as people save it, and writing files whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from imagebuilder.common.errors import BadInput

MAX_TEXT_BYTES = 4 * 2**20
CONFLICT_MARKER = re.compile(r"^(<{7}|>{7})( |\r?$)", re.MULTILINE)


class MergeConflict(BadInput):
    """A file in which git has left conflict markers."""


def decode(data: bytes, errors: str = "strict", *, keep_line_ends: bool = False) -> str:
    """Return UTF-8 or UTF-16, with or without a byte-order mark, as text with LF line ends."""
    text = data.decode(json.detect_encoding(data), errors)
    if keep_line_ends:
        return text
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    """Return a file that the user gave. Refuse one that cannot be read, or is larger than `limit`."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    if len(data) > limit:
        raise BadInput(f"{path} is larger than the limit of {limit // 2**20} MiB")
    return data


def read_text(path: Path, limit: int = MAX_TEXT_BYTES, *, errors: str = "strict", keep_line_ends: bool = False) -> str:
    """Return a text file that the user gave, as `decode` reads it. Refuse an unfinished merge."""
    data = read_bytes(path, limit)
    try:
        text = decode(data, errors, keep_line_ends=keep_line_ends)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}:{line}: the text is not UTF-8 or UTF-16", hint="save the file as UTF-8") from error
    refuse_conflict_markers(path, text)
    return text


def refuse_conflict_markers(path: Path, text: str) -> None:
    """Refuse text in which git has left a merge conflict."""
    if marker := CONFLICT_MARKER.search(text):
        line = text.count("\n", 0, marker.start()) + 1
        raise MergeConflict(f"{path}:{line}: a merge-conflict marker", hint="finish the merge, then try again")


@contextlib.contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once the block has ended well.

    Until then it is a hidden `.NAME.*.partial` beside it, which a killed process leaves behind.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # Cut short, so that a long name still fits the file system's limit.
    partial = path.with_name(f".{path.name[:100]}.{os.urandom(6).hex()}.partial")
    try:
        with full_disk_named(path):
            with partial.open("x+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes | str) -> None:
    """Replace the file's content. A reader sees all of the old or all of the new."""
    if isinstance(data, str):
        data = data.encode()
    with atomic_file(path) as file:
        file.write(data)


def flush_to_disk(file: BinaryIO) -> None:
    """Write the file out and drop it from memory, so that reading it back reads the disk."""
    file.flush()
    os.fsync(file.fileno())
    if hasattr(os, "posix_fadvise"):  # macOS has none.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextlib.contextmanager
def full_disk_named(place: Path) -> Iterator[None]:
    """Make a full disk's error name `place`.

    The error of a failed write names no file, and a command writes to several disks.
    """
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT) and error.filename is None:
            error.filename = str(place)
        raise


def within(path: str, folder: str) -> bool:
    """Return whether a path is the folder, or lies below it."""
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")
