"""`imagebuilder init`: start a project from shipped targets, from an image, or with a blank target."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click
import msgspec

from imagebuilder.cli.completion import complete_shipped_target
from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.output import json_option, print_json
from imagebuilder.common.errors import BadInput, suggest
from imagebuilder.common.files import read_bytes
from imagebuilder.init.blank import write_blank_target
from imagebuilder.init.shipped import copy_into, target_contents
from imagebuilder.lock.related_targets import extended_targets
from imagebuilder.model.enroot_uri import EnrootUri
from imagebuilder.model.hardware import HARDWARE, MACHINES, Hardware, faults_of
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.project import Project


class _InitResult(NamedTuple):
    """What init put into the project, and the command to suggest next."""

    targets: list[str]
    written: list[str]
    kept: list[str]
    next_command: str


@click.command("init")
@click.argument("targets", nargs=-1, metavar="[TARGET]...", shell_complete=complete_shipped_target)
@click.option("--base", metavar="IMAGE", help="The image to build on. A shipped target keeps its other pins.")
@click.option("--from-image", metavar="REF", help="Describe an existing image, so that verify and exec guard it.")
@click.option("--hardware", metavar="NAME", help=f"What a new target is for: {', '.join(HARDWARE)}.")
@click.option("--gpu-arch", metavar="ARCH", help="For any other --hardware: its architecture, such as gfx1250.")
@click.option(
    "--platform",
    type=click.Choice(list(MACHINES), case_sensitive=False),
    help="The platform of --hardware, where its name does not tell. By default linux/amd64, or an image's only one.",
)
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
    gpu_arch: str | None,
    platform: str | None,
    env: tuple[str, ...],
    skip_entrypoint: bool,
    as_json: bool,
) -> None:
    """Start a project here, or add to this one: copy shipped targets (by default demo-cpu) with their recipes.

    With --base and --hardware, TARGET is the name of a new, blank target.

    With --from-image, TARGET is the name to give it. A docker:// image that `push` published gives back the project
    that built it instead, unless it is given another name or --hardware.
    """
    if from_image and (base or len(targets) > 1):
        raise click.UsageError("--from-image takes one target's name and --hardware, and no --base")
    if hardware and not from_image and not (base and len(targets) == 1):
        raise click.UsageError("a new target takes one name, --base IMAGE and --hardware")
    if (gpu_arch or platform) and not hardware:
        raise click.UsageError("--gpu-arch and --platform describe the hardware that --hardware names")
    if (env or skip_entrypoint) and not from_image:
        raise click.UsageError("--env and --skip-entrypoint go with --from-image")
    if not all(re.match(r"[A-Za-z_]\w*=", text) for text in env):
        raise click.BadParameter("expected NAME=VALUE", param_hint="--env")
    project = Project(invocation.directory)
    machine = _hardware(hardware, gpu_arch)
    if machine and platform:
        machine = msgspec.structs.replace(machine, platform=platform)
    if base:
        base = _in_dockers_spelling(base)
    if from_image:
        from_image = _in_dockers_spelling(from_image)
        name = targets[0].lower() if targets else None
        started = None
        if not hardware and not env:
            started = _restore(invocation, project, from_image, name)
        if started is None:
            started = _describe(invocation, project, from_image, name, machine, platform, env, skip_entrypoint)
    elif machine and base:
        started = _start_blank(project, targets[0].lower(), base, machine)
    else:
        started = _copy_shipped(project, targets, base)

    if as_json:
        print_json({"targets": started.targets, "written": started.written, "kept": started.kept})
        return
    for path in started.written:
        click.echo(f"wrote {path}")
    for path in started.kept:
        click.echo(f"kept your own {path}")
    click.echo(f"next: imagebuilder {started.next_command}")


def _in_dockers_spelling(image: str) -> str:
    """Return an image that was copied from a launcher for enroot as a target can name it."""
    ref = ImageRef(image)
    if ref.is_squashfs and not ref.has_prefix:
        hint = f"give the image as docker://REF; `imagebuilder verify --image {image}` then compares the file with it"
        raise BadInput(f"{image} is a squashfs, which has lost the layers that a lock pins", hint=hint)
    if ref.in_files or "#" not in image:
        return image
    return ImageRef.remote(EnrootUri.parse(image).reference).text


def _hardware(name: str | None, gpu_arch: str | None) -> Hardware | None:
    """Return the hardware that the options name or describe."""
    if not name:
        return None
    name = name.lower()
    if not gpu_arch and name not in HARDWARE:
        hint = f"{suggest(name, HARDWARE)}\nother hardware needs --gpu-arch, such as gfx1250 or sm_121"
        raise BadInput(f"unknown hardware {name!r}", hint=hint)
    if gpu_arch:
        described = Hardware(name, "linux/amd64", gpu_arch.lower())
        for _, fault in faults_of(described):
            raise BadInput(fault)
        return HARDWARE.get(name, described)
    return HARDWARE[name]


def _start_blank(project: Project, name: str, base: str, hardware: Hardware) -> _InitResult:
    # Whoever types a shipped target's name expects its components.
    if name in Project.shipped().target_names():
        hint = f"to copy it, leave out --hardware and set that in locks/{name}.toml; for a blank one, take another name"
        raise BadInput(f"{name} is a shipped target", hint=hint)
    write_blank_target(project, name, base, hardware)
    return _InitResult([name], [f"locks/{name}.toml"], [], f"build {name}")


def _restore(invocation: Invocation, project: Project, image: str, name: str | None) -> _InitResult | None:
    """Write the project that was published with the image, if there is one."""
    from imagebuilder.init.restore import restore_project

    restored = restore_project(invocation.workspace, project, image, name)
    if not restored:
        return None
    next_command = f"verify {restored.target}"
    if not restored.fresh:
        next_command += f" --lock locks/{restored.target}.lock"
    return _InitResult([restored.target], restored.written, restored.kept, next_command)


def _describe(
    invocation: Invocation,
    project: Project,
    image: str,
    name: str | None,
    hardware: Hardware | None,
    platform: str | None,
    env: tuple[str, ...],
    skip_entrypoint: bool,
) -> _InitResult:
    """Write a target and a lock that describe a prebuilt image."""
    from imagebuilder.init.prebuilt import EntrypointChoices, write_prebuilt_target

    choices = EntrypointChoices(dict(text.split("=", 1) for text in env), skip_entrypoint)
    name = write_prebuilt_target(invocation.workspace, project, image, name, hardware, platform, choices)
    next_command = f"verify {name}"
    if env:  # The variables still have to be built into the image.
        next_command = f"build {name}"
    return _InitResult([name], [f"locks/{name}.lock", f"locks/{name}.toml"], [], next_command)


def _copy_shipped(project: Project, targets: tuple[str, ...], base: str | None) -> _InitResult:
    shipped = Project.shipped()
    names = list(dict.fromkeys(_shipped_name(shipped, typed) for typed in targets or ["demo-cpu"]))
    written, kept = copy_into(project, shipped, _contents(shipped, names, base), names)
    return _InitResult(names, written, kept, f"build {' '.join(names)}")


def _shipped_name(shipped: Project, typed: str) -> str:
    try:
        return shipped.target_name(typed)
    except BadInput as error:
        hint = f"{error.hint}\nto start a blank one: init {typed} --base IMAGE --hardware NAME"
        raise BadInput(f"no shipped target is called {typed!r}", hint=hint) from error


def _contents(shipped: Project, names: list[str], base: str | None) -> Iterator[tuple[Path, bytes]]:
    """Yield the files of the targets, those that they extend, their recipes, and what else those run."""
    from imagebuilder.plan import recipe_contents
    from imagebuilder.plan.recipe.files import recipe_names

    # An extended target's file makes it a target of the project, so it needs its lock too.
    names = [*names, *(other for name in names for other in extended_targets(shipped, name))]
    recipes = [recipe_contents(shipped, recipe) for recipe in recipe_names(shipped)]
    recipes = [recipe for recipe in recipes if recipe.targets[0] in names]
    for name in dict.fromkeys([*names, *(other for recipe in recipes for other in recipe.targets)]):
        if name in names:
            yield from target_contents(shipped, name, base)
        else:  # A target that only a recipe needs, such as a benchmark's client, keeps its base.
            yield from target_contents(shipped, name, None)
    yield from ((path, read_bytes(path)) for recipe in recipes for path in recipe.files)
