"""Signing a pushed image in one format: cosign's simple signing, under the tag `sha256-DIGEST.sig`.

cosign only signs the bytes. Left to write the signature itself, it would choose the format by its own version.
"""

from __future__ import annotations

import os
from typing import NamedTuple

import msgspec

from imagebuilder.common.errors import Unavailable
from imagebuilder.image import oci
from imagebuilder.model.reference import Reference
from imagebuilder.publish.attachments import attachment_tag
from imagebuilder.tools import cosign
from imagebuilder.tools.registry.writer import RegistryWriter

_PAYLOAD_TYPE = "application/vnd.dev.cosign.simplesigning.v1+json"
_SIGNATURE = "dev.cosignproject.cosign/signature"


class SigningKey(NamedTuple):
    """A cosign key that is known to open."""

    private: str
    """A file, or one of cosign's addresses."""
    public_pem: str

    @classmethod
    def open(cls, key: str) -> SigningKey:
        """Open a private key. This fails on a wrong password, so call it before gigabytes are sent."""
        return cls(key, cosign.public_key(key))


def sign_image(image: Reference, key: SigningKey) -> None:
    """Add this key's signature to any others, unless it is there, and have cosign check it."""
    assert image.digest
    registry = RegistryWriter(_signature_repository(image))
    tag = attachment_tag(image.digest, "sig")
    layers = []
    if found := registry.find_manifest(tag):
        if cosign.has_signature(image, key.public_pem):
            return
        layers = oci.parse_document(found.body, f"{image.name}:{tag}").layers or []
    layers.append(_new_signature(registry, image, key))
    _put_signatures(registry, layers, tag)
    if not cosign.has_signature(image, key.public_pem):
        raise Unavailable(f"{image} was signed, and cosign does not accept the signature that the registry serves")


def _signature_repository(image: Reference) -> Reference:
    """Return where cosign will look for the image's signatures."""
    if elsewhere := os.environ.get("COSIGN_REPOSITORY"):
        return Reference.parse(elsewhere)
    return image


def _new_signature(registry: RegistryWriter, image: Reference, key: SigningKey) -> oci.Descriptor:
    """Upload the signed text, and return the layer that carries its signature."""
    payload = _payload(image)
    annotations = {_SIGNATURE: cosign.sign(payload, key.private)}
    digest = registry.put_blob(payload)
    return oci.Descriptor(_PAYLOAD_TYPE, digest, len(payload), annotations=annotations)


def _put_signatures(registry: RegistryWriter, layers: list[oci.Descriptor], tag: str) -> None:
    """Tag the signatures as cosign stores them: as an image with one layer for each."""
    rootfs = {"type": "layers", "diff_ids": [layer.digest for layer in layers]}
    config = msgspec.json.encode({"architecture": "", "os": "", "config": {}, "rootfs": rootfs})
    config_descriptor = oci.Descriptor(oci.CONFIG_TYPE, registry.put_blob(config), len(config))
    manifest = oci.Document(2, oci.MANIFEST_TYPE, config=config_descriptor, layers=layers)
    registry.put_manifest(msgspec.json.encode(manifest), oci.MANIFEST_TYPE, tag)


def _payload(image: Reference) -> bytes:
    """Return the text that is signed."""
    critical = {
        "identity": {"docker-reference": image.name},
        "image": {"docker-manifest-digest": image.digest},
        "type": "cosign container image signature",
    }
    return msgspec.json.encode({"critical": critical, "optional": None})
