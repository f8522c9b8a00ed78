from __future__ import annotations

import click

from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.options import platform_option
from imagebuilder.cli.output import json_option, print_json, print_table, printable
from imagebuilder.inspect.inventory import Inventory, inspect_image
from imagebuilder.model.manifest import VERSIONS


@click.command("inspect")
@click.argument("ref")
@platform_option
@click.option("--system", is_flag=True, help="List the system packages too.")
@json_option
@click.pass_obj
def command(invocation: Invocation, ref: str, platform: str | None, system: bool, as_json: bool) -> int:
    """Show what any image holds, and where its own versions.txt disagrees with its files.

    REF is a name in the local engine, docker://REF, oci:DIR or docker-archive:FILE. Nothing in the image is run.
    """
    inventory = inspect_image(invocation.workspace, ref, platform)
    if as_json:
        print_json(inventory)
        return 0
    _print_summary(inventory)
    _print_section(
        ["COMPONENT", "VERSION", "COMMIT"],
        [
            [
                part.name,
                part.version or "",
                part.commit or (f"{part.declared_commit} (declared)" if part.declared_commit else ""),
            ]
            for part in inventory.components
        ],
    )
    _print_section(
        ["PYTHON PACKAGE", "VERSION", "COMMIT", "GPU CODE"],
        [
            [
                each.name + " (shadowed)" * each.shadowed,
                each.version,
                each.commit or "",
                " ".join(each.gpu_architectures),
            ]
            for each in inventory.packages
        ],
    )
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


def _print_section(header: list[str], rows: list[list[str]]) -> None:
    if rows:
        click.echo()
        print_table(header, rows)


def _print_statements(inventory: Inventory) -> None:
    if inventory.versions_txt is None:
        click.echo(f"\nThe image has no {VERSIONS}.")
        return
    states = [statement.state for statement in inventory.versions_txt]
    agree, disagree, unknown = (states.count(state) for state in ("agrees", "disagrees", "unconfirmed"))
    click.echo(f"\n{VERSIONS} against the files: {agree} agree, {disagree} disagree, {unknown} cannot be confirmed")
    _print_section(
        ["LINE", "IT SAYS", "THE FILES SHOW", ""],
        [
            [
                str(each.line),
                f"{each.key}={each.value}",
                " ".join(filter(None, (each.distribution, each.found))),
                "a later line replaces it" * each.superseded,
            ]
            for each in inventory.versions_txt
            if each.state == "disagrees"
        ],
    )
