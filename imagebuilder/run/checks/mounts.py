"""Refusing mounts that would make a container other than the image that was verified."""

from __future__ import annotations

from collections.abc import Iterable

from imagebuilder.common.errors import Refused
from imagebuilder.common.files import within
from imagebuilder.image.index.entry import Kind
from imagebuilder.image.index.view import View
from imagebuilder.model.plan import FILES_FOLDER, RESULTS_FOLDER, GeneratedFile, Mount, Process, Script
from imagebuilder.run.checks.search_paths import check_search_paths
from imagebuilder.run.checks.taint import is_code
from imagebuilder.run.job import JobImage

_HINT = "mount it somewhere else; to change what the image holds, edit the target and build again"


def check_mounts(processes: Iterable[Process], image: JobImage, view: View) -> None:
    """Refuse a mount that covers the image's files, or from which unverified code would load."""
    # The cells of a sweep have the same mounts, and each check walks a part of the image.
    checked = set()
    for process in processes:
        for destination, is_ours in _destinations(process).items():
            if (destination, is_ours) in checked:
                continue
            checked.add((destination, is_ours))
            _check_destination(process, destination, is_ours, image, view)
        check_search_paths(process, image, view)


def _destinations(process: Process) -> dict[str, bool]:
    """Return where the process has mounts, each with whether it is a folder that we provide."""
    destinations = {RESULTS_FOLDER: True, FILES_FOLDER: True}
    for cache in process.caches:
        destinations[cache.destination] = True
    from_the_user: list[Mount | Script | GeneratedFile] = [*process.mounts, *process.scripts, *process.files]
    for mount in from_the_user:
        destinations[mount.destination] = False
    return destinations


def _check_destination(process: Process, destination: str, is_ours: bool, image: JobImage, view: View) -> None:
    real = view.resolve(destination)
    mount = f"{process.name}: the mount at {destination}"
    if covered := _first_file(view, real):
        raise Refused(f"{mount} would cover verified files of {image.target}, such as {covered}", hint=_HINT)
    if is_ours:
        return
    holds_python_folder = any(within(folder, real) for folder in image.python_folders)
    if is_code(real, image) or holds_python_folder:
        raise Refused(f"{mount} would add unverified code to {image.target}", hint=_HINT)


def _first_file(view: View, top: str) -> str | None:
    """Return the first path at or below `top` that is anything but a folder."""
    for path in (top, *view.walk(top)):
        entry = view.get(path)
        if entry and entry.kind is not Kind.FOLDER:
            return path
    return None


def check_host_libraries(paths: Iterable[str], image: JobImage) -> None:
    """Refuse a host library that covers Python's files.

    A site may replace system libraries, since the result lists them.
    """
    for path in paths:
        if any(within(path, folder) or within(folder, path) for folder in image.python_folders):
            raise Refused(f"the host library {path} would cover Python's files in {image.target}", hint=_HINT)
