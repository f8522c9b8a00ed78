"""Reading a squashfs back: every path, mode, link and byte, with nothing unpacked to disk.

unsquashfs writes it all as one stream, in mksquashfs's "pseudo file" format: a line for each path,
then a mark, then the bytes of all files.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from imagebuilder.common.progress import Task
from imagebuilder.image.index.entry import Entry, Kind
from imagebuilder.image.streams import ChunkReader, counted
from imagebuilder.tools.squashfs import Unreadable, pseudo_file

_START_OF_DATA = b"#\n# START OF DATA - DO NOT MODIFY\n#\n"
# A backslash escapes a space, or any other character, in a name.
_NAME = rb"((?:\\.|[^\\ ])+)"
_HARD_LINK = re.compile(_NAME + rb" L ", re.DOTALL)
_RECORD = re.compile(_NAME + rb" ([A-Z]) -?\d+ ([0-7]+) \d+ \d+ ?", re.DOTALL)
_LONGEST_NAME = 2 * 4096
_DIFFERENCES_SHOWN = 3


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

    unsquashfs does not escape a line break in a symlink's target, so `expected` helps to find where one ends.
    """
    entries: dict[str, Entry] = {}
    kept = {}
    with contextlib.closing(pseudo_file(squashfs)) as chunks:
        stream = ChunkReader(counted(chunks, task))
        lines = _PseudoFileLines(_read_file_list(stream), expected)
        data_start = stream.tell()
        for path, entry, offset in lines.records():
            if entry.kind is Kind.FILE:
                if offset != stream.tell() - data_start:
                    raise Unreadable(f"unsquashfs does not give the bytes of {path} where it lists them")
                blocks = stream.pieces(entry.size)
                if keep and path.endswith(keep):
                    kept[path] = b"".join(blocks)
                    blocks = iter([kept[path]])
                entry = Entry(Kind.FILE, entry.mode, entry.size, _sha256(blocks))
            entries[path] = entry
        if stream.read(1):
            raise Unreadable("unsquashfs gives more bytes than it lists")
    for path, first_name in lines.hard_links.items():
        entries[path] = entries[first_name]
    entries.pop("/", None)
    return SquashfsContents(entries, kept)


class _PseudoFileLines:
    """The lines of mksquashfs's pseudo file format, such as `NAME R TIME MODE UID GID SIZE OFFSET`."""

    def __init__(self, text: bytes, expected: Mapping[str, Entry]) -> None:
        self._text = text
        self._expected = expected
        self._position = 0
        self._listed: set[str] = set()
        self.hard_links: dict[str, str] = {}
        """The first name of each later one. It is complete once `records` has ended."""

    def records(self) -> Iterator[tuple[str, Entry, int]]:
        """Yield each path but the hard links, with its entry, and where a file's bytes start."""
        while self._position < len(self._text):
            if link := self._take(_HARD_LINK):
                self.hard_links[_path(link[1])] = self._first_name()
                continue
            record = self._take(_RECORD)
            if record is None:
                raise Unreadable(f"unsquashfs lists {self._line()[:200]!r}, which is not understood")
            path = _path(record[1])
            kind = record[2]
            mode = int(record[3], 8)
            self._listed.add(path)
            if kind == b"S":
                yield path, Entry(Kind.SYMLINK, mode, link=self._symlink_target(path)), 0
            elif kind == b"R":
                size, offset = map(int, self._line().split()[:2])
                yield path, Entry(Kind.FILE, mode, size), offset
            elif kind == b"D":
                self._line()
                yield path, Entry(Kind.FOLDER, mode), 0
            else:
                self._line()
                yield path, Entry(Kind.DEVICE, mode), 0

    def _take(self, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
        found = pattern.match(self._text, self._position)
        if found:
            self._position = found.end()
        return found

    def _line(self) -> bytes:
        """Take the rest of the line."""
        start = self._position
        end = self._text.index(b"\n", start)
        self._position = end + 1
        return self._text[start:end]

    def _first_name(self) -> str:
        """Take a hard link's target. It was listed earlier, which tells a line break in it from its end."""
        name = self._line()
        while _path(name) not in self._listed:
            if self._position == len(self._text) or len(name) > _LONGEST_NAME:
                raise Unreadable("unsquashfs lists a hard link to no file")
            name += b"\n" + self._line()
        return _path(name)

    def _symlink_target(self, path: str) -> str:
        """Take the expected target if it stands here, line breaks and all, or else the rest of the line."""
        wanted = b"\n"
        if path in self._expected:
            wanted = os.fsencode(self._expected[path].link) + b"\n"
        if not self._text.startswith(wanted, self._position):
            return os.fsdecode(self._line())
        self._position += len(wanted)
        return os.fsdecode(wanted[:-1])


def _read_file_list(stream: ChunkReader) -> bytes:
    """Read all that comes before the files' bytes."""
    text = bytearray()
    while window := stream.peek(2**20):
        end = window.find(b"\n" + _START_OF_DATA)
        if end >= 0:
            text += stream.read(end + 1)
            stream.read(len(_START_OF_DATA))
            return bytes(text)
        # The mark may lie across the window's end.
        text += stream.read(max(len(window) - len(_START_OF_DATA), 1))
    raise Unreadable("unsquashfs gave no whole list of its files")


def _path(escaped: bytes) -> str:
    name = re.sub(rb"\\(.)", rb"\1", escaped, flags=re.DOTALL)
    return "/" + os.fsdecode(name).lstrip("/")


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
