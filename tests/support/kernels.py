"""Compiling real HIP and CUDA kernels, and asking the vendors' tools what a file holds. No GPU is needed.

scripts/setup/gpu-compilers installs the compilers.
"""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from tests.support.programs import tool_path

HIP_SOURCE = """\
typedef struct { unsigned x, y, z; } dim3;
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
extern "C" __attribute__((global)) void %s(int *p) { *p = 1; }
"""
CUDA_SOURCE = 'extern "C" __global__ void %s(int *p) { *p = 1; }\n'
_OUTPUTS = {
    "hip": {
        "library": ["-shared"],
        "object": ["-c"],
        "bundle": ["--offload-device-only"],
        "code-object": ["--offload-device-only", "--no-gpu-bundle-output"],
    },
    "cuda": {"library": ["-shared", "-cudart", "none"], "object": ["-c"], "fatbin": ["-fatbin"], "cubin": ["-cubin"]},
}


def _run(*command, env=None):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, env={**os.environ, **(env or {})})
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def _source(output, suffix, text):
    output.parent.mkdir(parents=True, exist_ok=True)
    source = output.with_name(output.name + suffix)
    source.write_text(text)
    return source


def compile_hip(output, targets, *, form="library", compress=None, kernel="k", flags=()):
    """`targets` are such as `gfx942:xnack-`; `compress` is the version of the compressed format, 2 or 3."""
    _run(
        tool_path("hip", "clang-22"),
        *("-x", "hip", "-nogpuinc", "-nogpulib", "-no-hip-rt", "-O2", "-fPIC"),
        *(f"--offload-arch={target}" for target in targets),
        *(["--offload-compress"] if compress else []),
        *_OUTPUTS["hip"][form],
        _source(output, ".hip", HIP_SOURCE % kernel),
        *("-o", output, *flags),
        env={"COMPRESSED_BUNDLE_FORMAT_VERSION": str(compress)} if compress else None,
    )
    return output


def compile_cuda(output, targets, *, form="library", kernel="k", flags=()):
    """`targets` are such as `sm_90a`, or `compute_90` for PTX. With no `kernel`, the source file is empty."""
    _run(
        tool_path("cuda", "nvcc"),
        *(f"-gencode=arch={target.replace('sm_', 'compute_')},code={target}" for target in targets),
        *("-Xcompiler", "-fPIC", *_OUTPUTS["cuda"][form]),
        _source(output, ".cu", CUDA_SOURCE % kernel if kernel else ""),
        *("-o", output, *flags),
    )
    return output


def compile_c(output, source, *flags):
    """A shared library from C, and from any objects among the flags. It needs only the libraries named there."""
    source = _source(output, ".c", source)
    _run("gcc", "-shared", "-fPIC", "-nostdlib", "-Wl,--no-as-needed", source, "-o", output, *flags)
    return output


def cuobjdump_targets(path):
    """Only the full dump tells sm_100f from sm_100."""
    dump = subprocess.run([tool_path("cuda", "cuobjdump"), path], capture_output=True, text=True, errors="replace")
    found = re.findall(r"Fatbin (elf|ptx) code:\n=+\narch = sm_(\w+)", dump.stdout)
    return {f"{'sm' if kind == 'elf' else 'compute'}_{number}" for kind, number in found}


def bundler_targets(path):
    """Of a bundle, or of the first bundle in a library."""
    with tempfile.TemporaryDirectory() as folder:
        with open(path, "rb") as file:
            is_elf = file.read(4) == b"\x7fELF"
        bundle = Path(folder, "bundle") if is_elf else path
        if is_elf:
            _run("objcopy", "-O", "binary", "--only-section=.hip_fatbin", path, bundle)
        if not bundle.stat().st_size:
            return set()
        listed = _run(tool_path("hip", "clang-offload-bundler"), "--list", "--type=o", f"--input={bundle}")
    return {name.partition("--")[2] for name in listed.split() if not name.startswith("host-")}
