"""Files in a registry that are not an image, laid out as the OCI image specification advises."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import msgspec

from imagebuilder.common.digests import Digest, digest_of
from imagebuilder.common.errors import Unavailable
from imagebuilder.tools.registry.client import FetchedManifest
from imagebuilder.tools.registry.writer import RegistryWriter

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
TITLE = "org.opencontainers.image.title"
_INDEX_TYPE = "application/vnd.oci.image.index.v1+json"
_EMPTY = b"{}"


class Blob(msgspec.Struct, rename="camel", omit_defaults=True):
    """A reference to some content, which the specification calls a descriptor."""

    media_type: str
    digest: Digest
    size: int
    annotations: dict[str, str] = {}

    @classmethod
    def of(cls, media_type: str, content: bytes, title: str | None = None) -> Blob:
        """Describe some content. `title` is its file name."""
        annotations = {}
        if title:
            annotations[TITLE] = title
        return cls(media_type, digest_of(content), len(content), annotations)


class Artifact(msgspec.Struct, rename="camel", omit_defaults=True):
    """The manifest of some files. `subject` is the image that they belong to."""

    schema_version: int
    media_type: str
    artifact_type: str
    config: Blob
    layers: list[Blob]
    subject: Blob | None = None


def artifact_manifest(
    registry: RegistryWriter, artifact_type: str, layers: Sequence[Blob], subject: Blob | None = None
) -> bytes:
    """Return the manifest of these layers, and put the empty config that it names in the registry."""
    config = Blob("application/vnd.oci.empty.v1+json", registry.put_blob(_EMPTY), len(_EMPTY))
    return msgspec.json.encode(Artifact(2, MANIFEST_TYPE, artifact_type, config, list(layers), subject))


def put_artifact(registry: RegistryWriter, tag: str, artifact_type: str, layers: Sequence[Blob]) -> None:
    """Write a manifest under a tag. Its layers must be in the registry already."""
    registry.put_manifest(artifact_manifest(registry, artifact_type, layers), MANIFEST_TYPE, tag)


def parse_artifact(fetched: FetchedManifest, artifact_type: str, what: str) -> Artifact:
    """Decode a manifest, and refuse one that is of another type or has no files."""
    try:
        artifact = msgspec.json.decode(fetched.body, type=Artifact)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Unavailable(f"{what} is not of the type {artifact_type}: {error}") from None
    if artifact.artifact_type != artifact_type or not artifact.layers:
        raise Unavailable(f"{what}: expected files of the type {artifact_type}, found {artifact.artifact_type}")
    return artifact


class _Index(msgspec.Struct):
    manifests: list[dict[str, object]] = []


def list_as_referrers(registry: RegistryWriter, subject: str, manifests: Mapping[str, bytes]) -> None:
    """Add manifests, given by artifact type, to the subject's referrers.

    A registry without the referrers API leaves it to clients to keep the list, as an index under
    a tag.
    """
    if registry.lists_referrers(subject):
        return
    tag = subject.replace(":", "-")
    listed = _listed_referrers(registry, tag)
    entries = [_referrer(artifact_type, body) for artifact_type, body in manifests.items()]
    new = [entry for entry in entries if entry not in listed]
    if new:
        index = {"schemaVersion": 2, "mediaType": _INDEX_TYPE, "manifests": [*listed, *new]}
        registry.put_manifest(msgspec.json.encode(index), _INDEX_TYPE, tag)


def _listed_referrers(registry: RegistryWriter, tag: str) -> list[dict[str, object]]:
    found = registry.find_manifest(tag)
    if found is None:
        return []
    try:
        return msgspec.json.decode(found.body, type=_Index).manifests
    except msgspec.DecodeError as error:
        raise Unavailable(f"{registry.reference.name}:{tag} is not a list of referrers: {error}") from None


def _referrer(artifact_type: str, manifest: bytes) -> dict[str, object]:
    return {
        "mediaType": MANIFEST_TYPE,
        "digest": digest_of(manifest),
        "size": len(manifest),
        "artifactType": artifact_type,
    }
