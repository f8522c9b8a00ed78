"""What differs between two images, two locks, or one of each."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import msgspec

from imagebuilder.common.credentials import shown_value
from imagebuilder.common.digests import short
from imagebuilder.image.config import parse_config
from imagebuilder.image.contents.distributions import Distribution
from imagebuilder.image.contents.python import find_python
from imagebuilder.image.enroot.comparison import Departure, departures, departures_between
from imagebuilder.image.enroot.opening import names_a_squashfs, open_to_look_at
from imagebuilder.image.enroot.source import SquashfsSource, open_squashfs
from imagebuilder.image.image import Image, indexed_view
from imagebuilder.image.index.entry import Entry, Kind
from imagebuilder.image.oci import require_platform
from imagebuilder.inspect.inventory import Inventory, inventory_of, inventory_of_view
from imagebuilder.inspect.lock_facts import Facts, Group, described, expected_and_found, in_group, lock_facts
from imagebuilder.model.hardware import MACHINES
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.lock import BasePin, Lock
from imagebuilder.model.lock_file import read_lock
from imagebuilder.store.workspace import Workspace

_ORDER: tuple[Group, ...] = ("image", "base", "component", "package", "system", "env", "setting", "file")
_SETTINGS = ("Entrypoint", "Cmd", "User", "WorkingDir", "Volumes", "ExposedPorts", "StopSignal", "Healthcheck")


class Difference(msgspec.Struct):
    """One row of a diff. None stands for "absent"."""

    group: Group
    name: str
    before: str | None
    after: str | None

    def __str__(self) -> str:
        return f"{self.group} {self.name}: {self.before or 'absent'} → {self.after or 'absent'}"


class Side(msgspec.Struct):
    """One of the two things compared, with its image ID or lock digest."""

    name: str
    kind: Literal["image", "lock", "squashfs"]
    id: str


class Diff(msgspec.Struct):
    """All that `diff` reports."""

    a: Side
    b: Side
    same: bool
    differences: list[Difference]


def diff(workspace: Workspace, a: str, b: str, platform: str | None = None, of_targets: Sequence[str] = ()) -> Diff:
    """Compare two things, each given as a lock's path or an image's reference.

    `of_targets` has the platforms of the targets whose images these are.
    """
    locks = {name: read_lock(Path(name)) for name in (a, b) if _names_a_lock(name)}
    packed = {name: open_squashfs(workspace, name) for name in (a, b) if names_a_squashfs(name)}
    # An image of several platforms is compared with a lock, a squashfs or a target on that one's.
    known = [*(lock.platform for lock in locks.values()), *(image.config.platform for image in packed.values())]
    known += of_targets
    chosen = platform or next((name for name in known if name in MACHINES), None)
    first, second = (locks.get(name) or packed.get(name) or open_to_look_at(workspace, name, chosen) for name in (a, b))
    for side in (first, second):
        # A squashfs does not state its platform, and its files will show if that is another.
        if isinstance(side, Image) and not _is_squashfs(side):
            require_platform(side.name, side.config.platform, platform)
    found = differences(workspace, first, second)
    return Diff(_side(a, first), _side(b, second), same=not found, differences=found)


def differences(workspace: Workspace, a: Image | Lock, b: Image | Lock) -> list[Difference]:
    """Return the sorted differences between two images, two locks, or one of each."""
    if isinstance(a, Image):
        if isinstance(b, Image):
            return _between_images(a, b)
        expected, found = _lock_and_image(b, a)
        return _between(found, expected)
    if isinstance(b, Image):
        expected, found = _lock_and_image(a, b)
        return _between(expected, found)
    return _sorted(_between(lock_facts(a), lock_facts(b)) + _between_bases(workspace, a.base, b.base))


def package_differences(a: Image, b: Image) -> list[Difference]:
    """Return only the differences in versions: of the OS, Python, toolkits, and Python and system packages."""
    return _between(_versions(inventory_of(a)), _versions(inventory_of(b)))


def _side(name: str, opened: Image | Lock) -> Side:
    if isinstance(opened, Lock):
        return Side(name, "lock", opened.digest)
    if _is_squashfs(opened):
        return Side(name, "squashfs", opened.id)
    if ImageRef(name).in_registry:
        name = opened.name  # Without the user.
    return Side(name, "image", opened.id)


def _is_squashfs(image: Image) -> bool:
    return isinstance(image.source, SquashfsSource)


def _lock_and_image(lock: Lock, image: Image) -> tuple[Facts, Facts]:
    expected, found = expected_and_found(lock, image)
    if _is_squashfs(image):
        # It has no layers, and only its programs tell its platform.
        del expected["base", "layers"], found["base", "layers"]
        if image.config.platform not in MACHINES:
            found["image", "platform"] = lock.platform
    return expected, found


def _names_a_lock(name: str) -> bool:
    """Return whether a name is a lock's path, and not an image's reference."""
    if ImageRef(name).has_prefix or names_a_squashfs(name):
        return False
    return name.lower().endswith(".lock") or name.startswith(("/", "./", "../")) or os.path.isfile(name)


def _between(before: Facts, after: Facts) -> list[Difference]:
    keys = (key for key in before | after if before.get(key) != after.get(key))
    return _sorted([Difference(*key, before.get(key), after.get(key)) for key in keys])


def _sorted(found: list[Difference]) -> list[Difference]:
    return sorted(found, key=lambda row: (_ORDER.index(row.group), row.name))


def _between_bases(workspace: Workspace, a: BasePin, b: BasePin) -> list[Difference]:
    """Return the differences in two bases' packages, if both bases are in the index."""
    if a.id == b.id:
        return []
    old = _base_facts(workspace, a)
    if not old:
        return []
    new = _base_facts(workspace, b)
    if not new:
        return []
    return [Difference("base", f"{row.group} {row.name}", row.before, row.after) for row in _between(old, new)]


def _base_facts(workspace: Workspace, base: BasePin) -> Facts | None:
    if not base.id:
        return None
    config = workspace.store.read_if_intact(base.id)
    if not config:
        return None
    view = indexed_view(workspace, base.diff_ids)
    if view is None:
        return None
    return _versions(inventory_of_view(base.reference, "", parse_config(config), view))


def _versions(inventory: Inventory) -> Facts:
    """Return the facts that are versions."""
    whole = {"platform": inventory.platform, "os": inventory.os, "python": inventory.python, **inventory.toolkits}
    facts: Facts = {("image", name): value for name, value in whole.items() if value}
    for package in inventory.packages:
        name = package.name
        if package.shadowed:
            name += f" (shadowed, {package.path})"
        facts["package", name] = described(package.version, package.commit)
        if package.gpu_architectures:
            facts["package", f"{name} GPU code"] = " ".join(package.gpu_architectures)
    return facts | in_group("system", inventory.system_packages)


def _image_facts(image: Image) -> Facts:
    """Return all of an image's facts but its files. Credentials are not hidden yet, so that a change of one shows."""
    inventory = inventory_of(image)
    facts = _versions(inventory)
    for component in inventory.components:
        identity = component.commit or component.declared_commit or component.sha256
        facts["component", component.name] = described(component.version, identity, component.patches)
    facts |= in_group("env", image.config.env)
    for name, value in image.config.labels.items():
        facts["setting", f"label {name}"] = value
    for name in _SETTINGS:
        if setting := image.config.runtime.get(name):
            facts["setting", name] = json.dumps(setting, sort_keys=True)
    return facts


def _between_images(a: Image, b: Image) -> list[Difference]:
    rows = _between(_image_facts(a), _image_facts(b))
    for row in rows:
        if row.group in ("env", "setting"):
            _hide_credentials(row)
    if _is_squashfs(a) or _is_squashfs(b):
        return _with_a_squashfs(a, b, rows)
    changed_packages = {row.name for row in rows if row.group == "package"}
    return _sorted([*rows, *_between_files(a, b, changed_packages)])


def _with_a_squashfs(a: Image, b: Image, facts: list[Difference]) -> list[Difference]:
    """Every file that departs gets a row. A squashfs has its settings in files, so facts only explain those rows."""
    departed = _departures(a, b)
    if not departed:
        return []
    rows = [row for row in facts if row.group not in ("env", "setting")]
    if b.view().resolve("/etc/environment") in departed:
        rows += [row for row in facts if row.group == "env"]
    rows += [Difference("file", path, *map(described_entry, pair)) for path, pair in departed.items()]
    return _sorted(rows)


def _departures(a: Image, b: Image) -> dict[str, Departure]:
    """Return what A and what B has at each path that differs."""
    if _is_squashfs(a) and _is_squashfs(b):
        return departures_between(a.view().entries, b.view().entries)
    if _is_squashfs(b):
        return departures(a.config, a.view(), b.view().entries)
    return {path: Departure(found, expected) for path, (expected, found) in _departures(b, a).items()}


def _hide_credentials(row: Difference) -> None:
    name = row.name.removeprefix("label ")
    if row.before:
        row.before = shown_value(name, row.before)
    if row.after:
        row.after = shown_value(name, row.after)


def _between_files(a: Image, b: Image, changed_packages: set[str]) -> Iterator[Difference]:
    """A package whose files differ is one row, even where its version is the same. Other files get a row each."""
    old, new = a.view().entries, b.view().entries
    changed = {path for path, entry in old.items() if path not in new or not _same(entry, new[path])}
    changed.update(path for path in new if path not in old)

    owned: dict[str, set[str]] = {}
    versions: dict[str, str] = {}
    for image in (a, b):
        for distribution in _distributions(image):
            owned.setdefault(distribution.name, set()).update(changed.intersection(distribution.files))
            versions[distribution.name] = distribution.version
    for name, paths in owned.items():
        if paths and name not in changed_packages:
            yield Difference("package", name, versions[name], f"{versions[name]}, but {_which_differ(paths)}")

    parents = {path.rpartition("/")[0] for path in changed}
    for path in changed.difference(*owned.values()):
        # A folder that comes or goes with its contents needs no row of its own.
        if path not in parents or (path in old and path in new):
            yield Difference("file", path, described_entry(old.get(path)), described_entry(new.get(path)))


def _distributions(image: Image) -> list[Distribution]:
    python = find_python(image.view(), image.config.env)
    if python is None:
        return []
    return python.all_distributions


def _which_differ(paths: set[str]) -> str:
    if len(paths) == 1:
        return f"{min(paths)} differs"
    return f"{min(paths)} and {len(paths) - 1} more differ"


def _same(one: Entry, other: Entry) -> bool:
    # Most entries are equal, and `==` finds that much sooner.
    return one == other or one.same_as(other)


def described_entry(entry: Entry | None) -> str | None:
    """Return an entry as a row shows it: what it is, its mode, and any owner but root."""
    if entry is None:
        return None
    if entry.kind is Kind.SYMLINK:
        return f"link to {entry.link}"
    what = entry.link or "folder"  # A device's link says which it is.
    if entry.kind is Kind.FILE:
        what = short(entry.digest)
    text = f"{what} {entry.mode:o}"
    if entry.uid or entry.gid:
        text += f" {entry.uid}:{entry.gid}"
    if entry.capabilities:
        text += f" capabilities {entry.capabilities.hex()}"
    return text
