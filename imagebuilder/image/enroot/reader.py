"""Reading a squashfs: every path, mode, link and byte, with nothing unpacked to disk.

unsquashfs writes it all as one stream, in mksquashfs's "pseudo file" format: a line for each path,
then a mark, then the bytes of all files.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Generator, Iterator, Mapping
from typing import NamedTuple

from imagebuilder.image.index.entry import Entry, Kind
from imagebuilder.image.streams import ChunkReader
from imagebuilder.tools.squashfs import Unreadable

_START_OF_DATA = b"#\n# START OF DATA - DO NOT MODIFY\n#\n"
# A backslash escapes a space, or any other character, in a name.
_NAME = rb"([^\\ ]*(?:\\.[^\\ ]*)*)"
_RECORD = re.compile(_NAME + rb" (?:L |([A-Z]) -?\d+ ([0-7]+) \d+ \d+ ?)", re.DOTALL)
_ESCAPE = re.compile(rb"\\(.)", re.DOTALL)
_LONGEST_NAME = 2 * 4096
_DEVICES = {b"C": "char", b"B": "block"}
_NOTHING: Iterator[bytes] = iter(())


class Packed(NamedTuple):
    """One path of a squashfs."""

    path: str
    entry: Entry
    """It has no hash, and no owner, since enroot gives every file to the caller."""
    content: Iterator[bytes] = _NOTHING
    """A file's bytes, which must be read before the next path is asked for."""
    first_name: str | None = None
    """For a hard link: the name under which the file came earlier."""


def packed_paths(pseudo_file: Generator[bytes, None, None], expected: Mapping[str, Entry]) -> Iterator[Packed]:
    """Yield each path in unsquashfs's output, the root included.

    unsquashfs does not escape a line break in a symlink's target, so `expected` helps to find where one ends.
    """
    with contextlib.closing(pseudo_file):
        stream = ChunkReader(pseudo_file)
        lines = _PseudoFileLines(_read_file_list(stream), expected)
        data_start = stream.tell()
        for path, entry, offset, first_name in lines.records():
            if first_name or entry.kind is not Kind.FILE:
                yield Packed(path, entry, first_name=first_name)
                continue
            if offset != stream.tell() - data_start:
                raise Unreadable(f"unsquashfs does not give the bytes of {path} where it lists them")
            yield Packed(path, entry, stream.pieces(entry.size))
            if offset + entry.size != stream.tell() - data_start:
                raise Unreadable(f"unsquashfs gives only a part of {path}")
        if stream.read(1):
            raise Unreadable("unsquashfs gives more bytes than it lists")


class _PseudoFileLines:
    """The lines of mksquashfs's pseudo file format, such as `NAME R TIME MODE UID GID SIZE OFFSET`."""

    def __init__(self, text: bytes, expected: Mapping[str, Entry]) -> None:
        self._text = text
        self._expected = expected
        self._position = 0
        self._listed: dict[str, Entry] = {}

    def records(self) -> Iterator[tuple[str, Entry, int, str | None]]:
        """Yield each path, with its entry, where a file's bytes start, and a hard link's first name."""
        while self._position < len(self._text):
            record = _RECORD.match(self._text, self._position)
            if record is None:
                raise Unreadable(f"unsquashfs lists {self._line()[:200]!r}, which is not understood")
            self._position = record.end()
            name, kind, mode = record.groups()
            path = _path(name)
            if path in self._listed:
                raise Unreadable(f"unsquashfs lists {path} twice")
            offset = 0
            first_name = None
            if kind is None:
                first_name = self._first_name()
                entry = self._listed[first_name]
            elif kind == b"R":
                size, offset = map(int, self._line().split()[:2])
                entry = Entry(Kind.FILE, int(mode, 8), size)
            else:
                entry = self._other_entry(path, kind, int(mode, 8))
            self._listed[path] = entry
            yield path, entry, offset, first_name

    def _other_entry(self, path: str, kind: bytes, mode: int) -> Entry:
        if kind == b"S":
            return Entry(Kind.SYMLINK, mode, link=self._symlink_target(path))
        details = self._line().decode(errors="replace").split()
        if kind == b"D":
            return Entry(Kind.FOLDER, mode)
        if kind in _DEVICES:
            return Entry(Kind.DEVICE, mode, link=f"{_DEVICES[kind]} {':'.join(details)}")
        return Entry(Kind.DEVICE, mode, link="fifo")  # Or a socket, which is as empty.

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


def _path(name: bytes) -> str:
    if b"\\" in name:
        name = _ESCAPE.sub(rb"\1", name)
    return "/" + os.fsdecode(name).lstrip("/")
