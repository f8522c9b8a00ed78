"""The order in which parts are laid over the base: system packages, removals, dependencies, components, manifest.

Which of the base's paths go. Assembly and verify both work it out from the base and the lock.
"""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping

import msgspec

from imagebuilder.common.digests import hex_of
from imagebuilder.compose.planned_tree import Change, PlannedTree, entry_of_bytes, entry_of_plain, wheel_entries
from imagebuilder.image.contents.python import Python
from imagebuilder.image.index.entry import Entry, Kind
from imagebuilder.image.index.view import View
from imagebuilder.model import manifest
from imagebuilder.model.lock import Lock, PythonLayout
from imagebuilder.model.manifest import DEPENDENCIES, SYSTEM, FileList, Part, bytecode_of

MANIFEST = "manifest"
REMOVALS = "removals"


def part_names(lock: Lock) -> list[str]:
    """The parts that an image of this lock has, and no others."""
    python = [DEPENDENCIES] if lock.packages else []
    python += [name for name, pin in lock.installed().items() if pin.kind != "base"]
    compiled = [n for n in python if lock.bytecode and (n == DEPENDENCIES or lock.components[n].distribution)]
    return [*([SYSTEM] if lock.debs else []), *python, *map(bytecode_of, compiled)]


def compose(
    tree: PlannedTree, base_python: Python | None, lock: Lock, parts: Mapping[str, Part], own_files: Mapping[str, bytes]
) -> Iterator[tuple[str, dict[str, Change]]]:
    """Lay everything over the tree; yields each layer's name and changes. `own_files` are the manifest's."""
    remaining = dict(own_files)
    if SYSTEM in parts:
        for path in parts[SYSTEM].listing.removed:
            tree.remove(SYSTEM, path)
        add_listing(tree, SYSTEM, parts[SYSTEM].listing, lock.base.python)
        yield SYSTEM, tree.end_layer()
    for owner, path in removals(tree.base, base_python, lock):
        tree.remove(owner, path)
    yield REMOVALS, tree.end_layer()
    for name in (DEPENDENCIES, *lock.installed()):
        for part_name in filter(parts.__contains__, (name, bytecode_of(name))):
            add_listing(tree, name, parts[part_name].listing, lock.base.python)
            if (content := remaining.pop(manifest.part_path(part_name), None)) is not None:
                tree.add(MANIFEST, manifest.part_path(part_name), entry_of_bytes(content), content)
        if name in lock.components:
            add_patched_files(tree, name, lock.components[name].patched_files)
        yield name, tree.end_layer()
    for path, content in remaining.items():
        tree.add(MANIFEST, path, entry_of_bytes(content), content)
    yield MANIFEST, tree.end_layer()


def add_listing(tree: PlannedTree, owner: str, listing: FileList, python: PythonLayout | None) -> None:
    for file in listing.files:
        tree.add(owner, file.path, entry_of_plain(file))
    for wheel in listing.wheels if python else ():
        assert python
        for path, entry, source in wheel_entries(wheel, python):
            tree.add(wheel.name if owner == DEPENDENCIES else owner, path, entry, source)


def add_patched_files(tree: PlannedTree, owner: str, files: Mapping[str, str]) -> None:
    """`files` has the digest of each path. A file keeps its mode and owner."""
    for path, digest in files.items():
        earlier = tree.get(path)
        before = earlier if earlier and earlier.kind is Kind.FILE else Entry(Kind.FILE, 0o644)
        entry = Entry(Kind.FILE, before.mode, 0, bytes.fromhex(hex_of(digest)), uid=before.uid, gid=before.gid)
        tree.add(owner, path, entry)


def part_bytes(part: Part) -> bytes:
    return msgspec.json.encode(part) + b"\n"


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
