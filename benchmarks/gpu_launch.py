"""Do verify's verdicts on CUDA code match what really launches? Needs an NVIDIA GPU and nvcc 12.9 or newer.

    python benchmarks/gpu_launch.py [FATBIN…]

Compiles one kernel for each target as a shared library and as a file of its own, reads each file as verify does, and
launches it. Further fat binaries, such as those of another nvcc, must hold the same kernel. Exits 1 on a mismatch.
"""

import ctypes
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from imagebuilder.image.binary.extract import extract
from imagebuilder.verify.analysis.gpu_rules import best_fit

TARGETS = [
    *("sm_80", "sm_89", "sm_90", "sm_90a", "sm_100", "sm_100a", "sm_100f"),
    *("compute_80", "compute_90", "compute_90a", "compute_100", "compute_100f"),
    *("sm_80,sm_100", "sm_80,compute_80", "sm_90a,sm_100a", "sm_100,compute_90"),
]
SOURCE = """
extern "C" __global__ void k(int *p) { *p = 42; }
extern "C" int launch() {
    int *on_device, result = 0;
    cudaMalloc(&on_device, sizeof(int));
    cudaMemset(on_device, 0, sizeof(int));
    k<<<1, 1>>>(on_device);
    if (cudaError_t error = cudaGetLastError()) return error;
    cudaMemcpy(&result, on_device, sizeof(int), cudaMemcpyDeviceToHost);
    return result == 42 ? 0 : -1;
}
"""


def first_gpu():
    cuda, device = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    if cuda.cuInit(0) or cuda.cuDeviceGet(ctypes.byref(device), 0):
        sys.exit("no usable NVIDIA GPU")
    return cuda, device


def describe_gpu():
    (cuda, device), name = first_gpu(), ctypes.create_string_buffer(256)
    major, minor, driver = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    cuda.cuDeviceGetName(name, len(name), device)
    cuda.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), device)
    cuda.cuDriverGetVersion(ctypes.byref(driver))
    return f"sm_{major.value}{minor.value}", f"{name.value.decode()}, driver for CUDA {driver.value / 1000:g}"


def launch(path):
    """CUDA's error code, or 0 if the kernel ran and wrote its value."""
    if path.endswith(".so"):
        return ctypes.CDLL(path).launch()
    cuda, device = first_gpu()
    context, module, kernel, memory = (ctypes.c_void_p() for _ in range(4))
    result, arguments = ctypes.c_int(), (ctypes.c_void_p * 1)(ctypes.addressof(memory))
    return (
        cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
        or cuda.cuCtxSetCurrent(context)
        or cuda.cuModuleLoad(ctypes.byref(module), path.encode())
        or cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"k")
        or cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(4))
        or cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, arguments, None)
        or cuda.cuMemcpyDtoH_v2(ctypes.byref(result), memory, ctypes.c_size_t(4))
        or (0 if result.value == 42 else -1)
    )


def compile_kernel(source, targets, suffix):
    output = source.with_name(targets.replace(",", "+") + suffix)
    form = ["-shared", "-Xcompiler", "-fPIC"] if suffix == ".so" else [f"-{suffix[1:]}"]
    codes = [f"-gencode=arch={target.replace('sm_', 'compute_')},code={target}" for target in targets.split(",")]
    subprocess.run(["nvcc", *form, *codes, source, "-o", output], check=True)
    return output


def compare(path, gpu):
    with path.open("rb") as file:
        targets = extract(file, path.stat().st_size).gpu_architectures()
    verdict = best_fit(targets, gpu)
    # A process of its own, so that one failure cannot colour the next.
    code = int(subprocess.check_output([sys.executable, __file__, "--launch", path]))
    agrees = bool(verdict) == (code == 0)
    outcome = "launched" if code == 0 else f"CUDA error {code}"
    print(f"{path.name:32} {' '.join(targets):20} {verdict.name:7} {outcome:16} {'' if agrees else 'MISMATCH'}")
    return agrees


def main(arguments):
    if arguments[:1] == ["--launch"]:
        print(launch(arguments[1]))
        return 0
    gpu, description = describe_gpu()
    print(f"{gpu}: {description}; {subprocess.check_output(['nvcc', '--version'], text=True).splitlines()[-2]}")
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        source = Path(folder, "k.cu")
        source.write_text(SOURCE)
        jobs = [(t, s) for t in TARGETS for s in (".so", ".fatbin" if "compute" in t or "," in t else ".cubin")]
        files = [*pool.map(lambda job: compile_kernel(source, *job), jobs), *map(Path, arguments)]
        agreed = sum(compare(path, gpu) for path in files)
    print(f"{agreed} of {len(files)} verdicts match")
    return int(agreed != len(files))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
