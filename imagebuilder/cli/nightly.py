"""`imagebuilder nightly`: follow upstream, and keep only the locks that work."""

from __future__ import annotations

from pathlib import Path

import click

from imagebuilder.build.options import BuildOptions
from imagebuilder.cli.each_target import targets_argument
from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.options import builder_option, registry_option, signing_key_option
from imagebuilder.cli.output import json_option, print_json, printable
from imagebuilder.nightly.markdown import headline
from imagebuilder.nightly.pipeline import NightlyOptions, run_nightly


@click.command("nightly")
@targets_argument()
@registry_option("Push to PREFIX/TARGET, and keep the moving tag there too.")
@signing_key_option
@click.option(
    "--rebuild", is_flag=True, help="Instead, rebuild the committed lock without caches and report what differs."
)
@click.option("--bisect", is_flag=True, help="When a candidate fails, go on to find the commit that broke it.")
@builder_option
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="For report.md, report.json and the candidates that failed; by default .imagebuilder/nightly in the project.",
)
@json_option
@click.pass_obj
def command(
    invocation: Invocation,
    targets: tuple[str, ...],
    registry: str | None,
    key: str | None,
    rebuild: bool,
    bisect: bool,
    builder: str | None,
    output: Path | None,
    as_json: bool,
) -> int:
    """Move what each target follows; build, verify, push, smoke-test and compare that; then take it as the lock."""
    project = invocation.project
    folder = project.root / ".imagebuilder/nightly"
    if output:
        folder = output.resolve()
    options = NightlyOptions(folder, registry, key, rebuild, bisect)
    build_options = BuildOptions(builder=builder)
    night = run_nightly(invocation.workspace, project, project.select(targets), options, build_options)
    if as_json:
        print_json(night)
        return night.exit_code
    for target in night.targets:
        click.echo(f"{target.target}: {headline(target)}")
        lines = [failure.message for failure in target.failures] + target.differences
        lines += [f"{pin.what} is gone upstream; it survives in: {pin.survives_in}" for pin in target.lost]
        for line in filter(None, (*lines, target.culprit)):
            click.echo("  " + printable(line).replace("\n", "\n  "))
    click.echo(f"report: {folder / 'report.md'}")
    return night.exit_code
