"""Opening an image by any name that a cluster's user has for it."""

from __future__ import annotations

import contextlib
import os

from imagebuilder.image.image import Image, open_image
from imagebuilder.model.enroot_uri import EnrootUri
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.squashfs import MAGIC


def names_a_squashfs(name: str) -> bool:
    """Return whether a name is the path of a squashfs, by its suffix or else by the file's first bytes."""
    ref = ImageRef(name)
    if ref.has_prefix:
        return False
    if ref.is_squashfs:
        return True
    if os.path.isfile(name):
        with contextlib.suppress(OSError), open(name, "rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    return False


def open_to_look_at(workspace: Workspace, name: str, platform: str | None = None) -> Image:
    """Open what `open_image` does, and also a squashfs, and a registry's image in enroot's spelling."""
    if names_a_squashfs(name):
        from imagebuilder.image.enroot.source import open_squashfs

        return open_squashfs(workspace, name)
    if not ImageRef(name).in_registry:
        return open_image(workspace, name, platform)
    from imagebuilder.image.sources.registry import RegistrySource
    from imagebuilder.tools.registry.enroot_logins import with_enroots_logins

    uri = EnrootUri.parse(name)
    if uri.user:  # It may be a token.
        name = ImageRef.remote(uri.reference).text
    return Image(workspace, name, RegistrySource(workspace, uri.reference, platform, with_enroots_logins(uri.user)))
