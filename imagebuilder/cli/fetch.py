"""`imagebuilder fetch`: fill the store for a build without a network, and download models."""

from __future__ import annotations

from pathlib import Path

import click

from imagebuilder.build.prefetch import fetch_lock
from imagebuilder.cli.completion import complete_target
from imagebuilder.cli.each_target import TargetOutcome, for_each_target
from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.models import models_of_recipes, targets_and_models
from imagebuilder.cli.options import locked_option, site_option
from imagebuilder.cli.output import json_option
from imagebuilder.common.errors import Refused
from imagebuilder.lock.update import lock_for_building
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.model_lock import ModelRef


@click.command("fetch")
@click.argument("targets", nargs=-1, metavar="[TARGET|MODEL]...", shell_complete=complete_target)
@click.option("--weights", is_flag=True, help="Also download the locked models of the targets' recipes.")
@site_option
@locked_option
@json_option
@click.pass_obj
def command(
    invocation: Invocation, targets: tuple[str, ...], weights: bool, site_file: Path | None, locked: bool, as_json: bool
) -> int:
    """Fill the store and pull the base, so that `build --offline` needs no network. Or download a MODEL, ORG/NAME."""
    workspace = invocation.workspace
    project = invocation.project
    selected, models = targets_and_models(invocation, targets or project.select(()))
    if weights:
        models += models_of_recipes(invocation, selected)
    by_name = {str(model): model for model in models}

    def fetch(name: str) -> TargetOutcome:
        if name in by_name:
            return _fetch_model(invocation, by_name[name], site_file, locked, as_json)
        target = project.target(name)
        lock = lock_for_building(workspace, project, name, target, locked=locked)
        done = fetch_lock(workspace, project, LockedTarget(lock, target))
        if not as_json:
            inputs = f"{done.inputs} inputs ({done.bytes / 1e6:.0f} MB)"
            click.echo(f"{name}: {inputs} are in the store, {done.fetched} of them new")
        return True, done._asdict()

    return for_each_target(invocation, [*selected, *by_name], fetch, as_json=as_json)


def _fetch_model(
    invocation: Invocation, model: ModelRef, site_file: Path | None, locked: bool, quiet: bool
) -> TargetOutcome:
    from imagebuilder.lock.models import lock_model
    from imagebuilder.model.site import find_site
    from imagebuilder.run.weights.download import download_model

    workspace = invocation.workspace
    project = invocation.project
    site = find_site(project, site_file)
    if locked and not (project.root / model.lock_file).exists():
        raise Refused(f"there is no {model.lock_file}", hint=f"run `imagebuilder lock {model}`")
    lock, written, _ = lock_model(workspace, project, model)
    if written:
        workspace.progress.say(f"wrote {model.lock_file}; commit this lock")
    done = download_model(lock, site.models.get(model.name), workspace.progress)
    if not quiet:
        click.echo(f"{model}: {done.folder} matches the lock; {done.fetched} files ({done.bytes / 1e6:.0f} MB) are new")
    return True, done._asdict()
