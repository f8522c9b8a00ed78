"""Laying a lock's parts over the base: system packages, removals, dependencies, components, and the manifest.

Assembly and verify both work this out from the base and the lock.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import msgspec

from imagebuilder.common.digests import hex_of
from imagebuilder.compose.planned_tree import Change, PlannedTree, entry_of_bytes, entry_of_plain, wheel_entries
from imagebuilder.compose.removals import removals
from imagebuilder.image.contents.python import Python
from imagebuilder.image.index.entry import Entry, Kind
from imagebuilder.model import manifest
from imagebuilder.model.lock import Lock, PythonLayout
from imagebuilder.model.manifest import DEPENDENCIES, SYSTEM, FileList, Part, bytecode_of

MANIFEST = "manifest"
REMOVALS = "removals"


def part_names(lock: Lock) -> list[str]:
    """Return the parts that an image of this lock has, and no others."""
    components = [name for name, pin in lock.installed().items() if pin.kind != "base"]
    names = []
    with_python_code = []
    if lock.debs:
        names.append(SYSTEM)
    if lock.packages:
        names.append(DEPENDENCIES)
        with_python_code.append(DEPENDENCIES)
    names += components
    if lock.bytecode:
        with_python_code += [name for name in components if lock.components[name].distribution]
        names += map(bytecode_of, with_python_code)
    return names


def compose(
    tree: PlannedTree,
    base_python: Python | None,
    lock: Lock,
    parts: Mapping[str, Part],
    own_files: Mapping[str, bytes | Entry],
) -> Iterator[tuple[str, dict[str, Change]]]:
    """Lay everything over the tree, and yield each layer's name and changes.

    `own_files` are the manifest's. Their entries will do if no layer is to be written.
    """
    if SYSTEM in parts:
        for path in parts[SYSTEM].listing.removed:
            tree.remove(SYSTEM, path)
        add_file_list(tree, SYSTEM, parts[SYSTEM].listing, lock.base.python)
        yield SYSTEM, tree.end_layer()

    for owner, path in removals(tree.base, base_python, lock):
        tree.remove(owner, path)
    yield REMOVALS, tree.end_layer()

    remaining = dict(own_files)
    for name in (DEPENDENCIES, *lock.installed()):
        for part_name in (name, bytecode_of(name)):
            if part_name not in parts:
                continue
            add_file_list(tree, name, parts[part_name].listing, lock.base.python)
            # The manifest's file about a part goes in that part's layer.
            path = manifest.part_path(part_name)
            if path in remaining:
                _add_manifest_file(tree, path, remaining.pop(path))
        if name in lock.components:
            add_patched_files(tree, name, lock.components[name].patched_files)
        yield name, tree.end_layer()

    for path, file in remaining.items():
        _add_manifest_file(tree, path, file)
    yield MANIFEST, tree.end_layer()


def add_file_list(tree: PlannedTree, owner: str, file_list: FileList, python: PythonLayout | None) -> None:
    """Add a part's plain files and, if there is a Python to install them for, its wheels."""
    for file in file_list.files:
        tree.add(owner, file.path, entry_of_plain(file))
    if python is None:
        return
    for wheel in file_list.wheels:
        wheel_owner = owner
        if owner == DEPENDENCIES:
            wheel_owner = wheel.name
        for path, entry, source in wheel_entries(wheel, python):
            tree.add(wheel_owner, path, entry, source)


def add_patched_files(tree: PlannedTree, owner: str, files: Mapping[str, str]) -> None:
    """Add the files that patches wrote, given as digests by path. One that was there keeps its mode and owner."""
    for path, digest in files.items():
        before = tree.get(path)
        if before is None or before.kind is not Kind.FILE:
            before = Entry(Kind.FILE, 0o644)
        sha256 = bytes.fromhex(hex_of(digest))
        tree.add(owner, path, Entry(Kind.FILE, before.mode, sha256=sha256, uid=before.uid, gid=before.gid))


def part_bytes(part: Part) -> bytes:
    """Return the manifest's file about a part."""
    return msgspec.json.encode(part) + b"\n"


def _add_manifest_file(tree: PlannedTree, path: str, file: bytes | Entry) -> None:
    if isinstance(file, Entry):
        tree.add(MANIFEST, path, file)
    else:
        tree.add(MANIFEST, path, entry_of_bytes(file), file)
