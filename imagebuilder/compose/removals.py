"""Which of the base's paths an image must not have."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterable, Iterator

from imagebuilder.image.contents.distributions import Distribution
from imagebuilder.image.contents.python import Python
from imagebuilder.image.index.entry import Kind
from imagebuilder.image.index.view import View
from imagebuilder.model import manifest
from imagebuilder.model.lock import Lock


def removals(base: View, python: Python | None, lock: Lock) -> Iterator[tuple[str, str]]:
    """Yield each path to remove, after the name of what it is removed for."""
    if python:
        yield from distribution_paths(python, lock.remove)
    for name, pin in lock.components.items():
        for patched in pin.patched_files:
            for stale in _bytecode(base, patched):
                yield name, stale
    for path in lock.remove_paths:
        yield "remove-paths", path
    yield "manifest", manifest.FOLDER  # The base may be an image of ours.


def distribution_paths(python: Python, names: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield the name and each path of whole distributions.

    That is their files, their bytecode, and whatever was left in folders that only they use.
    """
    leaving = [distribution for distribution in python.all_distributions if distribution.name in names]
    if not leaving:
        return
    kept: set[str] = set()
    for other in python.all_distributions:
        if other.name not in names:
            kept.update(other.files)
    in_use = _with_parents([*kept, *python.site_folders])
    for distribution in leaving:
        for path in sorted(_paths_of(python, distribution, kept, in_use)):
            yield distribution.name, path


def _paths_of(python: Python, distribution: Distribution, kept: set[str], in_use: set[str]) -> set[str]:
    """Return what goes with one distribution. `kept` are the files of those that stay, and `in_use` their folders."""
    if distribution.site.endswith(".egg"):
        return {distribution.site}
    paths = {distribution.info_path}
    for path in distribution.files.keys() - kept:
        own_folder = _topmost_unused_folder(in_use, path, distribution.site)
        entry = python.view.get(path)
        if own_folder:
            paths.add(own_folder)
        elif entry and entry.kind is not Kind.FOLDER:
            paths.update([path, *_bytecode(python.view, path)])
    if distribution.site not in python.site_folders:  # An editable install.
        paths.update(_egg_links(python, distribution.site))
    return paths


def _with_parents(paths: Iterable[str]) -> set[str]:
    """Return the paths, and every folder above them."""
    found = {"/"}
    for path in paths:
        while path not in found:
            found.add(path)
            path = posixpath.dirname(path)
    return found


def _topmost_unused_folder(in_use: set[str], path: str, site: str) -> str | None:
    """Return the highest folder between a site folder and a file that nothing else uses.

    A `__pycache__` is never that, as it may hold the bytecode of the modules beside it.
    """
    if not path.startswith(f"{site}/"):
        return None
    *names, _ = path.removeprefix(f"{site}/").split("/")
    folder = site
    for name in names:
        folder = f"{folder}/{name}"
        if folder not in in_use and name != "__pycache__":
            return folder
    return None


def _bytecode(view: View, path: str) -> list[str]:
    """Return the cached bytecode of a Python file."""
    folder, name = posixpath.split(path)
    if not name.endswith(".py"):
        return []
    cache = f"{folder}/__pycache__"
    start = name.removesuffix(".py") + ".cpython-"
    return [f"{cache}/{cached}" for cached in view.listdir(cache) if cached.startswith(start)]


def _egg_links(python: Python, source_folder: str) -> Iterator[str]:
    """Yield the .egg-link files that point to a folder."""
    for site in python.site_folders:
        for name in python.view.listdir(site):
            if not name.endswith(".egg-link"):
                continue
            text = python.view.read_text(f"{site}/{name}")
            if text and python.view.resolve(text.splitlines()[0].strip()) == source_folder:
                yield f"{site}/{name}"
