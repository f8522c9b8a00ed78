"""`imagebuilder lock`: write locks, or check that they are fresh."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from imagebuilder.cli.completion import complete_target_or_pin
from imagebuilder.cli.each_target import TargetOutcome, for_each_target
from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.lock_changes import print_changes, print_heading
from imagebuilder.cli.models import models_of_recipes, named_models, names_a_model, targets_and_models
from imagebuilder.cli.options import offline_option
from imagebuilder.cli.output import json_option, print_indented
from imagebuilder.model.freshness import freshness
from imagebuilder.model.model_lock import ModelRef, read_model_lock

if TYPE_CHECKING:
    from imagebuilder.lock.moves import Moves


class _LockCommand(click.Command):
    """Lets --update take any number of names, which no option of click's does."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Rewrite each name after --update as the hidden option --update-name."""
        spelled = []
        updating = False
        for word in args:
            if word.startswith("--update="):
                spelled += ["--update", f"--update-name={word.partition('=')[2]}"]
            elif updating and not word.startswith("-"):
                spelled.append(f"--update-name={word}")
            else:
                spelled.append(word)
            if word.startswith("-"):
                updating = word == "--update"
        return super().parse_args(ctx, spelled)


@click.command("lock", cls=_LockCommand)
@click.argument("targets", nargs=-1, metavar="[TARGET|MODEL]...", shell_complete=complete_target_or_pin)
@click.option("--check", is_flag=True, help="Only say whether each lock is fresh, pending or stale. Works offline.")
@click.option(
    "--update",
    is_flag=True,
    help="Move the pins named after it (components, Python packages, models, `base`, `system`); with none, all.",
)
@click.option("--update-name", "names", multiple=True, hidden=True)
@click.option("--dry-run", is_flag=True, help="Show which pins would move, and write no lock.")
@click.option("--allow-pending", is_flag=True, help="List what cannot be looked up as pending, instead of failing.")
@offline_option
@json_option
@click.pass_obj
def command(
    invocation: Invocation,
    targets: tuple[str, ...],
    check: bool,
    update: bool,
    names: tuple[str, ...],
    dry_run: bool,
    allow_pending: bool,
    offline: bool,
    as_json: bool,
) -> int:
    """Resolve targets, and their recipes' models, to exact pins. Only --update or an edit moves a pin."""
    if check and update:
        raise click.UsageError("--check changes nothing, so it cannot go with --update; try --update --dry-run")
    selected, models = _select(invocation, targets)
    moving_models = named_models(invocation, [name for name in names if names_a_model(name)])
    by_name = {str(model): model for model in (*models, *moving_models)}

    def check_one(name: str) -> TargetOutcome:
        if name in by_name:
            return _check_model(invocation, by_name[name], as_json)
        return _check(invocation, name, as_json)

    if check:
        return for_each_target(invocation, [*selected, *by_name], check_one, as_json=as_json)

    from imagebuilder.lock.moves import asked_moves

    invocation.workspace.offline = offline
    everything = update and not names
    pins = [name for name in names if not names_a_model(name)]
    moves = asked_moves(invocation.project, selected, pins, everything=everything)

    def lock(name: str) -> TargetOutcome:
        if model := by_name.get(name):
            return _lock_model(invocation, model, everything or model in moving_models, dry_run, as_json)
        return _lock(invocation, name, moves[name], allow_pending, dry_run, as_json)

    return for_each_target(invocation, [*selected, *by_name], lock, as_json=as_json)


def _select(invocation: Invocation, words: tuple[str, ...]) -> tuple[list[str], list[ModelRef]]:
    """Return the targets and the models to work on. A target brings the models of its recipes."""
    if not words:
        return invocation.project.select(()), models_of_recipes(invocation)
    targets, models = targets_and_models(invocation, words)
    if targets:
        models += models_of_recipes(invocation, targets)
    return targets, models


def _check_model(invocation: Invocation, model: ModelRef, quiet: bool) -> TargetOutcome:
    state = "fresh"
    stale = []
    if read_model_lock(invocation.project, model) is None:
        state = "stale"
        stale = [f"there is no {model.lock_file}"]
    if not quiet:
        click.echo(f"{model}: {state}")
        if stale:
            print_indented([*stale, f"run `imagebuilder lock {model}`"])
    return not stale, {"state": state, "stale": stale, "pending": []}


def _check(invocation: Invocation, name: str, quiet: bool) -> TargetOutcome:
    project = invocation.project
    state = freshness(project, name, project.target(name), project.lock(name))
    if not quiet:
        click.echo(f"{name}: {state.state}")
        print_indented(state.stale)
        print_indented(f"pending: {part}" for part in state.pending)
        if state.stale:
            click.echo(f"  run `imagebuilder lock {name}`")
    return not state.stale, {"state": state.state, "stale": state.stale, "pending": state.pending}


def _lock_model(invocation: Invocation, model: ModelRef, update: bool, dry_run: bool, quiet: bool) -> TargetOutcome:
    from imagebuilder.lock.models import lock_model

    lock, changed, changes = lock_model(invocation.workspace, invocation.project, model, update=update, dry_run=dry_run)
    if not quiet:
        print_heading(str(model), model.lock_file, changed=changed, dry_run=dry_run)
        print_changes(changes, [])
    written = changed and not dry_run
    return True, {"written": written, "commit": lock.commit, "changes": changes, "pending": [], "moved_tags": []}


def _lock(
    invocation: Invocation, name: str, moves: Moves, allow_pending: bool, dry_run: bool, quiet: bool
) -> TargetOutcome:
    from imagebuilder.fetch.upstream import Upstream
    from imagebuilder.lock.commit_ranges import commit_ranges
    from imagebuilder.lock.update import lock_target, moved_tags

    workspace, project = invocation.workspace, invocation.project
    locked = lock_target(workspace, project, name, moves, allow_pending=allow_pending, dry_run=dry_run)
    upstream = Upstream(workspace, project.root, project.target(name))
    reports = moved_tags(upstream, locked.lock)
    for report in reports:
        workspace.progress.warn(report)
    ranges = commit_ranges(upstream, locked.earlier or locked.lock, locked.lock)
    if not quiet:
        print_heading(name, f"locks/{name}.lock", changed=locked.changed, dry_run=dry_run)
        print_changes(locked.changes, ranges)
        print_indented(f"pending: {part}" for part in locked.lock.pending)
    return True, {
        "written": locked.changed and not dry_run,
        "lock_digest": locked.lock.digest,
        "changes": locked.changes,
        "commits": ranges,
        "pending": locked.lock.pending,
        "moved_tags": reports,
    }
