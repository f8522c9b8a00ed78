"""Refusing mounts that would make a container other than the image that was verified.

Refusing an environment that leads Python, the shell or the loader from the image's code to the host's.
"""

from __future__ import annotations

import posixpath
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from imagebuilder.common.errors import Refused
from imagebuilder.image.contents.python import DEFAULT_PATH
from imagebuilder.image.index.entry import Kind
from imagebuilder.image.index.view import View
from imagebuilder.model.plan import FILES_FOLDER, RESULTS_FOLDER, GeneratedFile, Mount, Process, Script, shown
from imagebuilder.run.checks.taint import is_code, within
from imagebuilder.run.job import JobImage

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


# Some wheels install these by mistake, and most checkouts have their own.
_STRAY_PACKAGES = {"benchmarks", "docs", "examples", "scripts", "test", "tests"}
_MODULE = re.compile(r"(\w+)(/__init__)?(\.pyc?|(\.[\w-]+)?\.so)")


def check_search_paths(process: Process, image: JobImage, view: View) -> None:
    env = {"PATH": DEFAULT_PATH, **image.env, **{name: shown(held.value) for name, held in process.env.items()}}
    workdir = process.workdir or RESULTS_FOLDER
    sources = {view.resolve(mount.destination): Path(mount.source) for mount in process.mounts}
    for name, entry in _native_entries(env):
        real = view.resolve(posixpath.join(workdir, entry))
        for place in (*sources, *([RESULTS_FOLDER] if entry.startswith("/") else [])):
            if (
                within(real, place)
                or posixpath.dirname(place) == real
                or (name == "PYTHONHOME" and within(place, real))
            ):
                raise Refused(
                    f"{process.name}: {name} names {entry}, so unverified code would load from the mount at {place}",
                    hint="put it into the target, or under the site's `host-libraries`, whose hashes are recorded",
                )
    if not sources:
        return
    installed = {name.partition(".")[0] for site in image.python_folders[1:] for name in view.listdir(site)}
    guarded = (installed - _STRAY_PACKAGES) | {"sitecustomize"}
    for entry in _python_entries(process, env, image):
        for module, file in _modules(view.resolve(posixpath.join(workdir, entry)), sources):
            if module in guarded:
                message = f"{process.name}: Python would import {file} in place of the verified {module}"
                raise Refused(message, hint="keep it out of PYTHONPATH, the working folder and the script's folder")


def _native_entries(env: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Without empty entries, which many bases have by accident, and bare libraries, which are no paths."""
    for name in ("PATH", "LD_LIBRARY_PATH", "PYTHONHOME"):
        yield from ((name, entry) for entry in env.get(name, "").split(":") if entry)
    for name in ("LD_PRELOAD", "LD_AUDIT"):
        yield from ((name, entry) for entry in re.split("[: ]", env.get(name, "")) if "/" in entry)


def _python_entries(process: Process, env: dict[str, str], image: JobImage) -> list[str]:
    """Where Python may look before it looks at the image's packages."""
    entries = ["", *env.get("PYTHONPATH", "").split(":")]
    entries += [posixpath.dirname(word) for word in map(shown, process.argv) if word.endswith(".py")]
    if env.get("PYTHONNOUSERSITE", "") in ("", "0") and image.python_folders:
        base = env.get("PYTHONUSERBASE") or f"{env.get('HOME', '/tmp')}/.local"
        entries.append(f"{base}/lib/{posixpath.basename(image.python_folders[0])}/site-packages")
    return list(dict.fromkeys(entries))


def _modules(folder: str, sources: dict[str, Path]) -> Iterator[tuple[str, Path]]:
    """What the mounts offer for import in a folder of the container, each with its place on this host."""
    for place, source in sources.items():
        found: dict[str, Path] = {}
        if within(folder, place):
            inner = source / posixpath.relpath(folder, place)
            if zipfile.is_zipfile(inner):
                with zipfile.ZipFile(inner) as archive:
                    found = dict.fromkeys(archive.namelist(), inner)
            else:
                found = {str(file.relative_to(inner)): file for file in (*inner.glob("*"), *inner.glob("*/__init__.*"))}
        elif posixpath.dirname(place) == folder:
            name = posixpath.basename(place)
            found = {name: source} | {f"{name}/{file.name}": file for file in source.glob("__init__.*")}
        for name, file in sorted(found.items()):
            if module := _MODULE.fullmatch(name):
                yield module[1], file
