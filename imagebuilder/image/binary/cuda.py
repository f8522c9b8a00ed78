"""The architectures in CUDA fat binaries and cubins. Their headers are never compressed."""

from __future__ import annotations

from collections.abc import Iterator

from imagebuilder.image.binary.elf import Elf
from imagebuilder.image.binary.facts import GpuCode, sort_targets
from imagebuilder.image.binary.reader import Malformed, Reader

FATBIN_MAGIC = b"\x50\xed\x55\xba"
_PTX = 1
_PREFIXES = {_PTX: "compute", 2: "sm", 8: "lto"}
_ONE_CHIP, _ONE_FAMILY = 0x100000, 0x200000
_COMPAT_ONE_CHIP = b"\x02\x09\x01\x00"


def fatbin_targets(reader: Reader, start: int, end: int) -> Iterator[GpuCode]:
    """Each container in a range; the compiler writes one container for each source file."""
    while (start := reader.skip_zeros(start, end)) < end:
        magic, header_size, size = reader.unpack("<4s2xHQ", start)
        if magic != FATBIN_MAGIC or header_size < 16 or start + header_size + size > end:
            raise Malformed("its CUDA fat binary is damaged or of an unknown format")
        entry, start = start + header_size, start + header_size + size
        targets: set[str] = set()
        ptx_version = (0, 0)
        while entry < start:
            kind, header_size, size, minor, major, number, flags = reader.unpack("<H2xIQ8xHHI8xQ", entry)
            entry += header_size + size
            if header_size < 48 or entry > start or len(targets) > 256:
                raise Malformed("an entry of its CUDA fat binary is damaged")
            # Other kinds accompany a cubin, and nothing launches from them alone.
            if kind in _PREFIXES:
                suffix = "a" if flags & _ONE_CHIP else "f" if flags & _ONE_FAMILY else ""
                targets.add(f"{_PREFIXES[kind]}_{number}{suffix}")
            if kind == _PTX:
                ptx_version = max(ptx_version, (major, minor))
        if size and not targets:
            raise Malformed("its CUDA fat binary holds code of an unknown kind")
        yield GpuCode("nvidia", tuple(sort_targets(targets)), ptx_version=ptx_version)


def cubin_target(elf: Elf) -> str:
    """A family cubin reads as a plain one, which runs on the same chips."""
    if elf.abi_version < 8:
        return f"sm_{elf.flags & 0xFF}{'a' if elf.flags & 0x800 else ''}"
    attributes = [elf.reader.read(s.start, min(s.end - s.start, 256)) for s in elf.sections if s.name == ".nv.compat"]
    one_chip = elf.flags & 0x8 or any(
        data[at : at + 4] == _COMPAT_ONE_CHIP for data in attributes[:1] for at in range(0, len(data), 4)
    )
    return f"sm_{elf.flags >> 8 & 0xFF}{'a' if one_chip else ''}"
