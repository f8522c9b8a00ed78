"""Which pins moved between two locks."""

from __future__ import annotations

from typing import Literal

import msgspec

from imagebuilder.common.digests import short
from imagebuilder.model.lock import ComponentPin, Lock
from imagebuilder.model.patches import patch_hashes, patch_summary

Group = Literal["base", "component", "package", "system", "model"]


class PinChange(msgspec.Struct):
    """A pin that was added, removed or moved."""

    group: Group
    name: str
    before: str | None
    after: str | None

    def __str__(self) -> str:
        if self.before and self.after and self.after.startswith(f"{self.before} ("):
            return f"{self.name} {self.after}"  # It was pending, or only its other parts changed.
        if self.before and self.after:
            return f"{self.name} {self.before} → {self.after}"
        if self.after:
            return f"+ {self.name} {self.after}"
        return f"- {self.name} {self.before}"


def pin_changes(before: Lock | None, after: Lock) -> list[PinChange]:
    """Return the pins that differ. With no earlier lock, all are new."""
    old = {}
    if before:
        old = _pins(before)
    new = _pins(after)
    if before:
        for name in before.components.keys() & after.components.keys():
            key: tuple[Group, str] = ("component", name)
            parts = _other_parts(before.components[name], after.components[name])
            if parts and old[key] == new[key]:
                new[key] += f" (with changes to: {', '.join(parts)})"
    changed = [key for key in sorted(old | new) if old.get(key) != new.get(key)]
    return [PinChange(*key, old.get(key), new.get(key)) for key in changed]


def _other_parts(before: ComponentPin, after: ComponentPin) -> list[str]:
    """Name what differs beside the version and the source: the LFS files, or parts of the build."""
    parts = []
    if before.git and after.git and before.git.lfs != after.git.lfs:
        parts.append("lfs")
    if before.build and after.build:
        fields = msgspec.structs.fields(after.build)
        parts += [f.encode_name for f in fields if getattr(before.build, f.name) != getattr(after.build, f.name)]
    return parts


def _pins(lock: Lock) -> dict[tuple[Group, str], str]:
    pins: dict[tuple[Group, str], str] = {}
    pins["base", "base"] = _described(lock.base.reference, lock.base.id)
    for name, pin in lock.components.items():
        identity = pin.commit
        if pin.download:
            identity = pin.download.sha256
        pins["component", name] = _described(pin.version, identity)
        if pin.patches:
            pins["component", name] += f" {patch_summary(patch_hashes(pin.patches))}"
    for package in lock.packages:
        pins["package", package.name] = _described(package.version, package.sha256)
    for deb in lock.debs:
        pins["system", deb.name] = deb.version
    return pins


def _described(version: str | None, identity: str | None) -> str:
    words = []
    if version:
        words.append(version)
    if identity:
        words.append(f"({short(identity)})")
    return " ".join(words) or "pending"
