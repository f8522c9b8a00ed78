"""`imagebuilder bisect`: find the pin and the commit that broke a target."""

from __future__ import annotations

from pathlib import Path

import click

from imagebuilder.build.options import BuildOptions
from imagebuilder.cli.completion import complete_recipe
from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.options import FILE, TakesACommand, builder_option, gpus_option, target_argument
from imagebuilder.cli.output import json_option, print_indented, print_json, printable
from imagebuilder.common.digests import short
from imagebuilder.common.errors import BadInput
from imagebuilder.model.lock_file import read_lock
from imagebuilder.nightly.bisect.search import bisect
from imagebuilder.nightly.criterion import Criterion
from imagebuilder.noise.bisection import DEFAULT_MOST_BISECT_RUNS


@click.command("bisect", cls=TakesACommand)
@target_argument
@click.argument("argv", nargs=-1, metavar="[-- COMMAND...]")
@click.option("--good", type=FILE, required=True, metavar="LOCK", help="A lock that works.")
@click.option("--bad", type=FILE, required=True, metavar="LOCK", help="A lock that does not.")
@click.option("--recipe", metavar="NAME", shell_complete=complete_recipe, help="Judge each image by this recipe.")
@click.option("--smoke", is_flag=True, help="Judge each image by the target's smoke recipe.")
@gpus_option
@click.option("--restart", is_flag=True, help="Forget the answers of an earlier run, instead of resuming it.")
@click.option(
    "--max-runs",
    type=click.IntRange(4, 500),
    default=DEFAULT_MOST_BISECT_RUNS,
    show_default=True,
    metavar="N",
    help="For a slowdown: the most runs to find the change, and again to find the commit.",
)
@builder_option
@json_option
@click.pass_obj
def command(
    invocation: Invocation,
    target: str,
    argv: tuple[str, ...],
    good: Path,
    bad: Path,
    recipe: str | None,
    smoke: bool,
    gpus: int,
    restart: bool,
    max_runs: int,
    builder: str | None,
    as_json: bool,
) -> int:
    """Find the change between two locks, and then the commit, that broke a target or slowed it.

    Each step is judged by build and verify, and then by the recipe, or by COMMAND run in the image (0 is good, 125
    is "cannot tell"). A recipe with a `compare` key finds a slowdown. Exits 1 if no single change explains it.
    """
    given = [choice for choice in (argv, recipe, smoke) if choice]
    if len(given) > 1:
        raise click.UsageError("give only one of --recipe, --smoke and a command")
    project = invocation.project
    name = project.target_name(target)
    if smoke:
        recipe = project.target(name).nightly.smoke
        if not recipe:
            raise BadInput(f"{name} names no smoke recipe", hint="use --recipe NAME")
    criterion = Criterion(recipe=recipe, command=list(argv), gpus=gpus)
    locks = (read_lock(good), read_lock(bad))
    options = BuildOptions(builder=builder)
    result = bisect(
        invocation.workspace, project, name, *locks, criterion, options, restart=restart, most_runs=max_runs
    )
    if as_json:
        print_json(result)
    else:
        click.echo(printable(result.summary))
        print_indented(result.details)
        if not result.found:
            print_indented(f"{short(commit.id)} {commit.subject}" for commit in result.commits)
    if result.found:
        return 0
    return 1
