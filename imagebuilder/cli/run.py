"""`imagebuilder run`: verify, then run a recipe."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from imagebuilder.cli.completion import complete_recipe
from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.options import launch_options
from imagebuilder.cli.output import json_option, print_json, print_table, printable
from imagebuilder.model.repeats import MAX_REPEATS

if TYPE_CHECKING:
    from imagebuilder.model.plan import Plan
    from imagebuilder.run.runner import Outcome


@click.command("run")
@click.argument("recipe", shell_complete=complete_recipe)
@launch_options
@click.option("--only", multiple=True, metavar="PATTERN", help="Only the arms or cells of this name.")
@click.option("--set", "variables", multiple=True, metavar="NAME=VALUE", help="Set one of the recipe's variables.")
@click.option(
    "--repeats",
    type=click.IntRange(1, MAX_REPEATS),
    metavar="N",
    help="Measure each cell N times, on fresh servers; by default as the recipe says.",
)
@click.option("--dry-run", is_flag=True, help="Check the recipe and print its plan. Needs no image and no cluster.")
@click.option("--resume", is_flag=True, help="Continue the recipe's last run with the cells that have not passed.")
@click.option("--detach", is_flag=True, help="Under Slurm, return once the job is submitted.")
@json_option
@click.pass_obj
def command(
    invocation: Invocation,
    /,
    recipe: str,
    lock_file: Path | None,
    site_file: Path | None,
    env: tuple[str, ...],
    only: tuple[str, ...],
    variables: tuple[str, ...],
    repeats: int | None,
    dry_run: bool,
    as_json: bool,
    **options: Any,
) -> int:
    """Verify, then run a recipe in that exact image. On a mismatch nothing starts."""
    from imagebuilder.model.site import find_site
    from imagebuilder.plan import cell_names, make_plan, secret_values
    from imagebuilder.plan.recipe.files import load_recipe

    project = invocation.project
    site = find_site(project, site_file)
    loaded = load_recipe(project, recipe)
    if options["resume"] and not repeats:
        from imagebuilder.run.resume import repeats_so_far

        repeats = max(loaded.repeats, repeats_so_far(project.root / "results", loaded.name))
    if repeats:
        loaded = dataclasses.replace(loaded, repeats=repeats)

    def plan_of(chosen: Sequence[str], settings: Sequence[str] = ()) -> Plan:
        all_settings = [*variables, *settings]
        return make_plan(project, loaded, site, env=env, lock_file=lock_file, only=chosen, variables=all_settings)

    plan = plan_of(only)
    if dry_run:
        print_plan(plan, as_json)
        return 0

    from imagebuilder.run.kept_project import recipe_files
    from imagebuilder.run.options import RunOptions
    from imagebuilder.run.runner import run_plan

    os.environ.update(secret_values(env))
    cells = None
    if options["resume"]:
        cells = cell_names(loaded, variables)
    files = recipe_files(project, loaded.files)
    run_options = RunOptions(
        lock_file=lock_file, recipe_cells=cells, replan=plan_of, files=files, command=typed_command(env), **options
    )
    print_outcome(run_plan(invocation.workspace, project, plan, site, run_options), as_json)
    return 0


def typed_command(env: tuple[str, ...]) -> list[str]:
    """Return our own command line for the record. Of a credential among the -e options it has only the name."""
    from imagebuilder.plan import secret_values

    words = ["imagebuilder", *sys.argv[1:]]
    for name, value in secret_values(env).items():
        words = [word.replace(f"{name}={value}", name) for word in words]
    return words


def print_outcome(outcome: Outcome, as_json: bool) -> None:
    """Print how a run ended, and raise its failure if it had one."""
    if as_json:
        print_json(outcome.stored())
    else:
        _print_cells(outcome)
    if outcome.failure:
        raise outcome.failure


def print_plan(plan: Plan, as_json: bool) -> None:
    """Print a plan, with no secret."""
    if as_json:
        import msgspec

        from imagebuilder.model.result_file import recordable

        print_json(recordable(msgspec.to_builtins(plan, enc_hook=str)))
    else:
        from imagebuilder.plan import render_plan

        click.echo(printable(render_plan(plan)))


def _print_cells(outcome: Outcome) -> None:
    rows = []
    for cell in outcome.result.cells:
        status = "tainted" if cell.tainted else cell.status
        first_error_line = (cell.error or "").partition("\n")[0]
        rows.append([cell.name, status, first_error_line])
    print_table(["CELL", "STATUS", ""], rows)
    mark = ""
    if not outcome.result.verified:
        mark = " (unverified)"
    elif outcome.result.self_reported:
        mark = " (self-reported)"
    click.echo(printable(f"results{mark}: {outcome.folder}"))
