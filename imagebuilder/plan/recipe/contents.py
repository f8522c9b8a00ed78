"""What a recipe is made of, for those who copy or list it. No target or lock is read."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from imagebuilder.model.project import Project
from imagebuilder.plan.host_files import SHIPPED, script_path
from imagebuilder.plan.recipe.files import load_recipe
from imagebuilder.plan.recipe.schema import RecipeBody, Settings
from imagebuilder.plan.recipe.scope import Scope
from imagebuilder.plan.recipe.sweep import points


class RecipeContents(NamedTuple):
    files: list[Path]
    """The recipe, those that it extends, and the project's scripts that it mounts."""
    targets: list[str]
    """Its own first."""


def recipe_contents(project: Project, name: str) -> RecipeContents:
    recipe = load_recipe(project, name)
    scripts = (path for body in recipe.arms.values() for path in body.scripts.values())
    files = [*recipe.files, *(script_path(project, path) for path in scripts if not path.startswith(SHIPPED))]
    named = {arm: [recipe.target, *_targets(body)] for arm, body in recipe.arms.items()}
    targets = (
        Scope(point.variables, {"arm": point.arm}).string(target).strip().lower()
        for point in points(recipe, (), ())
        for target in named[point.arm]
    )
    return RecipeContents(list(dict.fromkeys(files)), list(dict.fromkeys(targets)))


def _targets(value: object) -> Iterator[str]:
    if isinstance(value, RecipeBody | Settings) and value.target:
        yield value.target
    if isinstance(value, msgspec.Struct | dict):
        for item in value.values() if isinstance(value, dict) else msgspec.structs.astuple(value):
            yield from _targets(item)
