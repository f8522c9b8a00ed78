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
_HINT_TO_TRY = f"{_HINT}. To try an edit first, give --unverified"


def check_mounts(processes: Iterable[Process], image: JobImage, view: View, *, may_patch: bool = False) -> list[str]:
    """Refuse a mount that covers the image's files, or from which unverified code would load.

    With `may_patch` the user's own mounts may do that, and the real paths of those that do are returned.
    """
    # The cells of a sweep have the same mounts, and each check walks a part of the image.
    checked = set()
    patched = set()
    for process in processes:
        for destination, is_ours in _destinations(process).items():
            if (destination, is_ours) in checked:
                continue
            checked.add((destination, is_ours))
            real = view.resolve(destination)
            harm = _harm_of_mount(real, is_ours, image, view)
            if harm and is_ours:
                raise Refused(f"{process.name}: the mount at {destination} {harm}", hint=_HINT)
            if harm and not may_patch:
                raise Refused(f"{process.name}: the mount at {destination} {harm}", hint=_HINT_TO_TRY)
            if harm:
                patched.add(real)
        check_search_paths(process, image, view)
    return sorted(patched)


def _destinations(process: Process) -> dict[str, bool]:
    """Return where the process has mounts, each with whether it is a folder that we provide."""
    destinations = {RESULTS_FOLDER: True, FILES_FOLDER: True}
    for cache in process.caches:
        destinations[cache.destination] = True
    from_the_user: list[Mount | Script | GeneratedFile] = [*process.mounts, *process.scripts, *process.files]
    for mount in from_the_user:
        destinations[mount.destination] = False
    return destinations


def _harm_of_mount(real: str, is_ours: bool, image: JobImage, view: View) -> str | None:
    if covered := _first_file(view, real):
        return f"would cover verified files of {image.target}, such as {covered}"
    holds_python_folder = any(within(folder, real) for folder in image.python_folders)
    if not is_ours and (is_code(real, image) or holds_python_folder):
        return f"would add unverified code to {image.target}"
    return None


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
