"""The tables that the terminal and the page both show, as plain text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from imagebuilder.common.digests import short
from imagebuilder.model.facts import FactKind, some_of
from imagebuilder.report.differences import Comparison, SetupDifference
from imagebuilder.report.rows import Row, run_marks
from imagebuilder.report.runs import Run

STATUS = "status"
_SHOWN_VALUES = 4
_SHOWN_FILES = 10
_LONGEST_VALUE = 100


class ReportTable(NamedTuple):
    """A header and rows of text."""

    header: list[str]
    rows: list[list[str]]
    numeric: frozenset[str] = frozenset()
    """The columns that line up on the right."""


def figure(value: float | None) -> str:
    """Format a number with three significant digits, and all of those before the point."""
    if value is None:
        return ""
    if abs(value) >= 1e15 or abs(value) < 1:
        return f"{value:.3g}"
    # The limits are the values that round up to 100.0 and to 10.00.
    if abs(value) >= 99.95:
        return f"{value:,.0f}"
    if abs(value) >= 9.995:
        return f"{value:.1f}"
    return f"{value:.2f}"


def status_text(marks: list[str]) -> str:
    """Return the marks in capitals, or "passed" if there are none."""
    return " ".join(marks).upper() or "passed"


def needle_text(outcomes: Counter[str]) -> str:
    """Return the needles found, of the requests answered. Errors say nothing of recall, so they stand apart."""
    answered = outcomes["found"] + outcomes["missed"]
    errors = outcomes["error"]
    parts = []
    if answered:
        parts.append(f"{outcomes['found']}/{answered}")
    if errors == 1:
        parts.append("1 error")
    elif errors:
        parts.append(f"{errors} errors")
    return ", ".join(parts)


def _requests(row: Row) -> str:
    completed = row.measurement.completed
    failed = row.measurement.failed
    if completed is None:
        return ""
    if failed is None:
        return f"{completed}/?"
    return f"{completed}/{completed + failed}"


def _values(row: Row) -> str:
    values = list(row.metrics.values.items())
    shown = []
    for name, value in values[:_SHOWN_VALUES]:
        if value.is_integer():
            shown.append(f"{name}={value:.0f}")
        else:
            shown.append(f"{name}={figure(value)}")
    if len(values) > _SHOWN_VALUES:
        shown.append(f"(+{len(values) - _SHOWN_VALUES} in --csv)")
    return " ".join(shown)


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
    """Make a table, without the columns that are empty throughout."""
    used = [index for index in range(len(header)) if any(row[index] for row in rows)]

    def only_used(line: list[str]) -> list[str]:
        return [line[index] for index in used]

    return ReportTable(only_used(header), [only_used(row) for row in rows], numeric)


def runs_table(runs: list[Run]) -> ReportTable:
    """Return a line for each run, with its status and images."""
    lines = []
    for run in runs:
        result = run.result
        images = ", ".join(f"{target} {short(image.image_id)}" for target, image in result.images.items())
        lines.append([run.name, result.recipe, result.run_id, status_text(run_marks(run)), images])
    return _table(["run", "recipe", "ID", STATUS, "images"], lines)


def cells_table(rows: list[Row]) -> ReportTable:
    """Return a line for each measurement, with its figures."""
    lines = []
    for row in rows:
        figures = [show(row) for show in _FIGURES.values()]
        lines.append([row.run.name, row.name, status_text(row.marks), *figures, _values(row)])
    return _table(["run", "cell", STATUS, *_FIGURES, "values"], lines, frozenset(_FIGURES))


def differences_table(comparison: Comparison) -> ReportTable:
    """Return a line for each value of each thing that differed, and for each of its files that did."""
    lines = []
    for difference in comparison.differences:
        name = _what(difference)
        for variant in difference.variants:
            lines.append([name, _shortened(variant.value), variant.where])
            name = ""  # Only the first line says what it is.
        lines += [["", f"differs in {path}", ""] for path in difference.files[:_SHOWN_FILES]]
        if len(difference.files) > _SHOWN_FILES:
            lines.append(["", f"and in {len(difference.files) - _SHOWN_FILES} more; see --json", ""])
    return _table(["what", "was", "in"], lines)


def _shortened(value: str) -> str:
    if len(value) > _LONGEST_VALUE:
        return f"{value[:_LONGEST_VALUE]}…"
    return value


def _what(difference: SetupDifference) -> str:
    if difference.kind is FactKind.COMPONENT:
        return difference.name
    what = f"{difference.kind.value} {difference.name}".strip()
    if difference.processes:
        what += f" ({some_of(difference.processes)})"
    return what
