"""Variables that tell first-use compilers which GPU to compile for name the target's."""

from __future__ import annotations

import re
from collections.abc import Iterator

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
    hardware, env = subject.hardware, subject.image.config.env
    for name in _VARIABLES.get(hardware.vendor or "", ()):
        value, gpu = env.get(name, ""), hardware.gpu_arch
        targets = _amd_targets(value) if hardware.vendor == "amd" else _nvidia_targets(value)
        if not targets or re.search(r"(?i)\b(native|all)\b", value):
            continue
        others = [target for target in targets if not best_fit([target], gpu)]
        severity: Severity = "error"
        if len(others) == len(targets):
            problem = f"leaves out {gpu}, so code that is compiled at first use will not run"
        elif others and name in _TAKES_ONE:
            problem = f"also names {', '.join(others)}, and MoRI may compile for that in place of {gpu}"
        elif others and hardware.vendor == "amd":
            severity, problem = "warning", f"names other GPUs than {gpu}, which slows every compile at first use"
        else:
            continue
        yield Finding(
            check=NAME,
            severity=severity,
            message=f"{name}={value} {problem}",
            expected=gpu,
            found=value,
            hint=f"{'drop `prebuilt` and ' * subject.lock.prebuilt}set {name} to {gpu} alone under the target's [env], "
            f"or {'waive this and pass that value at launch' if subject.lock.prebuilt else 'list it in `unset-env`'}",
        )


def _amd_targets(value: str) -> list[str]:
    if version := re.fullmatch(r"(\d{1,2})\.(\d{1,2})\.(\d{1,2})", value.strip()):
        return [f"gfx{version[1]}{int(version[2]):x}{int(version[3]):x}"]
    return re.findall(r"gfx[0-9a-f]+(?:(?:-\d+)?-generic)?", value.lower())


def _nvidia_targets(value: str) -> list[str]:
    """From torch's `9.0a+PTX`, CMake's `90a-real`, and `sm_90a`."""
    value = re.sub("|".join(_FAMILIES), lambda family: _FAMILIES[family[0]], value.lower())
    targets = []
    for word in re.split(r"[\s;,\"']+", value):
        if found := re.fullmatch(r"(sm_?)?(\d{1,2})(\.?)(\d[af]?)(\+ptx|-real|-virtual)?(?:\+ptx)?", word):
            prefix, major, dot, minor, option = found.groups()
            if option != "-virtual":
                targets.append(f"sm_{major}{minor}")
            if option in ("+ptx", "-virtual") or not (prefix or dot or option):
                targets.append(f"compute_{major}{minor}")
    return targets
