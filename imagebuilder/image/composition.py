"""The order in which parts are laid over the base: system packages, removals, dependencies, components, manifest."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import msgspec

from imagebuilder.image.entry import Entry, Kind
from imagebuilder.image.planned_tree import Change, PlannedTree, entry_of_bytes, entry_of_plain, wheel_entries
from imagebuilder.image.python import Python
from imagebuilder.image.removal import removals
from imagebuilder.model import manifest
from imagebuilder.model.digests import hex_of
from imagebuilder.model.lock import Lock, PythonLayout
from imagebuilder.model.manifest import DEPENDENCIES, SYSTEM, Listing, Part, bytecode_of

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


def add_listing(tree: PlannedTree, owner: str, listing: Listing, python: PythonLayout | None) -> None:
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
