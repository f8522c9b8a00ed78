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
# The annotations of an entry that describes another image, as an attestation does.
_ABOUT_ANOTHER = frozenset(("vnd.docker.reference.type", "io.containerd.manifest.subject"))
_LAYER_TYPE = re.compile(
    r"application/vnd\.(oci\.image\.layer\.(nondistributable\.)?v1\.tar(\+gzip|\+zstd)?"
    r"|docker\.image\.rootfs\.(foreign\.)?diff\.tar(\.gzip|\.zstd)?)"
)


class Platform(msgspec.Struct, omit_defaults=True):
    """The platform that an index gives for one of its entries."""

    os: str = ""
    architecture: str = ""


class Descriptor(msgspec.Struct, rename="camel", omit_defaults=True):
    """A pointer to a blob: its type, digest and size."""

    media_type: str
    digest: Digest
    size: int
    platform: Platform | None = None
    annotations: dict[str, str] | None = None
    artifact_type: str | None = None

    @property
    def platform_name(self) -> str | None:
        """The platform as `linux/amd64`, if the descriptor has one."""
        if self.platform is None:
            return None
        return f"{self.platform.os}/{self.platform.architecture}"

    @property
    def may_be_image(self) -> bool:
        """Whether an entry of an index can be an image: False if it says that it is something else."""
        if self.platform_name == "unknown/unknown" or _ABOUT_ANOTHER.intersection(self.annotations or ()):
            return False
        return self.media_type in _DOCUMENT_TYPES and self.artifact_type in (None, *_CONFIG_TYPES)


class Document(msgspec.Struct, rename="camel", omit_defaults=True):
    """An index, which has `manifests`, or an image's manifest, which has `config` and `layers`."""

    schema_version: int
    media_type: str = ""
    manifests: list[Descriptor] | None = None
    config: Descriptor | None = None
    layers: list[Descriptor] | None = None
    artifact_type: str | None = None

    @property
    def is_image(self) -> bool:
        """Whether this is an image's manifest, and not an index, a signature, an SBOM or the like."""
        if self.config is None or self.config.media_type not in _CONFIG_TYPES:
            return False
        # cosign's signatures have an image's config, so only their layers tell.
        has_files = not self.layers or any(".tar" in layer.media_type for layer in self.layers)
        return has_files and self.artifact_type in (None, *_CONFIG_TYPES)


def parse_document(data: bytes, what: str) -> Document:
    """Parse a manifest or an index. `what` names it in errors."""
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
    """Return a manifest's media type. Only OCI's manifests may leave it out."""
    return parse_document(manifest, "the manifest").media_type or MANIFEST_TYPE


def require_known_layers(name: str, layers: Sequence[Descriptor]) -> None:
    """Refuse an image that has a layer of a type that we cannot unpack."""
    for number, layer in enumerate(layers, 1):
        if not _LAYER_TYPE.fullmatch(layer.media_type):
            raise Unavailable(
                f"layer {number} of {name} has the unknown type {layer.media_type!r}",
                hint="plain, gzip and zstd tar layers are supported",
            )


def require_platform(name: str, found: str, wanted: str | None) -> None:
    """Refuse a single image that is not for the platform that `--platform` asks for."""
    choose_platform(name, [found], wanted)


def choose_platform(name: str, offered: Sequence[str], wanted: str | None) -> str:
    """Return the wanted platform, or refuse if it is not offered.

    With none wanted, it is linux/amd64 or else the first, so that the answer does not depend on the machine.
    """
    if not offered:
        raise Unavailable(f"{name} holds no image")
    if wanted is None:
        if "linux/amd64" in offered:
            return "linux/amd64"
        return offered[0]
    if wanted not in offered:
        raise Refused(
            f"{name} has no image for {wanted}; it offers {', '.join(dict.fromkeys(offered))}",
            hint="choose an image that was built for this hardware",
        )
    return wanted
