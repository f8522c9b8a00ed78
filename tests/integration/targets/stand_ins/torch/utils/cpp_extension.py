"""Like torch's own on ROCm, it compiles for every GPU in PYTORCH_ROCM_ARCH."""

import os
from pathlib import Path

from setuptools import Extension as CUDAExtension
from setuptools.command.build_ext import build_ext

__all__ = ["BuildExtension", "CUDAExtension"]


class BuildExtension(build_ext):
    def build_extension(self, extension):
        output = Path(self.get_ext_fullpath(extension.name))
        output.parent.mkdir(parents=True, exist_ok=True)
        gpus = [f"--offload-arch={gpu}" for gpu in os.environ["PYTORCH_ROCM_ARCH"].split(";")]
        module = f"-DMODULE={extension.name.rpartition('.')[2]}"
        arguments = [*gpus, module, *extension.sources, *extension.extra_link_args]
        hipcc = f"{os.environ.get('ROCM_HOME') or os.environ['ROCM_PATH']}/bin/hipcc"
        self.spawn([hipcc, "-shared", "-o", str(output), *arguments, *os.environ.get("LDFLAGS", "").split()])
