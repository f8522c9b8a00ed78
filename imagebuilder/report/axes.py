"""What all plots share: the frame, the axes and the marks of an interval."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from imagebuilder.noise.intervals import Estimate
from imagebuilder.report.markup import Content, Markup, tag

_WIDTH, _HEIGHT = 400, 300
LEFT, RIGHT, TOP, BOTTOM = 50, 380, 28, 256
# A plot of a steady figure spans at least this share of it, or its noise would look like a change.
_LEAST_SPAN = 0.06


@dataclass(frozen=True)
class Axis:
    """`start` and `end` are where it lies in the picture."""

    ticks: list[float]
    start: float
    end: float
    logarithmic: bool = False

    @classmethod
    def from_zero(cls, values: list[float], start: float, end: float) -> Axis:
        """Return an axis from zero, or a logarithmic one if only that keeps the values apart."""
        low, high = min(values), max(values)
        if high > 40 * low:
            return cls(_powers_of_ten(low, high), start, end, logarithmic=True)
        return cls(_round_steps(0, high * 1.03), start, end)

    @classmethod
    def around(cls, values: list[float], start: float, end: float) -> Axis:
        """Return an axis that spans little more than the values, on which a few percent show."""
        low, high = min(values), max(values)
        padding = max(0, _LEAST_SPAN * high - (high - low)) / 2
        return cls(_round_steps(low - padding, high + padding), start, end)

    def place(self, value: float) -> float:
        """Return the coordinate of a value, or that of the end which it lies beyond."""
        low, high = self.ticks[0], self.ticks[-1]
        value = max(low, min(value, high))
        if self.logarithmic:
            low, high, value = map(math.log, (low, high, value))
        return self.start + (value - low) / (high - low) * (self.end - self.start)

    def title(self, text: str) -> str:
        """Return the title, with a word on the scale if it needs one."""
        if self.logarithmic:
            return f"{text} (log scale)"
        return text


def _powers_of_ten(low: float, high: float) -> list[float]:
    """Return ticks that span the values in at most six steps."""
    first = math.floor(math.log10(low))
    last = math.ceil(math.log10(high))
    stride = math.ceil((last - first) / 6)
    return [10.0**power for power in range(first, last + stride, stride)]


def _round_steps(low: float, high: float) -> list[float]:
    """Return ticks that span the values in about five round steps."""
    unit = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * factor for factor in (1, 2, 2.5, 5, 10, 20) if unit * factor * 5 >= high - low)
    return [step * index for index in range(math.floor(low / step), math.ceil(high / step) + 1)]


def plottable(value: float | None) -> float:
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


def rules_up(axis: Axis) -> Iterator[Markup]:
    """Yield the grid lines and the numbers of the horizontal axis."""
    for tick in axis.ticks:
        x = axis.place(tick)
        yield tag("line", x1=x, x2=x, y1=TOP, y2=BOTTOM)
        yield tag("text", _tick_text(tick), x=x, y=BOTTOM + 16, class_="middle")


def rules_across(axis: Axis) -> Iterator[Markup]:
    """Yield the grid lines and the numbers of the vertical axis."""
    for tick in axis.ticks:
        y = axis.place(tick)
        yield tag("line", x1=LEFT, x2=RIGHT, y1=y, y2=y)
        yield tag("text", _tick_text(tick), x=LEFT - 7, y=y + 4, class_="end")


def whisker(axis: Axis, estimate: Estimate, direction: Literal["H", "V"]) -> Markup | None:
    """Return the line of an interval, for a group whose origin is at the estimate's centre."""
    if estimate.low is None or estimate.high is None:
        return None
    centre = axis.place(estimate.centre)
    low, high = (axis.place(end) - centre for end in (estimate.low, estimate.high))
    return tag("path", d=f"M0 0{direction}{low:.1f}{direction}{high:.1f}", class_="whisker")


def frame(label: str, up: str, across: str, *content: Content) -> Markup:
    """Return a plot with its axes' titles."""
    return tag(
        "svg",
        tag("text", up, x=4, y=13, class_="title"),
        tag("text", across, x=(LEFT + RIGHT) / 2, y=_HEIGHT - 6, class_="title middle"),
        content,
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label=label,
        class_="chart",
    )
