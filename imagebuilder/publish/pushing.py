"""Publishing a verified image. Tags come last, so a push that is cut short leaves no name on half an image."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from imagebuilder.image import oci
from imagebuilder.image.image import PUSHED, Image
from imagebuilder.image.sending import Sender
from imagebuilder.model.built_file import built_text
from imagebuilder.model.digests import digest_of
from imagebuilder.model.errors import Refused, Unavailable
from imagebuilder.model.labels import immutable_tag
from imagebuilder.model.lock import Lock
from imagebuilder.model.progress import Progress
from imagebuilder.model.project import Project
from imagebuilder.model.reference import Reference
from imagebuilder.model.verdict import Verdict
from imagebuilder.publish.attachments import attach, project_files
from imagebuilder.publish.enroot_reference import twin_tag
from imagebuilder.publish.sbom import sbom_of
from imagebuilder.publish.signing import SigningKey, sign_image
from imagebuilder.publish.tags import repository_of
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.oci_artifact import Blob
from imagebuilder.tools.registry import AgainstPolicy
from imagebuilder.verify.evidence import vouched_builds
from imagebuilder.verify.gate import require_ok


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
    workspace.store.remember(PUSHED, image.id, reference)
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
