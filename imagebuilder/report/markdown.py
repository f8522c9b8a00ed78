"""The report's tables as Markdown, for a pull request or a wiki. Text from recipes and logs stays text."""

from __future__ import annotations

import re

from imagebuilder.common.text import escape_controls
from imagebuilder.report import tables
from imagebuilder.report.differences import Comparison
from imagebuilder.report.rows import Row, troubles
from imagebuilder.report.runs import Run

_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$]")


def report_markdown(runs: list[Run], rows: list[Row], comparison: Comparison) -> str:
    """Return the runs, their cells, their errors and what differed."""
    blocks = ["## Runs", _table(tables.runs_table(runs)), "## Cells", _table(tables.cells_table(rows))]
    if errors := [[run.name, cell, text] for run, cell, text in troubles(rows)]:
        blocks += ["## Errors", _table(tables.ReportTable(["run", "cell", "error"], errors))]
    if comparison.summary:
        blocks += ["## What differed", _text(comparison.summary)]
    if comparison.differences:
        blocks.append(_table(tables.differences_table(comparison)))
    blocks += map(_text, comparison.notes)
    return "\n\n".join(blocks) + "\n"


def _table(table: tables.ReportTable) -> str:
    rule = ["---:" if name in table.numeric else "---" for name in table.header]
    lines = [table.header, rule, *(map(_text, row) for row in table.rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(text: str) -> str:
    one_line = escape_controls(" ".join(text.split()))
    return _SPECIAL.sub(r"\\\g<0>", one_line)
