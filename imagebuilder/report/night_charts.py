"""A recipe's figures over the nights, as inline SVG."""

from __future__ import annotations

import math
from collections.abc import Iterator

from imagebuilder.noise.intervals import Estimate
from imagebuilder.report import axes
from imagebuilder.report.baseline import change_of
from imagebuilder.report.figures import change_text, estimate_text
from imagebuilder.report.markup import Markup, tag
from imagebuilder.report.nights import Timeline, moved_text
from imagebuilder.report.points import Point, Quantity
from imagebuilder.report.tables import ReportTable

_MOST_PLOTS = 12
_MOST_COLUMNS = 3
_MOST_LABELS = 10
_INSET = 14


def night_charts(timeline: Timeline) -> list[Markup]:
    """Return a plot for each of the recipe's first figures."""
    charts = []
    for point, quantity, series in list(timeline.figures())[:_MOST_PLOTS]:
        estimates = {
            index: estimate
            for index, each in enumerate(series)
            if each and (estimate := each.estimate(quantity)) and axes.plottable(estimate.centre)
        }
        if estimates:
            charts.append(_chart(timeline, _title(point, quantity), estimates))
    return charts


def steps_table(timeline: Timeline) -> ReportTable:
    """Return a line for each step, newest first: what moved, and how the first figures changed."""
    figures = list(timeline.figures())[:_MOST_COLUMNS]
    titles = [_title(point, quantity) for point, quantity, _ in figures]
    lines = []
    for index, step in enumerate(timeline.steps):
        changes = [_change(series[: index + 1], quantity) for _, quantity, series in figures]
        lines.append([str(index + 1), step.day, *changes, moved_text(step) if index else ""])
    return ReportTable(["step", "day", *titles, "moved"], lines[::-1], frozenset(titles))


def _title(point: Point, quantity: Quantity) -> str:
    return f"{point.first.point_name}: {quantity.title}"


def _change(series: list[Point | None], quantity: Quantity) -> str:
    """The last point against the one before it."""
    *earlier, last = series
    before = next(filter(None, reversed(earlier)), None)
    if before and last:
        return change_text(change_of(before, last, quantity))
    return ""


def _chart(timeline: Timeline, title: str, estimates: dict[int, Estimate]) -> Markup:
    steps = timeline.steps
    ends = [end for each in estimates.values() for end in (each.low, each.centre, each.high) if axes.plottable(end)]
    up = axes.Axis.around([end for end in ends if end], axes.BOTTOM, axes.TOP)
    stride = (axes.RIGHT - axes.LEFT - 2 * _INSET) / (len(steps) - 1)
    across = [axes.LEFT + _INSET + index * stride for index in range(len(steps))]
    labelled = list(enumerate(across))[:: math.ceil(len(steps) / _MOST_LABELS)]
    joined = " ".join(f"{across[index]:.1f},{up.place(each.centre):.1f}" for index, each in estimates.items())
    return axes.frame(
        f"{title} over the nights",
        title,
        f"Step, {steps[0].day} to {steps[-1].day}",
        axes.rules_across(up),
        (tag("text", str(index + 1), x=x, y=axes.BOTTOM + 16, class_="middle") for index, x in labelled),
        tag("g", tag("polyline", points=joined, class_="line"), _dots(timeline, estimates, across, up), class_="c0"),
    )


def _dots(timeline: Timeline, estimates: dict[int, Estimate], across: list[float], up: axes.Axis) -> Iterator[Markup]:
    for index, estimate in estimates.items():
        step = timeline.steps[index]
        about = [f"Step {index + 1}, {step.day}: {estimate_text(estimate)}", *step.moved]
        yield tag(
            "g",
            tag("title", "\n".join(about)),
            axes.whisker(up, estimate, "V"),
            tag("circle", r=4, class_="point" if step.moved or not index else "point hollow"),
            transform=f"translate({across[index]:.1f} {up.place(estimate.centre):.1f})",
        )
