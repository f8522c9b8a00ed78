"""Throughput against latency, as inline SVG. Only results of one model, client and request size share a plot."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from imagebuilder.report.markup import Markup, badges, tag
from imagebuilder.report.rows import Row, curves
from imagebuilder.report.tables import figure

COLOURS = 8
_WIDTH, _HEIGHT = 400, 300
_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 380, 28, 256
_SHAPES = ("M-4.2 0a4.2 4.2 0 1 0 8.4 0a4.2 4.2 0 1 0-8.4 0", "M-3.8-3.8h7.6v7.6h-7.6z", "M0-5 5 4H-5z")
_CROSS = "M-4-4 4 4M-4 4 4-4"
_LABEL_WIDTH, _LABEL_HEIGHT = 26, 13
_Places = dict[Row, tuple[float, float]]


class Quantity(NamedTuple):
    title: str
    of: Callable[[Row], float | None]


def _seconds(name: str) -> Callable[[Row], float | None]:
    return lambda row: (milliseconds := row.latency(name)) and milliseconds / 1000


_LATENCIES = (
    Quantity("Median end-to-end latency, s", _seconds("e2el")),
    Quantity("Median tokens/s per user", lambda row: row.tokens_per_user),
    Quantity("Median time to first token, s", _seconds("ttft")),
)
_THROUGHPUT = Quantity("Output tokens/s", lambda row: row.measurement.output_tokens_per_s)
_THROUGHPUT_PER_GPU = Quantity("Output tokens/s per GPU", lambda row: row.per_gpu(_THROUGHPUT.of(row)))


@dataclass
class _Curve:
    name: str
    rows: list[Row]
    index: int
    """From the newest. The older ones are grey, since no reader tells thirty colours apart."""

    @property
    def classes(self) -> str:
        return f"curve s{self.index} {f'c{self.index}' if self.index < COLOURS else 'old'}"

    @property
    def shape(self) -> str:
        return _SHAPES[self.index % len(_SHAPES) if self.index < COLOURS else 0]


class _Axis:
    """From zero, unless the values span so much that only a logarithmic scale keeps them apart."""

    def __init__(self, values: list[float], start: float, end: float) -> None:
        low, high = min(values), max(values)
        self.start, self.end = start, end
        self.logarithmic = high > 40 * low
        if self.logarithmic:
            first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
            stride = math.ceil((last - first) / 6)
            self.ticks = [10.0**power for power in range(first, last + stride, stride)]
        else:
            unit = 10.0 ** math.floor(math.log10(high / 5))
            step = next(unit * factor for factor in (1, 2, 2.5, 5, 10, 20) if unit * factor * 5 >= high * 1.03)
            self.ticks = [step * index for index in range(math.ceil(high * 1.03 / step) + 1)]

    def place(self, value: float) -> float:
        low, high, value = (math.log(x) if self.logarithmic else x for x in (self.ticks[0], self.ticks[-1], value))
        return self.start + (value - low) / (high - low) * (self.end - self.start)

    def title(self, quantity: Quantity) -> str:
        return quantity.title + (" (log scale)" if self.logarithmic else "")


def _plottable(value: float | None) -> float:
    return value if value and 1e-9 < value < 1e15 else 0.0


def _tick_text(value: float) -> str:
    return f"{value / 1e6:g}M" if value >= 1e6 else f"{value / 1e3:g}k" if value >= 1e4 else f"{value:g}"


def workloads(rows: list[Row]) -> dict[str, list[_Curve]]:
    grouped: dict[str, list[Row]] = {}
    for row in rows:
        if _plottable(_THROUGHPUT.of(row)) and any(_plottable(latency.of(row)) for latency in _LATENCIES):
            sizes = f"{row.about('isl')} in, {row.about('osl')} out" if row.about("isl") else None
            title = " · ".join(filter(None, [row.model or row.run.result.recipe, sizes, row.metrics.format]))
            grouped.setdefault(title, []).append(row)
    return {title: _curves(members) for title, members in grouped.items()}


def _curves(rows: list[Row]) -> list[_Curve]:
    newest_first = sorted(curves(rows).items(), key=lambda item: item[0][0].age)
    return [
        _Curve(f"{run.name} {run.result.recipe} {name}".strip(), sorted(members, key=_load), index)
        for index, ((run, name), members) in enumerate(newest_first)
    ]


def _load(row: Row) -> int:
    return row.concurrency or 0


def workload_section(title: str, lines: list[_Curve]) -> Markup:
    rate = _THROUGHPUT_PER_GPU if all(row.cell.gpus for line in lines for row in line.rows) else _THROUGHPUT
    earlier = lines[COLOURS:]
    return tag(
        "section",
        tag("h3", title),
        tag("div", (_chart(lines, latency, rate) for latency in _LATENCIES), class_="charts"),
        _legend(lines[:COLOURS]),
        tag("details", tag("summary", f"{len(earlier)} earlier, in grey"), _legend(earlier)) if earlier else None,
        class_="card workload",
    )


def _legend(lines: list[_Curve]) -> Markup:
    items = []
    for line in lines:
        sample = [tag("path", d="M-13 0H13", class_="line"), tag("path", d=line.shape, class_="point")]
        marks = dict.fromkeys(mark for row in line.rows for mark in row.marks)
        swatch = tag("svg", sample, viewBox="-14 -7 28 14", aria_hidden="true")
        items.append(tag("li", swatch, tag("span", line.name), badges(marks), class_=line.classes, tabindex=0))
    return tag("ul", items, class_="legend")


def _chart(lines: list[_Curve], across: Quantity, up: Quantity) -> Markup | None:
    points = {
        row: (x, y)
        for line in lines
        for row in line.rows
        if (x := _plottable(across.of(row))) and (y := _plottable(up.of(row)))
    }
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
        (tag("g", _drawn(line, places, labelled, (up, across)), class_=line.classes) for line in reversed(lines)),
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label=f"{up.title} against {across.title}",
        class_="chart",
    )


def _labelled(rows: list[Row], places: _Places) -> list[Row]:
    """Those whose number would touch no earlier one's: two 4s side by side read as 44."""
    chosen: list[Row] = []
    for row in rows:
        x, y = places[row]
        if all(abs(x - places[o][0]) > _LABEL_WIDTH or abs(y - places[o][1]) > _LABEL_HEIGHT for o in chosen):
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
    rows = [row for row in line.rows if row in places]
    joined = " ".join("{:.1f},{:.1f}".format(*places[row]) for row in rows if row.status == "passed")
    doubtful = any(row.marks for row in rows if row.status == "passed")
    yield tag("polyline", points=joined, class_="line doubtful" if doubtful else "line")
    for row in rows:
        about = [f"{line.name}: {row.name}", " ".join(row.marks).upper(), f"Concurrency: {row.concurrency or '?'}"]
        about += [f"{quantity.title}: {figure(quantity.of(row))}" for quantity in shown]
        style = "point cross" if row.status != "passed" else "point hollow" if row.marks else "point"
        yield tag(
            "g",
            tag("title", "\n".join(filter(None, about))),
            tag("path", d=line.shape if row.status == "passed" else _CROSS, class_=style),
            tag("text", str(row.concurrency or ""), x=6, y=-6, class_="load" if row in labelled else "load hidden"),
            transform="translate({:.1f} {:.1f})".format(*places[row]),
        )
