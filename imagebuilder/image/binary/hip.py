"""The architectures in HIP offload bundles, plain or compressed, and in bare AMD code objects."""

from __future__ import annotations

import re
import struct
import zlib
from collections.abc import Callable, Iterator

from imagebuilder.common.zstd import zstd
from imagebuilder.image.binary.elf import Elf
from imagebuilder.image.binary.facts import GpuCode, sort_targets
from imagebuilder.image.binary.reader import Malformed, Reader

BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_MAGIC = b"CCOB"
_COMPRESSED_HEADERS = {1: 20, 2: 24, 3: 32}
"""The size of the header, by version."""
_ZLIB, _ZSTD = 0, 1
_FEATURE_SIGNS = {2: "-", 3: "+"}
"""By the two bits of a feature. Their other values are "unsupported" and "any"."""
_MAX_ENTRIES = 256
_MAX_ID = 256
_TARGET = re.compile(r"-((?:gfx[0-9a-f]+(?:(?:-\d+)?-generic)?|amdgcnspirv)(?::\w+[+-])*)\Z")
_PT_NOTE = 4
_NOTE_TAIL_BYTES = 4096
_TARGET_IN_NOTE = re.compile(rb"amdgcn-amd-amdhsa--(gfx[0-9a-f]+(?:(?:-\d+)?-generic)?)")

# EF_AMDGPU_MACH in LLVM's AMDGPU guide.
_PROCESSORS = {
    0x2A: "gfx803", 0x2C: "gfx900", 0x2D: "gfx902", 0x2E: "gfx904", 0x2F: "gfx906", 0x30: "gfx908", 0x31: "gfx909",
    0x32: "gfx90c", 0x33: "gfx1010", 0x34: "gfx1011", 0x35: "gfx1012", 0x36: "gfx1030", 0x37: "gfx1031",
    0x38: "gfx1032", 0x39: "gfx1033", 0x3D: "gfx1035", 0x3E: "gfx1034", 0x3F: "gfx90a", 0x40: "gfx940",
    0x41: "gfx1100", 0x42: "gfx1013", 0x43: "gfx1150", 0x44: "gfx1103", 0x45: "gfx1036", 0x46: "gfx1101",
    0x47: "gfx1102", 0x48: "gfx1200", 0x49: "gfx1250", 0x4A: "gfx1151", 0x4B: "gfx941", 0x4C: "gfx942",
    0x4E: "gfx1201", 0x4F: "gfx950", 0x51: "gfx9-generic", 0x52: "gfx10-1-generic", 0x53: "gfx10-3-generic",
    0x54: "gfx11-generic", 0x55: "gfx1152", 0x58: "gfx1153", 0x59: "gfx12-generic", 0x5F: "gfx9-4-generic",
}  # fmt: skip


def code_object_target(elf: Elf) -> str:
    """Return the target of a code object, such as `gfx942:xnack-`."""
    target = _PROCESSORS.get(elf.flags & 0xFF) or _stated_processor(elf)
    if elf.abi_version >= 2:  # Code object version 4, from which a feature can be "any".
        for feature, shift in (("sramecc", 10), ("xnack", 8)):
            if sign := _FEATURE_SIGNS.get((elf.flags >> shift) & 3):
                target += f":{feature}{sign}"
    return target


def _stated_processor(elf: Elf) -> str:
    """Return the processor that a code object's metadata names. That serves for GPUs newer than the table."""
    if note := elf.segment(_PT_NOTE):
        # The keys are sorted, so the target follows the long list of kernels.
        length = min(note.size, _NOTE_TAIL_BYTES)
        if found := _TARGET_IN_NOTE.search(elf.reader.read(note.offset + note.size - length, length)):
            return found[1].decode()
    return f"amdgpu-{elf.flags & 0xFF:#x}"


def bundle_targets(reader: Reader, start: int, end: int) -> Iterator[GpuCode]:
    """Yield the targets of each bundle in a range. The compiler writes one bundle for each source file."""
    while (start := reader.skip_zeros(start, end)) < end:
        if reader.read(start, 4) == COMPRESSED_MAGIC:
            targets, size = _compressed(reader, start, end)
        else:
            targets, size = _plain(reader, start)
        if start + size > end:
            raise Malformed("its HIP bundle is truncated")
        yield GpuCode("amd", tuple(sort_targets(targets)))
        start += size


def _plain(reader: Reader, start: int) -> tuple[set[str], int]:
    """Return the targets and size of an uncompressed bundle."""
    return _entry_table(lambda offset, length: reader.read(start + offset, length))


def _entry_table(read: Callable[[int, int], bytes]) -> tuple[set[str], int]:
    """Return a bundle's targets and size. `read` takes an offset within the bundle, and a length."""
    magic, count = struct.unpack("<24sQ", read(0, 32))
    if magic != BUNDLE_MAGIC or count > _MAX_ENTRIES:
        raise Malformed("its HIP bundle is damaged or of an unknown format")
    targets = set()
    position = 32
    bundle_size = position
    for _ in range(count):
        offset, size, id_length = struct.unpack("<QQQ", read(position, 24))
        if id_length > _MAX_ID:
            raise Malformed("an entry of its HIP bundle is damaged")
        name = read(position + 24, id_length).decode("latin-1")
        position += 24 + id_length
        bundle_size = max(bundle_size, position, offset + size)
        if size and not name.startswith("host-"):
            target = _TARGET.search(name)
            if target is None:
                raise Malformed(f"its HIP bundle has an entry of the unknown kind {name!a}")
            targets.add(target[1])
    return targets, bundle_size


def _compressed(reader: Reader, start: int, end: int) -> tuple[set[str], int]:
    """Return the targets and size of a compressed bundle, of which only the table at the start is unpacked."""
    version, method, size = reader.unpack("<4xHHQ", start)
    if version not in _COMPRESSED_HEADERS or method not in (_ZLIB, _ZSTD):
        raise Malformed(f"its compressed HIP bundle has the unknown version {version} or method {method}")
    if version == 1:
        size = _next_version_1_bundle(reader, start, end) - start
    elif version == 2:  # Its size has only 32 bits.
        size &= 0xFFFFFFFF
    chunks = reader.chunks(start + _COMPRESSED_HEADERS[version], min(start + size, end), 2**15)
    # The window is as large as the bundle, but only the pages of the first block are ever touched.
    window: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}
    decompressor = zstd.ZstdDecompressor(options=window) if method == _ZSTD else zlib.decompressobj()
    limit = 32 + _MAX_ENTRIES * (24 + _MAX_ID)
    head = bytearray()

    def read(offset: int, length: int) -> bytes:
        while len(head) < offset + length:
            chunk = None
            if not decompressor.eof:
                chunk = next(chunks, None)
            if chunk is None:
                raise Malformed("its compressed HIP bundle is truncated")
            try:
                head.extend(decompressor.decompress(chunk, limit - len(head)))
            except (zstd.ZstdError, zlib.error) as error:
                raise Malformed("its compressed HIP bundle is damaged") from error
        return bytes(head[offset : offset + length])

    targets, _ = _entry_table(read)
    return targets, size


def _next_version_1_bundle(reader: Reader, start: int, end: int) -> int:
    """Return where the next bundle starts, or `end`.

    Version 1 does not record its size, but the compilers that wrote it align every bundle to a page.
    """
    for page in range(start + 4096, end - 24, 4096):
        if reader.read(page, 24).startswith((b"CCOB\1\0", BUNDLE_MAGIC)):
            return page
    return end
