"""The repeats of a measurement taken together, and the figures that are shown of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from imagebuilder.noise.intervals import Estimate, mean_of
from imagebuilder.report.rows import Row
from imagebuilder.report.runs import Run


class Quantity(NamedTuple):
    """What a column or an axis shows, and how to get it from a row."""

    title: str
    of: Callable[[Row], float | None]


OUTPUT_RATE = Quantity("out tok/s", lambda row: row.measurement.output_tokens_per_s)
VALUES_SHOWN = 4


@dataclass(frozen=True, eq=False)
class Point:
    """Rows that repeat one measurement and have the same marks, so that no doubtful one hides in a mean."""

    rows: list[Row]
    place: int = 0
    """Among the measurements of its cell."""

    @property
    def first(self) -> Row:
        """It stands for all in whatever is not measured."""
        return self.rows[0]

    @property
    def run(self) -> Run:
        """The run of its first row."""
        return self.first.run

    @property
    def key(self) -> tuple[str, int]:
        """What the same measurement is known by in another run."""
        return self.first.cell.point_name, self.place

    @property
    def name(self) -> str:
        """The name of its cell, with the number of a repeat that stands alone."""
        if len(self.rows) == 1:
            return self.first.name
        return self.first.point_name

    def values(self, quantity: Quantity) -> list[float]:
        """Return the figure of each repeat that has it."""
        return [value for value in map(quantity.of, self.rows) if value is not None]

    def estimate(self, quantity: Quantity) -> Estimate | None:
        """Return the mean over the repeats, with its interval."""
        if values := self.values(quantity):
            return mean_of(values)
        return None

    @property
    def own_values(self) -> list[Quantity]:
        """The numbers of a command's own JSON."""
        return [_own_value(name) for name in self.first.metrics.values]

    @property
    def headline(self) -> list[Quantity]:
        """What it is followed by from run to run: its throughput, or else the first of its own numbers."""
        if self.values(OUTPUT_RATE):
            return [OUTPUT_RATE]
        return self.own_values[:VALUES_SHOWN]


def _own_value(name: str) -> Quantity:
    return Quantity(name, lambda row: row.metrics.values.get(name))


def points_of(rows: Iterable[Row]) -> list[Point]:
    """Gather each run's repeats."""
    points: dict[object, Point] = {}
    places: Counter[int] = Counter()
    for row in rows:
        place = places[id(row.cell)]
        places[id(row.cell)] += 1
        key = (row.run, row.cell.point_name, place, row.concurrency, *row.marks)
        points.setdefault(key, Point([], place)).rows.append(row)
    return list(points.values())
