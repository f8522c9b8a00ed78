"""Throughput against latency, as inline SVG. Only results of one model, client and request size share a plot."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from imagebuilder.report.markup import Markup, badges, tag
from imagebuilder.report.rows import Row, newest_curves
from imagebuilder.report.tables import figure

COLOURS = 8
_WIDTH, _HEIGHT = 400, 300
_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 380, 28, 256
# SVG paths around the origin: a circle, a square and a triangle.
_SHAPES = ("M-4.2 0a4.2 4.2 0 1 0 8.4 0a4.2 4.2 0 1 0-8.4 0", "M-3.8-3.8h7.6v7.6h-7.6z", "M0-5 5 4H-5z")
_CROSS = "M-4-4 4 4M-4 4 4-4"
_LABEL_WIDTH, _LABEL_HEIGHT = 26, 13
_Places = dict[Row, tuple[float, float]]


class Quantity(NamedTuple):
    """What an axis shows, and how to get it from a row."""

    title: str
    of: Callable[[Row], float | None]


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
    """One line of a plot: rows that differ only in concurrency."""

    name: str
    rows: list[Row]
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


class _Axis:
    """An axis from zero, or a logarithmic one if only that keeps the values apart."""

    def __init__(self, values: list[float], start: float, end: float) -> None:
        """`start` and `end` are where it lies in the picture."""
        low, high = min(values), max(values)
        self.start = start
        self.end = end
        self.logarithmic = high > 40 * low
        if self.logarithmic:
            self.ticks = _powers_of_ten(low, high)
        else:
            self.ticks = _round_steps(high)

    def place(self, value: float) -> float:
        """Return the coordinate of a value."""
        low, high = self.ticks[0], self.ticks[-1]
        if self.logarithmic:
            low, high, value = map(math.log, (low, high, value))
        return self.start + (value - low) / (high - low) * (self.end - self.start)

    def title(self, quantity: Quantity) -> str:
        if self.logarithmic:
            return f"{quantity.title} (log scale)"
        return quantity.title


def _powers_of_ten(low: float, high: float) -> list[float]:
    """Return ticks that span the values in at most six steps."""
    first = math.floor(math.log10(low))
    last = math.ceil(math.log10(high))
    stride = math.ceil((last - first) / 6)
    return [10.0**power for power in range(first, last + stride, stride)]


def _round_steps(high: float) -> list[float]:
    """Return ticks from zero to a little above `high`, in at most five round steps."""
    top = high * 1.03
    unit = 10.0 ** math.floor(math.log10(high / 5))
    step = next(unit * factor for factor in (1, 2, 2.5, 5, 10, 20) if unit * factor * 5 >= top)
    return [step * index for index in range(math.ceil(top / step) + 1)]


def _plottable(value: float | None) -> float:
    """Return the value, or 0 if it is missing or beyond what an axis can show."""
    if value and 1e-9 < value < 1e15:
        return value
    return 0.0


def _tick_text(value: float) -> str:
    if value >= 1e6:
        return f"{value / 1e6:g}M"
    if value >= 1e4:
        return f"{value / 1e3:g}k"
    return f"{value:g}"


def workloads(rows: list[Row]) -> dict[str, list[_Curve]]:
    """Return the curves of each workload that can be plotted, by its title."""
    grouped: dict[str, list[Row]] = {}
    for row in rows:
        has_latency = any(_plottable(latency.of(row)) for latency in _LATENCIES)
        if has_latency and _plottable(_THROUGHPUT.of(row)):
            grouped.setdefault(_workload_title(row), []).append(row)
    return {title: _curves(members) for title, members in grouped.items()}


def _workload_title(row: Row) -> str:
    parts = [row.model or row.run.result.recipe]
    if row.about("isl"):
        parts.append(f"{row.about('isl')} in, {row.about('osl')} out")
    parts.append(row.metrics.format)
    return " · ".join(filter(None, parts))


def _curves(rows: list[Row]) -> list[_Curve]:
    curves = []
    for index, (_run, name, members) in enumerate(newest_curves(rows)):
        curves.append(_Curve(name, sorted(members, key=_load), index))
    return curves


def _load(row: Row) -> int:
    return row.concurrency or 0


def workload_section(title: str, lines: list[_Curve]) -> Markup:
    """Return a workload's card: a plot for each latency, and the legend."""
    rate = _THROUGHPUT
    if all(row.cell.gpus for line in lines for row in line.rows):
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
        marks = dict.fromkeys(mark for row in line.rows for mark in row.marks)
        swatch = tag("svg", sample, viewBox="-14 -7 28 14", aria_hidden="true")
        items.append(tag("li", swatch, tag("span", line.name), badges(marks), class_=line.classes, tabindex=0))
    return tag("ul", items, class_="legend")


def _chart(lines: list[_Curve], across: Quantity, up: Quantity) -> Markup | None:
    points: _Places = {}
    for line in lines:
        for row in line.rows:
            x = _plottable(across.of(row))
            y = _plottable(up.of(row))
            if x and y:
                points[row] = (x, y)
    if not points:
        return None
    x_axis = _Axis([x for x, _ in points.values()], _LEFT, _RIGHT)
    y_axis = _Axis([y for _, y in points.values()], _BOTTOM, _TOP)
    places = {row: (x_axis.place(x), y_axis.place(y)) for row, (x, y) in points.items()}
    labelled = _labelled([row for line in lines[:COLOURS] for row in line.rows if row in places], places)
    return tag(
        "svg",
        _grid(x_axis, y_axis),
        tag("text", y_axis.title(up), x=4, y=13, class_="title"),
        tag("text", x_axis.title(across), x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 6, class_="title middle"),
        # The newest curve is drawn last, on top.
        (tag("g", _drawn(line, places, labelled, (up, across)), class_=line.classes) for line in reversed(lines)),
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label=f"{up.title} against {across.title}",
        class_="chart",
    )


def _labelled(rows: list[Row], places: _Places) -> list[Row]:
    """Return the rows whose number would touch no earlier one's: two 4s side by side read as 44."""
    chosen: list[Row] = []
    for row in rows:
        x, y = places[row]
        taken = (places[other] for other in chosen)
        if all(abs(x - left) > _LABEL_WIDTH or abs(y - top) > _LABEL_HEIGHT for left, top in taken):
            chosen.append(row)
    return chosen


def _grid(x_axis: _Axis, y_axis: _Axis) -> Iterator[Markup]:
    for tick in x_axis.ticks:
        x = x_axis.place(tick)
        yield tag("line", x1=x, x2=x, y1=_TOP, y2=_BOTTOM)
        yield tag("text", _tick_text(tick), x=x, y=_BOTTOM + 16, class_="middle")
    for tick in y_axis.ticks:
        y = y_axis.place(tick)
        yield tag("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y)
        yield tag("text", _tick_text(tick), x=_LEFT - 7, y=y + 4, class_="end")


def _drawn(line: _Curve, places: _Places, labelled: list[Row], shown: tuple[Quantity, ...]) -> Iterator[Markup]:
    """Yield a curve's line, which joins only the cells that passed, and all of its points."""
    rows = [row for row in line.rows if row in places]
    passed = [row for row in rows if row.status == "passed"]
    joined = " ".join("{:.1f},{:.1f}".format(*places[row]) for row in passed)
    doubtful = any(row.marks for row in passed)
    yield tag("polyline", points=joined, class_="line doubtful" if doubtful else "line")
    for row in rows:
        x, y = places[row]
        label_class = "load" if row in labelled else "load hidden"
        yield tag(
            "g",
            tag("title", _tooltip(line, row, shown)),
            _point(line, row),
            tag("text", str(row.concurrency or ""), x=6, y=-6, class_=label_class),
            transform=f"translate({x:.1f} {y:.1f})",
        )


def _tooltip(line: _Curve, row: Row, shown: tuple[Quantity, ...]) -> str:
    about = [f"{line.name}: {row.name}", " ".join(row.marks).upper(), f"Concurrency: {row.concurrency or '?'}"]
    about += [f"{quantity.title}: {figure(quantity.of(row))}" for quantity in shown]
    return "\n".join(filter(None, about))


def _point(line: _Curve, row: Row) -> Markup:
    if row.status != "passed":
        return tag("path", d=_CROSS, class_="point cross")
    if row.marks:
        return tag("path", d=line.shape, class_="point hollow")
    return tag("path", d=line.shape, class_="point")
