"""`imagebuilder why`: show who asked for a package."""

from __future__ import annotations

import click

from imagebuilder.cli.completion import complete_target
from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.options import offline_option
from imagebuilder.cli.output import json_option, print_indented, print_json, printable


@click.command("why")
@click.argument("target", shell_complete=complete_target)
@click.argument("package")
@offline_option
@json_option
@click.pass_obj
def command(invocation: Invocation, target: str, package: str, offline: bool, as_json: bool) -> None:
    """Show who asks for a Python package, a system package or a component, in the image and in its builds."""
    from imagebuilder.lock.why.reasons import why

    invocation.workspace.offline = offline
    name = invocation.project.target_name(target)
    reasons = why(invocation.workspace, invocation.project, name, package)
    if as_json:
        print_json({"target": name, "reasons": reasons})
        return
    for reason in reasons:
        heading = " ".join(filter(None, (reason.name, reason.version)))
        click.echo(printable(f"{heading}: {reason.place}"))
        width = max((len(ask.requirement) for ask in reason.asks), default=0)
        print_indented(f"{ask.requirement:{width}}  ← {' ← '.join(ask.chain)}" for ask in reason.asks)
        if reason.overruled:
            print_indented([reason.overruled])
