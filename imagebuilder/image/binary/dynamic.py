"""What the dynamic loader reads of an ELF file. Like the loader, this goes by segments and never by sections."""

from __future__ import annotations

import struct
import zlib
from array import array

from imagebuilder.image.binary.elf import PT_DYNAMIC, PT_INTERP, PT_LOAD, Elf
from imagebuilder.image.binary.facts import NOT_DEFAULT_VERSION, BinaryFacts, symbol_key
from imagebuilder.image.binary.reader import Malformed

# The tags of the dynamic section, which elf.h calls DT_NEEDED and so on.
_NEEDED, _PLTRELSZ, _HASH, _STRTAB, _SYMTAB, _RELA, _RELASZ, _STRSZ = 1, 2, 4, 5, 6, 7, 8, 10
_SONAME, _RPATH, _JMPREL, _BIND_NOW, _RUNPATH, _FLAGS = 14, 15, 23, 24, 29, 30
_GNU_HASH, _VERSYM, _RELACOUNT, _FLAGS_1 = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFF9, 0x6FFFFFFB
_VERDEF, _VERNEED, _FILTER = 0x6FFFFFFC, 0x6FFFFFFE, 0x7FFFFFFF
# The bits of _FLAGS and _FLAGS_1.
_DF_BIND_NOW, _DF_1_NOW, _DF_1_NODEFLIB, _DF_1_PIE = 8, 1, 0x800, 0x8000000
# The bindings of a symbol.
_LOCAL, _WEAK = 0, 2
# The flags of a version: the record that names the file itself, and a need that may go unmet.
_BASE_VERSION, _WEAK_VERSION = 1, 2
_VERSION_INDEX = 0x7FFF
_TAG_BYTES = 16
_SYMBOL_BYTES = 24
_RELOCATION_BYTES = 24

_MAX_SYMBOLS = 1_000_000
_MAX_TAGS = 2048
_MAX_VERSIONS = 4096
_MAX_IMPORT_BYTES = 16 * 2**20
_MAX_TEXT = 2**15
# Longer names are cut, alike where they are defined and where they are used.
_MAX_NAME = 4096


def read_dynamic(elf: Elf, facts: BinaryFacts) -> None:
    """Fill in a file's interpreter, the libraries that it needs, and the symbols that it exports and imports."""
    for loaded in elf.segments:
        if loaded.type == PT_LOAD and loaded.size and loaded.offset + loaded.size > elf.reader.size:
            raise Malformed("it is truncated")
    if interpreter := elf.segment(PT_INTERP):
        path = elf.reader.read(interpreter.offset, min(interpreter.size, _MAX_NAME))
        facts.interpreter = path.partition(b"\0")[0].decode(errors="replace")
    if segment := elf.segment(PT_DYNAMIC):
        table = elf.reader.read(segment.offset, min(segment.size // _TAG_BYTES, _MAX_TAGS) * _TAG_BYTES)
        _Dynamic(elf, table).describe(facts)
    elif facts.kind == "library":
        raise Malformed("it has no dynamic section")


class _Dynamic:
    """A dynamic section, and the tables that it points to."""

    def __init__(self, elf: Elf, table: bytes) -> None:
        self.elf = elf
        self.reader = elf.reader
        self.entries: list[tuple[int, int]] = []
        for tag, value in struct.iter_unpack("<qQ", table):
            if tag == 0:
                break
            self.entries.append((tag, value))
        self.tags = dict(self.entries)
        self.strings = self.reader.read(self._offset(_STRTAB), self.tags.get(_STRSZ, 0))
        self._text_left = 2**21

    def describe(self, facts: BinaryFacts) -> None:
        """Fill in all that the section says."""
        tags = self.tags
        flags = tags.get(_FLAGS_1, 0)
        facts.needed = [self._text(value) for tag, value in self.entries if tag in (_NEEDED, _FILTER)]
        facts.soname = self._text_of_tag(_SONAME) or ""
        facts.rpath = self._text_of_tag(_RPATH)
        facts.runpath = self._text_of_tag(_RUNPATH)
        facts.no_default_folders = bool(flags & _DF_1_NODEFLIB)
        facts.binds_now = bool(_BIND_NOW in tags or tags.get(_FLAGS, 0) & _DF_BIND_NOW or flags & _DF_1_NOW)
        if flags & _DF_1_PIE:
            facts.kind = "program"
        defined = self._defined_versions()
        facts.defined_versions = list(defined.values())
        needed = self._needed_versions(facts)
        self._symbols(facts, {index: place for place, index in enumerate(defined, 1)}, needed)

    def _offset(self, tag: int) -> int:
        """Return where in the file a tag's table is."""
        if tag not in self.tags:
            raise Malformed("its dynamic section is incomplete")
        return self.elf.offset_of(self.tags[tag])

    def _text_of_tag(self, tag: int) -> str | None:
        if tag not in self.tags:
            return None
        return self._text(self.tags[tag])

    def _text(self, start: int) -> str:
        """Return a name from the table of strings."""
        end = -1
        if start < len(self.strings):
            end = self.strings.find(b"\0", start, start + _MAX_TEXT)
        self._text_left -= end - start + 1
        if end < 0 or self._text_left < 0:
            raise Malformed("its table of names is damaged")
        return self.strings[start:end].decode(errors="replace")

    def _chain(self, layout: str, offset: int) -> list[tuple[int, ...]]:
        """Read a linked list whose records end in the distance to the next.

        Each record is returned with its own offset in place of that distance.
        """
        records = []
        for _ in range(_MAX_VERSIONS):
            *fields, step = self.reader.unpack(layout, offset)
            records.append((*fields, offset))
            if not step:
                return records
            offset += step
        raise Malformed("its list of symbol versions has no end")

    def _defined_versions(self) -> dict[int, str]:
        """Return the versions that the file defines, by index."""
        if _VERDEF not in self.tags:
            return {}
        by_index = {}
        for flags, index, names, offset in self._chain("<2xHH6xII", self._offset(_VERDEF)):
            if not flags & _BASE_VERSION:
                (name,) = self.reader.unpack("<I", offset + names)
                by_index[index] = self._text(name)
        return by_index

    def _needed_versions(self, facts: BinaryFacts) -> dict[int, str]:
        """Fill in `facts.needed_versions`, and return those versions and the weak ones, by index."""
        if _VERNEED not in self.tags:
            return {}
        by_index = {}
        for library, versions, offset in self._chain("<4xIII", self._offset(_VERNEED)):
            for flags, index, name, _ in self._chain("<4xHHII", offset + versions):
                version = self._text(name)
                by_index[index & _VERSION_INDEX] = version
                if not flags & _WEAK_VERSION:
                    facts.needed_versions.setdefault(self._text(library), []).append(version)
        return by_index

    def _hashed_symbol_count(self) -> int:
        """Return how many symbols the hash table reaches. The dynamic section does not give their number."""
        if _GNU_HASH in self.tags:
            return self._gnu_hashed_symbol_count()
        if _HASH in self.tags:
            return int(self.reader.unpack("<4xI", self._offset(_HASH))[0])
        return 0

    def _gnu_hashed_symbol_count(self) -> int:
        """Follow the chain that starts last to its end, which the lowest bit of a hash marks."""
        offset = self._offset(_GNU_HASH)
        buckets, first, bloom_words = self.reader.unpack("<III", offset)
        offset += 16 + 8 * bloom_words
        last: int = max(array("I", self.reader.read(offset, 4 * buckets)), default=0)
        if last < first:
            return 0
        while not self.reader.unpack("<I", offset + 4 * (buckets + last - first))[0] & 1:
            last += 1
        return last + 1

    def _relocated(self, table: int, size: int, skip: int = 0) -> set[int]:
        """Return the symbols that a table of relocations refers to. The loader looks up no others."""
        symbols: set[int] = set()
        count = self.tags.get(size, 0) // _RELOCATION_BYTES
        if not count:
            return symbols
        table_start = self._offset(table)
        start = table_start + _RELOCATION_BYTES * skip
        end = table_start + _RELOCATION_BYTES * count
        for chunk in self.reader.chunks(start, end, _RELOCATION_BYTES * 2**15):
            # A relocation is six 32-bit words, and the fourth is its symbol.
            symbols.update(array("I", chunk)[3::6])
            if len(symbols) > _MAX_SYMBOLS:
                raise Malformed("its relocations are damaged")
        return symbols

    def _symbols(self, facts: BinaryFacts, defined_versions: dict[int, int], needed_versions: dict[int, str]) -> None:
        """Fill in the exports and imports. `defined_versions` gives the number that a key has for each index."""
        # The first _RELACOUNT relocations are relative, and name no symbol.
        eager = self._relocated(_RELA, _RELASZ, skip=self.tags.get(_RELACOUNT, 0))
        used = eager | self._relocated(_JMPREL, _PLTRELSZ)
        count = max(self._hashed_symbol_count(), max(used, default=0) + 1)
        if count > _MAX_SYMBOLS:
            raise Malformed(f"it has over {_MAX_SYMBOLS} symbols")
        table = self.reader.read(self._offset(_SYMTAB), _SYMBOL_BYTES * count)
        versions = bytes(2 * count)
        if _VERSYM in self.tags:
            versions = self.reader.read(self._offset(_VERSYM), 2 * count)

        # A library may have some hundred thousand symbols, so this loop calls as little as it can.
        strings = self.strings
        keys = []
        imports = bytearray()
        symbols = zip(struct.iter_unpack("<IBxH16x", table), array("H", versions), strict=True)
        for index, ((start, info, section), version) in enumerate(symbols):
            binding = info >> 4
            if binding == _LOCAL:
                continue
            end = strings.find(b"\0", start, start + _MAX_NAME)
            if end < 0:
                end = start + _MAX_NAME
            name = strings[start:end]
            if section:  # It is defined here.
                tag = defined_versions.get(version & _VERSION_INDEX, 0) | (version & NOT_DEFAULT_VERSION)
                keys.append(symbol_key(name) | tag)
            elif binding != _WEAK and index in used:
                wanted = needed_versions.get(version & _VERSION_INDEX, "").encode("latin-1", "replace")
                when = b"E" if index in eager else b"L"
                imports += b"%b%b\0%b\0" % (when, name, wanted)
                if len(imports) > _MAX_IMPORT_BYTES:
                    raise Malformed("its table of symbols is damaged")
        keys.sort()
        facts.export_keys = array("Q", keys).tobytes()
        if imports:
            facts.packed_imports = zlib.compress(imports[:-1], 1)
