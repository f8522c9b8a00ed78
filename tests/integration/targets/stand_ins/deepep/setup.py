import argparse
import os
import subprocess
import sys

import setuptools
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

parser = argparse.ArgumentParser()
parser.add_argument("--variant", choices=["rocm"], required=True)
parser.add_argument("--nic", choices=["cx7", "thor2", "io"], required=True)
sys.argv[1:] = parser.parse_known_args()[1]

assert os.path.exists(os.environ.get("ROCM_HOME", "/opt/rocm")), "Failed to find ROCm directory"
assert os.environ["PYTORCH_ROCM_ARCH"] in ("gfx942", "gfx950")
assert {"-O3", f"--offload-arch={os.environ['PYTORCH_ROCM_ARCH']}"} <= set(os.environ["CXXFLAGS"].split())
rocshmem = os.environ.get("ROCSHMEM_DIR", os.path.expanduser("~/rocshmem"))
link = [f"-L{rocshmem}/lib", "-Wl,--whole-archive,-l:librocshmem.a,--no-whole-archive", "-libverbs"]
revision = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], text=True).strip()
setuptools.setup(
    name="deep_ep",
    version="1.2.1+" + revision,
    packages=["deep_ep"],
    ext_modules=[CUDAExtension("deep_ep_cpp", ["csrc/module.hip"], extra_link_args=link)],
    cmdclass={"build_ext": BuildExtension},
)
