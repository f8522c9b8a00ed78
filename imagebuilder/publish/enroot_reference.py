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
    """Return where `push` puts the same blobs in Docker's format, if the image's immutable tag holds OCI's."""
    return attachment_tag(manifest_digest, "enroot")


def enroot_reference(workspace: Workspace, image: Image, reference: Reference, target: str) -> str:
    """Return a name for `enroot import` that cannot move, and that gives the verified image.

    `reference` is the image's digest in a registry. If the registry would answer enroot's first
    request for it with 404, the name is that of the image's twin in Docker's format.
    """
    assert reference.digest
    # Unlike Docker, enroot does not compare layers with their diff IDs.
    image.confirm_layers(in_registry_too=True)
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
