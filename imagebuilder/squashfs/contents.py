"""Reading a squashfs back, on several cores, and comparing it with what it should hold."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from imagebuilder.common.progress import Task
from imagebuilder.image.enroot.reader import packed_paths
from imagebuilder.image.index.entry import Entry, Kind
from imagebuilder.tools.parallel import each
from imagebuilder.tools.squashfs import Unreadable, pseudo_file, usable_cores

_DIFFERENCES_SHOWN = 3
_MAX_READERS = 8
_LARGE_BYTES = 2**20
# Their names go on a command line, so they must be few, short and plain.
_MAX_LARGE_FILES = 2000
_PLAIN_PATH = re.compile(r"/\w[\w./+-]{0,250}", re.ASCII)


class SquashfsContents(NamedTuple):
    """What a squashfs was found to hold."""

    entries: dict[str, Entry]
    kept: dict[str, bytes]
    """The bytes of the files that were asked for."""


def first_fault(squashfs: Path, expected: Mapping[str, Entry], task: Task) -> str | None:
    """Return how the file differs from the entries that it should hold, if it does."""
    try:
        found = read_contents(squashfs, expected, task).entries
    except Unreadable as error:
        return error.message
    return summary(list(_differences(expected, found)))


def summary(differences: list[str]) -> str | None:
    """Return the first few differences in one line, or None if there are none."""
    if not differences:
        return None
    shown = differences[:_DIFFERENCES_SHOWN]
    if more := len(differences) - len(shown):
        shown.append(f"and {more} more")
    return "; ".join(shown)


def read_contents(
    squashfs: Path, expected: Mapping[str, Entry], task: Task, keep: str | None = None
) -> SquashfsContents:
    """Return every entry, with each file's hash, and the bytes of the files that end with `keep`.

    The files that `expected` says are large are shared among several readers. One more reads all
    the others, so whatever the squashfs holds is seen.
    """
    shares = _shares_of_large_files(expected)
    large = [path for share in shares for path in share]
    streams = [pseudo_file(squashfs, without=large), *(pseudo_file(squashfs, only=share) for share in shares)]
    contents = SquashfsContents({}, {})
    for part in each(lambda stream: _read_part(stream, expected, task, keep), streams, len(streams)):
        contents.entries.update(part.entries)
        contents.kept.update(part.kept)
    contents.entries.pop("/", None)
    return contents


def _shares_of_large_files(expected: Mapping[str, Entry]) -> list[list[str]]:
    """Deal out the largest files, so that each reader gets about as many bytes."""
    large = [path for path, entry in expected.items() if entry.size >= _LARGE_BYTES and _PLAIN_PATH.fullmatch(path)]
    large.sort(key=lambda path: expected[path].size, reverse=True)
    count = min(usable_cores(), _MAX_READERS, len(large))
    shares: list[list[str]] = [[] for _ in range(count)]
    sizes = [0] * count
    for path in large[:_MAX_LARGE_FILES]:
        lightest = sizes.index(min(sizes))
        shares[lightest].append(path)
        sizes[lightest] += expected[path].size
    return shares


def _read_part(
    stream: Generator[bytes, None, None], expected: Mapping[str, Entry], task: Task, keep: str | None
) -> SquashfsContents:
    entries: dict[str, Entry] = {}
    kept = {}
    for path, entry, content, first_name in packed_paths(stream, expected):
        if first_name:
            entry = entries[first_name]
        elif entry.kind is Kind.FILE:
            if keep and path.endswith(keep):
                kept[path] = b"".join(content)
                content = iter([kept[path]])
            entry = Entry(Kind.FILE, entry.mode, entry.size, _sha256(content))
        entries[path] = entry
        if entry.size >= _LARGE_BYTES:  # A progress bar is too slow to hear of every small file.
            task.advance(entry.size)
    return SquashfsContents(entries, kept)


def _sha256(blocks: Iterator[bytes]) -> bytes:
    hasher = hashlib.sha256()
    for block in blocks:
        hasher.update(block)
    return hasher.digest()


def _differences(expected: Mapping[str, Entry], found: Mapping[str, Entry]) -> Iterator[str]:
    for path in sorted(expected.keys() | found.keys()):
        if problem := _difference(expected.get(path), found.get(path)):
            yield f"{path} {problem}"


def _difference(expected: Entry | None, found: Entry | None) -> str | None:
    if expected is None:
        return "is not in the image"
    if found is None:
        return "is missing"
    if found.kind is not expected.kind:
        return f"is a {found.kind.name.lower()}, not a {expected.kind.name.lower()}"
    if expected.kind is Kind.SYMLINK:
        if found.link != expected.link:
            return f"links to {found.link}, not to {expected.link}"
        return None
    if found.mode != expected.mode:
        return f"has mode {found.mode:o}, not {expected.mode:o}"
    if expected.kind is Kind.FILE and found.sha256 != expected.sha256:
        return "has other contents"
    return None
