"""Checks that packages which compile at first use have the tools for it.

Otherwise they stop only once the weights have loaded.
"""

from __future__ import annotations

import json
import posixpath
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from imagebuilder.image.contents.python import Python
from imagebuilder.model.verdict import Finding
from imagebuilder.verify.analysis.native import Native
from imagebuilder.verify.analysis.owners import Owner
from imagebuilder.verify.analysis.programs import Programs
from imagebuilder.verify.checks.faults import error_if
from imagebuilder.verify.checks.subject import Subject

NAME = "compilers"
_GET_ROCM = "start from a base with ROCm's compiler, or name it in ROCM_PATH under [env]"
Tool = Literal[
    "cc",
    "c++",
    "Python.h",
    "ninja",
    "nvcc",
    "wheel nvcc",
    "toolkit",
    "hipcc",
    "ROCm's hipcc",
    "llvm-link",
    "opt",
    "ld.lld",
]


class CompilingPackage(NamedTuple):
    """A package that compiles at first use, and what it needs for that."""

    title: str
    sign: str
    """A file or folder that only it has, below a site folder."""
    vendors: tuple[str, ...]
    tools: tuple[Tool, ...]
    needed: Literal["always", "as a component", "never"] = "as a component"
    """When a lack fails the image. Servers do without most of these, unless the target has chosen one."""
    prebuilt: str | None = None
    """A distribution that holds its kernels ready made."""


_PACKAGES = (
    CompilingPackage("Triton", "triton", ("amd", "nvidia"), ("cc", "Python.h"), needed="always"),
    CompilingPackage(
        "FlashInfer",
        "flashinfer/jit/core.py",
        ("nvidia",),
        ("toolkit", "c++", "ninja"),
        prebuilt="flashinfer-jit-cache",
    ),
    CompilingPackage("DeepGEMM", "deep_gemm/include", ("nvidia",), ("nvcc", "c++")),
    CompilingPackage("DeepGEMM", "vllm/third_party/deep_gemm/include", ("nvidia",), ("nvcc", "c++"), "never"),
    CompilingPackage("TileLang", "tilelang/jit", ("nvidia",), ("wheel nvcc", "c++")),
    CompilingPackage("AITER", "aiter/jit/core.py", ("amd",), ("hipcc", "ninja", "Python.h")),
    CompilingPackage("MoRI", "mori/jit", ("amd",), ("ROCm's hipcc", "llvm-link", "opt")),
    CompilingPackage("FlyDSL", "flydsl/compiler", ("amd",), ("ld.lld",)),
)


class NeededTool(NamedTuple):
    """One tool, as the image has or lacks it."""

    path: str | None = None
    lack: str | None = None
    apt: tuple[str, ...] = ()
    advice: str | None = None
    """Where no system package would do."""


def check(subject: Subject) -> Iterator[Finding]:
    """Yield a finding for each compiling package that lacks a tool."""
    for package, owner, needs in _in_the_image(Native.of(subject)):
        lacking = [need for need in needs if need.lack]
        if not lacking:
            continue
        lacks = ", and ".join(str(need.lack) for need in lacking)
        yield Finding(
            check=NAME,
            severity=error_if(_must_work(package, owner)),
            component=owner.name,
            message=f"{package.title} compiles at first use, and {lacks}",
            hint=_hint(subject, lacking),
        )


def tools_in_use(native: Native) -> Iterator[tuple[Owner, str]]:
    """Yield the compilers and headers that must work, each with the package that calls it."""
    for package, owner, needs in _in_the_image(native):
        if _must_work(package, owner):
            yield from ((owner, need.path) for need in needs if need.path)


def _must_work(package: CompilingPackage, owner: Owner) -> bool:
    return package.needed == "always" or (package.needed == "as a component" and owner.role == "component")


def _in_the_image(native: Native) -> Iterator[tuple[CompilingPackage, Owner, list[NeededTool]]]:
    """Yield each installed package that will compile here, with its owner and its tools."""
    python = native.subject.python
    if python is None or native.modules is None:
        return
    tools = _ToolFinder(native, python)
    for package in _PACKAGES:
        owner = _owner_of(native, native.modules.folders, package)
        if owner is None or package.prebuilt in python.distributions:
            continue
        # PyPI's torch brings Triton to CPU images too, where nothing calls it.
        was_chosen = package.needed == "always" and owner.role == "component"
        if native.subject.hardware.vendor in package.vendors or was_chosen:
            yield package, owner, [tools.need(tool) for tool in package.tools]


def _owner_of(native: Native, folders: Iterable[str], package: CompilingPackage) -> Owner | None:
    """Return the owner of the first copy of a package in these folders that has one."""
    view = native.subject.view
    for folder in folders:
        sign = view.resolve(f"{folder}/{package.sign}")
        if not view.get(sign):
            continue
        below = f"{sign}/"
        for owner in native.owners:
            if any(path == sign or path.startswith(below) for path in owner.files):
                return owner
    return None


def _hint(subject: Subject, lacking: list[NeededTool]) -> str:
    apt = list(dict.fromkeys(name for need in lacking for name in need.apt))
    steps = list(dict.fromkeys(need.advice for need in lacking if need.advice))
    if apt and subject.lock.prebuilt:
        steps.insert(0, f"install {', '.join(apt)} where the image is made")
    elif apt:
        steps.insert(0, f"add apt = {json.dumps(apt)} to the target")
    return "; ".join(steps)


class _ToolFinder:
    """Looks for each tool where the packages do."""

    def __init__(self, native: Native, python: Python) -> None:
        self._view = python.view
        self._python = python
        self._env = native.subject.image.config.env
        self._programs = Programs(native)

    def need(self, tool: Tool) -> NeededTool:
        """Return where a tool is, or what is lacking and how to get it."""
        match tool:
            case "cc":
                return self._compiler("C compiler", "CC", ["gcc", "clang"], ("gcc", "libc6-dev"))
            case "c++":
                return self._compiler("C++ compiler", "CXX", ["c++", "g++", "clang++"], ("g++",))
            case "Python.h":
                return self._python_header()
            case "ninja":
                return self._program(["ninja"], NeededTool(lack="ninja is not on PATH", apt=("ninja-build",)))
            case "nvcc":
                return self._nvcc([])
            case "wheel nvcc":
                return self._nvcc(self._in_wheels("nvidia/cu13/bin/nvcc"))
            case "toolkit":
                return self._toolkit()
            case "hipcc":
                return self._hipcc()
            case "ROCm's hipcc":
                return self._in_rocm(["bin/hipcc"])
            case "llvm-link" | "opt":
                return self._in_rocm([f"lib/llvm/bin/{tool}", f"bin/{tool}"])
            case "ld.lld":
                return self._in_rocm(["llvm/bin/ld.lld"], "ROCM_ROOT", "ROCM_HOME")

    def _program(self, names: list[str], absent: NeededTool) -> NeededTool:
        """Return the first of these programs that is there, or else `absent`."""
        path = next(filter(None, map(self._programs.find, names)), None)
        if path is None:
            return absent
        if obstacle := self._programs.start(path).obstacle:
            return absent._replace(lack=f"{path} {obstacle}")
        return NeededTool(path)

    def _compiler(self, title: str, variable: str, names: list[str], apt: tuple[str, ...]) -> NeededTool:
        if chosen := self._env.get(variable, "").split():
            advice = f"list {variable} in the target's `unset-env`, or install what it names"
            absent = NeededTool(lack=f"{variable}={chosen[0]} is not in the image", advice=advice)
            need = self._program(chosen[:1], absent)
        else:
            need = self._program(names, NeededTool(lack=f"there is no {title} on PATH", apt=apt))
        # Debian's gcc only recommends the C library's headers. A compiler from elsewhere may bring its own.
        is_the_systems = need.path and self._view.resolve(need.path).startswith("/usr/bin/")
        if is_the_systems and self._view.stat("/usr/lib/gcc") and not self._view.stat("/usr/include/stdlib.h"):
            return NeededTool(lack=f"{need.path} has no stdlib.h", apt=("libc6-dev",))
        return need

    def _python_header(self) -> NeededTool:
        library, name = posixpath.split(self._python.stdlib)
        home = posixpath.dirname(library)
        listed = f"{self._env.get('CPATH', '')}:{self._env.get('C_INCLUDE_PATH', '')}".split(":")
        folders = [f"{home}/include/{name}", *filter(None, listed)]
        for folder in folders:
            if self._view.stat(f"{folder}/Python.h"):
                return NeededTool(f"{folder}/Python.h")
        lack = f"there is no {folders[0]}/Python.h"
        if home == "/usr":
            return NeededTool(lack=lack, apt=(f"lib{name}-dev",))
        return NeededTool(lack=lack, advice="start from a base whose Python has its headers")

    def _nvcc(self, last_resorts: list[str]) -> NeededTool:
        home = self._env.get("CUDA_HOME") or self._env.get("CUDA_PATH")
        if home:
            names = [f"{home}/bin/nvcc"]
            lack = f"there is no {home}/bin/nvcc"
        else:
            names = ["nvcc", "/usr/local/cuda/bin/nvcc", *last_resorts]
            lack = "nvcc is not on PATH or in /usr/local/cuda"
        advice = "start from a base with the CUDA toolkit, or name one in CUDA_HOME under [env]"
        return self._program(names, NeededTool(lack=lack, advice=advice))

    def _toolkit(self) -> NeededTool:
        """Look for a whole CUDA toolkit.

        NVIDIA's wheels are not one yet: they may be of several releases, and have no names to link with.
        """
        nvcc = self._nvcc([])
        compiler = self._python.distributions.get("nvidia-cuda-nvcc")
        runtime = self._python.distributions.get("nvidia-cuda-runtime")
        if not (nvcc.path and compiler and runtime and self._view.resolve(nvcc.path) in compiler.files):
            return nvcc  # It is missing, or not from those wheels.
        release = ".".join(runtime.version.split(".")[:2])
        if not compiler.version.startswith(f"{release}."):
            pins = [f"nvidia-{name}=={release}.*" for name in ("cuda-nvcc", "cuda-crt", "nvvm")]
            lack = f"nvcc {compiler.version} does not go with the headers of CUDA {release}"
            return NeededTool(lack=lack, advice=f"add packages = {json.dumps(pins)} to the target")
        libraries = posixpath.normpath(f"{nvcc.path}/../../lib64")
        folders = [libraries, *self._env.get("LIBRARY_PATH", "").split(":")]
        if not any(self._view.stat(f"{folder}/libcudart.so") for folder in folders):
            advice = "start from a base with the CUDA toolkit, or have a component make that link"
            return NeededTool(lack=f"there is no {libraries}/libcudart.so to link with", advice=advice)
        return nvcc

    def _hipcc(self) -> NeededTool:
        homes = [self._env[name] for name in ("ROCM_HOME", "ROCM_PATH", "HIP_PATH") if name in self._env]
        names = [*(f"{home}/bin/hipcc" for home in homes), "hipcc", "/opt/rocm/bin/hipcc"]
        names += self._in_wheels("_rocm_sdk_core/bin/hipcc")
        return self._program(names, NeededTool(lack="hipcc is not on PATH or in /opt/rocm", advice=_GET_ROCM))

    def _in_rocm(self, places: list[str], *other_variables: str) -> NeededTool:
        """Look for a program in ROCm's folder alone, and never on PATH."""
        root = next(filter(None, map(self._env.get, ("ROCM_PATH", *other_variables))), "/opt/rocm")
        paths = [posixpath.join(root, place) for place in places]
        return self._program(paths, NeededTool(lack=f"there is no {paths[0]}", advice=_GET_ROCM))

    def _in_wheels(self, path: str) -> list[str]:
        return [f"{site}/{path}" for site in self._python.site_folders]
