"""A comparison as Markdown for a pull request. It names no path, and text from recipes and logs stays text."""

from __future__ import annotations

from imagebuilder.common.digests import short
from imagebuilder.compare import wording
from imagebuilder.compare.outcome import ComparisonResult
from imagebuilder.report.markdown import markdown_table, markdown_text
from imagebuilder.report.tables import ReportTable

# GitHub takes 65,536 characters in a comment.
_ROWS_SHOWN = 100
_LINES_SHOWN = 20
_LONGEST_LINE = 500


def comparison_markdown(result: ComparisonResult) -> str:
    """Return the verdict, the figures behind it, and how the images differ."""
    blocks = [f"### {markdown_text(f'{result.recipe} {wording.headline(result)}')}"]
    if result.error:
        blocks.append(_bullets(result.error.splitlines()))
    if rows := wording.rows(result):
        blocks.append(markdown_table(ReportTable(wording.HEADER, rows[:_ROWS_SHOWN], wording.NUMERIC)))
        if len(rows) > _ROWS_SHOWN:
            blocks.append(f"{len(rows) - _ROWS_SHOWN} more rows are in comparison.json.")
    if result.old and result.new:
        sides = {"old": result.old, "new": result.new}
        rows = [[name, short(side.image_id), short(side.lock_digest or "")] for name, side in sides.items()]
        blocks.append(markdown_table(ReportTable(["side", "image", "lock"], rows)))
    if result.changes:
        blocks += ["What differs between the images:", _bullets(result.changes)]
    if result.notes:
        blocks += ["Notes:", _bullets(result.notes)]
    return "\n\n".join(blocks) + "\n"


def _bullets(lines: list[str]) -> str:
    shown = [markdown_text(line[:_LONGEST_LINE]) for line in lines[:_LINES_SHOWN]]
    if len(lines) > _LINES_SHOWN:
        shown.append(f"and {len(lines) - _LINES_SHOWN} more")
    return "\n".join(f"- {line}" for line in shown)
