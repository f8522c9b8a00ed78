"""A lock together with its target, which is what building and verifying start from."""

from __future__ import annotations

from dataclasses import dataclass

from imagebuilder.model.lock import Lock
from imagebuilder.model.target import Component, Target


@dataclass(frozen=True)
class LockedTarget:
    """The lock says which bytes go into an image; the target adds what no lock holds, such as waivers."""

    lock: Lock
    target: Target | None = None
    """None when there is only the lock, as when an image is verified outside its project."""

    @property
    def component_settings(self) -> dict[str, Component]:
        """What the target says of each component. Empty when there is only the lock."""
        if self.target is None:
            return {}
        return self.target.components
