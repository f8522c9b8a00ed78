"""The tar headers of our layers. Image IDs depend on every byte of them."""

from __future__ import annotations

import functools
import tarfile

from imagebuilder.image.index.entry import Entry, Kind
from imagebuilder.image.tar_headers import with_checksum

# 1980-01-02: zip files, and so tools that repack installed files, know no earlier time.
FIXED_TIME = 315619200
_TYPES = {Kind.FILE: tarfile.REGTYPE, Kind.FOLDER: tarfile.DIRTYPE, Kind.SYMLINK: tarfile.SYMTYPE}
_LONGEST_NAME = 100
_LARGEST_SIZE = 8**11 - 1


def header(path: str, entry: Entry, size: int) -> bytes:
    """Return an entry's header, as tarfile writes it."""
    name = path.lstrip("/")
    fits = name.isascii() and len(name) <= _LONGEST_NAME and size <= _LARGEST_SIZE
    if fits and entry.kind is Kind.FILE and entry.uid == entry.gid == 0:
        return _filled_in(_blank(entry.mode), name, size)
    return by_tarfile(name, entry, size)


def by_tarfile(name: str, entry: Entry, size: int) -> bytes:
    """Return any header. This takes ten times as long as filling in a blank."""
    info = tarfile.TarInfo(name)
    info.type = _TYPES[entry.kind]
    info.mode = entry.mode
    info.size = size
    info.mtime = FIXED_TIME
    info.uid = entry.uid
    info.gid = entry.gid
    if entry.kind is Kind.SYMLINK:
        info.linkname = entry.link
    return info.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")


@functools.cache
def _blank(mode: int) -> bytes:
    return by_tarfile("", Entry(Kind.FILE, mode), 0)


def _filled_in(blank: bytes, name: str, size: int) -> bytes:
    block = bytearray(blank)
    block[: len(name)] = name.encode()
    block[124:135] = b"%011o" % size
    block[148:156] = b" " * 8
    return with_checksum(bytes(block))
