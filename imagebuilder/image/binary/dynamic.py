"""What the dynamic loader reads of an ELF file. Like the loader, this goes by segments and never by sections."""

from __future__ import annotations

import struct
import zlib
from array import array

from imagebuilder.image.binary.elf import PT_DYNAMIC, PT_INTERP, PT_LOAD, Elf
from imagebuilder.image.binary.facts import NOT_DEFAULT_VERSION, BinaryFacts, symbol_key
from imagebuilder.image.binary.reader import Malformed

_NEEDED, _PLTRELSZ, _HASH, _STRTAB, _SYMTAB, _RELA, _RELASZ, _STRSZ = 1, 2, 4, 5, 6, 7, 8, 10
_SONAME, _RPATH, _JMPREL, _BIND_NOW, _RUNPATH, _FLAGS = 14, 15, 23, 24, 29, 30
_GNU_HASH, _VERSYM, _RELACOUNT, _FLAGS_1 = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFF9, 0x6FFFFFFB
_VERDEF, _VERNEED, _FILTER = 0x6FFFFFFC, 0x6FFFFFFE, 0x7FFFFFFF
_DF_BIND_NOW, _DF_1_NOW, _DF_1_NODEFLIB, _DF_1_PIE = 8, 1, 0x800, 0x8000000
_LOCAL, _WEAK, _WEAK_VERSION = 0, 2, 2

_MAX_SYMBOLS = 1_000_000
_MAX_TAGS = 2048
_MAX_VERSIONS = 4096
_MAX_IMPORT_BYTES = 16 * 2**20
_MAX_TEXT = 2**15
# Longer names are cut, alike where they are defined and where they are used.
_MAX_NAME = 4096


def read_dynamic(elf: Elf, facts: BinaryFacts) -> None:
    if any(s.type == PT_LOAD and s.size and s.offset + s.size > elf.reader.size for s in elf.segments):
        raise Malformed("it is truncated")
    if interpreter := elf.segment(PT_INTERP):
        path = elf.reader.read(interpreter.offset, min(interpreter.size, _MAX_NAME))
        facts.interpreter = path.partition(b"\0")[0].decode(errors="replace")
    if segment := elf.segment(PT_DYNAMIC):
        table = elf.reader.read(segment.offset, min(segment.size // 16, _MAX_TAGS) * 16)
        _Dynamic(elf, table).describe(facts)
    elif facts.kind == "library":
        raise Malformed("it has no dynamic section")


class _Dynamic:
    def __init__(self, elf: Elf, table: bytes) -> None:
        self.elf, self.reader = elf, elf.reader
        self.entries: list[tuple[int, int]] = []
        for tag, value in struct.iter_unpack("<qQ", table):
            if tag == 0:
                break
            self.entries.append((tag, value))
        self.tags = dict(self.entries)
        self.strings = self.reader.read(self._offset(_STRTAB), self.tags.get(_STRSZ, 0))
        self._text_left = 2**21

    def describe(self, facts: BinaryFacts) -> None:
        tags, flags = self.tags, self.tags.get(_FLAGS_1, 0)
        facts.needed = [self._text(value) for tag, value in self.entries if tag in (_NEEDED, _FILTER)]
        facts.soname = self._text(tags[_SONAME]) if _SONAME in tags else ""
        facts.rpath = self._text(tags[_RPATH]) if _RPATH in tags else None
        facts.runpath = self._text(tags[_RUNPATH]) if _RUNPATH in tags else None
        facts.no_default_folders = bool(flags & _DF_1_NODEFLIB)
        facts.binds_now = bool(_BIND_NOW in tags or tags.get(_FLAGS, 0) & _DF_BIND_NOW or flags & _DF_1_NOW)
        if flags & _DF_1_PIE:
            facts.kind = "program"
        defined = self._defined_versions()
        facts.defined_versions = list(defined.values())
        needed = self._needed_versions(facts)
        self._symbols(facts, {index: place for place, index in enumerate(defined, 1)}, needed)

    def _offset(self, tag: int) -> int:
        if tag not in self.tags:
            raise Malformed("its dynamic section is incomplete")
        return self.elf.offset_of(self.tags[tag])

    def _text(self, start: int) -> str:
        end = self.strings.find(b"\0", start, start + _MAX_TEXT) if start < len(self.strings) else -1
        self._text_left -= end - start + 1
        if end < 0 or self._text_left < 0:
            raise Malformed("its table of names is damaged")
        return self.strings[start:end].decode(errors="replace")

    def _chain(self, layout: str, offset: int) -> list[tuple[int, ...]]:
        """A linked list whose records end in the distance to the next. Each comes with its offset in place of that."""
        records = []
        for _ in range(_MAX_VERSIONS):
            *fields, step = self.reader.unpack(layout, offset)
            records.append((*fields, offset))
            if not step:
                return records
            offset += step
        raise Malformed("its list of symbol versions has no end")

    def _defined_versions(self) -> dict[int, str]:
        records = self._chain("<2xHH6xII", self._offset(_VERDEF)) if _VERDEF in self.tags else []
        return {
            index: self._text(self.reader.unpack("<I", offset + names)[0])
            for flags, index, names, offset in records
            if not flags & 1  # The first record names the file itself.
        }

    def _needed_versions(self, facts: BinaryFacts) -> dict[int, str]:
        by_index = {}
        libraries = self._chain("<4xIII", self._offset(_VERNEED)) if _VERNEED in self.tags else []
        for library, versions, offset in libraries:
            for flags, index, name, _ in self._chain("<4xHHII", offset + versions):
                by_index[index & 0x7FFF] = version = self._text(name)
                if not flags & _WEAK_VERSION:
                    facts.needed_versions.setdefault(self._text(library), []).append(version)
        return by_index

    def _hashed_symbol_count(self) -> int:
        if _GNU_HASH not in self.tags:
            return int(self.reader.unpack("<4xI", self._offset(_HASH))[0]) if _HASH in self.tags else 0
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
        """The symbols that a table of relocations refers to. The loader looks up no others."""
        symbols: set[int] = set()
        if count := self.tags.get(size, 0) // 24:
            start = self._offset(table)
            for chunk in self.reader.chunks(start + 24 * skip, start + 24 * count, 24 * 2**15):
                symbols.update(array("I", chunk)[3::6])
                if len(symbols) > _MAX_SYMBOLS:
                    raise Malformed("its relocations are damaged")
        return symbols

    def _symbols(self, facts: BinaryFacts, defined_versions: dict[int, int], needed_versions: dict[int, str]) -> None:
        eager = self._relocated(_RELA, _RELASZ, skip=self.tags.get(_RELACOUNT, 0))
        used = eager | self._relocated(_JMPREL, _PLTRELSZ)
        count = max(self._hashed_symbol_count(), max(used, default=0) + 1)
        if count > _MAX_SYMBOLS:
            raise Malformed(f"it has over {_MAX_SYMBOLS} symbols")
        table = self.reader.read(self._offset(_SYMTAB), 24 * count)
        versions = self.reader.read(self._offset(_VERSYM), 2 * count) if _VERSYM in self.tags else bytes(2 * count)
        strings, keys, imports = self.strings, [], bytearray()
        symbols = zip(struct.iter_unpack("<IBxH16x", table), array("H", versions), strict=True)
        for index, ((start, info, section), version) in enumerate(symbols):
            if info >> 4 == _LOCAL:
                continue
            end = strings.find(b"\0", start, start + _MAX_NAME)
            name = strings[start : end if end >= 0 else start + _MAX_NAME]
            if section:
                tag = defined_versions.get(version & 0x7FFF, 0) | version & NOT_DEFAULT_VERSION
                keys.append(symbol_key(name) | tag)
            elif info >> 4 != _WEAK and index in used:
                wanted = needed_versions.get(version & 0x7FFF, "").encode("latin-1", "replace")
                imports += b"%b%b\0%b\0" % (b"E" if index in eager else b"L", name, wanted)
                if len(imports) > _MAX_IMPORT_BYTES:
                    raise Malformed("its table of symbols is damaged")
        keys.sort()
        facts.export_keys = array("Q", keys).tobytes()
        facts.packed_imports = zlib.compress(imports[:-1], 1) if imports else b""
