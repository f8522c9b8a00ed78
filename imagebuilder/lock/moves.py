"""Which pins a run of `lock` may move."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from imagebuilder.model.lock import Lock
from imagebuilder.model.target import Target

BASE = "base"
SYSTEM = "system"


@dataclass(frozen=True)
class Moves:
    names: frozenset[str] = frozenset()
    """Components, Python packages, `base` and `system`."""
    everything: bool = False
    """But for the components that the target holds."""
    commits: Mapping[str, str] = field(default_factory=dict)
    """Git components to put at these very commits, as bisect does."""

    def __bool__(self) -> bool:
        return bool(self.names or self.everything or self.commits)

    def includes(self, name: str, target: Target) -> bool:
        held = name in target.components and target.components[name].hold
        return name in self.names or (self.everything and not held)


def movable_names(target: Target, lock: Lock | None) -> set[str]:
    names = {BASE, SYSTEM, *target.components}
    if lock:
        names |= {package.name for package in lock.packages}
        names |= {package.name for pin in lock.components.values() if pin.build for package in pin.build.packages}
    return names
