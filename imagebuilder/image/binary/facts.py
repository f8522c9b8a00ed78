"""What the index keeps of an ELF file or a file of GPU code."""

from __future__ import annotations

import re
import zlib
from bisect import bisect_left
from typing import Literal

import msgspec

EXTRACTOR_VERSION = 4

Vendor = Literal["amd", "nvidia"]
BinaryKind = Literal["library", "program", "object", "gpu", "unchecked bytecode", "other"]

# The low 16 bits of an export's key: its version's place in `defined_versions` plus one, or 0, and this flag.
NOT_DEFAULT_VERSION = 0x8000


def symbol_key(name: bytes) -> int:
    """48 bits of hash. Large libraries export megabytes of names, and only membership is ever asked."""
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
    """Ask `imports`."""
    gpu_code: list[GpuCode] = []
    gpu_unreadable: str = ""
    """Why `gpu_code` may be incomplete."""
    gpu_code_elsewhere: bool = False
    """Its GPU code was split off into ROCm's kpack archives, which we do not read."""
    unreadable: str = ""
    """Why what the loader needs could not be read."""

    def gpu_architectures(self) -> list[str]:
        return sort_targets({target for code in self.gpu_code for target in code.targets})

    def imports(self) -> list[tuple[str, str, bool]]:
        """Each symbol that another file must define: its name, its version or "", and whether it can be bound late."""
        lines = zlib.decompress(self.packed_imports).decode("latin-1").split("\0") if self.packed_imports else []
        return [(name[1:], version, name[0] == "L") for name, version in zip(lines[::2], lines[1::2], strict=True)]

    def exports(self, name: str, version: str = "") -> bool:
        """Whether the loader would bind a reference to this file."""
        return self.exports_key(symbol_key(name.encode("latin-1", "replace")), version)

    def exports_key(self, key: int, version: str = "") -> bool:
        keys = memoryview(self.export_keys).cast("Q")
        place = bisect_left(keys, key)
        while place < len(keys) and (tag := keys[place] - key) <= 0xFFFF:
            number = tag & ~NOT_DEFAULT_VERSION
            if number == 0 or (self.defined_versions[number - 1] == version if version else tag == number):
                return True
            if not version and number == 1:  # A reference from before versions existed gets the oldest one.
                return True
            place += 1
        return False


def sort_targets(targets: set[str]) -> list[str]:
    """Machine code before PTX, and sm_90 before sm_100."""
    return sorted(targets, key=lambda t: (t.startswith("compute"), re.sub(r"\d+", lambda n: n[0].zfill(6), t)))
