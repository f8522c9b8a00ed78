"""`imagebuilder doctor`: check this machine, or a site."""

from __future__ import annotations

from pathlib import Path

import click

from imagebuilder.cli.completion import complete_target
from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.options import FILE
from imagebuilder.cli.output import json_option, print_json, print_remarks, printable
from imagebuilder.common.errors import BadInput, Refused
from imagebuilder.model.doctor_check import DoctorCheck


@click.command("doctor")
@click.argument("target", required=False, shell_complete=complete_target)
@click.option("--site", "site_file", type=FILE, help="Check this site with a short job, in place of this machine.")
@click.option("--nodes", type=click.IntRange(min=1), metavar="N", help="How many nodes the job takes; by default 2.")
@json_option
@click.pass_obj
def command(
    invocation: Invocation, target: str | None, site_file: Path | None, nodes: int | None, as_json: bool
) -> int:
    """Check that this machine can build and run. Exits 1 if it cannot.

    With --site, say what there would stop a run of TARGET, or of the first target that has an image.
    """
    if site_file:
        checks = _examine_site(invocation, site_file, target, nodes)
    elif target or nodes:
        raise BadInput("TARGET and --nodes are for checking a site", hint="name its file with --site")
    else:
        from imagebuilder.doctor.machine import examine_machine

        checks = examine_machine(invocation.workspace)
    ok = all(check.state != "failed" for check in checks)
    if as_json:
        print_json({"ok": ok, "checks": checks})
    else:
        rows = [(check.name, check.state, " ".join(check.detail.split())) for check in checks]
        print_remarks(("CHECK", "STATE", ""), rows)
        for line in dict.fromkeys(f"{check.name}: {check.hint}" for check in checks if check.hint):
            click.echo(f"help: {printable(line)}")
    if not ok:
        return Refused.exit_code
    return 0


def _examine_site(invocation: Invocation, site_file: Path, target: str | None, nodes: int | None) -> list[DoctorCheck]:
    from imagebuilder.doctor.site import SiteDoctor
    from imagebuilder.model.project import Project
    from imagebuilder.model.site import find_site

    try:
        project = invocation.project
    except BadInput:
        project = Project(invocation.directory.resolve())  # The nodes can be checked before there is one.
    targets = project.target_names()
    if target:
        targets = [project.target_name(target)]
    return list(SiteDoctor(invocation.workspace, project, find_site(project, site_file), targets, nodes).examine())
