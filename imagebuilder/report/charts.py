"""Throughput against latency, as inline SVG. Only results of one model, client and request size share a plot."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from imagebuilder.noise.intervals import Estimate
from imagebuilder.report import axes
from imagebuilder.report.axes import Axis, plottable
from imagebuilder.report.differences import Comparison
from imagebuilder.report.figures import estimate_text
from imagebuilder.report.legends import run_legends
from imagebuilder.report.markup import Markup, badges, tag
from imagebuilder.report.points import Point, Quantity
from imagebuilder.report.rows import Row, newest_curves

COLOURS = 8
# SVG paths around the origin: a circle, a square and a triangle.
_SHAPES = ("M-4.2 0a4.2 4.2 0 1 0 8.4 0a4.2 4.2 0 1 0-8.4 0", "M-3.8-3.8h7.6v7.6h-7.6z", "M0-5 5 4H-5z")
_CROSS = "M-4-4 4 4M-4 4 4-4"
_LABEL_WIDTH, _LABEL_HEIGHT = 26, 13


def _seconds(name: str) -> Callable[[Row], float | None]:
    def of(row: Row) -> float | None:
        milliseconds = row.latency(name)
        if milliseconds is None:
            return None
        return milliseconds / 1000

    return of


_LATENCIES = (
    Quantity("Median end-to-end latency, s", _seconds("e2el")),
    Quantity("Median tokens/s per user", lambda row: row.tokens_per_user),
    Quantity("Median time to first token, s", _seconds("ttft")),
)
_THROUGHPUT = Quantity("Output tokens/s", lambda row: row.measurement.output_tokens_per_s)
_THROUGHPUT_PER_GPU = Quantity("Output tokens/s per GPU", lambda row: row.per_gpu(_THROUGHPUT.of(row)))


@dataclass
class _Curve:
    """One line of a plot: points that differ only in concurrency."""

    name: str
    points: list[Point]
    index: int
    """From the newest. The older ones are grey, since no reader tells thirty colours apart."""

    @property
    def classes(self) -> str:
        if self.index >= COLOURS:
            return f"curve s{self.index} old"
        return f"curve s{self.index} c{self.index}"

    @property
    def shape(self) -> str:
        if self.index >= COLOURS:
            return _SHAPES[0]
        return _SHAPES[self.index % len(_SHAPES)]


def workloads(points: list[Point], comparison: Comparison) -> dict[str, list[_Curve]]:
    """Return the curves of each workload that can be plotted, by its title."""
    grouped: dict[str, list[Point]] = {}
    for point in points:
        row = point.first
        has_latency = any(plottable(latency.of(row)) for latency in _LATENCIES)
        if has_latency and plottable(_THROUGHPUT.of(row)):
            grouped.setdefault(_workload_title(row), []).append(point)
    return {title: _curves(members, comparison) for title, members in grouped.items()}


def _workload_title(row: Row) -> str:
    parts = [row.model or row.run.result.recipe]
    if row.about("isl"):
        parts.append(f"{row.about('isl')} in, {row.about('osl')} out")
    parts.append(row.metrics.format)
    return " · ".join(filter(None, parts))


def _curves(points: list[Point], comparison: Comparison) -> list[_Curve]:
    by_row = {point.first: point for point in points}
    legends = run_legends(dict.fromkeys(point.run for point in points), comparison)
    curves = []
    for index, (run, labels, rows) in enumerate(newest_curves(list(by_row))):
        name = " · ".join(filter(None, (f"{run.result.recipe} {labels}".strip(), legends[run])))
        rows.sort(key=lambda row: row.concurrency or 0)
        curves.append(_Curve(name, [by_row[row] for row in rows], index))
    return curves


def workload_section(title: str, lines: list[_Curve]) -> Markup:
    """Return a workload's card: a plot for each latency, and the legend."""
    rate = _THROUGHPUT
    if all(point.first.cell.gpus for line in lines for point in line.points):
        rate = _THROUGHPUT_PER_GPU
    charts = [_chart(lines, latency, rate) for latency in _LATENCIES]
    legends = [_legend(lines[:COLOURS])]
    if earlier := lines[COLOURS:]:
        summary = tag("summary", f"{len(earlier)} earlier, in grey")
        legends.append(tag("details", summary, _legend(earlier)))
    return tag("section", tag("h3", title), tag("div", charts, class_="charts"), legends, class_="card workload")


def _legend(lines: list[_Curve]) -> Markup:
    items = []
    for line in lines:
        sample = [tag("path", d="M-13 0H13", class_="line"), tag("path", d=line.shape, class_="point")]
        marks = dict.fromkeys(mark for point in line.points for mark in point.first.marks)
        swatch = tag("svg", sample, viewBox="-14 -7 28 14", aria_hidden="true")
        items.append(tag("li", swatch, tag("span", line.name), badges(marks), class_=line.classes, tabindex=0))
    return tag("ul", items, class_="legend")


class _Plot:
    """One quantity against another, for the points that have both."""

    def __init__(self, estimates: dict[Point, tuple[Estimate, Estimate]], across: Quantity, up: Quantity) -> None:
        self.estimates = estimates
        self.across = across
        self.up = up
        self.x_axis = Axis.from_zero([x.centre for x, _ in estimates.values()], axes.LEFT, axes.RIGHT)
        self.y_axis = Axis.from_zero([y.centre for _, y in estimates.values()], axes.BOTTOM, axes.TOP)
        self.places = {
            point: (self.x_axis.place(x.centre), self.y_axis.place(y.centre)) for point, (x, y) in estimates.items()
        }

    def svg(self, lines: list[_Curve]) -> Markup:
        labelled = self._labelled(lines[:COLOURS])
        return axes.frame(
            f"{self.up.title} against {self.across.title}",
            self.y_axis.title(self.up.title),
            self.x_axis.title(self.across.title),
            axes.rules_up(self.x_axis),
            axes.rules_across(self.y_axis),
            # The newest curve is drawn last, on top.
            (tag("g", self._drawn(line, labelled), class_=line.classes) for line in reversed(lines)),
        )

    def _shown(self, line: _Curve) -> list[Point]:
        return [point for point in line.points if point in self.places]

    def _labelled(self, lines: list[_Curve]) -> list[Point]:
        """Return the points whose number would touch no earlier one's: two 4s side by side read as 44."""
        chosen: list[Point] = []
        for point in (point for line in lines for point in self._shown(line)):
            x, y = self.places[point]
            taken = (self.places[other] for other in chosen)
            if all(abs(x - left) > _LABEL_WIDTH or abs(y - top) > _LABEL_HEIGHT for left, top in taken):
                chosen.append(point)
        return chosen

    def _drawn(self, line: _Curve, labelled: list[Point]) -> Iterator[Markup]:
        """Yield a curve's line, which joins only the cells that passed, and all of its points."""
        passed = [point for point in self._shown(line) if point.first.status == "passed"]
        joined = " ".join("{:.1f},{:.1f}".format(*self.places[point]) for point in passed)
        doubtful = any(point.first.marks for point in passed)
        yield tag("polyline", points=joined, class_="line doubtful" if doubtful else "line")
        for point in self._shown(line):
            across, up = self.estimates[point]
            label_class = "load" if point in labelled else "load hidden"
            yield tag(
                "g",
                tag("title", self._tooltip(line, point)),
                axes.whisker(self.x_axis, across, "H"),
                axes.whisker(self.y_axis, up, "V"),
                _point(line, point.first),
                tag("text", str(point.first.concurrency or ""), x=6, y=-6, class_=label_class),
                transform="translate({:.1f} {:.1f})".format(*self.places[point]),
            )

    def _tooltip(self, line: _Curve, point: Point) -> str:
        row = point.first
        across, up = self.estimates[point]
        about = [
            f"{row.run.name} {line.name}: {point.name}",
            " ".join(row.marks).upper(),
            f"Concurrency: {row.concurrency or '?'}",
            f"{self.up.title}: {estimate_text(up)}",
            f"{self.across.title}: {estimate_text(across)}",
        ]
        return "\n".join(filter(None, about))


def _chart(lines: list[_Curve], across: Quantity, up: Quantity) -> Markup | None:
    estimates = {}
    for line in lines:
        for point in line.points:
            x, y = point.estimate(across), point.estimate(up)
            if x and y and plottable(x.centre) and plottable(y.centre):
                estimates[point] = (x, y)
    if not estimates:
        return None
    return _Plot(estimates, across, up).svg(lines)


def _point(line: _Curve, row: Row) -> Markup:
    if row.status != "passed":
        return tag("path", d=_CROSS, class_="point cross")
    if row.marks:
        return tag("path", d=line.shape, class_="point hollow")
    return tag("path", d=line.shape, class_="point")
