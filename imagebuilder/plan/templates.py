"""A process before its expressions are filled in."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from imagebuilder.model.plan import Probe
from imagebuilder.plan.environment import Layer
from imagebuilder.plan.images import ImageRequirement
from imagebuilder.plan.recipe.schema import Settings


@dataclass(kw_only=True)
class ProcessTemplate:
    """What `services`, `benchmark` and an engine's section each become.

    `ProcessMaker` completes it.
    """

    name: str
    role: str
    command: str | list[Any]
    settings: list[Settings]
    """What the recipe says of it, the most particular last."""
    groups: tuple[str, ...] = ()
    """Further names that `after` knows it by, beside its own and its role's."""
    node: int = 0
    gpus: list[int] = field(default_factory=list)
    derived: dict[str, Any] = field(default_factory=dict)
    """Options that follow from the layout.

    The recipe cannot set them; a null here only reserves the name.
    """
    defaults: dict[str, Any] = field(default_factory=dict)
    """Options that the recipe's `flags` may change."""
    without: tuple[str, ...] = ()
    """Options of its role that do not apply to it."""
    env: list[Layer] = field(default_factory=list)
    files: dict[str, Any] = field(default_factory=dict)
    needs: list[ImageRequirement] = field(default_factory=list)
    waits_for: list[str] = field(default_factory=list)
    """Services that must be ready first, whatever the recipe says."""
    after: list[str] = field(default_factory=list)
    """Further ones. Like `ready` and `timeout`, this is a default that the recipe may replace."""
    ready: list[Probe] = field(default_factory=list)
    timeout: float | None = None
    can_be_probed: bool = True
    """False for a headless worker, to which the `ready` of its role does not apply."""

    def setting(self, name: str) -> Any:
        """Return the most particular value that the recipe gives this setting, or None."""
        for settings in reversed(self.settings):
            value = getattr(settings, name, None)
            if value is not None:
                return value
        return None
