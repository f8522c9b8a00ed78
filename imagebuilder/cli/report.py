"""`imagebuilder report`: tables, a page and data files from results."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.output import json_option, print_json, print_table, printable
from imagebuilder.common.errors import BadInput, Refused
from imagebuilder.common.files import write_atomically
from imagebuilder.model.result_file import RESULT_FILE
from imagebuilder.report import tables
from imagebuilder.report.baseline import find_baseline
from imagebuilder.report.contents import ReportContents, contents_of
from imagebuilder.report.inferencex import aggregate
from imagebuilder.report.markdown import report_markdown
from imagebuilder.report.page import report_page
from imagebuilder.report.records import report_csv, report_json
from imagebuilder.report.rows import Row, troubles
from imagebuilder.report.runs import Run, load_runs

_STDOUT = Path("-")
_DIFFERENCE_LINES = 60
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _file_option(name: str, what: str) -> Callable[[_Function], _Function]:
    kind = click.Path(dir_okay=False, allow_dash=True, readable=False, path_type=Path)
    return click.option(f"--{name}", type=kind, metavar="FILE", help=f"Write {what}; - is standard output.")


@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--last", type=click.IntRange(min=1), metavar="N", help="Only the newest N runs of each recipe.")
@click.option("--baseline", metavar="RUN", help="Show each change against this run: its number, ID or folder.")
@_file_option("html", "one self-contained page with plots")
@_file_option("markdown", "the tables as Markdown")
@_file_option("csv", "a row for each measurement")
@_file_option("inferencex", "InferenceX's aggregate JSON, of the good results only")
@json_option
@click.pass_obj
def command(
    invocation: Invocation,
    /,
    paths: tuple[Path, ...],
    last: int | None,
    baseline: str | None,
    as_json: bool,
    **files: Path | None,
) -> int:
    """Make tables and plots of results, and say what differed between them.

    A PATH is a result.json or a folder to search; the default is the project's results/.
    """
    to_stdout = [f"--{name} -" for name, file in files.items() if file == _STDOUT]
    if as_json:
        to_stdout.append("--json")
    if len(to_stdout) > 1:
        raise BadInput(f"{' and '.join(to_stdout)} would share standard output", hint="give one of them a file")
    runs = load_runs(paths or [invocation.project.root / "results"], last, baseline)
    _refuse_overwriting(runs, [file for file in files.values() if file and file != _STDOUT])
    report = contents_of(runs, find_baseline(runs, baseline) if baseline else None)
    if as_json:
        print_json(report_json(report))
    elif not to_stdout:
        _print(report)
    if file := files["html"]:
        _write(file, report_page(report))
    if file := files["markdown"]:
        _write(file, report_markdown(report))
    if file := files["csv"]:
        _write(file, report_csv(report.rows))
    if file := files["inferencex"]:
        _write_inferencex(file, report.rows)
    return 0


def _write_inferencex(file: Path, rows: list[Row]) -> None:
    found = aggregate(rows)
    for note in found.notes:
        click.echo(f"note: {printable(note)}", err=True)
    if not found.entries:
        raise Refused("none of these results can go into InferenceX's JSON", hint="the notes above say why")
    _write(file, json.dumps(found.entries, indent=2) + "\n")


def _refuse_overwriting(runs: list[Run], files: list[Path]) -> None:
    taken = {run.path.resolve() for run in runs}
    for file in files:
        if file.resolve() in taken or (file.name == RESULT_FILE and file.exists()):
            raise BadInput(f"{file} is a run's result, or another output of this report", hint="choose another name")
        taken.add(file.resolve())


def _write(file: Path, text: str) -> None:
    if file == _STDOUT:
        click.echo(text.encode(), nl=False)
    elif file.exists() and not file.is_file():
        # A pipe or a device is written to, never replaced.
        file.write_bytes(text.encode())
    else:
        write_atomically(file.resolve(), text)
        click.echo(f"wrote {printable(str(file))}", err=True)


def _print(report: ReportContents) -> None:
    runs, comparison = report.runs, report.comparison
    _print_table(tables.runs_table(runs))
    click.echo()
    _print_table(tables.cells_table(report.points))
    for doubt in report.doubts:
        click.echo(printable(doubt))
    if report.baseline:
        click.echo(f"\n{report.about_changes}")
    if report.changes:
        _print_table(tables.changes_table(report.changes))
    for index, (run, cell, text) in enumerate(troubles(report.rows)):
        if index == 0:
            click.echo()
        where = f"{run.name} {cell}".strip()
        click.echo(printable(f"{where}: {text.strip()}").replace("\n", "\n    "))
    if comparison.summary:
        click.echo(f"\n{printable(comparison.summary)}")
    if comparison.differences:
        _print_differences(tables.differences_table(comparison), whole=len(runs) <= 2)
    for note in comparison.notes:
        click.echo(printable(note))


def _print_differences(table: tables.ReportTable, *, whole: bool) -> None:
    """Print what differed. The runs of many recipes differ in thousands of things, so that list is cut short."""
    if whole or len(table.rows) <= _DIFFERENCE_LINES:
        _print_table(table)
        return
    _print_table(table._replace(rows=table.rows[:_DIFFERENCE_LINES]))
    click.echo(f"… and {len(table.rows) - _DIFFERENCE_LINES} more lines: name two runs, or see --html or --json")


def _print_table(table: tables.ReportTable) -> None:
    """Print a table with each cell on one line, and numbers lined up on the right."""
    columns = []
    for index, name in enumerate(table.header):
        column = [name.upper(), *(" ".join(row[index].split()) for row in table.rows)]
        if name in table.numeric:
            width = max(map(len, column))
            column = [text.rjust(width) for text in column]
        columns.append(column)
    header, *lines = zip(*columns, strict=True)
    print_table(header, lines)
