"""Each cell's figure from night to night, with what moved at each step."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from imagebuilder.model.facts import FactKind, differences_between, some_of
from imagebuilder.report.points import Point, Quantity

_MOST_STEPS = 60
# These change by themselves from run to run.
_UNMOVED = (FactKind.OUTSIDE_CODE, FactKind.CACHE, FactKind.RUN)


@dataclass
class NightStep:
    """The clean runs of one recipe on one day that had the same set-up."""

    day: str
    points: dict[tuple[str, int], Point] = field(default_factory=dict)
    moved: list[str] = field(default_factory=list)
    """Since the step before."""


@dataclass
class Timeline:
    """One recipe's steps, oldest first."""

    recipe: str
    steps: list[NightStep]

    def figures(self) -> Iterator[tuple[Point, Quantity, list[Point | None]]]:
        """Yield each figure that is worth a plot: its newest point, the quantity, and each step's point."""
        newest = {key: point for step in self.steps for key, point in step.points.items()}
        for key, point in newest.items():
            series = [step.points.get(key) for step in self.steps]
            for quantity in point.headline:
                if sum(1 for each in series if each and each.values(quantity)) > 1:
                    yield point, quantity, series


def timelines(points: list[Point]) -> list[Timeline]:
    """Return the recipes that have clean runs on several days."""
    by_recipe: dict[str, dict[str, list[Point]]] = {}
    for point in points:
        result = point.run.result
        if result.started and point.headline and not point.first.marks and not point.run.is_probe:
            by_recipe.setdefault(result.recipe, {}).setdefault(result.started[:10], []).append(point)
    return [Timeline(recipe, _steps(days)) for recipe, days in by_recipe.items() if len(days) > 1]


def _steps(days: dict[str, list[Point]]) -> list[NightStep]:
    steps: list[NightStep] = []
    seen: set[frozenset[str]] = set()
    for day in sorted(days):
        # A comparison runs older images again. Those are its yardsticks, and no steps.
        fresh = [point for point in days[day] if _images(point) not in seen]
        seen.update(map(_images, fresh))
        steps += _of_day(day, fresh or days[day])
    steps = steps[-_MOST_STEPS:]

    latest: dict[tuple[str, int], Point] = {}
    for step in steps:
        moves = [move for key, point in step.points.items() if key in latest for move in _moves(latest[key], point)]
        step.moved = list(dict.fromkeys(moves))
        latest |= step.points
    return steps


def _of_day(day: str, points: list[Point]) -> list[NightStep]:
    """Pool each run's points with those of the first step from which nothing has moved."""
    by_run: dict[object, list[Point]] = {}
    for point in points:
        by_run.setdefault(point.run, []).append(point)
    steps: list[NightStep] = []
    for of_run in by_run.values():
        step = next((step for step in steps if _is_same_setup(step, of_run)), None)
        if step is None:
            step = NightStep(day)
            steps.append(step)
        for point in of_run:
            step.points.setdefault(point.key, Point([], point.place)).rows.extend(point.rows)
    return steps


def _is_same_setup(step: NightStep, points: list[Point]) -> bool:
    shared = [point for point in points if point.key in step.points]
    return bool(shared) and not any(_moves(step.points[point.key], point) for point in shared)


def _images(point: Point) -> frozenset[str]:
    return frozenset(image.image_id for image in point.run.result.images.values())


def _moves(before: Point, after: Point) -> list[str]:
    old, new = ({"": point.run.experiment[point.first.cell.name]} for point in (before, after))
    return [str(moved) for moved in differences_between(old, new) if moved.kind not in _UNMOVED]


def moved_text(step: NightStep) -> str:
    """Return what moved, on one line."""
    return some_of(step.moved) or "nothing"
