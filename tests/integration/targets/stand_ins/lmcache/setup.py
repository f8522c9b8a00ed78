import os
from pathlib import Path

from setuptools import find_namespace_packages, setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

assert os.environ.get("BUILD_WITH_HIP") == "1" and os.environ.get("CXX") == "hipcc", "it would build for CUDA"
setup(
    packages=find_namespace_packages(include=["lmcache*"]),
    ext_modules=[CUDAExtension("lmcache.c_ops", ["csrc/module.hip"])],
    cmdclass={"build_ext": BuildExtension},
    install_requires=[line for file in Path("requirements").iterdir() for line in file.read_text().splitlines()],
)
