"""Which pins moved between two locks."""

from __future__ import annotations

from typing import Literal

import msgspec

from imagebuilder.common.digests import short
from imagebuilder.model.lock import Lock

Group = Literal["base", "component", "package", "system"]


class PinChange(msgspec.Struct):
    group: Group
    name: str
    before: str | None
    after: str | None

    def __str__(self) -> str:
        if self.before and self.after and self.after.startswith(f"{self.before} ("):
            return f"{self.name} {self.after}"  # it was pending
        if self.before and self.after:
            return f"{self.name} {self.before} → {self.after}"
        return f"+ {self.name} {self.after}" if self.after else f"- {self.name} {self.before}"


def pin_changes(before: Lock | None, after: Lock) -> list[PinChange]:
    old, new = _pins(before) if before else {}, _pins(after)
    return [PinChange(*key, old.get(key), new.get(key)) for key in sorted(old | new) if old.get(key) != new.get(key)]


def _pins(lock: Lock) -> dict[tuple[Group, str], str]:
    def described(version: str | None, identity: str | None) -> str:
        return " ".join(filter(None, (version, identity and f"({short(identity)})"))) or "pending"

    pins: dict[tuple[Group, str], str] = {("base", "base"): described(lock.base.reference, lock.base.id)}
    for name, pin in lock.components.items():
        pins["component", name] = described(pin.version, pin.download.sha256 if pin.download else pin.commit)
    pins.update({("package", package.name): described(package.version, package.sha256) for package in lock.packages})
    pins.update({("system", deb.name): deb.version for deb in lock.debs})
    return pins
