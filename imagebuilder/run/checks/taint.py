"""Which changes to a container's files mean that it no longer ran the verified image."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path

from imagebuilder.common.files import within
from imagebuilder.model.plan import RESULTS_FOLDER, Process
from imagebuilder.model.result import Taint
from imagebuilder.run.job import JobImage

MOST_TAINTS = 50
"""How many are listed from one look at a process. One is enough to fail its cell."""

_SCRATCH = ("/tmp", "/var/tmp", "/var/log", "/var/cache", "/run", "/dev", "/root/.cache")
# Python's bytecode, and what other compilers keep beside it, as numba does.
_BYTECODE = re.compile(r"/__pycache__(/|\Z)")
_PACKAGE_METADATA = re.compile(r"[^/]+\.(dist-info|egg-info|egg-link)(?=/|\Z)")
# The loader's settings, and libraries in the folders that it searches by default.
_LOADER = re.compile(r"/etc/ld\.so\.|(/usr(/local)?)?/lib(64)?/([^/]+-linux-gnu/)?[^/]+\.so(\.|\Z)")


def is_code(path: str, image: JobImage) -> bool:
    """Return whether Python, the shell or the loader would find a file here without being told."""
    if any(within(path, folder) for folder in image.python_folders):
        return True
    if posixpath.dirname(path) in _searched_folders(image):
        return True
    return _LOADER.match(path) is not None


def _searched_folders(image: JobImage) -> list[str]:
    search_path = f"{image.env.get('PATH', '')}:/usr/bin:/usr/sbin:{image.env.get('LD_LIBRARY_PATH', '')}"
    return [posixpath.normpath(folder) for folder in search_path.split(":")]


def _holds_code(path: str, image: JobImage) -> bool:
    return any(within(folder, path) for folder in (*image.python_folders, *_searched_folders(image)))


def path_to_report(path: str, change: str, image: JobImage, mounted: Iterable[str]) -> str | None:
    """Return the path under which a change counts as a taint, or None if it is harmless."""
    if _BYTECODE.search(path) or any(within(path, destination) for destination in mounted):
        return None
    if change == "added":
        # A new package counts wherever it is, and is reported by its metadata folder.
        package = _PACKAGE_METADATA.search(path)
        if package:
            return path[: package.end()]
    if is_code(path, image) or (change == "deleted" and _holds_code(path, image)):
        return path
    if change == "added" or any(within(path, folder) for folder in _SCRATCH):
        return None
    return path


def packages_in_results(process: Process, output: Path) -> list[Taint]:
    """Return a taint for each Python package that a process installed into its /results.

    No runtime lists what happens in a mount, and the working folder is where `python -m venv` and
    pip write.
    """
    packages = []
    for parent, folders, files in os.walk(output):
        for name in (*folders, *files):
            if _PACKAGE_METADATA.fullmatch(name):
                packages.append(f"{RESULTS_FOLDER}/{Path(parent, name).relative_to(output)}")
    listed = sorted(packages)[:MOST_TAINTS]
    return [Taint(target=process.target, path=path, change="added", process=process.name) for path in listed]
