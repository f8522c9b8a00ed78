import os
import subprocess

from setuptools import setup

PACKAGE_NAME = "amd-aiter"
ROCM = os.environ["ROCM_PATH"]

assert os.environ.get("AITER_USE_SYSTEM_TRITON") == "1", "it would replace the base's Triton"
assert os.path.exists("3rdparty/composable_kernel/README"), "CK is missing"
assert not os.path.exists("3rdparty/composable_kernel/.git"), "all of 3rdparty goes into the wheel"
# Upstream's ready-made kernels are for several GPUs, whatever it is built for.
for gpu in {os.environ["GPU_ARCHS"], "gfx950"}:
    code_object = ["--offload-device-only", "--no-gpu-bundle-output", "-o", f"aiter/{gpu}.co"]
    source = ["-DMODULE=aiter", f"{ROCM}/include/kernel_module.hip"]
    subprocess.run([f"{ROCM}/bin/hipcc", f"--offload-arch={gpu}", *code_object, *source], check=True)
requires = ["pybind11>=3.0.1", "ninja", "pandas", "einops", "psutil", "packaging", "flydsl==0.2.2"]
setup(name=PACKAGE_NAME, use_scm_version=True, packages=["aiter"], package_data={"": ["*"]}, install_requires=requires)
