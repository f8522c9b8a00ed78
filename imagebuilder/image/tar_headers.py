"""Tar headers for a stream that is unpacked at once. tarfile takes five times as long to make one."""

from __future__ import annotations

import struct
import zlib

from imagebuilder.image import tar
from imagebuilder.image.index.entry import Entry, Kind

END = bytes(2 * tar.BLOCK)
_FIELD_BYTES = 100
_HEADER = struct.Struct("100s8s16s12s12s8sc100s8s64x8s8s167x")
_OWNER = b"0000000\0" * 2
_GNU = b"ustar  \0"
_DEVICE_TYPES = {"char": tar.CHARACTER, "block": tar.BLOCK_DEVICE, "fifo": tar.FIFO}


def header(path: str, entry: Entry, mtime: int = 0) -> bytes:
    """Return the header of an entry, owned by root. A file's bytes and their `padding` must follow."""
    if entry.kind is Kind.FILE:
        return _named(path, tar.FILE, entry.mode, entry.size, mtime)
    if entry.kind is Kind.FOLDER:
        return _named(path, tar.FOLDER, entry.mode)
    if entry.kind is Kind.SYMLINK:
        return _named(path, tar.SYMLINK, entry.mode, link=entry.link)
    kind, _, numbers = entry.link.partition(" ")
    major, minor = map(int, (numbers or "0:0").split(":"))
    return _named(path, _DEVICE_TYPES[kind], entry.mode, device=(major, minor))


def hard_link_header(path: str, first_name: str, mode: int, mtime: int = 0) -> bytes:
    """Return the header of a further name of a file that came earlier."""
    return _named(path, tar.HARD_LINK, mode, mtime=mtime, link=first_name[1:])


def padding(size: int) -> bytes:
    """Return what fills the last block of a file."""
    return bytes(-size % tar.BLOCK)


def with_checksum(block: bytes) -> bytes:
    """Fill in the checksum of a header that has spaces in its place."""
    # Adler-32's low half is the sum of the bytes plus one, and a header's few fields cannot make it wrap.
    checksum = (zlib.adler32(block) & 0xFFFF) - 1
    return b"%b%06o\0 %b" % (block[:148], checksum, block[156:])


def _named(
    path: str, type: bytes, mode: int, size: int = 0, mtime: int = 0, link: str = "", device: tuple[int, int] = (0, 0)
) -> bytes:
    """Return a header, after GNU's extensions for a long name or target."""
    name = path[1:].encode(errors="surrogateescape")
    target = link.encode(errors="surrogateescape")
    blocks = _block(name, type, mode, size, mtime, target, device)
    if len(name) >= _FIELD_BYTES:
        blocks = _extension(b"L", name) + blocks
    if len(target) >= _FIELD_BYTES:
        blocks = _extension(b"K", target) + blocks
    return blocks


def _extension(type: bytes, text: bytes) -> bytes:
    size = len(text) + 1
    return _block(b"././@LongLink", type, 0, size, 0, b"", (0, 0)) + text + b"\0" + padding(size)


def _block(name: bytes, type: bytes, mode: int, size: int, mtime: int, link: bytes, device: tuple[int, int]) -> bytes:
    numbers = b"%07o" % mode, _OWNER, _number(size), _number(mtime)
    block = _HEADER.pack(name, *numbers, b" " * 8, type, link, _GNU, b"%07o" % device[0], b"%07o" % device[1])
    return with_checksum(block)


def _number(value: int) -> bytes:
    if value < 8**11:
        return b"%011o" % value
    return b"\x80" + value.to_bytes(11, "big")
