"""Reading a tar stream the way Go's archive/tar does, since that is what engines unpack layers with.

Python's tarfile takes a damaged header for the end of the archive, which would hide every file after it.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from imagebuilder.image.streams import CHUNK_BYTES, ChunkReader, Damaged, drain

BLOCK = 512
MAX_HEADER_BYTES = 2**20
MAX_HOLE_BYTES = 64 * 2**30

# The types of member.
FILE = b"0"
HARD_LINK = b"1"
SYMLINK = b"2"
CHARACTER = b"3"
BLOCK_DEVICE = b"4"
FOLDER = b"5"
FIFO = b"6"
_OLD_FILE_OR_FOLDER = b"\0"
_OLD_SPARSE_FILE = b"S"
_WITHOUT_CONTENT = (HARD_LINK, SYMLINK, CHARACTER, BLOCK_DEVICE, FOLDER, FIFO)

# The types of header that are no member, and describe what follows.
_PAX = b"x"
_PAX_GLOBAL = b"g"
_LONG_NAME = b"L"
_LONG_LINK = b"K"
_EXTENSIONS = (_PAX, _PAX_GLOBAL, _LONG_NAME, _LONG_LINK)

_HEADER = struct.Struct("100s8s8s8s12s12x8sc100s6s2x64x8s8s155s12x")
_END = bytes(BLOCK)


class Member(NamedTuple):
    """One file, folder, link or device of an archive."""

    name: str
    type: bytes
    mode: int
    uid: int
    gid: int
    size: int
    link: str
    """For a device, `major:minor`."""
    records: dict[bytes, bytes]
    """Its PAX records."""
    content: Iterator[bytes]
    """Its bytes, which can be read until the next member is asked for."""
    header: bytes

    def mtime(self) -> int:
        """Return its time in whole seconds, or 0 for one that is malformed or before 1970."""
        try:
            if precise := self.records.get(b"mtime"):
                return max(int(precise.partition(b".")[0]), 0)
            return _number(self.header[136:148])
        except ValueError:
            return 0


def members(source: ChunkReader) -> Iterator[Member]:
    """Yield each member. The bytes after the end marker are left unread."""
    try:
        yield from _members(source)
    except (ValueError, IndexError):
        raise Damaged(f"a tar header before byte {source.tell()} is malformed") from None


def _members(source: ChunkReader) -> Iterator[Member]:
    """Raise ValueError or IndexError on a malformed header, as the functions below do.

    The loop runs for every file of an image, so the common case stays in it and the rare ones are functions.
    """
    records: dict[bytes, bytes] = {}
    long_names: dict[bytes, bytes] = {}
    holes = 0
    while block := source.read(BLOCK):
        if block == _END:
            if source.read(BLOCK).strip(b"\0"):
                raise Damaged(f"more follows an empty tar header before byte {source.tell()}")
            return
        if len(block) < BLOCK:
            raise Damaged("it is truncated, or not a tar archive")
        name, mode, uid, gid, length, checksum, type, link, magic, major, minor, prefix = _HEADER.unpack(block)
        if not _checksum_fits(block, checksum):
            raise Damaged(f"it is not a tar archive, or the header at byte {source.tell() - BLOCK} is damaged")

        if type in _EXTENSIONS:
            data = _read_extension(source, _number(length))
            if type == _PAX:
                records = _pax_records(data)
            elif type == _PAX_GLOBAL:
                records, long_names = {}, {}
            else:
                long_names[type] = data.partition(b"\0")[0]
            continue

        name = name.partition(b"\0")[0]
        if magic == b"ustar\0" and prefix[0]:
            name = _with_prefix(name, prefix, block)
        name = long_names.get(_LONG_NAME) or records.get(b"path") or name
        link = long_names.get(_LONG_LINK) or records.get(b"linkpath") or link.partition(b"\0")[0]
        if type == _OLD_FILE_OR_FOLDER:
            type = FOLDER if name.endswith(b"/") else FILE

        # A sparse file's size is more than the bytes that are stored for it.
        stored = 0
        if type not in _WITHOUT_CONTENT:
            stored = _field(records, b"size", length)
        size = stored
        sparse_map = None
        if type == _OLD_SPARSE_FILE:
            type = FILE
            size = _number(block[483:495])
            sparse_map = _old_sparse_map(source, block)
        elif records.get(b"GNU.sparse.major") == b"1" or b"GNU.sparse.map" in records:
            name = records.get(b"GNU.sparse.name") or name
            size = int(records.get(b"GNU.sparse.size") or records.get(b"GNU.sparse.realsize") or size)
            start = source.tell()
            sparse_map = _pax_sparse_map(source, records)
            stored -= source.tell() - start
        if stored < 0 or b"\0" in name + link:
            raise ValueError

        if sparse_map is None:
            content = _exactly(source, stored)
        else:
            holes += size - stored
            if holes > MAX_HOLE_BYTES:
                raise Damaged(f"its sparse files have more than the limit of {MAX_HOLE_BYTES // 2**30} GiB of holes")
            content = _with_holes(source, _checked_extents(sparse_map, size, stored), size)
        if type in (CHARACTER, BLOCK_DEVICE):
            link = b"%d:%d" % (_number(major), _number(minor))
        owner = _field(records, b"uid", uid), _field(records, b"gid", gid)
        yield Member(_text(name), type, _number(mode) & 0o7777, *owner, size, _text(link), records, content, block)

        drain(content)
        source.read(-stored % BLOCK)  # The padding to a whole block.
        records, long_names = {}, {}


def _read_extension(source: ChunkReader, size: int) -> bytes:
    """Return the content of a header that describes the next member."""
    if size > MAX_HEADER_BYTES:
        raise Damaged(f"a tar header is larger than the limit of {MAX_HEADER_BYTES // 2**20} MiB")
    data = b"".join(_exactly(source, size))
    source.read(-size % BLOCK)
    return data


def _with_prefix(name: bytes, prefix: bytes, header: bytes) -> bytes:
    """Join the two fields that ustar splits a long name into."""
    if header.endswith(b"tar\0"):  # The star format keeps two times in the end of the field.
        prefix = prefix[:131]
    return prefix.partition(b"\0")[0] + b"/" + name


def _text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def _number(field: bytes) -> int:
    """Parse a numeric field: octal digits, or binary if the first bit is set."""
    if field[0] & 0x80:
        number = int.from_bytes(bytes([field[0] & 0x7F]) + field[1:], "big")
    else:
        number = int(field.strip(b" \0").partition(b"\0")[0] or b"0", 8)
    if not 0 <= number < 2**63:
        raise ValueError
    return number


def _field(records: dict[bytes, bytes], key: bytes, plain: bytes) -> int:
    """Return a number from the PAX records, or else from the header's own field."""
    if not records.get(key):
        return _number(plain)
    number = int(records[key])
    if not 0 <= number < 2**63:
        raise ValueError
    return number


def _checksum_fits(block: bytes, field: bytes) -> bool:
    """Check the sum of a header's bytes, in which the checksum's own field counts as spaces."""
    try:
        expected = _number(field) - 8 * ord(" ")
    except ValueError:
        return False
    rest = block[:148] + block[156:]
    # Adler-32's low half is the sum of the bytes plus one, at a tenth of the cost of sum().
    if (zlib.adler32(rest) & 0xFFFF) - 1 == expected:
        return True
    # That sum wraps at 65521, and some old programs added signed bytes.
    return expected in (sum(rest), sum(memoryview(rest).cast("b")))


def _exactly(source: ChunkReader, size: int) -> Iterator[bytes]:
    """Yield the next `size` bytes, which must all be there."""
    for piece in source.pieces(size):
        size -= len(piece)
        yield piece
    if size:
        raise Damaged("it is truncated")


def _pax_records(data: bytes) -> dict[bytes, bytes]:
    """Parse records of the form `LENGTH KEY=VALUE` and a newline."""
    records = {}
    extents = []
    start = 0
    while start < len(data):
        space = data.index(b" ", start)
        end = start + int(data[start:space])
        if end <= space or data[end - 1] != ord("\n"):
            raise ValueError
        key, value = data[space + 1 : end - 1].split(b"=", 1)
        # The oldest sparse format repeats these keys. They are gathered into the form of the next one.
        if key in (b"GNU.sparse.offset", b"GNU.sparse.numbytes"):
            extents.append(value)
        records[key] = value
        start = end
    if extents:
        records[b"GNU.sparse.map"] = b",".join(extents)
    return records


def _old_sparse_map(source: ChunkReader, header: bytes) -> list[int]:
    """Return the offsets and lengths, in turn, that GNU's old format keeps in the header and blocks after it."""
    table = header[386:482]
    more = header[482]
    while more:
        block = source.read(BLOCK)
        table += block[:504]
        more = block[504]
        if len(table) > MAX_HEADER_BYTES:
            raise ValueError
    numbers = []
    for start in range(0, len(table), 24):
        pair = table[start : start + 24]
        if pair[0]:
            numbers += [_number(pair[:12]), _number(pair[12:])]
    return numbers


def _pax_sparse_map(source: ChunkReader, records: dict[bytes, bytes]) -> list[int]:
    """Return the offsets and lengths, in turn. Version 1 has them before the content, and version 0 in a record."""
    if records.get(b"GNU.sparse.major") != b"1":
        return [int(number) for number in records[b"GNU.sparse.map"].split(b",") if number]
    text = source.read(BLOCK)
    count = 2 * int(text.partition(b"\n")[0])
    while text.count(b"\n") <= count:
        text += b"".join(_exactly(source, BLOCK))
        if len(text) > MAX_HEADER_BYTES:
            raise ValueError
    return [int(number) for number in text.split(b"\n")[1 : count + 1]]


def _checked_extents(numbers: list[int], size: int, stored: int) -> list[tuple[int, int]]:
    """Pair each offset with its length. They must be in order, and agree with both sizes."""
    extents = list(zip(numbers[::2], numbers[1::2], strict=True))
    end = 0
    for offset, length in extents:
        if offset < end or length < 0:
            raise ValueError
        end = offset + length
    if end > size or sum(numbers[1::2]) != stored:
        raise ValueError
    return extents


def _with_holes(source: ChunkReader, extents: list[tuple[int, int]], size: int) -> Iterator[bytes]:
    """Yield a sparse file's content, with zeros between its extents."""
    position = 0
    for offset, length in [*extents, (size, 0)]:
        for start in range(position, offset, CHUNK_BYTES):
            yield bytes(min(CHUNK_BYTES, offset - start))
        yield from _exactly(source, length)
        position = offset + length
