"""The parts of a lock that can be pending, which means that they could not be looked up yet."""

from __future__ import annotations

from enum import Enum


class PendingPart(Enum):
    """A kind of entry in a lock's `pending`.

    The values are stored in locks and feed their digests, so their wording must never change.
    """

    BASE = "the base's digest and layers"
    BASE_LAYERS = "the base's layers"
    BASE_PYTHON = "the base's Python"
    SOURCE = "the source of {component}"
    CRATES = "the crates of {component}"
    PYTHON_PACKAGES = "Python packages"
    SYSTEM_PACKAGES = "system packages"
    BUILD_SYSTEM_PACKAGES = "system packages to build {component}"

    def entry(self, component: str = "") -> str:
        """Return the text that stands for this part in a lock."""
        return self.value.format(component=component)


BASE_PARTS = (PendingPart.BASE, PendingPart.BASE_LAYERS, PendingPart.BASE_PYTHON)
