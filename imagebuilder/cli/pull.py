"""`imagebuilder pull`: pin an upstream image, and keep a squashfs of it for enroot."""

from __future__ import annotations

import os
from pathlib import Path

import click

from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.output import json_option, print_json
from imagebuilder.common.errors import BadInput
from imagebuilder.model.enroot_uri import EnrootUri
from imagebuilder.model.hardware import MACHINES
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.squashfs.pull import pull, resolve_tag

_PLATFORMS = {machine: platform for platform, machine in MACHINES.items()}


@click.command("pull")
@click.argument("ref", metavar="docker://REF")
@click.option("-o", "--output", metavar="FILE", help="The squashfs to keep or write.")
@click.option(
    "--platform",
    type=click.Choice(list(MACHINES), case_sensitive=False),
    help="Which image of a multi-platform index goes into FILE; by default this machine's.",
)
@click.option("-a", "--arch", type=click.Choice(list(_PLATFORMS)), help="The same, as `enroot import` spells it.")
@json_option
@click.pass_obj
def command(
    invocation: Invocation, ref: str, output: str | None, platform: str | None, arch: str | None, as_json: bool
) -> None:
    """Print an image's pinned reference. With -o, also make FILE a whole squashfs of exactly that image.

    It stands where `enroot import` stood, and takes docker://[USER@][REGISTRY#]IMAGE[:TAG] too.
    It needs no project and no Docker, and many jobs may call it at once.
    """
    if platform and arch:
        raise click.UsageError("give --platform or --arch, not both")
    if output and output.endswith("/"):
        raise BadInput(f"{output} names a folder", hint="-o takes the name of the squashfs")
    image = _in_registry(ref)
    if output is None:
        pulled = resolve_tag(invocation.workspace, image)
    else:
        # The file is written by renaming, which would replace a link instead of writing to it.
        path = Path(os.path.realpath(output))
        pulled = pull(invocation.workspace, image, platform or _platform_of(arch or os.uname().machine), path)
    if as_json:
        print_json(pulled)
    else:
        click.echo(pulled.reference)


def _in_registry(text: str) -> EnrootUri:
    scheme, separator, _ = text.partition("://")
    if ImageRef(text).in_files or (separator and scheme != "docker"):
        raise BadInput("pull reads only from a registry", hint="the form is docker://REF")
    return EnrootUri.parse(text)


def _platform_of(machine: str) -> str:
    return _PLATFORMS.get(machine, f"linux/{machine}")
