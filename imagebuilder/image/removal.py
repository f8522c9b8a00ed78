"""Which of the base's paths go. Assembly and verify both work it out from the base and the lock."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterable, Iterator

from imagebuilder.image.entry import Kind
from imagebuilder.image.python import Python
from imagebuilder.image.view import View
from imagebuilder.model import manifest
from imagebuilder.model.lock import Lock


def removals(base: View, python: Python | None, lock: Lock) -> Iterator[tuple[str, str]]:
    """Each path, with what it is removed for."""
    if python:
        yield from distribution_paths(python, lock.remove)
    for name, pin in lock.components.items():
        yield from ((name, cached) for path in pin.patched_files for cached in _bytecode(base, path))
    yield from (("remove-paths", path) for path in lock.remove_paths)
    yield "manifest", manifest.FOLDER  # the base may be an image of ours


def distribution_paths(python: Python, names: Collection[str]) -> Iterator[tuple[str, str]]:
    """Whole distributions: their files, their bytecode, and whatever was left in folders that only they use."""
    leaving = [distribution for distribution in python.all_distributions if distribution.name in names]
    if not leaving:
        return
    view = python.view
    kept = {path for other in python.all_distributions if other.name not in names for path in other.files}
    shared_folders = _with_parents([*kept, *python.site_folders])
    for distribution in leaving:
        paths = {distribution.info_path}
        for path in distribution.files.keys() - kept:
            own_folder = _topmost_outside(shared_folders, path, distribution.site)
            entry = view.get(path)
            if own_folder or (entry and entry.kind is not Kind.FOLDER):
                paths |= {own_folder} if own_folder else {path, *_bytecode(view, path)}
        if distribution.site.endswith(".egg"):
            paths = {distribution.site}
        elif distribution.site not in python.site_folders:
            paths |= set(_egg_links(python, distribution.site))
        yield from ((distribution.name, path) for path in sorted(paths))


def _with_parents(paths: Iterable[str]) -> set[str]:
    found = {"/"}
    for path in paths:
        while path not in found:
            found.add(path)
            path = posixpath.dirname(path)
    return found


def _topmost_outside(shared: set[str], path: str, site: str) -> str | None:
    folder = site
    for part in path[len(site) + 1 :].split("/")[:-1] if path.startswith(f"{site}/") else ():
        folder = f"{folder}/{part}"
        if folder not in shared and part != "__pycache__":
            return folder
    return None


def _bytecode(view: View, path: str) -> list[str]:
    folder, name = posixpath.split(path)
    cached = view.listdir(f"{folder}/__pycache__") if name.endswith(".py") else []
    return [f"{folder}/__pycache__/{other}" for other in cached if other.startswith(f"{name[:-3]}.cpython-")]


def _egg_links(python: Python, source_folder: str) -> Iterator[str]:
    for site in python.site_folders:
        for name in python.view.listdir(site):
            text = python.view.read_text(f"{site}/{name}") if name.endswith(".egg-link") else None
            if text and python.view.resolve(text.splitlines()[0].strip()) == source_folder:
                yield f"{site}/{name}"
