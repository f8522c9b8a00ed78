"""All that a report says, worked out once for every format."""

from __future__ import annotations

from dataclasses import dataclass

from imagebuilder.report.baseline import PointChange, changes_against
from imagebuilder.report.differences import Comparison, compare
from imagebuilder.report.doubts import doubts
from imagebuilder.report.points import Point, points_of
from imagebuilder.report.rows import Row, rows_of
from imagebuilder.report.runs import Run


@dataclass(frozen=True)
class ReportContents:
    """The runs, and what follows from them."""

    runs: list[Run]
    rows: list[Row]
    points: list[Point]
    comparison: Comparison
    doubts: list[str]
    baseline: Run | None
    changes: list[PointChange]

    @property
    def about_changes(self) -> str:
        """How to read the changes. Empty without a baseline."""
        if self.baseline is None:
            return ""
        if not self.changes:
            return f"No cell that passed in {self.baseline.name} passed in another run under the same name."
        text = f"Change against {self.baseline.name}, with its 95% interval."
        if any(change.low is None for each in self.changes for change in each.figures.values()):
            text += " (?) may be noise: an interval needs repeats in both runs."
        return text


def contents_of(runs: list[Run], baseline: Run | None = None) -> ReportContents:
    """Work out the report of these runs."""
    rows = rows_of(runs)
    points = points_of(rows)
    changes = []
    if baseline:
        changes = changes_against(baseline, points)
    return ReportContents(runs, rows, points, compare(rows), doubts(points), baseline, changes)
