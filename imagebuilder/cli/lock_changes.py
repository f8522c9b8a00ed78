"""Printing what `lock` changed."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from imagebuilder.cli.output import print_indented
from imagebuilder.common.digests import short

if TYPE_CHECKING:
    from imagebuilder.lock.commit_ranges import CommitRange
    from imagebuilder.model.lock_changes import PinChange

_CHANGES_SHOWN = 30


def print_heading(name: str, file: str, *, changed: bool, dry_run: bool) -> None:
    """Say what became of a lock's file."""
    if not changed:
        click.echo(f"{name}: the lock is up to date")
    elif dry_run:
        click.echo(f"{name}: {file} would change; nothing was written")
    else:
        click.echo(f"{name}: wrote {file}; commit this lock")


def print_changes(changes: list[PinChange], ranges: list[CommitRange]) -> None:
    """List the pins that moved, each with its newest commits. Of a long list, new packages are only counted."""
    shown = changes
    if len(changes) > _CHANGES_SHOWN:
        shown = [change for change in changes if change.group in ("base", "component") or change.before]
    commits_of = {("component", moved.component): moved for moved in ranges}
    for change in shown:
        moved = commits_of.get((change.group, change.name))
        if moved is None:
            print_indented([str(change)])
            continue
        print_indented([f"{change}: {moved.remark}"])
        print_indented(f"    {short(commit.id)} {commit.subject}" for commit in moved.newest)
        if moved.count and moved.count > len(moved.newest):
            print_indented([f"    and {moved.count - len(moved.newest)} older"])
    if len(shown) < len(changes):
        print_indented([f"and {len(changes) - len(shown)} packages"])
