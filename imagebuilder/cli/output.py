"""Results on stdout, errors on stderr."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Sequence

import click

from imagebuilder.common.credentials import redact
from imagebuilder.common.errors import ImagebuilderError
from imagebuilder.common.text import escape_controls

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")

_NARROWEST_REMARK = 30


def printable(text: str) -> str:
    """Make text from images and logs safe to print: it must not steer the terminal, or show a credential."""
    return escape_controls(redact(text))


def paint(text: str, colour: str) -> str:
    """Colour text, unless NO_COLOR is set. Outside a terminal, click.echo strips the colour."""
    if os.environ.get("NO_COLOR"):
        return text
    return click.style(text, fg=colour, bold=True)


def counted(count: int, one: str, several: str) -> str:
    """Return a count with the right form of its noun."""
    if count == 1:
        return f"1 {one}"
    return f"{count} {several}"


def print_indented(lines: Iterable[str]) -> None:
    """Print details below a heading."""
    for line in lines:
        click.echo(f"  {printable(line)}")


def print_json(value: object) -> None:
    """Print structs, dataclasses and plain data."""
    import json

    import msgspec

    click.echo(json.dumps(msgspec.to_builtins(value, enc_hook=str), indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, err: bool = False) -> None:
    """Print aligned columns. They are never cut or wrapped, so that a hash can be copied."""
    lines = _printable_lines(header, rows)
    widths = _column_widths(lines)
    for line in lines:
        click.echo(_padded(line, widths).rstrip(), err=err)


def _printable_lines(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[list[str]]:
    lines = [list(header)]
    for row in rows:
        lines.append([printable(cell) for cell in row])
    return lines


def _column_widths(lines: list[list[str]]) -> list[int]:
    """Return each column's width, with the gap that follows it."""
    return [max(map(len, column)) + 2 for column in zip(*lines, strict=True)]


def _padded(cells: Sequence[str], widths: list[int]) -> str:
    return "".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True))


def print_remarks(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table whose last column is prose.

    On a terminal the prose is wrapped: beside the other columns if it fits, or else below them.
    """
    if not sys.stdout.isatty():
        print_table(header, rows)
        return
    import shutil
    import textwrap

    lines = _printable_lines(header, rows)
    widths = _column_widths(lines)[:-1]
    columns = shutil.get_terminal_size().columns
    longest_remark = max(len(line[-1]) for line in lines)
    is_beside = columns - sum(widths) >= min(_NARROWEST_REMARK, longest_remark)
    indent = sum(widths) if is_beside else 4
    for *cells, remark in lines:
        first_line = _padded(cells, widths)
        parts = textwrap.wrap(remark, max(columns - indent, 1), break_long_words=False, break_on_hyphens=False)
        if parts and is_beside:
            first_line += parts.pop(0)
        click.echo(first_line.rstrip())
        for part in parts:
            click.echo(" " * indent + part)


def print_error(error: ImagebuilderError) -> None:
    """Print each failure that an error stands for, with its hint."""
    for failure in error.failures:
        click.echo(f"{paint('error:', 'red')} {printable(failure.message)}", err=True)
        if failure.hint:
            click.echo(f"{paint('help:', 'cyan')} {printable(failure.hint)}", err=True)
        if failure.blocks:
            click.echo(f"not built, for want of {failure.component}: {', '.join(failure.blocks)}", err=True)
    if len(error.failures) > 1:
        components = dict.fromkeys(failure.component for failure in error.failures if failure.component)
        total = f"{len(error.failures)} failures"
        if components:
            total += f": {', '.join(components)}"
        click.echo(total, err=True)
