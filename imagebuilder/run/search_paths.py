"""Refusing an environment that leads Python, the shell or the loader from the image's code to the host's."""

from __future__ import annotations

import posixpath
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from imagebuilder.image.python import DEFAULT_PATH
from imagebuilder.image.view import View
from imagebuilder.model.errors import Refused
from imagebuilder.model.plan import RESULTS_FOLDER, Process
from imagebuilder.model.plan_binding import shown
from imagebuilder.run.job import JobImage
from imagebuilder.run.taint import within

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
