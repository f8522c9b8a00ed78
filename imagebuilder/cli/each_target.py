"""Doing one thing for several targets, where one failure does not stop the others."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import click

from imagebuilder.cli.completion import complete_target
from imagebuilder.cli.output import print_error, print_json
from imagebuilder.common.errors import ImagebuilderError, worst_status

if TYPE_CHECKING:
    from imagebuilder.cli.invocation import Invocation

TargetOutcome = tuple[bool, dict[str, Any]]
"""Whether the answer is yes, and what --json says of the target."""


def targets_argument(*, required: bool = False) -> Callable[[Any], Any]:
    """Return the argument for any number of targets."""
    metavar = "TARGET..." if required else "[TARGET]..."
    return click.argument("targets", nargs=-1, required=required, metavar=metavar, shell_complete=complete_target)


def for_each_target(
    invocation: Invocation, names: Iterable[str], work: Callable[[str], TargetOutcome], *, as_json: bool
) -> int:
    """Do the work for each target, and return the worst exit status."""
    statuses = set()
    entries = []
    for name in names:
        try:
            ok, entry = work(name)
            statuses.add(0 if ok else 1)
        except ImagebuilderError as error:
            if invocation.debug:
                raise
            print_error(error)
            ok = False
            entry = _failed_entry(error)
            statuses.add(error.exit_code)
        entries.append({"target": name, "ok": ok, **entry})
    status = worst_status(statuses)
    if as_json:
        print_json({"ok": status == 0, "targets": entries})
    return status


def _failed_entry(error: ImagebuilderError) -> dict[str, Any]:
    failures = []
    for failure in error.failures:
        failures.append({"component": failure.component, **_described(failure), "blocks": failure.blocks})
    return {"error": _described(error), "failures": failures}


def _described(error: ImagebuilderError) -> dict[str, Any]:
    return {"message": error.message, "hint": error.hint, "exit_code": error.exit_code}
