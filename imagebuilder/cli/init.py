from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

import click

from imagebuilder.cli.completion import complete_shipped_target
from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.output import json_option, print_json
from imagebuilder.common.errors import BadInput
from imagebuilder.common.files import read_bytes
from imagebuilder.init.shipped import copy_into, target_contents
from imagebuilder.lock.related_targets import extended_targets
from imagebuilder.model.hardware import HARDWARE
from imagebuilder.model.project import Project


@click.command("init")
@click.argument("targets", nargs=-1, metavar="[TARGET]...", shell_complete=complete_shipped_target)
@click.option("--base", metavar="IMAGE", help="Build on this image instead. The other pins stay.")
@click.option("--from-image", metavar="REF", help="Describe an existing image, so that verify and exec guard it.")
@click.option("--hardware", type=click.Choice(list(HARDWARE), case_sensitive=False), help="With --from-image: its GPU.")
@click.option(
    "-e",
    "--env",
    multiple=True,
    metavar="NAME=VALUE",
    help="With --from-image: a variable that its entrypoint sets. `build` then bakes it in.",
)
@click.option("--skip-entrypoint", is_flag=True, help="With --from-image: do without what else its entrypoint sets.")
@json_option
@click.pass_obj
def command(
    invocation: Invocation,
    targets: tuple[str, ...],
    base: str | None,
    from_image: str | None,
    hardware: str | None,
    env: tuple[str, ...],
    skip_entrypoint: bool,
    as_json: bool,
) -> None:
    """Start a project here, or add to this one: copy shipped targets (by default demo-cpu) with their recipes.

    With --from-image, TARGET is the name to give it. A docker:// image that `push` published gives back the project
    that built it instead, unless it is given another name or --hardware.
    """
    if (from_image and (base or len(targets) > 1)) or (hardware and not from_image):
        raise click.UsageError("--from-image takes one target's name and --hardware, and no --base")
    if (env or skip_entrypoint) and not from_image:
        raise click.UsageError("--env and --skip-entrypoint go with --from-image")
    if not all(re.match(r"[A-Za-z_]\w*=", text) for text in env):
        raise click.BadParameter("expected NAME=VALUE", param_hint="--env")
    project, kept = Project(invocation.directory), list[str]()
    name, restored = targets[0].lower() if targets else None, None
    if from_image and not hardware and not env:
        from imagebuilder.init.restore import restore_project

        restored = restore_project(invocation.workspace, project, from_image, name)
    if restored:
        names, written, kept = [restored.target], restored.written, restored.kept
    elif from_image:
        from imagebuilder.init.prebuilt import EntrypointChoices, write_prebuilt_target

        choices = EntrypointChoices(dict(text.split("=", 1) for text in env), skip_entrypoint)
        names = [write_prebuilt_target(invocation.workspace, project, from_image, name, hardware, choices)]
        written = [f"locks/{names[0]}.{suffix}" for suffix in ("lock", "toml")]
    else:
        shipped = Project.shipped()
        names = list(dict.fromkeys(_shipped_name(shipped, typed) for typed in targets or ["demo-cpu"]))
        written, kept = copy_into(project, shipped, _contents(shipped, names, base), names)
    if as_json:
        print_json({"targets": names, "written": written, "kept": kept})
        return
    for line in (*(f"wrote {path}" for path in written), *(f"kept your own {path}" for path in kept)):
        click.echo(line)
    as_it_is = f" --lock locks/{restored.target}.lock" if restored and not restored.fresh else ""
    is_finished = from_image and not restored and not env
    click.echo(f"next: imagebuilder {'verify' if is_finished else 'build'} {' '.join(names)}{as_it_is}")


def _shipped_name(shipped: Project, typed: str) -> str:
    try:
        return shipped.target_name(typed)
    except BadInput as error:
        raise BadInput(f"no shipped target is called {typed!r}", hint=error.hint) from error


def _contents(shipped: Project, names: list[str], base: str | None) -> Iterator[tuple[Path, bytes]]:
    """The targets, those that they extend, their recipes, and what else those run, such as a benchmark's client."""
    from imagebuilder.plan import recipe_contents
    from imagebuilder.plan.recipe.files import recipe_names

    # An extended target's file makes it a target of the project, so it needs its lock too.
    names = [*names, *(other for name in names for other in extended_targets(shipped, name))]
    recipes = [recipe_contents(shipped, recipe) for recipe in recipe_names(shipped)]
    recipes = [recipe for recipe in recipes if recipe.targets[0] in names]
    for name in dict.fromkeys([*names, *(other for recipe in recipes for other in recipe.targets)]):
        yield from target_contents(shipped, name, base if name in names else None)
    yield from ((path, read_bytes(path)) for recipe in recipes for path in recipe.files)
