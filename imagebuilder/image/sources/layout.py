"""Finding the images in an OCI layout or in what `docker save` writes, in its older form or its OCI form."""

from __future__ import annotations

import posixpath
from collections.abc import Callable

import msgspec

from imagebuilder.common.digests import digest_of, hex_of
from imagebuilder.common.errors import Unavailable
from imagebuilder.image import oci
from imagebuilder.image.config import parse_config

LAYOUT_VERSION = b'{"imageLayoutVersion":"1.0.0"}'
"""The content of the file `oci-layout`."""
_MAX_MANIFESTS = 1024
_NAME_KEYS = ("io.containerd.image.name", "org.opencontainers.image.ref.name")
_EMPTY_CONFIG = b"{}"
"""What an artifact, such as a signature bundle, has in place of a config."""
ReadDocument = Callable[[str], bytes | None]
"""Returns the small file at a path within the layout, or None if it is absent."""


class ListedImage(msgspec.Struct):
    """One platform's image, and where its files are in the layout."""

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
    """An entry of the manifest.json that `docker save` writes."""

    config: str
    layers: list[str] | None = None
    repo_tags: list[str] | None = None


def blob_file(digest: str) -> str:
    """Return the path of a blob within a layout."""
    return f"blobs/sha256/{hex_of(digest)}"


def list_images(read: ReadDocument, name: str) -> list[ListedImage]:
    """Return the images of both index.json and manifest.json.

    One of Docker's stores loads by each list, so neither may hide an image.
    """
    images = _from_index(read, name)
    for entry in _saved_entries(read, name)[:_MAX_MANIFESTS]:
        config_file = posixpath.normpath(entry.config)
        if read(config_file) == _EMPTY_CONFIG:
            continue
        saved = _from_config(read, name, config_file)
        if all(image.id != saved.id for image in images):
            images.append(saved)
        for image in images:
            if image.id == saved.id:
                image.layer_files = [posixpath.normpath(file) for file in entry.layers or ()]
                image.names += entry.repo_tags or []
    if not images:
        hint = "expected an OCI layout, or what `docker save` writes"
        raise Unavailable(f"{name} holds no complete image", hint=hint)
    return images


def _saved_entries(read: ReadDocument, name: str) -> list[_Saved]:
    try:
        entries = msgspec.json.decode(read("manifest.json") or b"[]", type=list[_Saved] | None)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Unavailable(f"manifest.json of {name} cannot be read: {error}") from None
    return entries or []


def _from_index(read: ReadDocument, name: str) -> list[ListedImage]:
    """Return the images that index.json leads to, through any nested indexes."""
    index = read("index.json")
    if not index:
        return []
    top = oci.parse_document(index, f"index.json of {name}").manifests or []
    # The queue grows as it is walked. A nested entry goes by the names of its entry in index.json.
    queue = [(entry, _names_of(entry), False) for entry in top]
    images = []
    for count, (entry, names, nested) in enumerate(queue):
        if count > _MAX_MANIFESTS:
            raise Unavailable(f"{name} lists more than the limit of {_MAX_MANIFESTS} manifests")
        document = _read_manifest(read, name, entry)
        if document is None:
            continue
        queue += [(inner, names, True) for inner in document.manifests or ()]
        if not (document.config and document.is_image):
            continue
        config_file = blob_file(document.config.digest)
        if nested and not read(config_file):
            continue
        image = _from_config(read, name, config_file)
        if image.id != document.config.digest:
            raise Unavailable(f"the config {document.config.digest} of {name} is damaged: it hashes to {image.id}")
        image.descriptors = document.layers or []
        image.layer_files = [blob_file(layer.digest) for layer in image.descriptors]
        image.manifest_digest = entry.digest
        image.names = list(names)
        image.in_index = nested
        images.append(image)
    return images


def _names_of(entry: oci.Descriptor) -> list[str]:
    annotations = entry.annotations or {}
    return [annotations[key] for key in _NAME_KEYS if key in annotations]


def _read_manifest(read: ReadDocument, name: str, entry: oci.Descriptor) -> oci.Document | None:
    """Return what an entry of an index points to, unless that is no image or is absent."""
    if not entry.may_be_image:
        return None
    data = read(blob_file(entry.digest))
    if data is None:  # A platform that was never pulled is listed and absent.
        return None
    if digest_of(data) != entry.digest:
        raise Unavailable(f"the manifest {entry.digest} of {name} is damaged: it hashes to {digest_of(data)}")
    return oci.parse_document(data, f"the manifest {entry.digest} of {name}")


def _from_config(read: ReadDocument, name: str, config_file: str) -> ListedImage:
    """Return an image with what its config says. The caller fills in the rest."""
    data = read(config_file)
    if data is None:
        raise Unavailable(f"{name} lacks its config, {config_file}")
    return ListedImage(digest_of(data), parse_config(data).platform, config_file)
