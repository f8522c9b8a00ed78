"""What travels beside a pushed image: the project that rebuilds it, and its SBOM."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from imagebuilder.common.digests import digest_of
from imagebuilder.common.progress import Progress
from imagebuilder.fetch.project_files import lock_file, own_files, pinned_files, target_texts
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.model.lock import Lock
from imagebuilder.model.project import Project
from imagebuilder.model.target import target_checksum
from imagebuilder.publish import sbom
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.parallel import each
from imagebuilder.tools.registry.client import AgainstPolicy
from imagebuilder.tools.registry.oci_artifact import MANIFEST_TYPE, Blob, artifact_manifest, list_as_referrers
from imagebuilder.tools.registry.writer import RegistryWriter

PROJECT_TYPE = "application/vnd.imagebuilder.project.v1"
_WORKERS = 4


def attachment_tag(manifest_digest: str, kind: str) -> str:
    """Return the tag of something that belongs to an image, in the form that cosign uses."""
    return f"{manifest_digest.replace(':', '-')}.{kind}"


def project_files(workspace: Workspace, project: Project, lock: Lock) -> dict[str, bytes]:
    """Return the files that rebuild a lock's image, by their paths from the project's root.

    Dockerfiles and patches are those that were locked, whatever the project holds now.
    """
    upstream = Upstream(workspace, project.root)
    files = pinned_files(upstream, own_files(upstream, lock), share=True)
    files |= lock_file(lock)
    files |= target_texts(project, lock.target)
    if target_checksum(project.target(lock.target)) != lock.target_checksum:
        workspace.progress.warn(f"the attached {lock.target}.toml is newer than the lock: rebuild with `build --lock`")
    return dict(sorted(files.items()))


def attach(
    progress: Progress, registry: RegistryWriter, subject: Blob, files: Mapping[str, bytes], sbom_json: bytes
) -> None:
    """Attach the project's files and the SBOM to the image whose manifest is `subject`.

    Each file is a layer with its path as the title, so that `oras pull` gives the project too.
    """
    each(registry.put_blob, {*files.values(), sbom_json}, _WORKERS)
    project_layers = [Blob.of("text/plain", content, path) for path, content in files.items()]
    sbom_layers = [Blob.of(sbom.MEDIA_TYPE, sbom_json, "sbom.cdx.json")]
    attachments = [("project", PROJECT_TYPE, project_layers), ("sbom", sbom.MEDIA_TYPE, sbom_layers)]
    manifests = {}
    tags = {}
    for kind, artifact_type, layers in attachments:
        manifests[artifact_type] = artifact_manifest(registry, artifact_type, layers, subject)
        tags[artifact_type] = attachment_tag(subject.digest, kind)
    each(lambda name: put_unless_immutable(progress, registry, manifests[name], tags[name]), manifests)
    # The list only helps other tools to find them; we go by the tags.
    with contextlib.suppress(AgainstPolicy):
        list_as_referrers(registry, subject.digest, manifests)


def put_unless_immutable(progress: Progress, registry: RegistryWriter, manifest: bytes, tag: str) -> None:
    """Tag an attachment. If the registry's tags are immutable, the first attachment stands.

    That one was made for the same image, and so for the same lock.
    """
    try:
        registry.put_manifest(manifest, MANIFEST_TYPE, tag)
    except AgainstPolicy:
        # The registry took it, and its rule is only against serving it.
        if registry.withholds(digest_of(manifest)):
            return
        tag_exists = registry.withholds(tag) or registry.find_manifest(tag) is not None
        if not tag_exists:
            raise
        progress.warn(f"{registry.reference.name}:{tag} is immutable, and keeps what an earlier push attached")
