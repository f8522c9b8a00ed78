"""`imagebuilder exec`: verify, then run one command."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import click

from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.options import TakesACommand, gpus_option, launch_options, target_argument
from imagebuilder.cli.output import json_option, print_json
from imagebuilder.cli.run import typed_command
from imagebuilder.common.errors import BadInput


@click.command("exec", cls=TakesACommand)
@target_argument
@click.argument("argv", nargs=-1, required=True, metavar="-- COMMAND...")
@launch_options
@click.option(
    "--mount", "mounts", multiple=True, metavar="SRC:DST[:rw]", help="Mount a host path, read-only unless :rw."
)
@gpus_option
@json_option
@click.pass_obj
def command(
    invocation: Invocation,
    /,
    target: str,
    argv: tuple[str, ...],
    site_file: Path | None,
    env: tuple[str, ...],
    mounts: tuple[str, ...],
    gpus: int,
    as_json: bool,
    **options: Any,
) -> int:
    """Verify, then run one command in that exact image, with your input and terminal.

    With --json, its output goes only to the log.
    """
    from imagebuilder.model.site import find_site
    from imagebuilder.plan import exec_plan, secret_values
    from imagebuilder.run.console import input_is_waiting, our_input
    from imagebuilder.run.options import RunOptions
    from imagebuilder.run.runner import run_plan
    from imagebuilder.run.schedulers.known import scheduler_for

    project = invocation.project
    site = find_site(project, site_file)
    lock_file = options["lock_file"]
    plan = exec_plan(project, target, argv, site, env=env, mounts=mounts, gpus=gpus, lock_file=lock_file)
    os.environ.update(secret_values(env))
    if scheduler_for(site).is_cluster and input_is_waiting():
        hint = "mount the file and name it in the command, or add </dev/null"
        raise BadInput("under Slurm the command is a batch job, which cannot read this input", hint=hint)
    given = our_input(terminal_allowed=not as_json)
    run_options = RunOptions(echo=not as_json, input=given, command=typed_command(env), **options)
    outcome = run_plan(invocation.workspace, project, plan, site, run_options)
    if as_json:
        print_json(outcome.stored())
    elif scheduler_for(site).is_cluster:
        # The command ran on another node, so its output is only in the logs.
        for log in outcome.result.cells[0].logs.values():
            click.echo((outcome.folder / log).read_bytes(), nl=False)
    invocation.progress.say(f"results: {outcome.folder}")
    if outcome.failure:
        raise outcome.failure
    return 0
