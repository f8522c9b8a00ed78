"""`imagebuilder fetch`: fill the store for a build without a network."""

from __future__ import annotations

import click

from imagebuilder.build.prefetch import fetch_lock
from imagebuilder.cli.each_target import TargetOutcome, for_each_target, targets_argument
from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.options import locked_option
from imagebuilder.cli.output import json_option
from imagebuilder.lock.update import lock_for_building
from imagebuilder.model.locked_target import LockedTarget


@click.command("fetch")
@targets_argument()
@locked_option
@json_option
@click.pass_obj
def command(invocation: Invocation, targets: tuple[str, ...], locked: bool, as_json: bool) -> int:
    """Fill the store and pull the base, so that `build --offline` needs no network."""
    workspace = invocation.workspace
    project = invocation.project

    def fetch(name: str) -> TargetOutcome:
        target = project.target(name)
        lock = lock_for_building(workspace, project, name, target, locked=locked)
        done = fetch_lock(workspace, project, LockedTarget(lock, target))
        if not as_json:
            inputs = f"{done.inputs} inputs ({done.bytes / 1e6:.0f} MB)"
            click.echo(f"{name}: {inputs} are in the store, {done.fetched} of them new")
        return True, done._asdict()

    return for_each_target(invocation, project.select(targets), fetch, as_json=as_json)
