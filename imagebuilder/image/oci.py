"""Manifests and indexes, in OCI's spelling or Docker's."""

from __future__ import annotations

import re
from collections.abc import Sequence

import msgspec

from imagebuilder.common.digests import Digest
from imagebuilder.common.errors import Refused, Unavailable

MAX_DOCUMENT_BYTES = 16 * 2**20
INDEX_TYPE = "application/vnd.oci.image.index.v1+json"
MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
CONFIG_TYPE = "application/vnd.oci.image.config.v1+json"
PLAIN_LAYER_TYPE = "application/vnd.oci.image.layer.v1.tar"
DOCKER_MANIFEST_TYPE = "application/vnd.docker.distribution.manifest.v2+json"
DOCKER_CONFIG_TYPE = "application/vnd.docker.container.image.v1+json"
DOCKER_LAYER_TYPE = "application/vnd.docker.image.rootfs.diff.tar.gzip"
_CONFIG_TYPES = (CONFIG_TYPE, DOCKER_CONFIG_TYPE)
_DOCKER_INDEX_TYPE = "application/vnd.docker.distribution.manifest.list.v2+json"
_DOCUMENT_TYPES = (INDEX_TYPE, MANIFEST_TYPE, _DOCKER_INDEX_TYPE, DOCKER_MANIFEST_TYPE)
_ABOUT_ANOTHER = frozenset(("vnd.docker.reference.type", "io.containerd.manifest.subject"))
_LAYER_TYPE = re.compile(
    r"application/vnd\.(oci\.image\.layer\.(nondistributable\.)?v1\.tar(\+gzip|\+zstd)?"
    r"|docker\.image\.rootfs\.(foreign\.)?diff\.tar(\.gzip|\.zstd)?)"
)


class Platform(msgspec.Struct, omit_defaults=True):
    os: str = ""
    architecture: str = ""


class Descriptor(msgspec.Struct, rename="camel", omit_defaults=True):
    media_type: str
    digest: Digest
    size: int
    platform: Platform | None = None
    annotations: dict[str, str] | None = None
    artifact_type: str | None = None

    @property
    def platform_name(self) -> str | None:
        return f"{self.platform.os}/{self.platform.architecture}" if self.platform else None

    @property
    def may_be_image(self) -> bool:
        """For an entry of an index: False if it says that it is something else, such as an attestation."""
        if self.platform_name == "unknown/unknown" or _ABOUT_ANOTHER.intersection(self.annotations or ()):
            return False
        return self.media_type in _DOCUMENT_TYPES and self.artifact_type in (None, *_CONFIG_TYPES)


class Document(msgspec.Struct, rename="camel", omit_defaults=True):
    """An index has `manifests`; an image's manifest has `config` and `layers`."""

    schema_version: int
    media_type: str = ""
    manifests: list[Descriptor] | None = None
    config: Descriptor | None = None
    layers: list[Descriptor] | None = None
    artifact_type: str | None = None

    @property
    def is_image(self) -> bool:
        """False for an index, and for the manifest of a signature, an SBOM, a chart and the like."""
        if self.config is None or self.config.media_type not in _CONFIG_TYPES:
            return False
        # cosign's signatures have an image's config, so only their layers tell.
        has_files = not self.layers or any(".tar" in layer.media_type for layer in self.layers)
        return has_files and self.artifact_type in (None, *_CONFIG_TYPES)


def parse_document(data: bytes, what: str) -> Document:
    try:
        document = msgspec.json.decode(data, type=Document)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Unavailable(f"{what} is not an image manifest or index: {error}") from None
    if document.schema_version != 2:
        raise Unavailable(f"{what} has schema version {document.schema_version}, and only 2 is supported")
    if document.manifests and document.config:
        raise Unavailable(f"{what} is both an index and a manifest, which engines read differently")
    return document


def media_type_of(manifest: bytes) -> str:
    """Only OCI's manifests may leave it out."""
    return parse_document(manifest, "the manifest").media_type or MANIFEST_TYPE


def require_known_layers(name: str, layers: Sequence[Descriptor]) -> None:
    for number, layer in enumerate(layers, 1):
        if not _LAYER_TYPE.fullmatch(layer.media_type):
            raise Unavailable(
                f"layer {number} of {name} has the unknown type {layer.media_type!r}",
                hint="plain, gzip and zstd tar layers are supported",
            )


def require_platform(name: str, found: str, wanted: str | None) -> None:
    """For `--platform`, which an image of one platform has to meet as an index does."""
    choose_platform(name, [found], wanted)


def choose_platform(name: str, offered: Sequence[str], wanted: str | None) -> str:
    """Unasked, it is linux/amd64 or else the first, so that the answer does not depend on the machine."""
    if not offered:
        raise Unavailable(f"{name} holds no image")
    if wanted is None:
        return "linux/amd64" if "linux/amd64" in offered else offered[0]
    if wanted not in offered:
        raise Refused(
            f"{name} has no image for {wanted}; it offers {', '.join(dict.fromkeys(offered))}",
            hint="choose an image that was built for this hardware",
        )
    return wanted
