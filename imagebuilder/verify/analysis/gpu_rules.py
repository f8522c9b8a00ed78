"""The vendors' rules for which compiled code runs on which GPU."""

from __future__ import annotations

import enum
import re
from collections.abc import Iterable

_GENERIC_TARGETS = {"gfx9-4-generic": ("gfx942", "gfx950")}
_CUDA_TARGET = re.compile(r"(sm|compute)_(\d+)([af]?)")


class Fit(enum.IntEnum):
    NONE = 0
    JIT = 1
    """The driver must compile it first: PTX or SPIR-V."""
    NATIVE = 2


def fit(target: str, gpu: str, *, xnack: bool = False) -> Fit:
    """`target` is what the code was built for; `xnack` is whether the process turns that AMD feature on."""
    return _amd_fit(target, gpu, xnack) if gpu.startswith("gfx") else _nvidia_fit(target, gpu)


def best_fit(targets: Iterable[str], gpu: str, *, xnack: bool = False) -> Fit:
    return max((fit(target, gpu, xnack=xnack) for target in targets), default=Fit.NONE)


def is_specialised(target: str) -> bool:
    """Whether it uses instructions that only one NVIDIA chip or family has, and so could not be built for others."""
    code = _CUDA_TARGET.fullmatch(target)
    return bool(code and code[3])


def cuda_for_ptx(version: tuple[int, int]) -> str:
    """The release that brought this version of PTX. They have moved in step since CUDA 11, but for the last of 12."""
    return {(8, 5): "12.5", (8, 6): "12.7", (8, 7): "12.8", (8, 8): "12.9"}.get(
        version, f"{version[0] + 4}.{version[1]}"
    )


def _amd_fit(target: str, gpu: str, xnack: bool) -> Fit:
    processor, *features = target.split(":")
    if processor == "amdgcnspirv":
        return Fit.JIT
    # Instinct GPUs always have ECC on their SRAM.
    features_agree = {"sramecc+", "xnack+" if xnack else "xnack-"}.issuperset(features)
    return Fit.NATIVE if features_agree and gpu in _GENERIC_TARGETS.get(processor, (processor,)) else Fit.NONE


def _nvidia_fit(target: str, gpu: str) -> Fit:
    if not (code := _CUDA_TARGET.fullmatch(target)):
        return Fit.NONE
    is_ptx, built_for, suffix, chip = code[1] == "compute", int(code[2]), code[3], int(gpu.removeprefix("sm_"))
    if suffix == "a":
        runs = built_for == chip
    elif is_ptx and not suffix:
        runs = built_for <= chip
    else:
        runs = built_for // 10 == chip // 10 and built_for <= chip
    return Fit.NONE if not runs else Fit.JIT if is_ptx else Fit.NATIVE
