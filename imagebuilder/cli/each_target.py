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

Outcome = tuple[bool, dict[str, Any]]
"""Whether the answer is yes, and what --json says of the target."""


def targets_argument(*, required: bool = False) -> Callable[[Any], Any]:
    metavar = "TARGET..." if required else "[TARGET]..."
    return click.argument("targets", nargs=-1, required=required, metavar=metavar, shell_complete=complete_target)


def for_each_target(
    invocation: Invocation, names: Iterable[str], work: Callable[[str], Outcome], *, as_json: bool
) -> int:
    """Returns the exit status."""
    statuses, entries = set(), []
    for name in names:
        try:
            ok, entry = work(name)
            statuses.add(0 if ok else 1)
        except ImagebuilderError as error:
            if invocation.debug:
                raise
            print_error(error)
            failures = [{"component": f.component, **_described(f), "blocks": f.blocks} for f in error.failures]
            ok, entry = False, {"error": _described(error), "failures": failures}
            statuses.add(error.exit_code)
        entries.append({"target": name, "ok": ok, **entry})
    status = worst_status(statuses)
    if as_json:
        print_json({"ok": status == 0, "targets": entries})
    return status


def _described(error: ImagebuilderError) -> dict[str, Any]:
    return {"message": error.message, "hint": error.hint, "exit_code": error.exit_code}
