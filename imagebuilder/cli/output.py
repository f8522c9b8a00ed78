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
    """Text from images and logs must not steer the terminal, or show a credential."""
    return escape_controls(redact(text))


def paint(text: str, colour: str) -> str:
    """Coloured on a terminal (click.echo strips it elsewhere), unless NO_COLOR is set."""
    return text if os.environ.get("NO_COLOR") else click.style(text, fg=colour, bold=True)


def print_json(value: object) -> None:
    """Print structs, dataclasses and plain data."""
    import json

    import msgspec

    click.echo(json.dumps(msgspec.to_builtins(value, enc_hook=str), indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, err: bool = False) -> None:
    """Aligned columns that are never cut or wrapped, so that a hash can be copied."""
    lines = [list(header), *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip(), err=err)


def print_remarks(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A table whose last column is prose. A terminal gets that wrapped: beside the rest if there is room, or below."""
    if not sys.stdout.isatty():
        print_table(header, rows)
        return
    import shutil
    import textwrap

    lines = [list(header), *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) + 2 for column in zip(*lines, strict=True)][:-1]
    columns = shutil.get_terminal_size().columns
    is_beside = columns - sum(widths) >= min(_NARROWEST_REMARK, max(len(line[-1]) for line in lines))
    indent = sum(widths) if is_beside else 4
    for *cells, remark in lines:
        start = "".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True))
        parts = textwrap.wrap(remark, max(columns - indent, 1), break_long_words=False, break_on_hyphens=False)
        click.echo((start + (parts.pop(0) if parts and is_beside else "")).rstrip())
        for part in parts:
            click.echo(" " * indent + part)


def print_error(error: ImagebuilderError) -> None:
    """Each failure that it stands for."""
    for failure in error.failures:
        click.echo(f"{paint('error:', 'red')} {printable(failure.message)}", err=True)
        if failure.hint:
            click.echo(f"{paint('help:', 'cyan')} {printable(failure.hint)}", err=True)
        if failure.blocks:
            click.echo(f"not built, for want of {failure.component}: {', '.join(failure.blocks)}", err=True)
    if len(error.failures) > 1:
        components = dict.fromkeys(failure.component for failure in error.failures if failure.component)
        click.echo(f"{len(error.failures)} failures{': ' if components else ''}{', '.join(components)}", err=True)
