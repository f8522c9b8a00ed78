"""What every check is given. A check only reads it: `check(subject)` yields findings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from imagebuilder.image.contents.distributions import Distribution
from imagebuilder.image.contents.python import Python, find_python
from imagebuilder.image.image import Image
from imagebuilder.image.index.view import View
from imagebuilder.model.hardware import Hardware
from imagebuilder.model.lock import Lock
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.target import Component, Target


@dataclass
class Subject:
    """An image, with the lock and the target that it is compared with.

    identity/files.py fills in whose each file is, before the content checks run.
    """

    image: Image
    lock: Lock
    target: Target | None
    """For `imports`, `gpu-imports` and `gpu-code`. None when only a lock was given."""
    component_files: dict[str, list[str]] = field(default_factory=dict)
    """Each installed component's real paths, those of `from-base` components too."""
    package_files: dict[str, list[str]] = field(default_factory=dict)
    """Likewise for each Python dependency that the lock added."""
    added_files: dict[str, str] = field(default_factory=dict)
    """The real path of each file with content that the lock's parts put in a layer, and the part's name.

    It has those that a later layer removes, since whoever pulls the image gets them too.
    """

    @cached_property
    def view(self) -> View:
        """The image's files, with all layers applied."""
        return self.image.view()

    @cached_property
    def python(self) -> Python | None:
        """The image's Python, if it has one."""
        return find_python(self.view, self.image.config.env)

    @property
    def distributions(self) -> Mapping[str, Distribution]:
        """The installed Python distributions by name. Empty if the image has no Python."""
        if self.python is None:
            return {}
        return self.python.distributions

    @property
    def component_settings(self) -> dict[str, Component]:
        """What the target says of each component. Empty when only a lock was given."""
        return LockedTarget(self.lock, self.target).component_settings

    @property
    def hardware(self) -> Hardware:
        """The hardware that the lock is for, with the lock's platform."""
        return self.lock.built_for
