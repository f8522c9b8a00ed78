"""The sides of a comparison must be one experiment, but for the image."""

from __future__ import annotations

from collections.abc import Collection

import msgspec

from imagebuilder.common.errors import BadInput
from imagebuilder.model.experiment import differences
from imagebuilder.model.facts import FactDifference, FactKind
from imagebuilder.model.plan import Plan
from imagebuilder.model.result import CellResult, Result
from imagebuilder.model.result_file import recordable

OF_THE_IMAGE = {FactKind.COMPONENT, FactKind.PATCHES, FactKind.BUILD, FactKind.IMAGE, FactKind.IMAGE_VARIABLE}
# Each image has its own JIT caches, and loads from them what it has compiled.
_FOLLOWS_FROM_THE_IMAGE = {FactKind.CACHE, FactKind.OUTSIDE_CODE}
# Each pair shares its nodes, but a result lists those of all its attempts.
_OF_THE_ATTEMPT = {FactKind.HOST, FactKind.HOST_LIBRARY, FactKind.RUN}
_LINES_SHOWN = 20


def require_same_plans(one: Plan, other: Plan) -> None:
    """Refuse two locks from which a recipe derives other commands or settings."""
    _refuse(differences(_as_result(one), _as_result(other)))


def require_same_cells(one: Result, one_cells: Collection[str], other: Result, other_cells: Collection[str]) -> None:
    """Refuse two turns on one deployment, given by the names of their cells, that were not one experiment."""
    _refuse(differences(_only(one, one_cells), _only(other, other_cells)))


def _as_result(plan: Plan) -> Result:
    cells = [CellResult.planned(deployment, cell) for deployment, cell in plan.cells()]
    return Result(recipe=plan.recipe, run_id="", cells=cells, expanded_recipe=recordable(msgspec.to_builtins(plan)))


def _only(result: Result, names: Collection[str]) -> Result:
    """Return what was observed of these cells, under their points' names. The plans are known to agree."""
    cells = [cell for cell in result.cells if cell.name in names and cell.status == "passed"]
    renamed = [msgspec.structs.replace(cell, name=cell.point_name, about={}) for cell in cells]
    return msgspec.structs.replace(result, cells=renamed, expanded_recipe={})


def _refuse(found: list[FactDifference]) -> None:
    lines = [str(difference) for difference in found if _counts(difference)]
    if lines:
        raise BadInput(
            "\n  ".join(["the two sides differ in more than the image:", *lines[:_LINES_SHOWN]]),
            hint="compare locks of one hardware, and leave the inputs alone meanwhile",
        )


def _counts(difference: FactDifference) -> bool:
    if difference.kind is FactKind.INPUT:
        # Another image may well read other files of a mount. Those that both read must be the same.
        before = difference.before.hashes()
        after = difference.after.hashes()
        return any(before[path] != after[path] for path in before.keys() & after.keys())
    return difference.kind not in OF_THE_IMAGE | _FOLLOWS_FROM_THE_IMAGE | _OF_THE_ATTEMPT
