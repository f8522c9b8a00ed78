"""`imagebuilder inspect`: show what any image holds."""

from __future__ import annotations

import click

from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.options import platform_option
from imagebuilder.cli.output import json_option, print_json, print_table, printable
from imagebuilder.inspect.inventory import Inventory, inspect_image
from imagebuilder.model.manifest import VERSIONS
from imagebuilder.model.patches import patch_summary


@click.command("inspect")
@click.argument("ref")
@platform_option
@click.option("--system", is_flag=True, help="List the system packages too.")
@json_option
@click.pass_obj
def command(invocation: Invocation, ref: str, platform: str | None, system: bool, as_json: bool) -> int:
    """Show what any image holds, and where its own versions.txt disagrees with its files.

    REF is a target, a name in the engine or the store, docker://REF, oci:DIR, docker-archive:FILE or FILE.sqsh.
    Nothing in the image is run.
    """
    inventory = inspect_image(invocation.workspace, invocation.image_named(ref), platform)
    if as_json:
        print_json(inventory)
        return 0
    _print_summary(inventory)
    _print_components(inventory)
    _print_python_packages(inventory)
    if system:
        _print_section(["SYSTEM PACKAGE", "VERSION"], [list(pair) for pair in inventory.system_packages.items()])
    _print_statements(inventory)
    return 0


def _print_summary(inventory: Inventory) -> None:
    lines = {
        "image": inventory.name,
        "id": inventory.id,
        "platform": inventory.platform,
        "target": inventory.target,
        "lock": inventory.lock_digest,
        "os": inventory.os,
        "python": inventory.python or "none found",
        **inventory.toolkits,
        "gpu code": " ".join(inventory.gpu_architectures) or "no embedded code",
        "packages": f"{len(inventory.packages)} Python, {len(inventory.system_packages)} system",
    }
    for name, value in lines.items():
        if value:
            click.echo(f"{name:10}{printable(value)}")


def _print_components(inventory: Inventory) -> None:
    rows = []
    for part in inventory.components:
        commit = part.commit or ""
        if not commit and part.declared_commit:
            commit = f"{part.declared_commit} (declared)"
        rows.append([part.name, part.version or "", f"{commit} {patch_summary(part.patches)}".strip()])
    _print_section(["COMPONENT", "VERSION", "COMMIT"], rows)


def _print_python_packages(inventory: Inventory) -> None:
    rows = []
    for package in inventory.packages:
        name = package.name
        if package.shadowed:
            name += " (shadowed)"
        rows.append([name, package.version, package.commit or "", " ".join(package.gpu_architectures)])
    _print_section(["PYTHON PACKAGE", "VERSION", "COMMIT", "GPU CODE"], rows)


def _print_section(header: list[str], rows: list[list[str]]) -> None:
    if rows:
        click.echo()
        print_table(header, rows)


def _print_statements(inventory: Inventory) -> None:
    """Print how the image's own versions.txt compares with its files."""
    if inventory.versions_txt is None:
        click.echo(f"\nThe image has no {VERSIONS}.")
        return
    states = [statement.state for statement in inventory.versions_txt]
    agree, disagree, unknown = (states.count(state) for state in ("agrees", "disagrees", "unconfirmed"))
    click.echo(f"\n{VERSIONS} against the files: {agree} agree, {disagree} disagree, {unknown} cannot be confirmed")
    rows = []
    for statement in inventory.versions_txt:
        if statement.state != "disagrees":
            continue
        found = " ".join(filter(None, (statement.distribution, statement.found)))
        remark = "a later line replaces it" if statement.superseded else ""
        rows.append([str(statement.line), f"{statement.key}={statement.value}", found, remark])
    _print_section(["LINE", "IT SAYS", "THE FILES SHOW", ""], rows)
