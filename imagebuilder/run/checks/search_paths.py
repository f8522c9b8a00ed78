"""Refusing an environment that leads Python, the shell or the loader to code in a mount."""

from __future__ import annotations

import posixpath
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from imagebuilder.common.errors import Refused
from imagebuilder.image.contents.python import DEFAULT_PATH
from imagebuilder.image.index.view import View
from imagebuilder.model.plan import RESULTS_FOLDER, Process, shown
from imagebuilder.run.checks.taint import within
from imagebuilder.run.job import JobImage

# Some wheels install these by mistake, and most checkouts have their own.
_STRAY_PACKAGES = {"benchmarks", "docs", "examples", "scripts", "test", "tests"}
# A file that Python imports as a top-level module or package. The first group is its name.
_MODULE = re.compile(r"(\w+)(/__init__)?(\.pyc?|(\.[\w-]+)?\.so)")


def check_search_paths(process: Process, image: JobImage, view: View) -> None:
    """Refuse a process that would load code from a mount in place of the image's."""
    own_env = {name: shown(variable.value) for name, variable in process.env.items()}
    env = {"PATH": DEFAULT_PATH, **image.env, **own_env}
    # The source on the host of each mount, by its real place in the container.
    sources = {view.resolve(mount.destination): Path(mount.source) for mount in process.mounts}
    _check_native_paths(process, env, sources, view)
    if sources:
        _check_python_paths(process, env, sources, image, view)


def _real_path(entry: str, process: Process, view: View) -> str:
    """Return where an entry of a search path leads, from the process's working folder."""
    return view.resolve(posixpath.join(process.workdir or RESULTS_FOLDER, entry))


def _check_native_paths(process: Process, env: dict[str, str], sources: dict[str, Path], view: View) -> None:
    for variable, entry in _native_entries(env):
        real = _real_path(entry, process, view)
        places = list(sources)
        if entry.startswith("/"):
            places.append(RESULTS_FOLDER)
        for place in places:
            if _loads_from(variable, real, place):
                raise Refused(
                    f"{process.name}: {variable} names {entry}, "
                    f"so unverified code would load from the mount at {place}",
                    hint="put it into the target, or under the site's `host-libraries`, whose hashes are recorded",
                )


def _native_entries(env: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each variable that leads to programs or libraries, once with each of its paths."""
    for variable in ("PATH", "LD_LIBRARY_PATH", "PYTHONHOME"):
        for entry in env.get(variable, "").split(":"):
            # Many bases have an empty entry by accident.
            if entry:
                yield variable, entry
    for variable in ("LD_PRELOAD", "LD_AUDIT"):
        for entry in re.split("[: ]", env.get(variable, "")):
            # The bare name of a library is no path.
            if "/" in entry:
                yield variable, entry


def _loads_from(variable: str, searched: str, mount: str) -> bool:
    """Return whether code would come from a mount, if the variable names the path `searched`."""
    if within(searched, mount) or posixpath.dirname(mount) == searched:
        return True
    # Python's home is a whole tree, whereas the others are searched one level deep.
    return variable == "PYTHONHOME" and within(mount, searched)


def _check_python_paths(
    process: Process,
    env: dict[str, str],
    sources: dict[str, Path],
    image: JobImage,
    view: View,
) -> None:
    """Refuse a mounted module that has the name of an installed one. The user's own are welcome."""
    guarded = (_installed_modules(image, view) - _STRAY_PACKAGES) | {"sitecustomize"}
    for entry in _python_entries(process, env, image):
        for module, file in _mounted_modules(_real_path(entry, process, view), sources):
            if module in guarded:
                raise Refused(
                    f"{process.name}: Python would import {file} in place of the verified {module}",
                    hint="keep it out of PYTHONPATH, the working folder and the script's folder",
                )


def _installed_modules(image: JobImage, view: View) -> set[str]:
    modules: set[str] = set()
    for site_folder in image.python_folders[1:]:
        modules.update(name.partition(".")[0] for name in view.listdir(site_folder))
    return modules


def _python_entries(process: Process, env: dict[str, str], image: JobImage) -> list[str]:
    """Return where Python may look before it looks at the image's packages."""
    working_folder = ""
    entries = [working_folder, *env.get("PYTHONPATH", "").split(":")]
    entries += [posixpath.dirname(word) for word in map(shown, process.argv) if word.endswith(".py")]
    has_user_site = env.get("PYTHONNOUSERSITE", "") in ("", "0")
    if has_user_site and image.python_folders:
        base = env.get("PYTHONUSERBASE") or f"{env.get('HOME', '/tmp')}/.local"
        python_x_y = posixpath.basename(image.python_folders[0])
        entries.append(f"{base}/lib/{python_x_y}/site-packages")
    return list(dict.fromkeys(entries))


def _mounted_modules(folder: str, sources: dict[str, Path]) -> Iterator[tuple[str, Path]]:
    """Yield each module that the mounts put into a container's folder, with its file on this host."""
    for place, source in sources.items():
        if within(folder, place):
            files = _files_to_import(source / posixpath.relpath(folder, place))
        elif posixpath.dirname(place) == folder:
            # The mount is itself a module or a package in the folder.
            name = posixpath.basename(place)
            files = {name: source}
            files |= {f"{name}/{file.name}": file for file in source.glob("__init__.*")}
        else:
            continue
        for name, file in sorted(files.items()):
            if module := _MODULE.fullmatch(name):
                yield module[1], file


def _files_to_import(path: Path) -> dict[str, Path]:
    """Return what may be a module in a folder or a zip file of the host, by its name in there."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return dict.fromkeys(archive.namelist(), path)
    files = [*path.glob("*"), *path.glob("*/__init__.*")]
    return {str(file.relative_to(path)): file for file in files}
