"""What differs between two images, two locks, or one of each."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from imagebuilder.common.credentials import shown_value
from imagebuilder.common.digests import short
from imagebuilder.image.config import ImageConfig, parse_config
from imagebuilder.image.contents.python import find_python
from imagebuilder.image.image import Image, indexed_view, open_image
from imagebuilder.image.index.entry import Entry, Kind
from imagebuilder.image.index.view import View
from imagebuilder.image.oci import require_platform
from imagebuilder.inspect.inventory import Inventory, inventory_of, inventory_of_view
from imagebuilder.inspect.lock_facts import Facts, Group, described, expected_and_found, lock_facts
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.lock import BasePin, Lock, read_lock
from imagebuilder.store.workspace import Workspace

_ORDER: tuple[Group, ...] = ("image", "base", "component", "package", "system", "env", "setting", "file")


class Difference(msgspec.Struct):
    """None is "absent"."""

    group: Group
    name: str
    before: str | None
    after: str | None

    def __str__(self) -> str:
        return f"{self.group} {self.name}: {self.before or 'absent'} → {self.after or 'absent'}"


class Side(msgspec.Struct):
    name: str
    kind: Literal["image", "lock"]
    id: str


class Diff(msgspec.Struct):
    a: Side
    b: Side
    same: bool
    differences: list[Difference]


class _ComparedContents(NamedTuple):
    inventory: Inventory
    config: ImageConfig
    view: View


def diff(workspace: Workspace, a: str, b: str, platform: str | None = None) -> Diff:
    """Each is a lock's path or an image's reference."""
    locks = {name: read_lock(Path(name)) for name in (a, b) if _names_a_lock(name)}
    chosen = platform or next((lock.platform for lock in locks.values()), None)
    sides = [locks.get(name) or open_image(workspace, name, chosen) for name in (a, b)]
    for side in sides:
        if isinstance(side, Image):
            require_platform(side.name, side.config.platform, platform)
    found = differences(workspace, *sides)
    first, second = (
        Side(name, "lock", side.digest) if isinstance(side, Lock) else Side(name, "image", side.id)
        for name, side in zip((a, b), sides, strict=True)
    )
    return Diff(first, second, not found, found)


def differences(workspace: Workspace, a: Image | Lock, b: Image | Lock) -> list[Difference]:
    """Two locks on different bases include the bases' packages, where both bases are in the index."""
    if isinstance(a, Image):
        if isinstance(b, Lock):
            return _between(*reversed(expected_and_found(b, a)))
        return _sorted([*_between_images(*(_ComparedContents(inventory_of(i), i.config, i.view()) for i in (a, b)))])
    if isinstance(b, Image):
        return _between(*expected_and_found(a, b))
    found = _between(lock_facts(a), lock_facts(b))
    if a.base.id != b.base.id and (old := _base_facts(workspace, a.base)) and (new := _base_facts(workspace, b.base)):
        found += [
            Difference("base", f"{each.group} {each.name}", each.before, each.after) for each in _between(old, new)
        ]
    return _sorted(found)


def package_differences(a: Image, b: Image) -> list[Difference]:
    """Only versions: of the OS, Python, toolkits, and Python and system packages."""
    return _between(_versions(inventory_of(a)), _versions(inventory_of(b)))


def _names_a_lock(name: str) -> bool:
    if ImageRef(name).has_prefix:
        return False
    return name.lower().endswith(".lock") or name.startswith(("/", "./", "../")) or os.path.isfile(name)


def _between(before: Facts, after: Facts) -> list[Difference]:
    keys = (key for key in before | after if before.get(key) != after.get(key))
    return _sorted([Difference(*key, before.get(key), after.get(key)) for key in keys])


def _sorted(found: list[Difference]) -> list[Difference]:
    return sorted(found, key=lambda each: (_ORDER.index(each.group), each.name))


def _base_facts(workspace: Workspace, base: BasePin) -> Facts | None:
    config = workspace.store.read_if_intact(base.id) if base.id else None
    view = indexed_view(workspace, base.diff_ids) if config else None
    return _versions(inventory_of_view(base.reference, "", parse_config(config), view)) if config and view else None


def _versions(inventory: Inventory) -> Facts:
    whole = {"platform": inventory.platform, "os": inventory.os, "python": inventory.python, **inventory.toolkits}
    facts: Facts = {("image", name): value for name, value in whole.items() if value}
    for package in inventory.packages:
        name = f"{package.name} (shadowed, {package.path})" if package.shadowed else package.name
        facts["package", name] = described(package.version, package.commit)
        if package.gpu_architectures:
            facts["package", f"{name} GPU code"] = " ".join(package.gpu_architectures)
    facts.update({("system", name): version for name, version in inventory.system_packages.items()})
    return facts


def _image_facts(contents: _ComparedContents) -> Facts:
    facts, config = _versions(contents.inventory), contents.config
    for part in contents.inventory.components:
        facts["component", part.name] = described(part.version, part.commit or part.declared_commit or part.sha256)
    facts.update({("env", name): value for name, value in config.env.items()})
    facts.update({("setting", f"label {name}"): value for name, value in config.labels.items()})
    runtime: Mapping[str, Any] = config.runtime
    for name in ("Entrypoint", "Cmd", "User", "WorkingDir", "Volumes", "ExposedPorts", "StopSignal", "Healthcheck"):
        if runtime.get(name):
            facts["setting", name] = json.dumps(runtime[name], sort_keys=True)
    return facts


def _between_images(a: _ComparedContents, b: _ComparedContents) -> Iterator[Difference]:
    """A package whose files differ is one row, even where its version is the same. Other files get a row each."""
    listed = _between(_image_facts(a), _image_facts(b))
    for each in listed:
        if each.group in ("env", "setting"):
            name = each.name.removeprefix("label ")
            each.before, each.after = (value and shown_value(name, value) for value in (each.before, each.after))
    yield from listed
    old, new = a.view.entries, b.view.entries
    changed = {path for path, entry in old.items() if path not in new or not _same(entry, new[path])}
    changed.update(path for path in new if path not in old)
    owned: dict[str, set[str]] = {}
    versions: dict[str, str] = {}
    for contents in (a, b):
        python = find_python(contents.view, contents.config.env)
        for distribution in python.all_distributions if python else ():
            owned.setdefault(distribution.name, set()).update(changed.intersection(distribution.files))
            versions[distribution.name] = distribution.version
    moved = {each.name for each in listed if each.group == "package"}
    for name, paths in owned.items():
        if paths and name not in moved:
            which = f"{min(paths)} and {len(paths) - 1} more differ" if len(paths) > 1 else f"{min(paths)} differs"
            yield Difference("package", name, versions[name], f"{versions[name]}, but {which}")
    parents = {path.rpartition("/")[0] for path in changed}
    for path in changed.difference(*owned.values()):
        # A folder that comes or goes with its contents needs no row of its own.
        if path not in parents or (path in old and path in new):
            yield Difference("file", path, _described_entry(old.get(path)), _described_entry(new.get(path)))


def _same(one: Entry, other: Entry) -> bool:
    return one == other or one.same_as(other)


def _described_entry(entry: Entry | None) -> str | None:
    if entry is None:
        return None
    if entry.kind is Kind.SYMLINK:
        return f"link to {entry.link}"
    what = short(entry.digest) if entry.kind is Kind.FILE else entry.link or "folder"
    owner = f" {entry.uid}:{entry.gid}" if entry.uid or entry.gid else ""
    return f"{what} {entry.mode:o}{owner}" + (f" capabilities {entry.capabilities.hex()}" if entry.capabilities else "")
