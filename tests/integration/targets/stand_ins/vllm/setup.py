import os
import runpy
from pathlib import Path

import setuptools_rust  # noqa: F401
import torch
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class CMakeBuild(build_ext):
    def build_extensions(self):
        if runpy.run_path("vllm/envs.py")["VLLM_USE_PRECOMPILED"]:
            return
        output = Path(self.build_lib, "vllm").resolve()
        self.spawn(["cmake", "-S", ".", "-B", self.build_temp, "-G", "Ninja", f"-DOUTPUT={output}"])
        self.spawn(["cmake", "--build", self.build_temp, f"-j{int(os.environ.get('MAX_JOBS', '1'))}"])


assert torch.version.hip, "torch is not the base's ROCm build"
assert os.environ["VLLM_TARGET_DEVICE"] == "rocm"
listed = [line for file in Path("requirements").iterdir() for line in file.read_text().splitlines()]
setup(
    version=os.environ.get("VLLM_VERSION_OVERRIDE") or "0.1.dev1+rocm723",
    packages=["vllm"],
    install_requires=[line for line in listed if not line.startswith("-")],
    ext_modules=[Extension("vllm._C", [])],
    cmdclass={"build_ext": CMakeBuild},
)
