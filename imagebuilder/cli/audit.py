"""`imagebuilder audit`: find moving references in files."""

from __future__ import annotations

from pathlib import Path

import click

from imagebuilder.audit.rules import SEVERITIES
from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.output import json_option, print_json, printable


@click.command("audit")
@click.argument("paths", metavar="PATH...", nargs=-1, type=click.Path(path_type=Path))
@click.option("--format", "form", type=click.Choice(["text", "json", "github"]), default="text", help="How to print.")
@json_option
@click.option("--all", "everything", is_flag=True, help="List every finding, also in a long report.")
@click.option(
    "--fail-on",
    type=click.Choice(SEVERITIES),
    default="note",
    show_default=True,
    help="Exit 1 on a finding of this severity or a graver one.",
)
@click.option("--exclude", metavar="GLOB", multiple=True, help="Leave out files and folders. May be repeated.")
@click.option("--baseline", type=click.Path(dir_okay=False, path_type=Path), help="Report only what is not in FILE.")
@click.option("--update-baseline", is_flag=True, help="Write today's findings to the baseline.")
@click.pass_obj
def command(
    invocation: Invocation,
    paths: tuple[Path, ...],
    form: str,
    as_json: bool,
    everything: bool,
    fail_on: str,
    exclude: tuple[str, ...],
    baseline: Path | None,
    update_baseline: bool,
) -> int:
    """Find moving references in Dockerfiles, shell scripts, InferenceX configs and recipes.

    PATH is a file or a whole repository; the default is the current folder. Nothing that is read is run, and no
    project, network or engine is needed. Waive a finding with a comment: # audit: allow RULE -- reason
    """
    from imagebuilder.audit import formats
    from imagebuilder.audit.auditor import audit_paths

    if update_baseline and baseline is None:
        raise click.UsageError("--update-baseline needs --baseline FILE")
    audit = audit_paths(
        paths or [invocation.directory], exclude=exclude, baseline=baseline, update_baseline=update_baseline
    )
    if as_json or form == "json":
        print_json(formats.as_data(audit))
    elif form == "github":
        click.echo(printable("\n".join(formats.as_github(audit))))
    else:
        click.echo(printable("\n".join(formats.as_text(audit, everything=everything))))
    if audit.fails(fail_on):
        return 1
    return 0
