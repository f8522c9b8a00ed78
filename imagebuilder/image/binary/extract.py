"""From a file's bytes to its facts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import BinaryIO

from msgspec.structs import replace

from imagebuilder.image.binary import cuda, hip
from imagebuilder.image.binary.dynamic import read_dynamic
from imagebuilder.image.binary.elf import MAGIC, SHT_NOBITS, Elf
from imagebuilder.image.binary.facts import BinaryFacts, BinaryKind, GpuCode
from imagebuilder.image.binary.reader import Malformed, Reader

_HIP_MAGICS = (hip.BUNDLE_MAGIC, *(hip.COMPRESSED_MAGIC + bytes([version, 0]) for version in range(1, 9)))
_MAGICS = (MAGIC, cuda.FATBIN_MAGIC, *_HIP_MAGICS)
_EM_CUDA = 190
_EM_AMDGPU = 224
_64_BIT_LITTLE_ENDIAN = b"\2\1"
_BIG_ENDIAN = 2
_MACHINES = {3: "i386", 21: "ppc64", 22: "s390x", 40: "arm", 62: "x86_64", 183: "aarch64", 243: "riscv64"}
_KINDS: dict[int, BinaryKind] = {1: "object", 2: "program", 3: "library"}
_REGISTERS_GPU_CODE = ("__cudaRegisterFatBinary", "__hipRegisterFatBinary")
_MAX_TARGET_LISTS = 1024


def is_binary(head: bytes) -> bool:
    """Return whether a file that starts so is for `extract`. Names say little: a .hsaco is one of three formats."""
    return head.startswith(_MAGICS) or _is_unchecked_bytecode(head)


def _is_unchecked_bytecode(head: bytes) -> bool:
    """Return whether it is a .pyc that Python runs whatever its source says (PEP 552)."""
    return head[2:8] == b"\r\n\1\0\0\0" and 0x0D <= head[1] <= 0x0F


def extract(file: BinaryIO, size: int) -> BinaryFacts:
    """Return the facts of a binary.

    Bad data never raises: `unreadable` and `gpu_unreadable` say what could not be read.
    """
    facts = BinaryFacts()
    reader = Reader(file, size)
    try:
        head = reader.read(0, min(size, 64))
        if head.startswith(MAGIC):
            _read_elf(reader, head, facts)
        elif head.startswith(cuda.FATBIN_MAGIC):
            facts.kind = "gpu"
            _add_gpu_code(facts, cuda.fatbin_targets(reader, 0, size))
        elif head.startswith(_HIP_MAGICS):
            facts.kind = "gpu"
            _add_gpu_code(facts, hip.bundle_targets(reader, 0, size))
        elif _is_unchecked_bytecode(head):
            facts.kind = "unchecked bytecode"
        else:
            raise Malformed("it is neither ELF nor GPU code")
    except Malformed as error:
        facts.gpu_unreadable = str(error)
        if facts.kind == "other":
            facts.unreadable = str(error)
    return facts


def _read_elf(reader: Reader, head: bytes, facts: BinaryFacts) -> None:
    """Fill in the facts of an ELF file, which is for a CPU or is a GPU's code object."""
    if len(head) < 52:
        raise Malformed("it is truncated")
    type, machine = reader.unpack(">HH" if head[5] == _BIG_ENDIAN else "<HH", 16)
    name = _MACHINES.get(machine, f"ELF machine {machine}")
    if head[4:6] != _64_BIT_LITTLE_ENDIAN:
        # No supported platform loads such a file, so its machine is all that matters.
        facts.kind = _KINDS.get(type, "other")
        facts.machine = name
        if name in ("x86_64", "aarch64"):  # It must not pass for a file of that platform.
            facts.machine = f"{name} (32-bit or big-endian)"
        return
    elf = Elf(reader)
    if machine in (_EM_AMDGPU, _EM_CUDA):
        facts.kind = "gpu"
        if machine == _EM_AMDGPU:
            _add_gpu_code(facts, [GpuCode("amd", (hip.code_object_target(elf),))])
        else:
            _add_gpu_code(facts, [GpuCode("nvidia", (cuda.cubin_target(elf),))])
        return
    facts.kind = _KINDS.get(type, "other")
    facts.machine = name
    if facts.kind in ("library", "program"):
        try:
            read_dynamic(elf, facts)
        except Malformed as error:
            facts.unreadable = str(error)
    _read_embedded_code(elf, facts)


def _read_embedded_code(elf: Elf, facts: BinaryFacts) -> None:
    """Add the GPU code that a file for a CPU carries. Raise Malformed if it has some that cannot be found."""
    if any(section.name == ".text" and section.type == SHT_NOBITS for section in elf.sections):
        # It is separate debug information, which nothing loads.
        facts.kind = "other"
        facts.unreadable = ""
        return
    if not elf.has_sections and any(name in _REGISTERS_GPU_CODE for name, _, _ in facts.imports()):
        raise Malformed("it registers GPU code, but its table of sections was stripped")
    if any(section.name == ".rocm_kpack_ref" for section in elf.sections):
        facts.gpu_code_elsewhere = True
        raise Malformed("its GPU code is kept in separate kpack archives")
    for section in elf.sections:
        if section.name.endswith("_fatbin") and section.type == SHT_NOBITS:
            raise Malformed(f"its {section.name} section was emptied")
        if section.name == ".hip_fatbin":
            _add_gpu_code(facts, hip.bundle_targets(elf.reader, section.start, section.end))
        elif section.name == ".nv_fatbin":
            _add_gpu_code(facts, cuda.fatbin_targets(elf.reader, section.start, section.end))


def _add_gpu_code(facts: BinaryFacts, units: Iterable[GpuCode]) -> None:
    """Count the source files that have each list of targets. What was read before an error is kept."""
    counts: Counter[GpuCode] = Counter()
    try:
        for unit in units:
            if not unit.targets:
                continue
            counts[unit] += 1
            if len(counts) + len(facts.gpu_code) > _MAX_TARGET_LISTS:
                raise Malformed("its tables are larger than any real file's")
    finally:
        facts.gpu_code += [replace(unit, units=count) for unit, count in counts.items()]
