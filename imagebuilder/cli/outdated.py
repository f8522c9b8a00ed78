"""`imagebuilder outdated`: show newer releases and commits."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from imagebuilder.cli.each_target import targets_argument
from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.output import json_option, print_error, print_json, print_remarks
from imagebuilder.common.errors import ImagebuilderError, worst_status

if TYPE_CHECKING:
    from imagebuilder.lock.outdated.newer import Newer
    from imagebuilder.lock.outdated.survey import Survey


@click.command("outdated")
@targets_argument()
@click.option("--all", "dependencies", is_flag=True, help="Also look up the wheels that the target does not name.")
@json_option
@click.pass_obj
def command(invocation: Invocation, targets: tuple[str, ...], dependencies: bool, as_json: bool) -> int:
    """Show newer releases and commits than the locked ones, for exact pins too. Changes nothing."""
    surveys = {name: _survey(invocation, name, dependencies) for name in invocation.project.select(targets)}
    failures = [failure for found in surveys.values() for failure in found.failures]
    rows = [_row(name, newer) for name, found in surveys.items() for newer in found.newer]
    if as_json:
        print_json({"ok": not failures, "targets": [_entry(name, found) for name, found in surveys.items()]})
    elif rows:
        print_remarks(("TARGET", "PIN", "LOCKED", "NEWEST", ""), rows)
    elif not failures:
        click.echo("nothing is newer")
    for failure in failures:
        print_error(failure)
    return worst_status({0, *(failure.exit_code for failure in failures)})


def _survey(invocation: Invocation, name: str, dependencies: bool) -> Survey:
    from imagebuilder.lock.outdated.survey import Survey, survey

    try:
        return survey(invocation.workspace, invocation.project, name, dependencies=dependencies)
    except ImagebuilderError as error:
        return Survey([], [error])


def _entry(name: str, found: Survey) -> dict[str, object]:
    return {"target": name, "newer": found.newer, "errors": [failure.message for failure in found.failures]}


def _row(target: str, newer: Newer) -> tuple[str, ...]:
    remarks = []
    if newer.commits:
        remarks.append(newer.commits.remark)
    if newer.hold:
        remarks.append(f"held: {newer.hold}")
    elif not newer.allowed:
        remarks.append("to take it, edit the target")
    return target, newer.name, newer.locked, newer.newest, "; ".join(remarks)
