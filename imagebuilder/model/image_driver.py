"""A copy of NVIDIA's user-space driver in an image, as the cuda-compat packages install it."""

from __future__ import annotations

import posixpath
import re

import msgspec

CHECK = "cuda-driver"


class ImageDriver(msgspec.Struct):
    """One libcuda of the image's own."""

    path: str
    version: str
    folders: list[str]
    """The names under which a search path leads to it."""
    configured: bool = False
    """ld.so.conf has it before the folder that gets the host's."""

    @property
    def remedy(self) -> str:
        """The hint on how to do without it."""
        return f'add remove-paths = ["{posixpath.dirname(self.path)}"] to the target, unless your nodes need it'

    def is_older_than(self, host_version: str) -> bool:
        """Return whether it is older than the host's, so that CUDA stops with error 803.

        The kernel's driver serves only its own libcuda and later ones.
        """
        return _numbers(self.version) < _numbers(host_version)


def is_host_folder(folder: str) -> bool:
    """Return whether NVIDIA's runtime puts the host's libcuda there."""
    return re.fullmatch(r"(/usr)?/lib(64|/\w+-linux-gnu)/*", folder) is not None


def driver_in_use(drivers: list[ImageDriver], library_path: str) -> ImageDriver | None:
    """Return the driver that a process with this LD_LIBRARY_PATH loads, or None for the host's."""
    for folder in re.split("[:;]", library_path):
        if is_host_folder(folder):
            return None
        for driver in drivers:
            if posixpath.normpath(folder) in driver.folders:
                return driver
    return next((driver for driver in drivers if driver.configured), None)


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
