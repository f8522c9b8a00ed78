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
    symptoms = examine_machine(invocation.workspace)
    ok = all(symptom.state != "failed" for symptom in symptoms)
    if as_json:
        print_json({"ok": ok, "checks": symptoms})
    else:
        print_remarks(("CHECK", "STATE", ""), ((s.name, s.state, s.detail) for s in symptoms))
        for hint in dict.fromkeys(symptom.hint for symptom in symptoms if symptom.hint):
            click.echo(f"help: {printable(hint)}")
    return 0 if ok else Refused.exit_code
