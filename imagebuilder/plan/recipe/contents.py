"""What a recipe is made of, for those who copy or list it. No target or lock is read."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from imagebuilder.model.model_lock import ModelRef
from imagebuilder.model.project import Project
from imagebuilder.plan.host_files import SHIPPED, script_files
from imagebuilder.plan.recipe.files import load_recipe
from imagebuilder.plan.recipe.schema import RecipeBody, Settings
from imagebuilder.plan.recipe.scope import Scope
from imagebuilder.plan.recipe.sweep import points
from imagebuilder.plan.weights import model_refs


class RecipeContents(NamedTuple):
    """The files and targets that a recipe needs."""

    files: list[Path]
    """The recipe, those that it extends, the project's scripts that it mounts, and its models' locks."""
    targets: list[str]
    """Its own first."""
    models: list[ModelRef]
    """Those that have a revision."""


def recipe_contents(project: Project, name: str) -> RecipeContents:
    """Return the files and targets that any cell of the recipe uses."""
    recipe = load_recipe(project, name)
    files = list(recipe.files)
    for body in recipe.arms.values():
        own_scripts = [path for path in body.scripts.values() if not path.startswith(SHIPPED)]
        for path in own_scripts:
            files += script_files(project, path)

    typed_by_arm = {arm: [recipe.target, *_targets(body)] for arm, body in recipe.arms.items()}
    targets = []
    models: dict[ModelRef, None] = {}
    # A target may be an expression, so each cell may have another.
    for point in points(recipe, (), ()):
        scope = Scope(point.variables, {"arm": point.arm})
        models.update(dict.fromkeys(model_refs(point.body, scope)))
        for typed in typed_by_arm[point.arm]:
            targets.append(scope.string(typed).strip().lower())
    model_locks = [project.root / model.lock_file for model in models]
    files += [path for path in model_locks if path.is_file()]
    return RecipeContents(list(dict.fromkeys(files)), list(dict.fromkeys(targets)), list(models))


def _targets(value: object) -> Iterator[str]:
    """Yield each `target` in this part of a recipe, and in the parts inside it."""
    if isinstance(value, RecipeBody | Settings) and value.target:
        yield value.target
    if isinstance(value, dict):
        for item in value.values():
            yield from _targets(item)
    elif isinstance(value, msgspec.Struct):
        for item in msgspec.structs.astuple(value):
            yield from _targets(item)
