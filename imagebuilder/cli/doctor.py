"""`imagebuilder doctor`: check this machine."""

from __future__ import annotations

import click

from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.output import json_option, print_json, print_remarks, printable
from imagebuilder.common.errors import Refused
from imagebuilder.doctor import examine_machine


@click.command("doctor")
@json_option
@click.pass_obj
def command(invocation: Invocation, as_json: bool) -> int:
    """Check that this machine can build and run. Exits 1 if it cannot."""
    checks = examine_machine(invocation.workspace)
    ok = all(check.state != "failed" for check in checks)
    if as_json:
        print_json({"ok": ok, "checks": checks})
    else:
        rows = [(check.name, check.state, check.detail) for check in checks]
        print_remarks(("CHECK", "STATE", ""), rows)
        for hint in dict.fromkeys(check.hint for check in checks if check.hint):
            click.echo(f"help: {printable(hint)}")
    if not ok:
        return Refused.exit_code
    return 0
