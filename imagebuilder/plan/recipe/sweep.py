"""The points of a recipe: each arm, at each combination of its swept values."""

from __future__ import annotations

import contextlib
import itertools
import math
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from imagebuilder.common.declared_secrets import DISTINCT, hide
from imagebuilder.common.digests import digest_of_value, short
from imagebuilder.common.errors import BadInput, suggest
from imagebuilder.common.yaml import fail
from imagebuilder.model.repeats import repeat_name
from imagebuilder.plan.recipe.files import Recipe
from imagebuilder.plan.recipe.schema import RecipeBody
from imagebuilder.plan.recipe.scope import Scope, check_name
from imagebuilder.plan.recipe.values import Bare, as_list

MAX_CELLS = 10_000
MAX_CELL_NAME = 100
_SEVERAL_NUMBERS = re.compile(r"[\d.]+(\s+[\d.]+)+")


class Point(NamedTuple):
    """One arm at one combination of swept values. It becomes a cell of the plan."""

    name: str
    arm: str
    body: RecipeBody
    swept: dict[str, str]
    variables: dict[str, Any]


def points(recipe: Recipe, only: Sequence[str], settings: Sequence[str]) -> list[Point]:
    """Return the recipe's points. `only` and `settings` are the values of --only and --set."""
    changes = _parse_settings(recipe, settings)
    axes_by_arm = {arm: _axes(body, changes) for arm, body in recipe.arms.items()}
    _check_count(recipe, axes_by_arm.values())
    # By name in lower case, so that no two names differ only in case.
    found: dict[str, Point] = {}
    for arm, body in recipe.arms.items():
        axes = axes_by_arm[arm]
        fixed = _variables(body, changes)
        for values in itertools.product(*axes.values()):
            combination = dict(zip(axes, values, strict=True))
            swept = {str(name): str(value) for name, value in combination.items()}
            name = _cell_name(arm, swept, taken=found)
            found[name.lower()] = Point(name, arm, body, swept, fixed | combination)
    return _chosen(list(found.values()), only)


def _check_count(recipe: Recipe, axes_of_arms: Iterable[dict[str, list[Any]]]) -> None:
    total = sum(math.prod(map(len, axes.values())) for axes in axes_of_arms)
    total *= recipe.repeats
    if total > MAX_CELLS:
        count = total if total <= 10**18 else f"over {10**18}"
        cells = "cells" if recipe.repeats == 1 else "cells with its repeats"
        message = f"{recipe.path}: the sweep has {count} {cells}, and the limit is {MAX_CELLS}"
        raise BadInput(message, hint="split it")


def cell_names(recipe: Recipe, settings: Sequence[str]) -> set[str]:
    """Return the names of all the recipe's cells, both as it is written and with these settings."""
    names = {point.name for point in points(recipe, (), settings)}
    with contextlib.suppress(BadInput):  # A recipe may be usable only with a setting.
        names |= {point.name for point in points(recipe, (), ())}
    return {repeat_name(name, repeat) for name in names for repeat in range(1, recipe.repeats + 1)}


def _parse_settings(recipe: Recipe, settings: Sequence[str]) -> dict[str, str]:
    known = {name for body in recipe.arms.values() for name in (*body.vars, *body.sweep)}
    changes = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not equals:
            raise BadInput(f"--set takes NAME=VALUE, and is given {setting!r}")
        if name not in known:
            raise BadInput(
                f"{recipe.name} has no variable {name!r} to set",
                hint=suggest(name, known),
            )
        changes[name] = value
    return changes


def _variables(body: RecipeBody, changes: dict[str, str]) -> dict[str, Any]:
    """Return the recipe's `vars` as --set has changed them.

    A list stays a list, and `null` is null.
    """
    variables = dict(body.vars)
    for name in changes.keys() & variables.keys():
        if changes[name] == "null":
            variables[name] = None
        elif isinstance(variables[name], list):
            variables[name] = _listed(name, changes[name])
        else:
            variables[name] = Bare(changes[name])
    return variables


def _listed(name: str, text: str) -> list[Bare]:
    """Parse the value of --set for a list: 4,8 or [4, 8]."""
    inner = text.strip()
    if inner.startswith("[") and inner.endswith("]"):
        inner = inner[1:-1]
    if not inner.strip():
        return []
    values = [Bare(part.strip()) for part in inner.split(",")]
    if "" in values or any(map(_SEVERAL_NUMBERS.fullmatch, values)):
        raise BadInput(
            f"--set {name}={text} is no list of values",
            hint="put one comma between each two",
        )
    return values


def _axes(body: RecipeBody, changes: dict[str, str]) -> dict[str, list[Any]]:
    """Return the values of each swept variable."""
    scope = Scope(_variables(body, changes), {})
    axes = {}
    for name, typed in body.sweep.items():
        check_name(name, "variable")
        if name in changes:
            axes[name] = _axis(name, _listed(name, changes[name]), scope)
        else:
            axes[name] = _axis(name, scope.value(typed), scope)
    return axes


def _axis(name: str, given: Any, scope: Scope) -> list[str]:
    """Return one variable's values as text. `given` is a list, or a single value."""
    items = as_list(given)
    if not items or not all(isinstance(item, str | int | float) for item in items):
        hint = "`arms` vary several things together"
        fail(name, f"the sweep's {name} must be a list of numbers or words", hint)
    values = []
    for item in items:
        if isinstance(item, Bare):
            _refuse_mistyped_list(name, item, is_alone=item is given)
        if not isinstance(item, str):
            item = Bare(scope.string(item))
        values.append(item)
    if len(set(values)) < len(values):
        fail(
            name,
            f"the sweep's {name} holds a value twice",
            "to repeat a cell, write `repeats: 2`",
        )
    return values


def _refuse_mistyped_list(name: str, item: Bare, *, is_alone: bool) -> None:
    """Refuse `[4 8]`, and `4, 8` without brackets, each of which YAML reads as one value."""
    if _SEVERAL_NUMBERS.fullmatch(item) or (is_alone and "," in item):
        listed = ", ".join(item.replace(",", " ").split())
        fail(
            name,
            f"the sweep's {name} is the one value {str(item)!r}",
            f"write a list: [{listed}]",
        )


def _cell_name(arm: str, swept: dict[str, str], taken: dict[str, Point]) -> str:
    """Return a name that is safe for a folder and holds no secret, such as `arm_tp-4`."""
    words = [f"{name}-{value}" for name, value in swept.items()]
    if arm:
        words.insert(0, arm)
    wanted = "_".join(words) or "default"
    name = re.sub(r"[^A-Za-z0-9._-]+", "-", hide(wanted, DISTINCT))[:MAX_CELL_NAME]
    if name == wanted and name.lower() not in taken:
        return name
    # A name that was changed or is taken may be another cell's too, so a hash tells them apart.
    return f"{name}-{short(digest_of_value([arm, swept]))}"


def _chosen(found: list[Point], only: Sequence[str]) -> list[Point]:
    """Return the points that --only chooses, and refuse a pattern that matches none."""
    if not only:
        return found
    for pattern in only:
        if "@" in pattern:
            hint = "name the cell without its @; --resume runs only the repeats that have not passed"
            raise BadInput(f"--only takes a cell with all its repeats, and is given {pattern!r}", hint=hint)
        if not any(_matches(point, pattern) for point in found):
            names = {point.arm for point in found if point.arm}
            if not names:
                names = {point.name for point in found[:50]}
            raise BadInput(f"no arm or cell matches {pattern!r}", hint=suggest(pattern, names))
    return [point for point in found if any(_matches(point, pattern) for pattern in only)]


def _matches(point: Point, pattern: str) -> bool:
    pattern = pattern.lower()
    return pattern == point.arm.lower() or fnmatchcase(point.name.lower(), pattern)
