"""The header, segments and sections of a 64-bit little-endian ELF file."""

from __future__ import annotations

import struct
from functools import cached_property
from typing import NamedTuple

from imagebuilder.image.binary.reader import Malformed, Reader

MAGIC = b"\x7fELF"
PT_LOAD, PT_DYNAMIC, PT_INTERP = 1, 2, 3
SHT_NOBITS = 8
# ABI version, type, offsets of the two tables, flags, their lengths, and which section has the names.
_HEADER = "<8xB7xH14xQQI4xH2xHH"
# Type, offset, address, size in the file.
_SEGMENT = "<I4xQQ8xQ16x"
_SEGMENT_BYTES = 56
# Name, type, address, offset, size, link.
_SECTION = "<II8xQQQI20x"
_SECTION_BYTES = 64
_SHN_XINDEX = 0xFFFF
_MAX_SECTIONS = 200_000
_SECTIONS_OF_INTEREST = (".hip_fatbin", ".nv_fatbin", ".nv.compat", ".rocm_kpack_ref", ".text")


class Segment(NamedTuple):
    """A range of the file, and the address that it is loaded at."""

    type: int
    offset: int
    address: int
    size: int


class Section(NamedTuple):
    """A named range of the file."""

    name: str
    type: int
    start: int
    end: int


class Elf:
    """An ELF file, whose tables are read when they are first used."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        header = reader.unpack(_HEADER, 0)
        self.abi_version, self.type, self._segments_at, self._sections_at, self.flags = header[:5]
        self._segment_count, self._section_count, self._names_section = header[5:]

    @cached_property
    def segments(self) -> list[Segment]:
        """The segments, which are what the loader reads."""
        table = self.reader.read(self._segments_at, _SEGMENT_BYTES * self._segment_count)
        return [Segment(*fields) for fields in struct.iter_unpack(_SEGMENT, table)]

    def segment(self, type: int) -> Segment | None:
        """Return the first segment of this type that is not empty."""
        return next((segment for segment in self.segments if segment.type == type and segment.size), None)

    def offset_of(self, address: int) -> int:
        """Return where in the file an address is loaded from."""
        for segment in self.segments:
            if segment.type == PT_LOAD and segment.address <= address < segment.address + segment.size:
                return segment.offset + address - segment.address
        raise Malformed("its dynamic section points outside its segments")

    @property
    def has_sections(self) -> bool:
        """Whether it has a table of sections, which can be stripped from a working file."""
        return bool(self._sections_at)

    @cached_property
    def sections(self) -> list[Section]:
        """The sections that tell of GPU code, and `.text`."""
        if not self.has_sections:
            return []
        # Two numbers that may be too large for the header are then kept in the first section.
        *_, long_count, long_names_section = self.reader.unpack(_SECTION, self._sections_at)
        count = self._section_count or long_count
        names_section = self._names_section
        if names_section == _SHN_XINDEX:
            names_section = long_names_section
        if not names_section < count <= _MAX_SECTIONS:
            raise Malformed("its table of sections is damaged")
        table = self.reader.read(self._sections_at, _SECTION_BYTES * count)
        _, _, _, names_at, names_size, _ = struct.unpack_from(_SECTION, table, _SECTION_BYTES * names_section)
        names = self.reader.read(names_at, names_size)
        sections = []
        for name_at, type, _, offset, size, _ in struct.iter_unpack(_SECTION, table):
            # Each name of interest is shorter than 20 bytes.
            name = names[name_at : name_at + 20].partition(b"\0")[0].decode("latin-1")
            if name in _SECTIONS_OF_INTEREST:
                sections.append(Section(name, type, offset, offset + size))
        return sections
