"""`imagebuilder rerun`: repeat a run from its folder."""

from __future__ import annotations

import os
from pathlib import Path

import click

from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.options import env_option, self_reported_option, site_option
from imagebuilder.cli.output import json_option
from imagebuilder.cli.run import print_outcome, print_plan, typed_command
from imagebuilder.common.errors import BadInput


@click.command("rerun")
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="NAME=PATH",
    help="Where an input lies now. NAME is its path in the container, or a local source's path in the project.",
)
@click.option("--image", "images", multiple=True, metavar="TARGET=REF", help="Where a target's image is.")
@site_option
@env_option
@click.option("--fill", metavar="NAME", help="Put this variable's value where the record has *** for a secret.")
@click.option(
    "--allow-rebuilt", is_flag=True, help="Run an image that came out differently from its lock. The result says so."
)
@self_reported_option
@click.option("--dry-run", is_flag=True, help="Print the plan that would run, and stop.")
@json_option
@click.pass_obj
def command(
    invocation: Invocation,
    /,
    folder: Path,
    inputs: tuple[str, ...],
    images: tuple[str, ...],
    site_file: Path | None,
    env: tuple[str, ...],
    fill: str | None,
    allow_rebuilt: bool,
    dry_run: bool,
    as_json: bool,
) -> int:
    """Repeat a run from its folder, with the same images and inputs. It needs no project."""
    from imagebuilder.rerun.folder import read_run
    from imagebuilder.rerun.repeat import Rerun, RerunOptions

    earlier = read_run(folder)
    places = _by_name("--input", "NAME=PATH", inputs)
    options = RerunOptions(
        directory=invocation.directory,
        site_file=site_file,
        inputs={os.path.normpath(name): _absolute(place) for name, place in places.items()},
        images=_by_name("--image", "TARGET=REF", images),
        env=env,
        fill=fill,
        allow_rebuilt=allow_rebuilt,
        echo=earlier.plan.recipe == "exec" and not as_json,
        command=typed_command(env),
    )
    rerun = Rerun(invocation.workspace, earlier, options)
    if dry_run:
        earlier.plan.lacking = [problem.message for problem in rerun.fit_plan()]
        print_plan(earlier.plan, as_json)
        return 0
    print_outcome(rerun.run(), as_json)
    return 0


def _by_name(option: str, form: str, given: tuple[str, ...]) -> dict[str, str]:
    values = {}
    for typed in given:
        name, _, value = typed.partition("=")
        if not name or not value:
            raise BadInput(f"{option} takes {form}, and not {typed!r}")
        values[name] = value
    return values


def _absolute(typed: str) -> Path:
    # A shell does not expand a ~ that follows the = of an argument.
    return Path(os.path.abspath(os.path.expanduser(typed)))
