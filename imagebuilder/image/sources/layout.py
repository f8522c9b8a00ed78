"""Finding the images in an OCI layout or in what `docker save` writes, in its older form or its OCI form."""

from __future__ import annotations

import posixpath
from collections.abc import Callable

import msgspec

from imagebuilder.common.digests import digest_of, hex_of
from imagebuilder.common.errors import Unavailable
from imagebuilder.image import oci
from imagebuilder.image.config import parse_config

_MAX_MANIFESTS = 1024
_NAME_KEYS = ("io.containerd.image.name", "org.opencontainers.image.ref.name")
_EMPTY_CONFIG = b"{}"
"""What an artifact, such as a signature bundle, has in place of a config."""
ReadDocument = Callable[[str], bytes | None]


class Listed(msgspec.Struct):
    """One platform's image."""

    id: str
    platform: str
    config_file: str = ""
    layer_files: list[str] = []
    descriptors: list[oci.Descriptor] = []
    manifest_digest: str | None = None
    names: list[str] = []
    in_index: bool = False
    """Whether it was chosen from an index by its platform."""


class _Saved(msgspec.Struct, rename="pascal"):
    config: str
    layers: list[str] | None = None
    repo_tags: list[str] | None = None


def blob_file(digest: str) -> str:
    return f"blobs/sha256/{hex_of(digest)}"


def list_images(read: ReadDocument, name: str) -> list[Listed]:
    """From both lists, where there are two: one of Docker's stores loads by each, so neither may hide an image."""
    images = _from_index(read, name)
    try:
        saved = msgspec.json.decode(read("manifest.json") or b"[]", type=list[_Saved] | None) or []
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Unavailable(f"manifest.json of {name} cannot be read: {error}") from None
    for entry in saved[:_MAX_MANIFESTS]:
        config_file = posixpath.normpath(entry.config)
        if read(config_file) == _EMPTY_CONFIG:
            continue
        image = _listed(read, name, config_file)
        twins = [other for other in images if other.id == image.id]
        for twin in twins or [image]:
            twin.layer_files = [posixpath.normpath(file) for file in entry.layers or ()]
            twin.names += entry.repo_tags or []
        images += [] if twins else [image]
    if not images:
        raise Unavailable(
            f"{name} holds no complete image", hint="expected an OCI layout, or what `docker save` writes"
        )
    return images


def _from_index(read: ReadDocument, name: str) -> list[Listed]:
    index = read("index.json")
    top = (oci.parse_document(index, f"index.json of {name}").manifests or []) if index else []
    ahead = [(entry, entry.annotations or {}, False) for entry in top]
    images = []
    for count, (entry, notes, nested) in enumerate(ahead):
        if count > _MAX_MANIFESTS:
            raise Unavailable(f"{name} lists more than the limit of {_MAX_MANIFESTS} manifests")
        # A platform that was never pulled is listed and absent.
        data = read(blob_file(entry.digest)) if entry.may_be_image else None
        if data is None:
            continue
        if digest_of(data) != entry.digest:
            raise Unavailable(f"the manifest {entry.digest} of {name} is damaged: it hashes to {digest_of(data)}")
        document = oci.parse_document(data, f"the manifest {entry.digest} of {name}")
        ahead += [(inner, notes, True) for inner in document.manifests or ()]
        if document.config and document.is_image and (not nested or read(blob_file(document.config.digest))):
            image = _listed(read, name, blob_file(document.config.digest))
            if image.id != document.config.digest:
                raise Unavailable(f"the config {document.config.digest} of {name} is damaged: it hashes to {image.id}")
            image.descriptors, image.manifest_digest, image.in_index = document.layers or [], entry.digest, nested
            image.layer_files = [blob_file(layer.digest) for layer in image.descriptors]
            image.names = [notes[key] for key in _NAME_KEYS if key in notes]
            images.append(image)
    return images


def _listed(read: ReadDocument, name: str, config_file: str) -> Listed:
    data = read(config_file)
    if data is None:
        raise Unavailable(f"{name} lacks its config, {config_file}")
    return Listed(digest_of(data), parse_config(data).platform, config_file)
