"""Pushing a verified image to its target's repository, and moving tags there.

The image's tag comes last, so a push that is cut short leaves no name on half an image.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from imagebuilder.common.credentials import without_login
from imagebuilder.common.digests import digest_of
from imagebuilder.common.errors import BadInput, NotFound, Refused, Unavailable
from imagebuilder.common.progress import Progress
from imagebuilder.image import oci
from imagebuilder.image.destinations.registry import Sender
from imagebuilder.image.image import PUSHED, Image
from imagebuilder.image.index.published import borrow_base_index
from imagebuilder.image.places import Places
from imagebuilder.model.built_file import RecordedBuild, built_text
from imagebuilder.model.image_ref import plain_registry
from imagebuilder.model.labels import immutable_tag, is_immutable_tag
from imagebuilder.model.lock import Lock
from imagebuilder.model.project import Project
from imagebuilder.model.reference import Reference
from imagebuilder.model.verdict import Verdict
from imagebuilder.publish.attachments import attach, project_files
from imagebuilder.publish.base_index import publish_base_index
from imagebuilder.publish.enroot_reference import twin_tag
from imagebuilder.publish.sbom import remembered_sbom
from imagebuilder.publish.sign import SigningKey, sign_image
from imagebuilder.store.records import Record
from imagebuilder.store.store import Store
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.registry.client import AgainstPolicy, Registry
from imagebuilder.tools.registry.oci_artifact import Blob
from imagebuilder.tools.registry.writer import RegistryWriter
from imagebuilder.verify.evidence import vouched_builds
from imagebuilder.verify.targets import require_ok

# The digest at which this machine last pointed a tag, by the tag's full name.
_TAGGED = Record("tagged", str)


@dataclass
class Pushed:
    """What a push did."""

    reference: Reference
    """`name@digest`, as the registry confirmed it."""
    tag: str
    """The immutable one."""
    layers: int
    layers_sent: int
    bytes_sent: int
    signed: bool
    base_index: RecordedBuild | None
    """The line for locks/T.built, which the caller writes."""


def push_image(
    workspace: Workspace,
    project: Project,
    image: Image,
    lock: Lock,
    verdict: Verdict,
    registry: str,
    *,
    key: str | None = None,
    lock_file: Path | None = None,
) -> Pushed:
    """Push an image under its immutable tag, with its project, its SBOM, its base's index and any signature.

    It is safe to repeat, and sends only what is missing. `key` is cosign's private key.
    No moving tag is touched.
    """
    require_ok(verdict)
    if verdict.image_id != image.id or verdict.lock_digest != lock.digest:
        raise Refused(f"{image.name} has not been verified against this lock of {lock.target}")
    repository = repository_of(registry, lock.target)
    tag = immutable_tag(lock.digest, image.id)
    if workspace.offline:
        raise Unavailable(f"{repository} is a registry, and this command is offline")

    signing_key = None
    if key:
        signing_key = SigningKey.open(key)
        _warn_of_self_reported(workspace.progress, verdict)
    files = project_files(workspace, project, lock)
    sbom_json = remembered_sbom(workspace.store, image, lock)
    sender = Sender(workspace, image, lock.base, repository)
    # First, so that a registry that refuses us does so before anything is compressed.
    sender.registry.put_blob(image.config_bytes)
    loan = borrow_base_index(
        Places(workspace, project, plain_registry(registry)), lock, project.lock_path(lock.target), lock_file
    )
    base_index = publish_base_index(workspace, sender.registry, lock.base, loan)
    builds = vouched_builds(verdict)
    if base_index:
        builds.add(base_index)
    if builds:
        files[f"locks/{lock.target}.built"] = built_text(builds).encode()

    def attach_and_sign(manifest: bytes) -> None:
        subject = Blob.of(oci.media_type_of(manifest), manifest)
        attach(workspace.progress, sender.registry, subject, files, sbom_json)
        if signing_key:
            with workspace.progress.task(f"signing {lock.target}"):
                sign_image(repository.at(subject.digest), signing_key)

    manifest = _put_under_immutable_tag(workspace.progress, sender, tag, attach_and_sign)
    reference = repository.at(workspace.store.add(manifest))
    _put_twin_for_enroot(sender, manifest, attach_and_sign)
    PUSHED.remember(workspace.store, image.id, reference)
    image.registry_reference = reference
    verdict.registry_reference = str(reference)
    return Pushed(
        reference=reference,
        tag=tag,
        layers=len(image.config.diff_ids),
        layers_sent=len(sender.sent),
        bytes_sent=sum(blob.size for blob in sender.sent),
        signed=signing_key is not None,
        base_index=base_index,
    )


def _warn_of_self_reported(progress: Progress, verdict: Verdict) -> None:
    for component in verdict.components:
        if component.evidence == "self-reported":
            progress.warn(f"the signature will vouch for {component.name}, which this machine did not build")


def _put_under_immutable_tag(
    progress: Progress,
    sender: Sender,
    tag: str,
    attach_and_sign: Callable[[bytes], None],
) -> bytes:
    """Send the image unless the tag has it, and return the manifest that the tag holds in the end."""
    registry = sender.registry
    try:
        manifest = _tagged_manifest(sender, tag) or sender.send()
    except AgainstPolicy:  # It may be served once it is signed.
        manifest = sender.send()
    attach_and_sign(manifest)

    # Another machine may have pushed this image meanwhile, compressed in another way.
    # The first one stands.
    try:
        first = _tagged_manifest(sender, tag, confirmed=manifest)
    except AgainstPolicy:
        # If ours is served, the tag holds something else.
        if not registry.withholds(digest_of(manifest)):
            raise
        first = manifest
    if first is None:
        registry.put_manifest(manifest, oci.media_type_of(manifest), tag)
    elif first != manifest:
        attach_and_sign(first)
        manifest = first

    if registry.withholds(tag):
        name = f"{registry.reference.name}:{tag}"
        progress.warn(f"a rule of the registry keeps {name} from being pulled, as for an unsigned or unscanned image")
    return manifest


def _tagged_manifest(sender: Sender, tag: str, confirmed: bytes | None = None) -> bytes | None:
    """Return the manifest under a tag, if it has one. Refuse that of another image."""
    found = sender.registry.find_manifest(tag)
    if not found:
        return None
    if found.body != confirmed:
        sender.require_same(found.body, f"{sender.registry.reference.name}:{tag}")
    return found.body


def _put_twin_for_enroot(sender: Sender, tagged: bytes, attach_and_sign: Callable[[bytes], None]) -> None:
    """Add the image in Docker's format, which enroot asks for, if its tag holds it in OCI's."""
    if oci.media_type_of(tagged) == oci.DOCKER_MANIFEST_TYPE:
        return
    twin = sender.send()
    if twin != tagged:
        attach_and_sign(twin)
        sender.registry.put_manifest(twin, oci.media_type_of(twin), twin_tag(digest_of(tagged)))


def repository_of(registry: str, target: str) -> Reference:
    """Return a target's repository. `registry` is a host with any folders, such as ghcr.io/team."""
    prefix = plain_registry(registry)
    host = prefix.partition("/")[0]
    hint = "give a host and any folders below it, with no scheme or tag: ghcr.io/team, docker.io/team, localhost:5000"
    try:
        repository = Reference.parse(f"{prefix}/{target}")
    except BadInput:
        raise BadInput(f"{without_login(registry)!r} is not a registry", hint=hint) from None
    # Docker reads a bare word as an account on Docker Hub, which is a bad place to publish to by mistake.
    if "." not in host and ":" not in host and host != "localhost":
        raise BadInput(f"{registry!r} names no registry's host", hint=hint)
    return repository


def require_movable(tag: str) -> None:
    """Refuse what is no tag, and a tag of the form that we give images and their attachments."""
    if not re.fullmatch(r"\w[\w.-]{0,127}", tag, re.ASCII):
        raise BadInput(f"{tag!r} is not a tag", hint="use up to 128 letters, digits, dots, dashes and underscores")
    if is_immutable_tag(tag) or re.match(r"sha256-[0-9a-f]{64}", tag):
        raise BadInput(f"{tag} has the form of a tag that never moves", hint="choose another name")


def read_tag(repository: Reference, tag: str) -> Reference | None:
    """Return the `name@digest` that a tag points at, or None if there is no such tag."""
    try:
        return repository.at(Registry(repository).manifest(tag).digest)
    except NotFound:
        return None


def move_tag(store: Store, image: Reference, tag: str) -> None:
    """Point a tag of the image's repository at its digest, in one request, and confirm it."""
    assert image.digest
    require_movable(tag)
    registry = RegistryWriter(image)
    name = f"{image.name}:{tag}"
    # A registry may withhold an image that is unsigned, so `push` keeps the manifest.
    manifest = store.read_if_intact(image.digest) or registry.manifest(image.digest).body
    try:
        registry.put_manifest(manifest, oci.media_type_of(manifest), tag)
    except AgainstPolicy:
        # A tag that can be neither read nor moved is still where this machine put it.
        if _TAGGED.recall(store, name) != image.digest or not registry.withholds(tag):
            raise
    _TAGGED.remember(store, name, image.digest)
