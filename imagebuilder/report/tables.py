"""The tables that the terminal and the page both show, as plain text."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from imagebuilder.common.digests import short
from imagebuilder.model.facts import FactKind, some_of
from imagebuilder.noise.intervals import mean_of
from imagebuilder.report.baseline import PointChange
from imagebuilder.report.differences import Comparison, SetupDifference
from imagebuilder.report.doubts import has_thin_tail
from imagebuilder.report.figures import change_text, estimate_text, figure, reach_text
from imagebuilder.report.points import OUTPUT_RATE, VALUES_SHOWN, Point, Quantity
from imagebuilder.report.rows import run_marks
from imagebuilder.report.runs import Run

STATUS = "status"
_SHOWN_FILES = 10
_LONGEST_VALUE = 100


class ReportTable(NamedTuple):
    """A header and rows of text."""

    header: list[str]
    rows: list[list[str]]
    numeric: frozenset[str] = frozenset()
    """The columns that line up on the right."""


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


def _requests(point: Point) -> str:
    counts = [row.measurement for row in point.rows]
    if any(count.completed is None for count in counts):
        return ""
    completed = sum(count.completed or 0 for count in counts)
    if any(count.failed is None for count in counts):
        return f"{completed}/?"
    return f"{completed}/{completed + sum(count.failed or 0 for count in counts)}"


def _values(point: Point) -> str:
    quantities = point.own_values
    shown = []
    for quantity in quantities[:VALUES_SHOWN]:
        estimate = mean_of(point.values(quantity))
        centre = figure(estimate.centre)
        if estimate.centre.is_integer():
            centre = f"{estimate.centre:.0f}"
        shown.append(f"{quantity.title}={centre}{reach_text(estimate)}")
    if len(quantities) > VALUES_SHOWN:
        shown.append(f"(+{len(quantities) - VALUES_SHOWN} in --csv)")
    return " ".join(shown)


_TAIL = Quantity("TTFT p99", lambda row: row.latency("ttft", "p99"))
MEASURED = (
    OUTPUT_RATE,
    Quantity("out/GPU", lambda row: row.per_gpu(row.measurement.output_tokens_per_s)),
    Quantity("total/GPU", lambda row: row.per_gpu(row.measurement.total_tokens_per_s)),
    Quantity("TTFT ms", lambda row: row.latency("ttft")),
    _TAIL,
    Quantity("TPOT ms", lambda row: row.latency("tpot")),
    Quantity("E2E ms", lambda row: row.latency("e2el")),
)


def _measured(point: Point, quantity: Quantity) -> str:
    text = estimate_text(point.estimate(quantity))
    if quantity is _TAIL and has_thin_tail(point):
        return f"{text}*"
    return text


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


def cells_table(points: list[Point]) -> ReportTable:
    """Return a line for each measurement, with its figures over the repeats."""
    has_repeats = any(len(point.rows) > 1 for point in points)
    figures = ["repeats", "conc", "ok", *(quantity.title for quantity in MEASURED), "needles"]
    lines = []
    for point in points:
        line = [point.run.name, point.name, status_text(point.first.marks)]
        line += [str(len(point.rows)) if has_repeats else "", str(point.first.concurrency or ""), _requests(point)]
        line += [_measured(point, quantity) for quantity in MEASURED]
        line += [needle_text(sum((row.needles for row in point.rows), Counter())), _values(point)]
        lines.append(line)
    return _table(["run", "cell", STATUS, *figures, "values"], lines, frozenset(figures))


def changes_table(changes: list[PointChange]) -> ReportTable:
    """Return a line for each measurement that the baseline has too.

    Its status is only the marks of both, as "passed" would read as a verdict on the change.
    """
    titles = list(dict.fromkeys(title for change in changes for title in change.figures))
    lines = []
    for point, base, figures in changes:
        marks = list(dict.fromkeys(point.first.marks + base.first.marks))
        texts = [change_text(figures.get(title)) for title in titles]
        lines.append([point.run.name, point.name, " ".join(marks).upper(), *texts])
    return _table(["run", "cell", STATUS, *titles], lines, frozenset(titles))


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
