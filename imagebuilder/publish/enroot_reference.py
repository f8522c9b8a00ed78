"""The name under which `enroot import` can fetch an image."""

from __future__ import annotations

from imagebuilder.common.errors import NotFound, Refused, Unavailable
from imagebuilder.image.image import Image, open_image
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.reference import Reference
from imagebuilder.publish.attachments import attachment_tag
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.registry.client import Registry


def twin_tag(manifest_digest: str) -> str:
    """Where `push` puts the same blobs in Docker's format, if the image's immutable tag holds OCI's."""
    return attachment_tag(manifest_digest, "enroot")


def enroot_reference(workspace: Workspace, image: Image, reference: Reference, target: str) -> str:
    """`reference` is the verified image's digest in a registry. enroot's first request is tried as it makes it."""
    assert reference.digest
    image.confirm_layers(in_registry_too=True)  # Unlike Docker, enroot does not hold layers to their diff IDs.
    if workspace.offline or not Registry(reference).hides_from_plain_request(reference.digest):
        return reference.for_enroot()
    name = ImageRef.remote(f"{reference.name}:{twin_tag(reference.digest)}")
    try:
        twin = open_image(workspace, name, image.config.platform)
    except NotFound:
        raise Unavailable(
            f"enroot cannot import {reference}: the registry answers 404 to its first request",
            hint=f"`imagebuilder push {target}` adds the image in the format that enroot asks for",
        ) from None
    if twin.id != image.id:
        raise Refused(f"{name} is another image: expected {image.id}, found {twin.id}")
    twin.confirm_layers(in_registry_too=True)
    assert twin.registry_reference
    return twin.registry_reference.for_enroot()
