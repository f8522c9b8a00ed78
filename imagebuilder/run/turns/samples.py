"""Whether a cell's result is a sample, and of what."""

from __future__ import annotations

import math

from imagebuilder.common.errors import BadInput, Refused, suggest
from imagebuilder.model.compared import SERVING_METRICS, ComparedMetric
from imagebuilder.model.facts import some_of
from imagebuilder.model.result import CellResult, Metrics
from imagebuilder.run.turns.log import SeriesKey, Turn

_NAMES_SUGGESTED = 30


def is_only_tainted(cell: CellResult) -> bool:
    """Return whether a cell would have passed, but for a taint."""
    has_problems = cell.metrics is not None and bool(cell.metrics.problems)
    return bool(cell.tainted) and cell.exit_code == 0 and not has_problems


def why_spoiled(cell: CellResult) -> str | None:
    """Return why a cell that ran to its end is no sample, if it is none."""
    if cell.tainted:
        taint = cell.tainted[0]
        return f"tainted: {taint.path} was {taint.change}"
    if cell.compiled_in_measurement:
        return "it compiled during the measurement"
    return None


def figures_of(cell: CellResult, metrics: list[ComparedMetric]) -> list[tuple[SeriesKey, float]]:
    """Return a cell's value for each metric. Refuse one that lacks any."""
    measured = cell.metrics or Metrics(format="")
    figures = []
    for metric in metrics:
        values = metric.figures(measured)
        if not values:
            raise BadInput(f"{cell.name} reports no {metric.name}", hint=suggest(metric.name, _names_in(measured)))
        for part, value in values.items():
            if not 0 < value < math.inf:
                hint = "a margin is a share, so the metric must be above zero"
                raise Refused(f"{cell.name} reports {value:g} for {metric.name}", hint=hint)
            figures.append((SeriesKey(cell.point_name, metric.name, part), value))
    return figures


def require_same_figures(turn: Turn, earlier: list[Turn]) -> None:
    """Refuse a sample that has other measurements than its cell had before.

    An image that now and then leaves one out would otherwise pass on its complete runs.
    """
    first = next((each for each in earlier if each.cell == turn.cell and each.figures), None)
    if first is None:
        return
    if uneven := dict(first.figures).keys() ^ dict(turn.figures).keys():
        raise Refused(
            f"only some runs report {some_of(sorted(map(str, uneven)))}",
            hint="every run must make the same measurements, and those of one concurrency must keep their files' names",
        )


def _names_in(measured: Metrics) -> list[str]:
    names = list(measured.values)[:_NAMES_SUGGESTED]
    for measurement in measured.measurements[:1]:
        names += SERVING_METRICS
        for latency, statistics in measurement.latency_ms.items():
            names += [f"{statistic}_{latency}_ms" for statistic in statistics if statistic != "std"]
    return names
