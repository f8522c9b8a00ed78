"""Publishing a verified image. Tags come last, so a push that is cut short leaves no name on half an image.

A target's repository, and the tags in it that move.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from imagebuilder.common.credentials import without_login
from imagebuilder.common.digests import digest_of
from imagebuilder.common.errors import BadInput, NotFound, Refused, Unavailable
from imagebuilder.common.progress import Progress
from imagebuilder.image import oci
from imagebuilder.image.destinations.registry import Sender
from imagebuilder.image.image import PUSHED, Image
from imagebuilder.model.built_file import built_text
from imagebuilder.model.image_ref import plain_registry
from imagebuilder.model.labels import immutable_tag, is_immutable_tag
from imagebuilder.model.lock import Lock
from imagebuilder.model.project import Project
from imagebuilder.model.reference import Reference
from imagebuilder.model.verdict import Verdict
from imagebuilder.publish.attachments import attach, project_files
from imagebuilder.publish.enroot_reference import twin_tag
from imagebuilder.publish.sbom import sbom_of
from imagebuilder.publish.sign import SigningKey, sign_image
from imagebuilder.store.records import Record
from imagebuilder.store.store import Store
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.registry.client import AgainstPolicy, Registry
from imagebuilder.tools.registry.oci_artifact import Blob
from imagebuilder.tools.registry.writer import RegistryWriter
from imagebuilder.verify.evidence import vouched_builds
from imagebuilder.verify.targets import require_ok


@dataclass
class Pushed:
    reference: Reference
    """`name@digest`, as the registry confirmed it."""
    tag: str
    """The immutable one."""
    layers: int
    layers_sent: int
    bytes_sent: int
    signed: bool


def push_image(
    workspace: Workspace,
    project: Project,
    image: Image,
    lock: Lock,
    verdict: Verdict,
    registry: str,
    *,
    key: str | None = None,
) -> Pushed:
    """Safe to repeat: it sends what is missing. `key` is cosign's private key. No moving tag is touched."""
    require_ok(verdict)
    if (verdict.image_id, verdict.lock_digest) != (image.id, lock.digest):
        raise Refused(f"{image.name} has not been verified against this lock of {lock.target}")
    repository, tag = repository_of(registry, lock.target), immutable_tag(lock.digest, image.id)
    if workspace.offline:
        raise Unavailable(f"{repository} is a registry, and this command is offline")
    signing_key = SigningKey.open(key) if key else None
    if signing_key:
        for name in (component.name for component in verdict.components if component.evidence == "self-reported"):
            workspace.progress.warn(f"the signature will vouch for {name}, which this machine did not build")
    files, bill = project_files(workspace, project, lock), sbom_of(image, lock)
    if builds := vouched_builds(verdict):
        files[f"locks/{lock.target}.built"] = built_text(builds).encode()
    sender = Sender(workspace, image, lock.base, repository)

    def complete(manifest: bytes) -> None:
        subject = Blob.of(oci.media_type_of(manifest), manifest)
        attach(workspace.progress, sender.registry, subject, files, bill)
        if signing_key:
            with workspace.progress.task(f"signing {lock.target}"):
                sign_image(repository.at(subject.digest), signing_key)

    manifest = _put_under_immutable_tag(workspace.progress, sender, tag, complete)
    reference = repository.at(workspace.store.add(manifest))
    if oci.media_type_of(manifest) != oci.DOCKER_MANIFEST_TYPE and (twin := sender.send()) != manifest:
        complete(twin)
        sender.registry.put_manifest(twin, oci.media_type_of(twin), twin_tag(digest_of(manifest)))
    PUSHED.remember(workspace.store, image.id, reference)
    image.registry_reference, verdict.registry_reference = reference, str(reference)
    sent = sender.sent
    return Pushed(reference, tag, len(image.config.diff_ids), len(sent), sum(blob.size for blob in sent), bool(key))


def _put_under_immutable_tag(
    progress: Progress, sender: Sender, tag: str, complete: Callable[[bytes], object]
) -> bytes:
    """The manifest that the tag holds in the end. `complete` adds what must be there before the tag is."""
    registry, name = sender.registry, f"{sender.registry.reference.name}:{tag}"

    def tagged() -> bytes | None:
        found = registry.find_manifest(tag)
        if found:
            sender.require_same(found.body, name)
        return found.body if found else None

    try:
        manifest = tagged() or sender.send()
    except AgainstPolicy:  # It may be served once it is signed.
        manifest = sender.send()
    complete(manifest)
    try:
        # Another machine may have pushed this image meanwhile, compressed in another way. The first one stands.
        first = tagged()
    except AgainstPolicy:
        # If ours is served, the tag holds something else.
        if not registry.withholds(digest_of(manifest)):
            raise
        first = manifest
    if first is None:
        registry.put_manifest(manifest, oci.media_type_of(manifest), tag)
    elif first != manifest:
        complete(first)
    if registry.withholds(tag):
        progress.warn(f"a rule of the registry keeps {name} from being pulled, as for an unsigned or unscanned image")
    return first or manifest


_TAGGED = Record("tagged", str)


def repository_of(registry: str, target: str) -> Reference:
    """`registry` is a host with any folders below it, such as ghcr.io/team."""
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
    if not re.fullmatch(r"\w[\w.-]{0,127}", tag, re.ASCII):
        raise BadInput(f"{tag!r} is not a tag", hint="use up to 128 letters, digits, dots, dashes and underscores")
    if is_immutable_tag(tag) or re.match(r"sha256-[0-9a-f]{64}", tag):
        raise BadInput(f"{tag} has the form of a tag that never moves", hint="choose another name")


def read_tag(repository: Reference, tag: str) -> Reference | None:
    """`name@digest`, or None if there is no such tag."""
    try:
        return repository.at(Registry(repository).manifest(tag).digest)
    except NotFound:
        return None


def move_tag(store: Store, image: Reference, tag: str) -> None:
    """Point a tag of the image's repository at its digest, in one request, and confirm it."""
    assert image.digest
    require_movable(tag)
    registry, name = RegistryWriter(image), f"{image.name}:{tag}"
    # A registry may withhold an image that is unsigned, so `push` keeps the manifest.
    manifest = store.read_if_intact(image.digest) or registry.manifest(image.digest).body
    try:
        registry.put_manifest(manifest, oci.media_type_of(manifest), tag)
    except AgainstPolicy:
        # A tag that can be neither read nor moved is still where this machine put it.
        if _TAGGED.recall(store, name) != image.digest or not registry.withholds(tag):
            raise
    _TAGGED.remember(store, name, image.digest)
