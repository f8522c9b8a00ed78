"""What a reader should know before taking the figures at face value, in sentences."""

from __future__ import annotations

from collections.abc import Iterator

from imagebuilder.model.facts import FactKind, Key, some_of
from imagebuilder.noise.intervals import requests_for
from imagebuilder.report.baseline import change_of
from imagebuilder.report.conditions import conditions_of
from imagebuilder.report.figures import estimate_text
from imagebuilder.report.points import Point, Quantity
from imagebuilder.report.rows import one_for_each_cell

# Two runs disagree if they are this far apart, or surely apart and by the smaller share.
_FAR_APART = 0.05
_SURELY_APART = 0.02
_MOST_SHOWN = 5
# These follow from when and where a run happened to start. Nobody chose them.
_CIRCUMSTANCES = (FactKind.OUTSIDE_CODE, FactKind.CACHE, FactKind.HOST, FactKind.RUN)


def has_thin_tail(point: Point) -> bool:
    """Return whether its 99th percentile comes from too few requests."""
    counts = [row.measurement.completed for row in point.rows if row.latency("ttft", "p99") is not None]
    return any(count is not None and count < requests_for(99) for count in counts)


def doubts(points: list[Point]) -> list[str]:
    """Return a sentence for each doubt."""
    notes = _first_few(list(_disagreements(points)), "Runs of one experiment disagree in {} more figures.")
    if notes:
        notes.append("Do not trust a change of that size here. `imagebuilder compare` allows for noise.")
    notes += _first_few(list(_disturbed(points)), "{} more cells were disturbed; --csv has them all.")
    if any(len(point.rows) > 1 for point in points):
        notes.append("± is the 95% interval of the mean over the repeats.")
    if any(map(has_thin_tail, points)):
        notes.append(f"* A 99th percentile of fewer than {requests_for(99)} requests may be far too low.")
    return notes


def _first_few(notes: list[str], about_the_rest: str) -> list[str]:
    if len(notes) <= _MOST_SHOWN:
        return notes
    return [*notes[:_MOST_SHOWN], about_the_rest.format(len(notes) - _MOST_SHOWN)]


def _disturbed(points: list[Point]) -> Iterator[str]:
    newest_first = sorted((row for point in points for row in point.rows), key=lambda row: row.run.age)
    for row in one_for_each_cell(newest_first):
        if found := conditions_of([row.cell]).disturbances:
            yield f"{row.run.name} {row.cell.name} may have been slowed: {some_of(found)}."


def _disagreements(points: list[Point]) -> Iterator[str]:
    by_cell: dict[object, list[Point]] = {}
    for point in points:
        if not point.first.marks:
            by_cell.setdefault(point.key, []).append(point)
    for of_cell in by_cell.values():
        if len(of_cell) < 2:
            continue
        experiments: dict[object, list[Point]] = {}
        for point in of_cell:
            experiments.setdefault(_experiment(point), []).append(point)
        for same in experiments.values():
            for quantity in same[0].headline:
                yield from _disagreement(same, quantity)


def _experiment(point: Point) -> object:
    facts = point.run.experiment[point.first.cell.name].values
    chosen = [key for key in facts if key.kind not in _CIRCUMSTANCES or key == Key(FactKind.HOST, "GPU")]
    return point.run.result.recipe, frozenset((key, frozenset(facts[key])) for key in chosen)


def _disagreement(same: list[Point], quantity: Quantity) -> Iterator[str]:
    means = {point: estimate.centre for point in same if (estimate := point.estimate(quantity))}
    low, high = min(means, key=means.__getitem__), max(means, key=means.__getitem__)
    change = change_of(low, high, quantity)
    if change is None:
        return
    is_sure = change.low is not None and change.low > 0
    if change.centre > _FAR_APART or (is_sure and change.centre > _SURELY_APART):
        yield (
            f"{low.run.name} and {high.run.name} are one experiment, yet they disagree: {quantity.title} of "
            f"{low.first.point_name} is {estimate_text(low.estimate(quantity))} in one "
            f"and {estimate_text(high.estimate(quantity))} in the other.{_nodes_then(low, high)}"
        )


def _nodes_then(*points: Point) -> str:
    one, other = (str(conditions_of(row.cell for row in point.rows)) for point in points)
    if one == other:
        return ""
    return f" The nodes: {one}, against {other}."
