from __future__ import annotations

from typing import TYPE_CHECKING

import click

from imagebuilder.cli.completion import complete_target_or_pin
from imagebuilder.cli.each_target import Outcome, for_each_target
from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.options import offline_option
from imagebuilder.cli.output import json_option, printable
from imagebuilder.model.freshness import freshness

if TYPE_CHECKING:
    from imagebuilder.lock.moves import Moves

_CHANGES_SHOWN = 30


class _LockCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """click has no option that takes any number of values, so the words after --update are spelled out for it."""
        spelled, updating = [], False
        for word in args:
            if word.startswith("--update="):
                spelled += ["--update", f"--update-name={word.partition('=')[2]}"]
            else:
                spelled.append(f"--update-name={word}" if updating and not word.startswith("-") else word)
            updating = word == "--update" or (updating and not word.startswith("-"))
        return super().parse_args(ctx, spelled)


@click.command("lock", cls=_LockCommand)
@click.argument("targets", nargs=-1, metavar="[TARGET]...", shell_complete=complete_target_or_pin)
@click.option("--check", is_flag=True, help="Only say whether each lock is fresh, pending or stale. Works offline.")
@click.option(
    "--update",
    is_flag=True,
    help="Move the pins named after it (components, Python packages, `base`, `system`); with no name, all.",
)
@click.option("--update-name", "names", multiple=True, hidden=True)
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
    allow_pending: bool,
    offline: bool,
    as_json: bool,
) -> int:
    """Resolve targets to exact pins. Only --update or an edit of the target moves a pin."""
    if check and update:
        raise click.UsageError("--check changes nothing, so it cannot go with --update")
    selected = invocation.project.select(targets)
    if check:
        return for_each_target(invocation, selected, lambda name: _check(invocation, name, as_json), as_json=as_json)

    from imagebuilder.lock.moves import asked_moves

    invocation.workspace.offline = offline
    moves = asked_moves(invocation.project, selected, names, everything=update and not names)
    return for_each_target(
        invocation, selected, lambda name: _lock(invocation, name, moves[name], allow_pending, as_json), as_json=as_json
    )


def _check(invocation: Invocation, name: str, quiet: bool) -> Outcome:
    project = invocation.project
    state = freshness(project, name, project.target(name), project.lock(name))
    if not quiet:
        click.echo(f"{name}: {state.state}")
        for line in (*state.stale, *(f"pending: {part}" for part in state.pending)):
            click.echo(f"  {printable(line)}")
        if state.stale:
            click.echo(f"  run `imagebuilder lock {name}`")
    return not state.stale, {"state": state.state, "stale": state.stale, "pending": state.pending}


def _lock(invocation: Invocation, name: str, moves: Moves, allow_pending: bool, quiet: bool) -> Outcome:
    from imagebuilder.lock.update import lock_target, moved_tags

    workspace, project = invocation.workspace, invocation.project
    lock, written, changes = lock_target(workspace, project, name, moves, allow_pending=allow_pending)
    reports = moved_tags(workspace, project, project.target(name), lock)
    for report in reports:
        workspace.progress.warn(report)
    if not quiet:
        click.echo(
            f"{name}: wrote locks/{name}.lock; commit this lock" if written else f"{name}: the lock is up to date"
        )
        shown = [str(c) for c in changes if c.group in ("base", "component") or len(changes) <= _CHANGES_SHOWN]
        rest = [f"and {len(changes) - len(shown)} packages"] if len(shown) < len(changes) else []
        for line in (*shown, *rest, *(f"pending: {part}" for part in lock.pending)):
            click.echo(f"  {printable(line)}")
    return True, {
        "written": written,
        "lock_digest": lock.digest,
        "changes": changes,
        "pending": lock.pending,
        "moved_tags": reports,
    }
