"""What the index keeps of an ELF file or a file of GPU code."""

from __future__ import annotations

import re
import zlib
from bisect import bisect_left
from typing import Literal

import msgspec

EXTRACTOR_VERSION = 5
"""Part of each index's name. Raise it whenever the same file would give other facts."""

Vendor = Literal["amd", "nvidia"]
BinaryKind = Literal["library", "program", "object", "gpu", "unchecked bytecode", "other"]

# The low 16 bits of an export's key: its version's place in `defined_versions` plus one, or 0, and this flag.
NOT_DEFAULT_VERSION = 0x8000


def symbol_key(name: bytes) -> int:
    """Return 48 bits of a name's hash, with the low 16 bits left clear.

    Large libraries export megabytes of names, and only membership is ever asked.
    """
    return zlib.crc32(name) << 32 | zlib.adler32(name) & 0xFFFF0000


class GpuCode(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """The compiled source files of one binary that were built for the same list of GPUs."""

    vendor: Vendor
    targets: tuple[str, ...]
    """As the compilers spell them: `gfx942:xnack-`, `sm_90a`, and `compute_90` for PTX."""
    units: int = 1
    ptx_version: tuple[int, int] = (0, 0)
    """The newest version of the PTX language in them. A driver compiles none newer than its own."""


class BinaryFacts(msgspec.Struct, omit_defaults=True, gc=False):
    """What the loader needs of a binary, and which GPUs it has code for."""

    kind: BinaryKind = "other"
    """`gpu` is a code object, cubin or bundle in a file of its own."""
    machine: str = ""
    """The processor, as `uname -m` calls it. Empty for GPU code."""
    interpreter: str = ""
    soname: str = ""
    needed: list[str] = []
    rpath: str | None = None
    runpath: str | None = None
    no_default_folders: bool = False
    """Linked with `-z nodefaultlib`."""
    binds_now: bool = False
    defined_versions: list[str] = []
    needed_versions: dict[str, list[str]] = {}
    """By library. Weak needs are left out."""
    export_keys: bytes = b""
    """Sorted native 64-bit keys; ask `exports`."""
    packed_imports: bytes = b""
    """Deflated; ask `imports`. Each is `E` (eager) or `L` (lazy), its name and its version, separated by NULs."""
    gpu_code: list[GpuCode] = []
    gpu_unreadable: str = ""
    """Why `gpu_code` may be incomplete."""
    gpu_code_elsewhere: bool = False
    """Its GPU code was split off into ROCm's kpack archives, which we do not read."""
    unreadable: str = ""
    """Why what the loader needs could not be read."""

    def gpu_architectures(self) -> list[str]:
        """Return every target that any of its code is for."""
        return sort_targets({target for code in self.gpu_code for target in code.targets})

    def imports(self) -> list[tuple[str, str, bool]]:
        """Return the symbols that other files must define, each as (name, version or "", whether it can bind late)."""
        if not self.packed_imports:
            return []
        fields = zlib.decompress(self.packed_imports).decode("latin-1").split("\0")
        return [(name[1:], version, name[0] == "L") for name, version in zip(fields[::2], fields[1::2], strict=True)]

    def exports(self, name: str, version: str = "") -> bool:
        """Return whether the loader would bind a reference to this file."""
        return self.exports_key(symbol_key(name.encode("latin-1", "replace")), version)

    def exports_key(self, key: int, version: str = "") -> bool:
        """Return the same as `exports`, for a name whose `symbol_key` is known."""
        keys = memoryview(self.export_keys).cast("Q")
        place = bisect_left(keys, key)
        while place < len(keys):
            tag = keys[place] - key
            if tag > 0xFFFF:  # The key of another name.
                break
            number = tag & ~NOT_DEFAULT_VERSION
            if number == 0:  # A definition with no version suits every reference.
                return True
            if version:
                if self.defined_versions[number - 1] == version:
                    return True
            elif tag == number or number == 1:
                # A reference with no version gets the default one, or the oldest, as it is from before versions.
                return True
            place += 1
        return False


def sort_targets(targets: set[str]) -> list[str]:
    """Sort GPU targets: machine code before PTX, and sm_90 before sm_100."""
    return sorted(targets, key=_target_order)


def _target_order(target: str) -> tuple[bool, str]:
    with_padded_numbers = re.sub(r"\d+", lambda number: number[0].zfill(6), target)
    return target.startswith("compute"), with_padded_numbers
