"""Reading a squashfs back: every path, mode, link and byte, in one pass and with nothing unpacked to disk."""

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
_NAME = rb"((?:\\.|[^\\ ])+)"
_HARD_LINK = re.compile(_NAME + rb" L ", re.DOTALL)
_RECORD = re.compile(_NAME + rb" ([A-Z]) -?\d+ ([0-7]+) \d+ \d+ ?", re.DOTALL)
_LONGEST_NAME = 2 * 4096
_DIFFERENCES_SHOWN = 3


class SquashfsContents(NamedTuple):
    entries: dict[str, Entry]
    kept: dict[str, bytes]
    """The bytes of the files that were asked for."""


def first_fault(squashfs: Path, expected: Mapping[str, Entry], task: Task) -> str | None:
    """How the file differs from the entries that it should hold, if it does."""
    try:
        found = read_contents(squashfs, expected, task).entries
    except Unreadable as error:
        return error.message
    return summary(list(_differences(expected, found)))


def summary(differences: list[str]) -> str | None:
    """The first few in one line, or None if there are none."""
    shown = differences[:_DIFFERENCES_SHOWN]
    if more := len(differences) - len(shown):
        shown.append(f"and {more} more")
    return "; ".join(shown) or None


def read_contents(
    squashfs: Path, expected: Mapping[str, Entry], task: Task, keep: str | None = None
) -> SquashfsContents:
    """Hashes every file. `keep` is the end of the names whose bytes are wanted.

    unsquashfs does not escape a line break in a symlink's target, so `expected` helps to find where one ends.
    """
    entries: dict[str, Entry] = {}
    kept = {}
    with contextlib.closing(pseudo_file(squashfs)) as chunks:
        stream = ChunkReader(counted(chunks, task))
        listing = _PseudoFileLines(_read_listing(stream), expected)
        data_start = stream.tell()
        for path, entry, offset in listing.records():
            if entry.kind is Kind.FILE:
                if offset != stream.tell() - data_start:
                    raise Unreadable(f"unsquashfs does not give the bytes of {path} where it lists them")
                pieces = stream.pieces(entry.size)
                if keep and path.endswith(keep):
                    kept[path] = b"".join(pieces)
                    pieces = iter([kept[path]])
                entry = Entry(Kind.FILE, entry.mode, entry.size, _sha256(pieces))
            entries[path] = entry
        if stream.read(1):
            raise Unreadable("unsquashfs gives more bytes than it lists")
    for path, first_name in listing.hard_links.items():
        entries[path] = entries[first_name]
    entries.pop("/", None)
    return SquashfsContents(entries, kept)


class _PseudoFileLines:
    """The lines of mksquashfs's pseudo file format, such as `NAME R TIME MODE UID GID SIZE OFFSET`."""

    def __init__(self, text: bytes, expected: Mapping[str, Entry]) -> None:
        self._text, self._expected, self._position = text, expected, 0
        self._listed: set[str] = set()
        self.hard_links: dict[str, str] = {}

    def records(self) -> Iterator[tuple[str, Entry, int]]:
        """Each path but the hard links, and for a file where its bytes start."""
        while self._position < len(self._text):
            if link := self._take(_HARD_LINK):
                self.hard_links[_path(link[1])] = self._first_name()
                continue
            record = self._take(_RECORD)
            if record is None:
                raise Unreadable(f"unsquashfs lists {self._line()[:200]!r}, which is not understood")
            path, kind, mode = _path(record[1]), record[2], int(record[3], 8)
            self._listed.add(path)
            if kind == b"S":
                yield path, Entry(Kind.SYMLINK, mode, link=self._symlink_target(path)), 0
            elif kind == b"R":
                size, offset = map(int, self._line().split()[:2])
                yield path, Entry(Kind.FILE, mode, size), offset
            else:
                self._line()
                yield path, Entry(Kind.FOLDER if kind == b"D" else Kind.DEVICE, mode), 0

    def _take(self, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
        found = pattern.match(self._text, self._position)
        if found:
            self._position = found.end()
        return found

    def _line(self) -> bytes:
        start, end = self._position, self._text.index(b"\n", self._position)
        self._position = end + 1
        return self._text[start:end]

    def _first_name(self) -> str:
        """It was listed earlier, which tells a line break in it from its end."""
        name = self._line()
        while _path(name) not in self._listed:
            if self._position == len(self._text) or len(name) > _LONGEST_NAME:
                raise Unreadable("unsquashfs lists a hard link to no file")
            name += b"\n" + self._line()
        return _path(name)

    def _symlink_target(self, path: str) -> str:
        wanted = os.fsencode(self._expected[path].link if path in self._expected else "") + b"\n"
        if not self._text.startswith(wanted, self._position):
            return os.fsdecode(self._line())
        self._position += len(wanted)
        return os.fsdecode(wanted[:-1])


def _read_listing(stream: ChunkReader) -> bytes:
    """All that comes before the files' bytes."""
    listing = bytearray()
    while window := stream.peek(2**20):
        end = window.find(b"\n" + _START_OF_DATA)
        if end >= 0:
            listing += stream.read(end + 1)
            stream.read(len(_START_OF_DATA))
            return bytes(listing)
        # The mark may lie across the window's end.
        listing += stream.read(max(len(window) - len(_START_OF_DATA), 1))
    raise Unreadable("unsquashfs gave no whole list of its files")


def _path(escaped: bytes) -> str:
    return "/" + os.fsdecode(re.sub(rb"\\(.)", rb"\1", escaped, flags=re.DOTALL)).lstrip("/")


def _sha256(pieces: Iterator[bytes]) -> bytes:
    hasher = hashlib.sha256()
    for piece in pieces:
        hasher.update(piece)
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
        return None if found.link == expected.link else f"links to {found.link}, not to {expected.link}"
    if found.mode != expected.mode:
        return f"has mode {found.mode:o}, not {expected.mode:o}"
    if expected.kind is Kind.FILE and found.sha256 != expected.sha256:
        return "has other contents"
    return None
