"""`imagebuilder push`: publish a verified image, or share what it is built from."""

from __future__ import annotations

from pathlib import Path

import click

from imagebuilder.cli.each_target import TargetOutcome, for_each_target, targets_argument
from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.options import (
    image_option,
    lock_option,
    registry_option,
    self_reported_option,
    signing_key_option,
)
from imagebuilder.cli.output import json_option
from imagebuilder.cli.pushing import Pusher
from imagebuilder.image.places import Places
from imagebuilder.model.freshness import usable_lock
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.publish.shared_store import share_lock
from imagebuilder.verify.targets import check_target


@click.command("push")
@targets_argument(required=True)
@registry_option("The image goes to PREFIX/TARGET. By default the site file's registry.")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="Also move this tag to it, last of all.")
@signing_key_option
@image_option
@lock_option
@self_reported_option
@click.option("--shared", is_flag=True, help="Instead of the image, put its inputs and artefacts in the shared store.")
@click.option("--with-base", is_flag=True, help="With --shared: the base too.")
@json_option
@click.pass_obj
def command(
    invocation: Invocation,
    targets: tuple[str, ...],
    registry: str | None,
    tags: tuple[str, ...],
    key: str | None,
    image: str | None,
    lock_file: Path | None,
    shared: bool,
    with_base: bool,
    as_json: bool,
) -> int:
    """Verify each target's image, and publish it under a tag that never moves, with its project and an SBOM.

    Prints NAME@DIGEST once the registry has confirmed it.
    """
    workspace = invocation.workspace
    project = invocation.project
    names = project.select(targets)
    if (image or lock_file) and len(names) > 1:
        raise click.UsageError("--image and --lock go with one target")
    if (with_base and not shared) or (shared and (tags or image)):
        raise click.UsageError("--with-base goes with --shared, and --tag and --image do not")

    def share(name: str) -> TargetOutcome:
        return _share(invocation, name, lock_file, with_base, as_json)

    if shared:
        return for_each_target(invocation, names, share, as_json=as_json)
    pusher = Pusher.checked(invocation, registry, names[0], tags, key)

    def push(name: str) -> TargetOutcome:
        places = Places(workspace, project, pusher.prefix)
        checked = check_target(
            workspace, project, name, image=image, lock_file=lock_file, signature=False, places=places
        )
        entry = pusher.push(checked.image, checked.lock, checked.verdict, lock_file)
        if not as_json:
            click.echo(entry["reference"])
        return True, entry

    return for_each_target(invocation, names, push, as_json=as_json)


def _share(invocation: Invocation, name: str, lock_file: Path | None, with_base: bool, as_json: bool) -> TargetOutcome:
    project = invocation.project
    target = project.target(name)
    lock = usable_lock(project, name, target, lock_file)
    done = share_lock(invocation.workspace, project, LockedTarget(lock, target), with_base=with_base)
    if done.not_built:
        invocation.progress.warn(f"{name}: this machine has no build of {', '.join(done.not_built)} to share")
    if not as_json:
        held = f"{done.inputs} inputs and {done.artefacts} artefacts"
        if done.base:
            held += ", and the base"
        click.echo(f"{name}: {done.repository} has {held}; {done.new} of them are new")
    return True, vars(done)
