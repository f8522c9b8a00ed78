"""The engines that a recipe can have a section for."""

from __future__ import annotations

from typing import Any

from imagebuilder.common.yaml import fail
from imagebuilder.plan.engines.section import EngineSection
from imagebuilder.plan.engines.sglang import SglangSection
from imagebuilder.plan.engines.vllm.commands import VllmSection
from imagebuilder.plan.recipe.schema import RecipeBody

_SECTIONS: tuple[type[EngineSection[Any]], ...] = (VllmSection, SglangSection)


def section_of(body: RecipeBody) -> type[EngineSection[Any]] | None:
    """Return the kind of section that a recipe has, if any, and refuse a second."""
    found = [kind for kind in _SECTIONS if getattr(body, kind.name)]
    if len(found) > 1:
        first, second = (kind.name for kind in found[:2])
        hint = f"to compare engines, give each an arm; `{first}: null` removes an inherited section"
        fail([getattr(body, second), body.target], f"`{first}` and `{second}` cannot serve one benchmark", hint)
    return next(iter(found), None)
