"""Refusing mounts that would make a container other than the image that was verified."""

from __future__ import annotations

from collections.abc import Iterable

from imagebuilder.image.entry import Kind
from imagebuilder.image.view import View
from imagebuilder.model.errors import Refused
from imagebuilder.model.plan import FILES_FOLDER, RESULTS_FOLDER, GeneratedFile, Mount, Process, Script
from imagebuilder.run.job import JobImage
from imagebuilder.run.search_paths import check_search_paths
from imagebuilder.run.taint import is_code, within

_HINT = "mount it somewhere else; to change what the image holds, edit the target and build again"


def check_mounts(processes: Iterable[Process], image: JobImage, view: View) -> None:
    seen = set()
    for process in processes:
        given: list[Mount | Script | GeneratedFile] = [*process.mounts, *process.scripts, *process.files]
        destinations = {RESULTS_FOLDER: True, FILES_FOLDER: True}
        destinations |= {cache.destination: True for cache in process.caches}
        destinations |= {mount.destination: False for mount in given}
        for destination, declared in destinations.items():
            if (destination, declared) not in seen:
                seen.add((destination, declared))
                _check_destination(process, destination, declared, image, view)
        check_search_paths(process, image, view)


def _check_destination(process: Process, destination: str, declared: bool, image: JobImage, view: View) -> None:
    real = view.resolve(destination)
    start = f"{process.name}: the mount at {destination}"
    entries = ((path, view.get(path)) for path in (real, *view.walk(real)))
    covered = next((path for path, entry in entries if entry and entry.kind is not Kind.FOLDER), None)
    if covered:
        raise Refused(f"{start} would cover verified files of {image.target}, such as {covered}", hint=_HINT)
    if not declared and (is_code(real, image) or any(within(folder, real) for folder in image.python_folders)):
        raise Refused(f"{start} would add unverified code to {image.target}", hint=_HINT)


def check_host_libraries(paths: Iterable[str], image: JobImage) -> None:
    """A site may replace system libraries, since the result lists them. It may not replace Python's files."""
    for path in paths:
        if any(within(path, folder) or within(folder, path) for folder in image.python_folders):
            raise Refused(f"the host library {path} would cover Python's files in {image.target}", hint=_HINT)
