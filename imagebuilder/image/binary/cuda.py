"""The architectures in CUDA fat binaries and cubins. Their headers are never compressed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from imagebuilder.image.binary.compression import unpack_lz4, unpack_zstd
from imagebuilder.image.binary.elf import Elf
from imagebuilder.image.binary.facts import GpuCode, sort_targets
from imagebuilder.image.binary.reader import Malformed, Reader

FATBIN_MAGIC = b"\x50\xed\x55\xba"
# The kinds of entry.
_PTX, _CUBIN, _LTO = 1, 2, 8
_PREFIXES = {_PTX: "compute", _CUBIN: "sm", _LTO: "lto"}
# The flags of an entry.
_LZ4, _ZSTD, _ONE_CHIP, _ONE_FAMILY = 0x2000, 0x8000, 0x100000, 0x200000
_MAX_ENTRIES = 1024
_LARGEST_EMPTY = 4096
"""An entry of more bytes is taken to hold code, and is not unpacked."""
_COMPAT_ONE_CHIP = b"\x02\x09\x01\x00"


class _Entry(NamedTuple):
    """The header of the code for one architecture."""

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
        """The architecture as nvcc spells it, such as `sm_90a`."""
        name = f"{_PREFIXES[self.kind]}_{self.number}"
        if self.flags & _ONE_CHIP:
            return f"{name}a"
        if self.flags & _ONE_FAMILY:
            return f"{name}f"
        return name


def fatbin_targets(reader: Reader, start: int, end: int) -> Iterator[GpuCode]:
    """Yield the targets of each container in a range that holds code.

    The compiler writes one container for each source file.
    """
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
            ptx_versions = [(entry.major, entry.minor) for entry in entries.values() if entry.kind == _PTX]
            yield GpuCode("nvidia", tuple(targets), ptx_version=max(ptx_versions, default=(0, 0)))


def _entries(reader: Reader, offset: int, end: int) -> Iterator[tuple[int, _Entry]]:
    """Yield a container's entries, each with the offset of its payload."""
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
    """Return whether an entry has no code.

    A source file with no kernel still gets a container, for whichever GPU. That one proves and breaks nothing.
    """
    if max(entry.size, entry.plain_size) > _LARGEST_EMPTY or entry.kind not in (_PTX, _CUBIN):
        return False
    data = reader.read(offset, entry.size)
    if entry.flags & _ZSTD:
        data = unpack_zstd(data[: entry.compressed_size], entry.plain_size)
    elif entry.flags & _LZ4:
        data = unpack_lz4(data[: entry.compressed_size], entry.plain_size)
    if entry.kind == _CUBIN:
        return data.startswith(b"\x7fELF") and b".text." not in data
    return b".version" in data and b".entry" not in data and b".func" not in data


def cubin_target(elf: Elf) -> str:
    """Return a cubin's architecture. A family cubin reads as a plain one, which runs on the same chips."""
    if elf.abi_version < 8:
        number = elf.flags & 0xFF
        one_chip = bool(elf.flags & 0x800)
    else:
        number = (elf.flags >> 8) & 0xFF
        attributes = _compat_attributes(elf)
        one_chip = bool(elf.flags & 0x8) or _COMPAT_ONE_CHIP in attributes
    if one_chip:
        return f"sm_{number}a"
    return f"sm_{number}"


def _compat_attributes(elf: Elf) -> list[bytes]:
    """Return the start of the `.nv.compat` section, in words of four bytes."""
    for section in elf.sections:
        if section.name == ".nv.compat":
            data = elf.reader.read(section.start, min(section.end - section.start, 256))
            return [data[at : at + 4] for at in range(0, len(data), 4)]
    return []
