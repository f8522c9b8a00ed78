"""`imagebuilder compare`: whether a new lock's image is slower than an old one's."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from imagebuilder.cli.completion import complete_recipe
from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.options import FILE, builder_option, env_option, self_reported_option, site_option
from imagebuilder.cli.output import json_option, print_error, print_indented, print_json, print_table, printable
from imagebuilder.cli.run import typed_command
from imagebuilder.common.errors import ImagebuilderError
from imagebuilder.noise.decision import DEFAULT_MOST_RUNS

if TYPE_CHECKING:
    from imagebuilder.compare.outcome import ComparisonResult


@click.command(
    "compare",
    epilog="Exit status: 0 any slowdown is under the margin, 1 there surely is one, and it measures at least half "
    "the margin, 2 bad usage or input, 3 undecided, or an error kept it from measuring. "
    "The last line says which.",
)
@click.argument("recipe", shell_complete=complete_recipe)
@click.option("--old", type=FILE, required=True, metavar="LOCK", help="The lock to compare against.")
@click.option("--new", type=FILE, metavar="LOCK", help="The lock to judge; by default the target's own.")
@click.option(
    "--max-runs",
    type=int,
    default=DEFAULT_MOST_RUNS,
    show_default=True,
    metavar="N",
    help="Give up after N runs of a cell, in both images together. A larger N continues an undecided comparison.",
)
@click.option("--only", multiple=True, metavar="PATTERN", help="Only the arms or cells of this name.")
@click.option("--set", "variables", multiple=True, metavar="NAME=VALUE", help="Set one of the recipe's variables.")
@site_option
@env_option
@click.option(
    "--restart/--resume", help="Whether to start afresh if the same comparison was cut short. By default it is resumed."
)
@click.option("--markdown", type=FILE, metavar="FILE", help="Also write the outcome there, for a pull request.")
@builder_option
@self_reported_option
@json_option
@click.pass_obj
def command(
    invocation: Invocation,
    /,
    recipe: str,
    old: Path,
    new: Path | None,
    max_runs: int,
    only: tuple[str, ...],
    variables: tuple[str, ...],
    site_file: Path | None,
    env: tuple[str, ...],
    restart: bool,
    markdown: Path | None,
    builder: str | None,
    as_json: bool,
) -> int:
    """Run a recipe in the images of two locks, in turn on the same nodes, until it is clear whether new is slower."""
    from imagebuilder.build.options import BuildOptions
    from imagebuilder.compare.comparing import compare_locks
    from imagebuilder.compare.options import CompareOptions, Contender
    from imagebuilder.compare.outcome import ComparisonResult

    options = CompareOptions(
        site_file=site_file,
        env=env,
        only=only,
        variables=variables,
        most_runs=max_runs,
        restart=restart,
        build=BuildOptions(builder=builder),
        command=typed_command(env),
    )
    result = ComparisonResult(verdict="unmeasured", recipe=recipe)
    # Now, so that a bad path costs no GPU time, and a kill leaves no earlier verdict there.
    _write_markdown(markdown, result)
    try:
        result = compare_locks(
            invocation.workspace, invocation.project, recipe, Contender(old), Contender(new), options
        )
    except ImagebuilderError as error:
        result.fail(error)
        print_error(error)
    else:
        if result.error:
            print_error(ImagebuilderError(result.error, hint=result.hint))
    _write_markdown(markdown, result)
    if as_json:
        print_json(result)
    else:
        _print_result(result)
    return result.exit_code


def _write_markdown(path: Path | None, result: ComparisonResult) -> None:
    from imagebuilder.compare.markdown import comparison_markdown

    if path:
        path.write_text(comparison_markdown(result), encoding="utf-8")


def _print_result(result: ComparisonResult) -> None:
    from imagebuilder.compare import wording

    if rows := wording.rows(result):
        print_table([name.upper() for name in wording.HEADER], rows)
    for heading, lines in (("the images differ in:", result.changes), ("notes:", result.notes)):
        if lines:
            click.echo(heading)
            print_indented(lines)
    if result.folder:
        click.echo(printable(f"results: {result.folder}"))
    advice = ""
    if result.runs_needed:
        advice = f"; --max-runs {result.runs_needed} goes on from here"
    click.echo(printable(wording.headline(result) + advice))
