"""`imagebuilder verify`: compare images with their locks."""

from __future__ import annotations

import itertools
from pathlib import Path

import click
import msgspec

from imagebuilder.cli.each_target import TargetOutcome, for_each_target, targets_argument
from imagebuilder.cli.invocation import Invocation
from imagebuilder.cli.options import lock_option, self_reported_option
from imagebuilder.cli.output import json_option
from imagebuilder.cli.verdict import print_verdict
from imagebuilder.common.errors import BadInput, NotFound, Unavailable
from imagebuilder.image.enroot.opening import names_a_squashfs
from imagebuilder.image.image import Image
from imagebuilder.model.reference import Reference
from imagebuilder.model.verdict import Verdict
from imagebuilder.store.workspace import Workspace
from imagebuilder.verify.targets import select_targets, verify_selected

_SPELLINGS = ("docker", "enroot")


class _VerifyCommand(click.Command):
    """Lets --print-ref take the next word only if that is a spelling, so that a target may follow it."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Give a bare --print-ref its default value."""
        spelled = []
        for word, following in itertools.pairwise([*args, ""]):
            if word == "--print-ref" and following not in _SPELLINGS:
                word = "--print-ref=docker"
            spelled.append(word)
        return super().parse_args(ctx, spelled)


@click.command("verify", cls=_VerifyCommand)
@targets_argument()
@click.option(
    "--image",
    metavar="REF",
    help="A local name, docker://REF, oci:DIR, docker-archive:FILE or FILE.sqsh; by default TARGET:latest.",
)
@lock_option
@click.option(
    "--print-ref",
    "spelling",
    type=click.Choice(_SPELLINGS),
    help="Print only the image's digest-pinned reference, and only if it passes. The spelling is docker's by default.",
)
@click.option("--key", metavar="FILE", help="Require a signature by this public key of cosign's.")
@self_reported_option
@json_option
@click.pass_obj
def command(
    invocation: Invocation,
    targets: tuple[str, ...],
    image: str | None,
    lock_file: Path | None,
    spelling: str | None,
    key: str | None,
    as_json: bool,
) -> int:
    """Check images against their locks: the lock, versions.txt and the real files must agree.

    With no target, every one that is built. With --image and --lock, no project is needed.
    """
    if spelling and as_json:
        raise click.UsageError("--print-ref prints nothing else, so it cannot go with --json")
    try:
        project = invocation.project
    except BadInput:
        if lock_file is None:
            raise
        project = None
    workspace = invocation.workspace
    if key == "":
        raise click.BadParameter("it is empty", param_hint="--key")
    if key:
        workspace.settings.verify_key = key
    verify_one = verify_selected
    if image and names_a_squashfs(image):
        from imagebuilder.squashfs.verifying import target_of, verify_squashfs

        verify_one = verify_squashfs
        if project and not targets and not lock_file:
            targets = (target_of(workspace, project, image),)
    names = select_targets(workspace, project, targets, image, lock_file)
    if not names:
        hint = "run `imagebuilder build TARGET`, or name a target whose image is in a registry"
        raise NotFound("no target has been built on this machine, so there is nothing to verify", hint=hint)

    def verify(name: str) -> TargetOutcome:
        verdict, opened = verify_one(workspace, project, name, image, lock_file)
        if not as_json:
            print_verdict(verdict, err=spelling is not None)
        if spelling and verdict.ok:
            click.echo(_pinned_reference(workspace, verdict, opened, spelling))
        return verdict.ok, msgspec.to_builtins(verdict)

    return for_each_target(invocation, names, verify, as_json=as_json)


def _pinned_reference(workspace: Workspace, verdict: Verdict, image: Image, spelling: str) -> str:
    """Return a name for exactly this image: its digest in a registry, or else its ID in the engine."""
    if verdict.registry_reference:
        reference = Reference.parse(verdict.registry_reference)
        if spelling == "docker":
            return str(reference)
        from imagebuilder.publish.enroot_reference import enroot_reference

        return enroot_reference(workspace, image, reference, verdict.target)
    if image.engine_id and spelling == "docker":
        return image.engine_id
    raise Unavailable(
        f"{verdict.image} has no digest in a registry", hint=f"run `imagebuilder push {verdict.target}` first"
    )
