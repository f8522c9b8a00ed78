"""Each measurement against the same one in a run that the user chose."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from imagebuilder.common.errors import BadInput
from imagebuilder.model.result_file import RESULT_FILE
from imagebuilder.noise.intervals import Estimate, change_between
from imagebuilder.report.points import OUTPUT_RATE, VALUES_SHOWN, Point, Quantity
from imagebuilder.report.runs import Run

_COMPARED = (
    OUTPUT_RATE,
    Quantity("TTFT", lambda row: row.latency("ttft")),
    Quantity("TPOT", lambda row: row.latency("tpot")),
    Quantity("E2E", lambda row: row.latency("e2el")),
)


class PointChange(NamedTuple):
    """How a point differs from the baseline's: each figure's change as a fraction, by its title."""

    point: Point
    base: Point
    figures: dict[str, Estimate]


def find_baseline(runs: list[Run], name: str) -> Run:
    """Return the run that has this number, ID, folder or file."""
    path = Path(name).resolve()
    for run in runs:
        if name in (run.name, str(run.number), run.result.run_id):
            return run
    for run in runs:
        if run.path.resolve() in (path, path / RESULT_FILE):
            return run
    hint = f"give a run's number (1 to {len(runs)}), its ID, or its own folder"
    raise BadInput(f"--baseline {name} is not one run of this report", hint=hint)


def changes_against(baseline: Run, points: list[Point]) -> list[PointChange]:
    """Compare the points that passed. Of the baseline's, those without a mark are preferred."""
    passed = [point for point in points if point.first.status == "passed"]
    bases: dict[object, Point] = {}
    for point in sorted(passed, key=lambda point: len(point.first.marks)):
        if point.run is baseline:
            bases.setdefault((point.key, point.first.concurrency), point)

    changes = []
    for point in passed:
        base = bases.get((point.key, point.first.concurrency))
        if base and point.run is not baseline and (figures := _figures(base, point)):
            changes.append(PointChange(point, base, figures))
    return changes


def change_of(base: Point, point: Point, quantity: Quantity) -> Estimate | None:
    """Return the change in one figure, if both have it."""
    old, new = base.values(quantity), point.values(quantity)
    if old and new:
        return change_between(old, new)
    return None


def _figures(base: Point, point: Point) -> dict[str, Estimate]:
    quantities = (*_COMPARED, *point.own_values[:VALUES_SHOWN])
    changes = {quantity.title: change_of(base, point, quantity) for quantity in quantities}
    return {title: change for title, change in changes.items() if change}
