"""`imagebuilder diff`: compare two images or locks."""

from __future__ import annotations

import click

from imagebuilder.cli.completion import complete_file
from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.options import platform_option
from imagebuilder.cli.output import json_option, print_json, print_table
from imagebuilder.common.digests import shortened
from imagebuilder.inspect.differences import Diff, Difference, diff

_FILES_SHOWN = 20
# There the files are what is asked about.
_FILES_SHOWN_OF_A_SQUASHFS = 1000


@click.command("diff")
@click.argument("a", shell_complete=complete_file)
@click.argument("b", shell_complete=complete_file)
@platform_option
@json_option
@click.pass_obj
def command(invocation: Invocation, a: str, b: str, platform: str | None, as_json: bool) -> int:
    """Show what differs between two images, two locks, or one of each. Exit status 1 if anything does.

    A lock is given by its path; an image as for `inspect`. A squashfs is the same as an image if it holds
    that image's files, and what enroot makes of its config.
    """
    images = invocation.image_named(a), invocation.image_named(b)
    result = diff(invocation.workspace, *images, platform, invocation.platforms_of(a, b))
    if as_json:
        print_json(result)
    elif result.same:
        click.echo(_sameness(result))
    else:
        limit = _FILES_SHOWN
        if "squashfs" in (result.a.kind, result.b.kind):
            limit = _FILES_SHOWN_OF_A_SQUASHFS
        files = [each for each in result.differences if each.group == "file"]
        shown = [each for each in result.differences if each.group != "file"] + files[:limit]
        print_table(["KIND", "NAME", "A", "B"], map(_row, shown))
        if len(files) > limit:
            click.echo(f"and {len(files) - limit} more files; --json lists them all")
    if result.same:
        return 0
    return 1


def _row(difference: Difference) -> list[str]:
    values = shortened(_shown(difference.before), _shown(difference.after))
    return [difference.group, difference.name, *values]


def _shown(value: str | None) -> str:
    """Return a value so that a missing one and an empty one look different."""
    if value is None:
        return "-"
    return value or '""'


def _sameness(result: Diff) -> str:
    kinds = {result.a.kind, result.b.kind}
    if kinds == {"image", "squashfs"}:
        return "no difference: the squashfs holds the image's files, and enroot's own follow from its config"
    if len(kinds) > 1:
        return "no difference in versions or settings; `imagebuilder verify` also checks every file"
    if result.a.kind == "image" and result.a.id != result.b.id:
        return "no difference in files or settings, though the IDs differ"
    return "no difference"
