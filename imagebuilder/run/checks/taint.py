"""Which changes to a container's files mean that it no longer ran the verified image."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path

from imagebuilder.model.plan import RESULTS_FOLDER, Process
from imagebuilder.model.result import Taint
from imagebuilder.run.job import JobImage

_SCRATCH = ("/tmp", "/var/tmp", "/var/log", "/var/cache", "/run", "/dev", "/root/.cache")
_BYTECODE = re.compile(r"/__pycache__(/[^/]+\.pyc(\.\d+)?)?\Z")
_PACKAGE = re.compile(r"[^/]+\.(dist-info|egg-info|egg-link)(?=/|\Z)")
_LOADER = re.compile(r"/etc/ld\.so\.|(/usr(/local)?)?/lib(64)?/([^/]+-linux-gnu/)?[^/]+\.so(\.|\Z)")


def within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def is_code(path: str, image: JobImage) -> bool:
    """Whether Python, the shell or the loader would find a file here without being told."""
    searched = f"{image.env.get('PATH', '')}:/usr/bin:/usr/sbin:{image.env.get('LD_LIBRARY_PATH', '')}".split(":")
    return (
        any(within(path, folder) for folder in image.python_folders)
        or posixpath.dirname(path) in map(posixpath.normpath, searched)
        or _LOADER.match(path) is not None
    )


def culprit(path: str, change: str, image: JobImage, mounted: Iterable[str]) -> str | None:
    """The path to report for a change that counts. For a new package, that is its metadata folder."""
    if _BYTECODE.search(path) or any(within(path, destination) for destination in mounted):
        return None
    if change == "added" and (package := _PACKAGE.search(path)):
        return path[: package.end()]
    if is_code(path, image):
        return path
    return None if change == "added" or any(within(path, folder) for folder in _SCRATCH) else path


def packages_in_results(process: Process, output: Path) -> list[Taint]:
    """No runtime lists what happens in a mount, and the working folder is where `python -m venv` and pip write."""
    paths = (Path(folder, name) for folder, folders, files in os.walk(output) for name in (*folders, *files))
    packages = sorted(f"{RESULTS_FOLDER}/{path.relative_to(output)}" for path in paths if _PACKAGE.fullmatch(path.name))
    return [Taint(target=process.target, path=path, change="added", process=process.name) for path in packages[:50]]
