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
from imagebuilder.common.errors import BadInput
from imagebuilder.model.freshness import usable_lock
from imagebuilder.model.labels import lock_tag
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.site import find_site
from imagebuilder.publish.push import move_tag, push_image, repository_of, require_movable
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
    prefix = registry or find_site(project).registry
    if not prefix:
        raise BadInput("no registry to push to", hint="give --registry PREFIX, or set `registry` in the site file")
    # Refuse a bad prefix or tag before anything is verified or sent.
    repository_of(prefix, names[0])
    for tag in tags:
        require_movable(tag)

    def push(name: str) -> TargetOutcome:
        checked = check_target(workspace, project, name, image=image, lock_file=lock_file, signature=False)
        pushed = push_image(workspace, project, checked.image, checked.lock, checked.verdict, prefix, key=key)
        moving = [lock_tag(checked.lock.digest), *tags]
        for tag in moving:
            move_tag(workspace.store, pushed.reference, tag)
        given = [pushed.tag, *moving]
        sent = f"sent {pushed.layers_sent} of {pushed.layers} layers ({pushed.bytes_sent / 1e6:.1f} MB)"
        if pushed.signed:
            sent += "; signed"
        workspace.progress.say(f"{name}: {sent}; tagged {', '.join(given)}")
        if not as_json:
            click.echo(pushed.reference)
        return True, {**vars(pushed), "reference": str(pushed.reference), "tags": given, "image_id": checked.image.id}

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
