"""The tables that the terminal and the page both show, as plain text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from imagebuilder.common.digests import short
from imagebuilder.report.differences import Comparison
from imagebuilder.report.rows import Row, run_marks
from imagebuilder.report.runs import Run

STATUS = "status"
_SHOWN_VALUES = 4


class ReportTable(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    numeric: frozenset[str] = frozenset()
    """The columns that line up on the right."""


def figure(value: float | None) -> str:
    """Three significant digits, and all of those before the point."""
    if value is None:
        return ""
    if abs(value) >= 1e15 or abs(value) < 1:
        return f"{value:.3g}"
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.1f}" if abs(value) >= 9.995 else f"{value:.2f}"


def status_text(marks: list[str]) -> str:
    return " ".join(marks).upper() or "passed"


def needle_text(outcomes: Counter[str]) -> str:
    """Of the requests that were answered, since an error says nothing about recall."""
    answered, errors = outcomes["found"] + outcomes["missed"], outcomes["error"]
    parts = [f"{outcomes['found']}/{answered}"] if answered else []
    return ", ".join(parts + ([f"{errors} error{'s' * (errors > 1)}"] if errors else []))


def _requests(row: Row) -> str:
    completed, failed = row.measurement.completed, row.measurement.failed
    if completed is None:
        return ""
    return f"{completed}/{'?' if failed is None else completed + failed}"


def _values(row: Row) -> str:
    values = list(row.metrics.values.items())
    shown = [f"{name}={value:.0f}" if value.is_integer() else f"{name}={figure(value)}" for name, value in values]
    more = [f"(+{len(values) - _SHOWN_VALUES} in --csv)"] if len(values) > _SHOWN_VALUES else []
    return " ".join(shown[:_SHOWN_VALUES] + more)


_FIGURES: dict[str, Callable[[Row], str]] = {
    "conc": lambda row: str(row.concurrency or ""),
    "ok": _requests,
    "out tok/s": lambda row: figure(row.measurement.output_tokens_per_s),
    "out/GPU": lambda row: figure(row.per_gpu(row.measurement.output_tokens_per_s)),
    "total/GPU": lambda row: figure(row.per_gpu(row.measurement.total_tokens_per_s)),
    "TTFT ms": lambda row: figure(row.latency("ttft")),
    "TTFT p99": lambda row: figure(row.latency("ttft", "p99")),
    "TPOT ms": lambda row: figure(row.latency("tpot")),
    "E2E ms": lambda row: figure(row.latency("e2el")),
    "needles": lambda row: needle_text(row.needles),
}


def _table(header: list[str], rows: list[list[str]], numeric: frozenset[str] = frozenset()) -> ReportTable:
    """Without the columns that are empty throughout."""
    used = [index for index in range(len(header)) if any(row[index] for row in rows)]
    return ReportTable([header[index] for index in used], [[row[index] for index in used] for row in rows], numeric)


def runs_table(runs: list[Run]) -> ReportTable:
    return _table(
        ["run", "recipe", "ID", STATUS, "images"],
        [
            [
                run.name,
                run.result.recipe,
                run.result.run_id,
                status_text(run_marks(run)),
                ", ".join(f"{target} {short(image.image_id)}" for target, image in run.result.images.items()),
            ]
            for run in runs
        ],
    )


def cells_table(rows: list[Row]) -> ReportTable:
    return _table(
        ["run", "cell", STATUS, *_FIGURES, "values"],
        [
            [row.run.name, row.name, status_text(row.marks), *(show(row) for show in _FIGURES.values()), _values(row)]
            for row in rows
        ],
        frozenset(_FIGURES),
    )


def differences_table(comparison: Comparison) -> ReportTable:
    rows = []
    for difference in comparison.differences:
        name = difference.name if difference.kind == "component" else f"{difference.kind} {difference.name}"
        rows += [["" if index else name, each.value, each.where] for index, each in enumerate(difference.variants)]
    return _table(["what", "was", "in"], rows)
