"""Publishing a verified image. Tags come last, so a push that is cut short leaves no name on half an image."""

from __future__ import annotations

from dataclasses import dataclass

from imagebuilder.image import oci
from imagebuilder.image.image import PUSHED, Image
from imagebuilder.image.sending import Sender
from imagebuilder.model.built_file import built_text
from imagebuilder.model.errors import Refused, Unavailable
from imagebuilder.model.labels import immutable_tag
from imagebuilder.model.lock import Lock
from imagebuilder.model.project import Project
from imagebuilder.model.reference import Reference
from imagebuilder.model.verdict import Verdict
from imagebuilder.publish.attachments import attach, project_files
from imagebuilder.publish.sbom import sbom_of
from imagebuilder.publish.tags import repository_of
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools import cosign
from imagebuilder.tools.oci_artifact import Blob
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
    if key:
        cosign.require_signing_key(key)
        for name in (component.name for component in verdict.components if component.evidence == "self-reported"):
            workspace.progress.warn(f"the signature will vouch for {name}, which this machine did not build")
    files, bill = project_files(workspace, project, lock), sbom_of(image, lock)
    if builds := vouched_builds(verdict):
        files[f"locks/{lock.target}.built"] = built_text(builds).encode()
    sender = Sender(workspace, image, lock.base, repository)

    def tagged() -> bytes | None:
        found = sender.registry.find_manifest(tag)
        if found:
            sender.require_same(found.body, f"{repository}:{tag}")
        return found.body if found else None

    def complete(manifest: bytes) -> Reference:
        subject = Blob.of(oci.MANIFEST_TYPE, manifest)
        attach(sender.registry, subject, files, bill)
        if key:
            with workspace.progress.task(f"signing {lock.target}"):
                cosign.sign(repository.at(subject.digest), key)
        return repository.at(subject.digest)

    manifest = tagged() or sender.send()
    reference = complete(manifest)
    # Another machine may have pushed this image meanwhile, compressed in another way. The first one stands.
    first = tagged()
    if first is None:
        sender.registry.put_manifest(manifest, oci.MANIFEST_TYPE, tag)
    elif first != manifest:
        reference = complete(first)
    workspace.store.remember(PUSHED, image.id, reference)
    image.registry_reference, verdict.registry_reference = reference, str(reference)
    sent = sender.sent
    return Pushed(reference, tag, len(image.config.diff_ids), len(sent), sum(blob.size for blob in sent), bool(key))
