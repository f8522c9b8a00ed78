"""What travels beside a pushed image: the project that rebuilds it, and its SBOM."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping

import msgspec

from imagebuilder.common.credentials import without_credentials
from imagebuilder.common.digests import digest_of
from imagebuilder.common.files import read_text
from imagebuilder.common.progress import Progress
from imagebuilder.fetch.inputs import OwnFile, fetch_missing, lock_inputs
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.model.lock import Lock, lock_text
from imagebuilder.model.project import Project
from imagebuilder.model.target import target_checksum
from imagebuilder.model.target_file import target_files
from imagebuilder.publish import sbom
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.registry.client import AgainstPolicy
from imagebuilder.tools.registry.oci_artifact import MANIFEST_TYPE, Blob, artifact_manifest, list_as_referrers
from imagebuilder.tools.registry.writer import RegistryWriter

PROJECT_TYPE = "application/vnd.imagebuilder.project.v1"
_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*://[^\s\"']+")


def attachment_tag(manifest_digest: str, kind: str) -> str:
    """As cosign names what belongs to a digest."""
    return f"{manifest_digest.replace(':', '-')}.{kind}"


def project_files(workspace: Workspace, project: Project, lock: Lock) -> dict[str, bytes]:
    """By path from the project's root. Dockerfiles and patches are those that were locked, whatever is there now."""
    upstream = Upstream(workspace, project.root)
    own = [item for item in lock_inputs(upstream, lock) if isinstance(item, OwnFile)]
    fetch_missing(upstream, own)
    files = {item.file.path: workspace.store.read(item.file.sha256, item.what) for item in own}
    files[f"locks/{lock.target}.lock"] = lock_text(lock).encode()
    for path, text in _target_texts(project, lock.target):
        files[path] = _URL.sub(lambda url: without_credentials(url[0]), text).encode()
    if target_checksum(project.target(lock.target)) != lock.target_checksum:
        workspace.progress.warn(f"the attached {lock.target}.toml is newer than the lock: rebuild with `build --lock`")
    return dict(sorted(files.items()))


def attach(
    progress: Progress, registry: RegistryWriter, subject: Blob, files: Mapping[str, bytes], bill: bytes
) -> None:
    """A file a layer, with its path as the title, so that `oras pull` gives the project too."""
    for content in (*files.values(), bill):
        registry.put_blob(content)
    attachments = [
        ("project", PROJECT_TYPE, [Blob.of("text/plain", content, path) for path, content in files.items()]),
        ("sbom", sbom.MEDIA_TYPE, [Blob.of(sbom.MEDIA_TYPE, bill, "sbom.cdx.json")]),
    ]
    manifests = {}
    for kind, artifact_type, layers in attachments:
        manifests[artifact_type] = artifact_manifest(registry, artifact_type, layers, subject)
        _put_unless_immutable(progress, registry, manifests[artifact_type], attachment_tag(subject.digest, kind))
    # The list only helps other tools to find them; we go by the tags.
    with contextlib.suppress(AgainstPolicy):
        list_as_referrers(registry, subject.digest, manifests)


def _put_unless_immutable(progress: Progress, registry: RegistryWriter, manifest: bytes, tag: str) -> None:
    """Under an immutable tag the first attachment stands. It was made for the same image, and so the same lock."""
    try:
        registry.put_manifest(manifest, MANIFEST_TYPE, tag)
    except AgainstPolicy:
        if registry.withholds(digest_of(manifest)):
            return
        if not registry.withholds(tag) and registry.find_manifest(tag) is None:
            raise
        progress.warn(f"{registry.reference.name}:{tag} is immutable, and keeps what an earlier push attached")


def _target_texts(project: Project, name: str) -> Iterator[tuple[str, str]]:
    """As written, unless it extends a file outside the project; then as one file, merged."""
    root, paths = project.root.resolve(), target_files(project.target_path(name))
    if all(path.resolve().is_relative_to(root) and not path.is_symlink() for path in paths):
        yield from ((path.resolve().relative_to(root).as_posix(), read_text(path)) for path in paths)
        return
    import tomli_w

    merged = msgspec.structs.replace(project.target(name), extends=[])
    yield f"locks/{name}.toml", tomli_w.dumps(msgspec.to_builtins(merged))
