"""Checks what the user's settings demand beyond the lock: a signature.

An image that has just been built cannot have one, so this is no part of `verify_image`.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from imagebuilder.common.digests import digest_of
from imagebuilder.common.errors import BadInput, NotFound, Refused, Unavailable
from imagebuilder.common.files import read_text
from imagebuilder.image.image import PUSHED, Image, open_image
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.reference import Reference
from imagebuilder.model.settings import UserSettings
from imagebuilder.model.verdict import Finding, Verdict
from imagebuilder.store.vouchers import Vouchers
from imagebuilder.store.workspace import Workspace
from imagebuilder.verify.verifier import verify_image

SIGNATURE = "signature"


def verify_trusted(
    workspace: Workspace,
    image: Image,
    locked: LockedTarget,
    vouchers: Vouchers,
    *,
    probe_imports: bool = True,
    signature: bool = True,
) -> Verdict:
    """Verify an image, and its signature too if the user's settings name a key.

    No waiver applies to that: a project cannot excuse itself from what its user demands.
    """
    key = workspace.settings.verify_key
    if not (signature and key):
        return verify_image(workspace, image, locked, vouchers, probe_imports=probe_imports)
    # First, since the import probe runs the image's own programs.
    problem = _why_not_signed(workspace, image, key)
    if problem:
        verdict = verify_image(workspace, image, locked, vouchers, probe_imports=False)
        hint = f"`imagebuilder push {verdict.target} --key FILE` signs it; then verify what was pushed"
        verdict.findings.append(Finding(check=SIGNATURE, message=f"not signed by {key}: {problem}", hint=hint))
        verdict.ok = False
    else:
        verdict = verify_image(workspace, image, locked, vouchers, signed=True, probe_imports=probe_imports)
        verdict.signed_by = key_identity(key)
    verdict.checks = [*verdict.checks, SIGNATURE]
    return verdict


def require_trusted(settings: UserSettings, verdict: Verdict, what: str) -> None:
    """Refuse an earlier verdict, such as a receipt's, that does not meet the user's settings."""
    hint = f"run `imagebuilder export {verdict.target} --squashfs FOLDER` again, with the same settings"
    if settings.verify_key and verdict.signed_by != key_identity(settings.verify_key):
        raise Refused(f"the image of {what} was not checked for a signature by {settings.verify_key}", hint=hint)
    unproved = [component.name for component in verdict.components if component.evidence == "self-reported"]
    if settings.refuse_self_reported and unproved:
        raise Refused(f"only the image of {what} vouches for its build of {', '.join(unproved)}", hint=hint)


def key_identity(key: str) -> str:
    """Return a name that is the same for every copy of a key, in a file or in a variable."""
    from imagebuilder.tools import cosign

    named = cosign.key_argument(key)
    if named.startswith("env://"):
        text = os.environ.get(named.removeprefix("env://"))
        if not text:
            raise BadInput(f"the variable of the key {named} is not set", hint="put the public key in it")
    elif "://" in named:
        return named
    else:
        text = read_text(Path(named))
    return digest_of("".join(text.split()).encode())


def _why_not_signed(workspace: Workspace, image: Image, key: str) -> str | None:
    """Return None if the image has a signature by this key in a registry, or else what was found."""
    from imagebuilder.tools import cosign

    cosign.key_argument(key)  # Refuses a bad key, even if the image is in no registry.
    problems = []
    failure = None
    for reference in dict.fromkeys(_places(workspace, image)):
        try:
            # The signature is on a manifest, so it counts only if that manifest leads to this very config.
            there = open_image(workspace, ImageRef.remote(reference), image.config.platform)
            if there.id != image.id:
                problems.append(f"{reference} is another image")
                continue
            with workspace.progress.task(f"checking the signature of {reference.name}"):
                problem = cosign.why_not_signed(workspace.settings.mirrored_image(reference), key)
            if problem is None:
                return None
            problems.append(f"{reference} has {problem}")
        except NotFound:
            problems.append(f"{reference} is not in its registry")
        except Unavailable as error:
            failure = error
    if failure:  # The signature may be in the registry that did not answer.
        raise failure
    return "; ".join(problems) or "it is in no registry that this machine knows of, and signatures are kept there"


def _places(workspace: Workspace, image: Image) -> Iterator[Reference]:
    """Yield the registry references at which this image may be."""
    if image.registry_reference:
        yield image.registry_reference
    if ImageRef(image.name).in_registry:
        return
    if pushed := PUSHED.recall(workspace.store, image.id):
        yield pushed
    if not image.engine_id:
        return
    details = workspace.engine.inspect(image.engine_id) or {}
    for text in details.get("RepoDigests") or ():
        # The containerd store lists a digest for every name; one with no host was most likely never in a registry.
        with contextlib.suppress(BadInput):
            reference = Reference.parse(text)
            if text.startswith(reference.registry):
                yield reference
