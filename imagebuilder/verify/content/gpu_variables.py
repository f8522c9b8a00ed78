"""Checks that the variables which tell first-use compilers what to compile for name the target's GPU."""

from __future__ import annotations

import re
from collections.abc import Iterator

from imagebuilder.model.hardware import Hardware
from imagebuilder.model.verdict import Finding, Severity
from imagebuilder.verify.analysis.gpu_rules import best_fit
from imagebuilder.verify.checks.subject import Subject

NAME = "gpu-variables"
_VARIABLES = {
    "amd": (
        *("MORI_GPU_ARCHS", "GPU_ARCHS", "AITER_ROCM_ARCH", "PYTORCH_ROCM_ARCH", "AMDGPU_TARGETS", "GPU_TARGETS"),
        *("HCC_AMDGPU_TARGET", "CMAKE_HIP_ARCHITECTURES", "HSA_OVERRIDE_GFX_VERSION", "TRITON_OVERRIDE_ARCH"),
    ),
    "nvidia": (
        *("TORCH_CUDA_ARCH_LIST", "FLASHINFER_CUDA_ARCH_LIST", "CUDAARCHS", "CMAKE_CUDA_ARCHITECTURES"),
        *("CUTE_DSL_ARCH", "TRITON_OVERRIDE_ARCH"),
    ),
}
# MoRI takes one architecture from the list, by an order of its own, and never asks the GPU.
_TAKES_ONE = ("MORI_GPU_ARCHS",)
# As torch's extension builder expands them.
_FAMILIES = {"turing": "7.5+PTX", "ampere": "8.0 8.6+PTX", "ada": "8.9+PTX", "hopper": "9.0+PTX", "blackwell": "10.0"}


def check(subject: Subject) -> Iterator[Finding]:
    """Yield a finding for each such variable that leaves out the GPU, or names others to its harm."""
    hardware = subject.hardware
    for name in _VARIABLES.get(hardware.vendor or "", ()):
        value = subject.image.config.env.get(name, "")
        if re.search(r"(?i)\b(native|all)\b", value):
            continue
        fault = _fault(name, value, hardware)
        if fault is None:
            continue
        severity, problem = fault
        yield Finding(
            check=NAME,
            severity=severity,
            message=f"{name}={value} {problem}",
            expected=hardware.gpu_arch,
            found=value,
            hint=_hint(subject, name),
        )


def _fault(name: str, value: str, hardware: Hardware) -> tuple[Severity, str] | None:
    gpu = hardware.gpu_arch
    targets = _amd_targets(value) if hardware.vendor == "amd" else _nvidia_targets(value)
    others = [target for target in targets if not best_fit([target], gpu)]
    if not others:
        return None
    if len(others) == len(targets):
        return "error", f"leaves out {gpu}, so code that is compiled at first use will not run"
    if name in _TAKES_ONE:
        return "error", f"also names {', '.join(others)}, and MoRI may compile for that in place of {gpu}"
    if hardware.vendor == "amd":
        return "warning", f"names other GPUs than {gpu}, which slows every compile at first use"
    return None


def _hint(subject: Subject, name: str) -> str:
    set_it = f"set {name} to {subject.hardware.gpu_arch} alone under the target's [env]"
    if subject.lock.prebuilt:
        return f"drop `prebuilt` and {set_it}, or waive this and pass that value at launch"
    return f"{set_it}, or list it in `unset-env`"


def _amd_targets(value: str) -> list[str]:
    """Return the targets in a list such as `gfx942;gfx950`, or in a version such as `9.4.2`."""
    if version := re.fullmatch(r"(\d{1,2})\.(\d{1,2})\.(\d{1,2})", value.strip()):
        return [f"gfx{version[1]}{int(version[2]):x}{int(version[3]):x}"]
    return re.findall(r"gfx[0-9a-f]+(?:(?:-\d+)?-generic)?", value.lower())


def _nvidia_targets(value: str) -> list[str]:
    """Return the targets in torch's `9.0a+PTX`, CMake's `90a-real`, or `sm_90a`."""
    value = re.sub("|".join(_FAMILIES), lambda family: _FAMILIES[family[0]], value.lower())
    targets = []
    for word in re.split(r"[\s;,\"']+", value):
        found = re.fullmatch(r"(sm_?)?(\d{1,2})(\.?)(\d[af]?)(\+ptx|-real|-virtual)?(?:\+ptx)?", word)
        if found is None:
            continue
        prefix, major, dot, minor, option = found.groups()
        if option != "-virtual":
            targets.append(f"sm_{major}{minor}")
        is_bare_number = not (prefix or dot or option)  # To CMake that means both kinds of code.
        if option in ("+ptx", "-virtual") or is_bare_number:
            targets.append(f"compute_{major}{minor}")
    return targets
