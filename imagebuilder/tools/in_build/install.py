"""Putting the cache in front of each compiler.

A stand-in takes the very place of the compiler, which moves beside it. A folder early on PATH
would miss the calls by full path that CMake, torch and hipcc make, and would mislead those that
find ROCm or CUDA from `which hipcc`.
"""

from __future__ import annotations

import glob
import os
import re
import sys

from .entries import HOME, moved

MARK = "# imagebuilder's compile cache"
_COMPILER = re.compile(r"(\w[\w.-]*-)?(gcc|g\+\+|cc|c\+\+|clang|clang\+\+|nvcc)(-[\d.]+)?")
_OFF_THE_PATH = (
    "/usr/bin",
    "/usr/lib/llvm-*/bin",
    "/usr/local/cuda*/bin",
    "/opt/rocm*/llvm/bin",
    "/opt/rocm*/lib/llvm/bin",
    "/opt/rh/*/root/usr/bin",
    "{prefix}/lib/python*/*-packages/_rocm_sdk_*/lib/llvm/bin",
    "{prefix}/lib/python*/*-packages/nvidia/*/bin",
)


def main(prefix: str) -> None:
    """Put a stand-in in each compiler's place. `prefix` is where Python installs packages."""
    from . import crates, objects  # If this Python cannot load them, no compiler is touched.

    for compiler in _compilers(prefix):
        os.rename(compiler, moved(compiler))
        _write_stand_in(compiler, objects.__name__)
    _write_stand_in(f"{HOME}/rustc", crates.__name__)


def _compilers(prefix: str) -> set[str]:
    """Return the compilers' real files. A script, such as hipcc, ends up calling one of them."""
    folders = os.environ.get("PATH", "").split(":")
    for pattern in _OFF_THE_PATH:
        folders += glob.glob(pattern.format(prefix=prefix))
    found = set()
    for folder in filter(os.path.isdir, folders):
        for name in filter(_COMPILER.fullmatch, os.listdir(folder)):
            real = os.path.realpath(f"{folder}/{name}")
            if _COMPILER.fullmatch(os.path.basename(real)) and _is_binary(real):
                found.add(real)
    return found


def _is_binary(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(4) == b"\x7fELF"


def _write_stand_in(path: str, module: str) -> None:
    with open(path, "w") as file:
        file.write(f"#!{sys.executable} -IS\n{MARK}\nimport sys\nsys.path.append({HOME!r})\n")
        file.write(f"from {module} import main\nmain({path!r})\n")
    os.chmod(path, 0o755)
