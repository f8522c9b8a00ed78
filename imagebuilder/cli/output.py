"""Results on stdout, errors on stderr."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence

import click

from imagebuilder.model.errors import ImagebuilderError
from imagebuilder.model.secrets import redact

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")

_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Text from images and logs must not steer the terminal, or show a credential."""
    return _CONTROL_CHARACTER.sub(lambda found: ascii(found[0])[1:-1], redact(text))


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


def print_error(error: ImagebuilderError) -> None:
    click.echo(f"{paint('error:', 'red')} {printable(error.message)}", err=True)
    if error.hint:
        click.echo(f"{paint('help:', 'cyan')} {printable(error.hint)}", err=True)
