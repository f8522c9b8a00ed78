import os
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class CMakeBuild(build_ext):
    def build_extension(self, extension):
        options = {
            "GPU_TARGETS": os.environ.get("MORI_GPU_ARCHS") or os.environ["PYTORCH_ROCM_ARCH"],
            "BUILD_UMBP": os.environ.get("BUILD_UMBP", "ON"),
            "OUTPUT": Path(self.get_ext_fullpath(extension.name)).resolve(),
        }
        self.spawn(["cmake", "-S", ".", "-B", self.build_temp, *(f"-D{k}={v}" for k, v in options.items())])
        jobs = f"{os.cpu_count()}"
        assert jobs == os.environ["JOBS"], "it would take every core"
        self.spawn(["cmake", "--build", self.build_temp, "-j", jobs])


setup(packages=["mori"], ext_modules=[Extension("mori.libmori_pybinds", [])], cmdclass={"build_ext": CMakeBuild})
