"""What every check is given. A check is a pure query: `check(subject)` yields findings."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from imagebuilder.image.contents.python import Python, find_python
from imagebuilder.image.image import Image
from imagebuilder.image.index.view import View
from imagebuilder.model.hardware import HARDWARE, Hardware
from imagebuilder.model.lock import Lock
from imagebuilder.model.target import Target


@dataclass
class Subject:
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
        return self.image.view()

    @cached_property
    def python(self) -> Python | None:
        return find_python(self.view, self.image.config.env)

    @property
    def hardware(self) -> Hardware:
        return HARDWARE[self.lock.hardware]._replace(platform=self.lock.platform)
