"""The report's tables as Markdown, for a pull request or a wiki. Text from recipes and logs stays text."""

from __future__ import annotations

import re

from imagebuilder.common.text import escape_controls
from imagebuilder.report import tables
from imagebuilder.report.contents import ReportContents
from imagebuilder.report.rows import troubles

_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$]")
# GitHub takes these for a user and an issue, even behind a backslash. A space of no width prevents that.
_LINKED = re.compile(r"(?<!\w)(@(?=\w)|#(?=\d))")


def report_markdown(report: ReportContents) -> str:
    """Return the runs, their cells, their errors and what differed."""
    comparison = report.comparison
    blocks = [
        "## Runs",
        markdown_table(tables.runs_table(report.runs)),
        "## Cells",
        markdown_table(tables.cells_table(report.points)),
    ]
    blocks += map(markdown_text, report.doubts)
    if report.baseline:
        blocks += ["## Against the baseline", markdown_text(report.about_changes)]
    if report.changes:
        blocks.append(markdown_table(tables.changes_table(report.changes)))
    if errors := [[run.name, cell, text] for run, cell, text in troubles(report.rows)]:
        blocks += ["## Errors", markdown_table(tables.ReportTable(["run", "cell", "error"], errors))]
    if comparison.summary:
        blocks += ["## What differed", markdown_text(comparison.summary)]
    if comparison.differences:
        blocks.append(markdown_table(tables.differences_table(comparison)))
    blocks += map(markdown_text, comparison.notes)
    return "\n\n".join(blocks) + "\n"


def markdown_table(table: tables.ReportTable) -> str:
    """Return a table whose cells stay text."""
    rule = ["---:" if name in table.numeric else "---" for name in table.header]
    lines = [table.header, rule, *(map(markdown_text, row) for row in table.rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def markdown_text(text: str) -> str:
    """Return the text on one line, with no markup in it."""
    one_line = escape_controls(" ".join(text.split()))
    escaped = _SPECIAL.sub(r"\\\g<0>", one_line)
    return _LINKED.sub(r"\g<0>&#8203;", escaped)
