"""Deciding whether code from outside an image stood in for the image's own."""

from __future__ import annotations

import posixpath
import re
from functools import cached_property

from imagebuilder.common.digests import hex_of
from imagebuilder.common.files import within
from imagebuilder.model.result import OutsideCode
from imagebuilder.run.job import JobImage
from imagebuilder.run.observe.image_code import HASH_BYTES, LIBRARY, ImageCode
from imagebuilder.run.observe.watcher import Sighting

# Some wheels install these by mistake, and most checkouts have their own.
_STRAY_PACKAGES = {
    "__main__",
    "benchmark",
    "benchmarks",
    "docs",
    "examples",
    "scripts",
    "test",
    "tests",
    "tools",
    "utils",
}
# Many checkouts have scripts of these names, which have nothing to do with the system's programs.
_COMMON_SCRIPTS = ("env", "install", "test")
# Python runs these before any program, so they are to it what LD_PRELOAD is to the loader.
_START_UP_MODULES = ("sitecustomize", "usercustomize")
# What NVIDIA's container runtime or Apptainer brings in from the node, and where they put it.
_DRIVER = re.compile(
    r"/(usr|lib|lib64|run/nvidia|\.singularity\.d)/(.*/)?(libcuda\.|libcudadebugger|libnvidia-|libnvcuvid|nvidia-)[^/]*"
)
_PYTHON = re.compile(r"python[\d.]*t?")


class StandIns:
    """Compares sightings with one image."""

    def __init__(self, image: JobImage) -> None:
        self._image = image

    @cached_property
    def code(self) -> ImageCode:
        """The image's own code."""
        return ImageCode.unpacked(self._image.code)

    @cached_property
    def _modules(self) -> dict[str, str]:
        return self.code.modules()

    def describe(self, process: str, sighting: Sighting, host_libraries: set[str]) -> OutsideCode | None:
        """Return a sighting as a result lists it, or None if the file has the image's own bytes."""
        path = sighting.path
        if self._has_bytes_of(sighting, path):
            return None
        code = OutsideCode(process=process, kind=sighting.kind, path=path, sha256=sighting.sha256 or None)
        if path in host_libraries or _DRIVER.fullmatch(path):
            return code
        if path in self.code.hashes:
            code.replaces = path
            return code
        replaced = self._replaced(sighting)
        # Python code finds its data and its kernels' sources beside itself, so even an exact copy counts.
        is_python = sighting.kind == "module" or path.endswith(".py")
        if replaced and (is_python or not self._has_bytes_of(sighting, replaced)):
            code.replaces = replaced
        is_start_up_module = sighting.kind == "module" and sighting.name in _START_UP_MODULES
        code.preloaded = sighting.how == "preloaded" or is_start_up_module
        return code

    def _has_bytes_of(self, sighting: Sighting, own: str) -> bool:
        if not sighting.sha256:
            return False
        return self.code.hashes.get(own) == bytes.fromhex(hex_of(sighting.sha256))[:HASH_BYTES]

    def _replaced(self, sighting: Sighting) -> str | None:
        """Return the image's file that goes by the same name."""
        if sighting.kind == "module":
            return self._module(sighting.name)
        name = sighting.name or posixpath.basename(sighting.path)
        if sighting.kind == "library":
            library = LIBRARY.fullmatch(name)
            return self.code.libraries.get(library[1]) if library else None
        if _PYTHON.fullmatch(name):
            return self._image.python
        if sighting.how == "on-path" and name in self.code.programs and name not in _COMMON_SCRIPTS:
            return self.code.programs[name]
        return self._module_run_as_script(sighting.path)

    def _module(self, name: str) -> str | None:
        if name.partition(".")[0] in _STRAY_PACKAGES:
            return None
        return self._modules.get(name)

    def _module_run_as_script(self, path: str) -> str | None:
        """Return the installed module that a script such as /tmp/vllm/server.py is a copy of."""
        if not path.endswith(".py"):
            return None
        parts = path.removesuffix(".py").split("/")
        site_folders = self._image.python_folders[1:]
        # A file's name alone says too little, so at least its folder must match too.
        for start in range(1, len(parts) - 1):
            own = self._module(".".join(parts[start:]))
            if own and any(within(own, folder) for folder in site_folders):
                return own
        return None
