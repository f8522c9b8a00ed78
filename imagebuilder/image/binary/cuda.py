"""The architectures in CUDA fat binaries and cubins. Their headers are never compressed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from imagebuilder.image.binary.compression import unpack_lz4, unpack_zstd
from imagebuilder.image.binary.elf import Elf
from imagebuilder.image.binary.facts import GpuCode, sort_targets
from imagebuilder.image.binary.reader import Malformed, Reader

FATBIN_MAGIC = b"\x50\xed\x55\xba"
_PTX, _CUBIN, _LTO = 1, 2, 8
_PREFIXES = {_PTX: "compute", _CUBIN: "sm", _LTO: "lto"}
_LZ4, _ZSTD, _ONE_CHIP, _ONE_FAMILY = 0x2000, 0x8000, 0x100000, 0x200000
_MAX_ENTRIES, _LARGEST_EMPTY = 1024, 4096
_COMPAT_ONE_CHIP = b"\x02\x09\x01\x00"


class _Entry(NamedTuple):
    kind: int
    header_size: int
    size: int
    compressed_size: int
    minor: int
    major: int
    number: int
    flags: int
    plain_size: int

    @property
    def target(self) -> str:
        suffix = "a" if self.flags & _ONE_CHIP else "f" if self.flags & _ONE_FAMILY else ""
        return f"{_PREFIXES[self.kind]}_{self.number}{suffix}"


def fatbin_targets(reader: Reader, start: int, end: int) -> Iterator[GpuCode]:
    """Each container in a range that holds code; the compiler writes one container for each source file."""
    while (start := reader.skip_zeros(start, end)) < end:
        magic, header_size, size = reader.unpack("<4s2xHQ", start)
        if magic != FATBIN_MAGIC or header_size < 16 or start + header_size + size > end:
            raise Malformed("its CUDA fat binary is damaged or of an unknown format")
        entries = dict(_entries(reader, start + header_size, start + header_size + size))
        start += header_size + size
        if size and not entries:
            raise Malformed("its CUDA fat binary holds code of an unknown kind")
        if not all(_is_empty(reader, offset, entry) for offset, entry in entries.items()):
            targets = sort_targets({entry.target for entry in entries.values()})
            ptx = max(((entry.major, entry.minor) for entry in entries.values() if entry.kind == _PTX), default=(0, 0))
            yield GpuCode("nvidia", tuple(targets), ptx_version=ptx)


def _entries(reader: Reader, offset: int, end: int) -> Iterator[tuple[int, _Entry]]:
    """With the offset of each one's payload."""
    for _ in range(_MAX_ENTRIES):
        if offset == end:
            return
        entry = _Entry(*reader.unpack("<H2xIQI4xHHI8xQ8xQ", offset))
        if entry.header_size < 64 or offset + entry.header_size + entry.size > end:
            break
        # Other kinds accompany a cubin, and nothing launches from them alone.
        if entry.kind in _PREFIXES:
            yield offset + entry.header_size, entry
        offset += entry.header_size + entry.size
    raise Malformed("an entry of its CUDA fat binary is damaged")


def _is_empty(reader: Reader, offset: int, entry: _Entry) -> bool:
    """A source file with no kernel still gets a container, for whichever GPU. That one proves and breaks nothing."""
    if max(entry.size, entry.plain_size) > _LARGEST_EMPTY or entry.kind not in (_PTX, _CUBIN):
        return False
    data = reader.read(offset, entry.size)
    if entry.flags & (_ZSTD | _LZ4):
        data = (unpack_zstd if entry.flags & _ZSTD else unpack_lz4)(data[: entry.compressed_size], entry.plain_size)
    if entry.kind == _CUBIN:
        return data.startswith(b"\x7fELF") and b".text." not in data
    return b".version" in data and b".entry" not in data and b".func" not in data


def cubin_target(elf: Elf) -> str:
    """A family cubin reads as a plain one, which runs on the same chips."""
    if elf.abi_version < 8:
        return f"sm_{elf.flags & 0xFF}{'a' if elf.flags & 0x800 else ''}"
    attributes = [elf.reader.read(s.start, min(s.end - s.start, 256)) for s in elf.sections if s.name == ".nv.compat"]
    one_chip = elf.flags & 0x8 or any(
        data[at : at + 4] == _COMPAT_ONE_CHIP for data in attributes[:1] for at in range(0, len(data), 4)
    )
    return f"sm_{elf.flags >> 8 & 0xFF}{'a' if one_chip else ''}"
