"""The vendors' rules for which compiled code runs on which GPU."""

from __future__ import annotations

import enum
import posixpath
import re
from collections.abc import Iterable

_GENERIC_TARGETS = {
    "gfx9-4-generic": ("gfx942", "gfx950"),
    "gfx11-generic": ("gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153"),
    "gfx12-generic": ("gfx1200", "gfx1201"),
}
_CUDA_TARGET = re.compile(r"(sm|compute)_(\d+)([af]?)")
_AMPERE = re.compile(r"(sm|compute)_8\d")
_FLASH_ATTENTION = re.compile(r"flash|fa3")
_CUDA_OF_PTX = {(8, 5): "12.5", (8, 6): "12.7", (8, 7): "12.8", (8, 8): "12.9"}


class Fit(enum.IntEnum):
    """How well compiled code suits a GPU. A higher value is better, and only NONE is false."""

    NONE = 0
    JIT = 1
    """The driver must compile it first: PTX or SPIR-V."""
    NATIVE = 2


def fit(target: str, gpu: str, *, xnack: bool = False) -> Fit:
    """Return how well code that was built for `target` suits `gpu`.

    `xnack` is whether the process turns that AMD feature on.
    """
    if gpu.startswith("gfx"):
        return _amd_fit(target, gpu, xnack)
    return _nvidia_fit(target, gpu)


def best_fit(targets: Iterable[str], gpu: str, *, xnack: bool = False) -> Fit:
    """Return the fit of the target that suits `gpu` best."""
    return max((fit(target, gpu, xnack=xnack) for target in targets), default=Fit.NONE)


def is_specialised(target: str) -> bool:
    """Return whether a target has instructions that only one NVIDIA chip or family has.

    Such code could not be built for other GPUs.
    """
    code = _CUDA_TARGET.fullmatch(target)
    return bool(code and code[3])


def tuned_only_for_siblings(targets: Iterable[str], gpu: str) -> list[str]:
    """Return the specialised targets of the GPU's own generation, if none of them runs on it.

    A build for B200 is like that on B300: sm_100 runs there, and sm_100a does not.
    """
    generation = f"{gpu.removeprefix('sm_')[:-1]}[0-9][af]"
    tuned = [target for target in targets if re.fullmatch(f"(sm|compute)_{generation}", target)]
    if best_fit(tuned, gpu):
        return []
    return tuned


def is_flash_attention_3(path: str, targets: Iterable[str]) -> bool:
    """Return whether a module is FlashAttention 3, which has sm_90a, falls back to Ampere, and has nothing later.

    Its name counts too, since any module of a build for A100 and H100 has just these targets.
    """
    not_for_ampere = {target.partition("_")[2] for target in targets if not _AMPERE.fullmatch(target)}
    return not_for_ampere == {"90a"} and bool(_FLASH_ATTENTION.search(posixpath.basename(path)))


def cuda_for_ptx(version: tuple[int, int]) -> str:
    """Return the CUDA release that brought this version of PTX.

    They have moved in step since CUDA 11, but for the last releases of 12.
    """
    major, minor = version
    return _CUDA_OF_PTX.get(version, f"{major + 4}.{minor}")


def _amd_fit(target: str, gpu: str, xnack: bool) -> Fit:
    processor, *features = target.split(":")
    if processor == "amdgcnspirv":
        return Fit.JIT
    # Instinct GPUs always have ECC on their SRAM.
    offered = {"sramecc+", "xnack+" if xnack else "xnack-"}
    gpus = _GENERIC_TARGETS.get(processor, (processor,))
    if gpu in gpus and offered.issuperset(features):
        return Fit.NATIVE
    return Fit.NONE


def _nvidia_fit(target: str, gpu: str) -> Fit:
    code = _CUDA_TARGET.fullmatch(target)
    if code is None:
        return Fit.NONE
    form, number, suffix = code.groups()
    is_ptx = form == "compute"
    built_for = int(number)
    chip = int(gpu.removeprefix("sm_"))
    if suffix == "a":  # For one chip alone.
        runs = built_for == chip
    elif is_ptx and not suffix:  # Plain PTX compiles for every later chip.
        runs = built_for <= chip
    else:  # Machine code, and PTX for a family, stay within their major version.
        runs = built_for // 10 == chip // 10 and built_for <= chip
    if not runs:
        return Fit.NONE
    if is_ptx:
        return Fit.JIT
    return Fit.NATIVE
