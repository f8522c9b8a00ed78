"""The header, segments and sections of a 64-bit little-endian ELF file."""

from __future__ import annotations

import struct
from functools import cached_property
from typing import NamedTuple

from imagebuilder.image.binary.reader import Malformed, Reader

MAGIC = b"\x7fELF"
PT_LOAD, PT_DYNAMIC, PT_INTERP = 1, 2, 3
SHT_NOBITS = 8
_SECTION = "<II8xQQQI20x"
_MAX_SECTIONS = 200_000
_SECTIONS_OF_INTEREST = (".hip_fatbin", ".nv_fatbin", ".nv.compat", ".rocm_kpack_ref", ".text")


class Segment(NamedTuple):
    type: int
    offset: int
    address: int
    size: int


class Section(NamedTuple):
    name: str
    type: int
    start: int
    end: int


class Elf:
    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        header = reader.unpack("<8xB7xH14xQQI4xH2xHH", 0)
        self.abi_version, self.type, self._segments_at, self._sections_at, self.flags = header[:5]
        self._segment_count, self._section_count, self._names_section = header[5:]

    @cached_property
    def segments(self) -> list[Segment]:
        table = self.reader.read(self._segments_at, 56 * self._segment_count)
        return [Segment(*fields) for fields in struct.iter_unpack("<I4xQQ8xQ16x", table)]

    def segment(self, type: int) -> Segment | None:
        return next((segment for segment in self.segments if segment.type == type and segment.size), None)

    def offset_of(self, address: int) -> int:
        for segment in self.segments:
            if segment.type == PT_LOAD and segment.address <= address < segment.address + segment.size:
                return segment.offset + address - segment.address
        raise Malformed("its dynamic section points outside its segments")

    @property
    def has_sections(self) -> bool:
        return bool(self._sections_at)

    @cached_property
    def sections(self) -> list[Section]:
        """Only those that tell of GPU code, and `.text`."""
        if not self.has_sections:
            return []
        *_, long_count, long_names_section = self.reader.unpack(_SECTION, self._sections_at)
        count = self._section_count or long_count
        names_section = long_names_section if self._names_section == 0xFFFF else self._names_section
        if not names_section < count <= _MAX_SECTIONS:
            raise Malformed("its table of sections is damaged")
        table = self.reader.read(self._sections_at, 64 * count)
        _, _, _, names_at, names_size, _ = struct.unpack_from(_SECTION, table, 64 * names_section)
        names = self.reader.read(names_at, names_size)
        return [
            Section(name, type, offset, offset + size)
            for name_at, type, _, offset, size, _ in struct.iter_unpack(_SECTION, table)
            if (name := names[name_at : name_at + 20].partition(b"\0")[0].decode("latin-1")) in _SECTIONS_OF_INTEREST
        ]
