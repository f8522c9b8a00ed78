"""The points of a recipe: each arm, at each combination of its swept values."""

from __future__ import annotations

import contextlib
import itertools
import math
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from imagebuilder.common.declared_secrets import DISTINCT, hide
from imagebuilder.common.digests import digest_of_value, short
from imagebuilder.common.errors import BadInput, suggest
from imagebuilder.common.yaml import fail
from imagebuilder.plan.recipe.files import Recipe
from imagebuilder.plan.recipe.schema import RecipeBody
from imagebuilder.plan.recipe.scope import Scope, check_name
from imagebuilder.plan.recipe.values import Bare

MAX_CELLS = 10_000
MAX_CELL_NAME = 100
_SEVERAL_NUMBERS = re.compile(r"[\d.]+(\s+[\d.]+)+")


class Point(NamedTuple):
    name: str
    arm: str
    body: RecipeBody
    swept: dict[str, str]
    variables: dict[str, Any]


def points(recipe: Recipe, only: Sequence[str], settings: Sequence[str]) -> list[Point]:
    changes = _parse_settings(recipe, settings)
    axes = {arm: _axes(body, changes) for arm, body in recipe.arms.items()}
    total = sum(math.prod(map(len, values.values())) for values in axes.values())
    if total > MAX_CELLS:
        count = total if total <= 10**18 else f"over {10**18}"
        raise BadInput(f"{recipe.path}: the sweep has {count} cells, and the limit is {MAX_CELLS}", hint="split it")
    found: dict[str, Point] = {}
    for arm, body in recipe.arms.items():
        fixed = _variables(body, changes)
        for values in itertools.product(*axes[arm].values()):
            chosen = dict(zip(axes[arm], values, strict=True))
            swept = {str(name): str(value) for name, value in chosen.items()}
            name = _cell_name(arm, swept, taken=found)
            found[name.lower()] = Point(name, arm, body, swept, fixed | chosen)
    return _chosen(list(found.values()), only)


def cell_names(recipe: Recipe, settings: Sequence[str]) -> set[str]:
    """All that the recipe has, as it is written and with these settings."""
    names = {point.name for point in points(recipe, (), settings)}
    with contextlib.suppress(BadInput):  # A recipe may be usable only with a setting.
        names |= {point.name for point in points(recipe, (), ())}
    return names


def _parse_settings(recipe: Recipe, settings: Sequence[str]) -> dict[str, str]:
    known = {name for body in recipe.arms.values() for name in (*body.vars, *body.sweep)}
    changes = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not equals:
            raise BadInput(f"--set takes NAME=VALUE, and is given {setting!r}")
        if name not in known:
            raise BadInput(f"{recipe.name} has no variable {name!r} to set", hint=suggest(name, known))
        changes[name] = value
    return changes


def _variables(body: RecipeBody, changes: dict[str, str]) -> dict[str, Any]:
    """The recipe's `vars`, as --set has changed them. A list stays a list, and null is the recipe's null."""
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
    """The values of --set for a list: 4,8 or [4, 8]."""
    inner = text.strip()
    if inner.startswith("[") and inner.endswith("]"):
        inner = inner[1:-1]
    values = [Bare(part.strip()) for part in inner.split(",")] if inner.strip() else []
    if "" in values or any(map(_SEVERAL_NUMBERS.fullmatch, values)):
        raise BadInput(f"--set {name}={text} is no list of values", hint="put one comma between each two")
    return values


def _axes(body: RecipeBody, changes: dict[str, str]) -> dict[str, list[Any]]:
    scope = Scope(_variables(body, changes), {})
    axes = {}
    for name, typed in body.sweep.items():
        check_name(name, "variable")
        value = _listed(name, changes[name]) if name in changes else scope.value(typed)
        values = value if isinstance(value, list) else [value]
        if not values or not all(isinstance(item, str | int | float) for item in values):
            fail(name, f"the sweep's {name} must be a list of numbers or words", "`arms` vary several things together")
        for item in values:
            if isinstance(item, Bare) and (_SEVERAL_NUMBERS.fullmatch(item) or (item is value and "," in item)):
                listed = ", ".join(item.replace(",", " ").split())
                fail(name, f"the sweep's {name} is the one value {str(item)!r}", f"write a list: [{listed}]")
        axes[name] = [item if isinstance(item, str) else Bare(scope.string(item)) for item in values]
        if len(set(axes[name])) < len(values):
            fail(name, f"the sweep's {name} holds a value twice", "to repeat a cell, add `repeat: [1, 2]`")
    return axes


def _cell_name(arm: str, swept: dict[str, str], taken: dict[str, Point]) -> str:
    wanted = "_".join([*filter(None, [arm]), *(f"{name}-{value}" for name, value in swept.items())]) or "default"
    name = re.sub(r"[^A-Za-z0-9._-]+", "-", hide(wanted, DISTINCT))[:MAX_CELL_NAME]
    if name == wanted and name.lower() not in taken:
        return name
    return f"{name}-{short(digest_of_value([arm, swept]))}"


def _chosen(found: list[Point], only: Sequence[str]) -> list[Point]:
    def matches(point: Point, pattern: str) -> bool:
        return pattern.lower() == point.arm.lower() or fnmatchcase(point.name.lower(), pattern.lower())

    for pattern in only:
        if not any(matches(point, pattern) for point in found):
            names = {point.arm for point in found if point.arm} or {point.name for point in found[:50]}
            raise BadInput(f"no arm or cell matches {pattern!r}", hint=suggest(pattern, names))
    return [point for point in found if not only or any(matches(point, pattern) for pattern in only)]
