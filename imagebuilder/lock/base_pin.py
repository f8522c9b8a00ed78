"""Pinning the base."""

from __future__ import annotations

import contextlib

from imagebuilder.common.errors import NotFound, Refused, Unavailable
from imagebuilder.image.base import LockedBase, base_hint
from imagebuilder.image.image import Image, open_image
from imagebuilder.model.contradictions import base_checksum
from imagebuilder.model.image_ref import ImageRef
from imagebuilder.model.lock import BasePin, Lock
from imagebuilder.model.reference import Reference
from imagebuilder.store.records import Record
from imagebuilder.store.workspace import Workspace

_BASE_IDS = Record("base-ids", str)


def pin_base(workspace: Workspace, reference: str, platform: str, image: Image | None = None) -> LockedBase:
    """Reads the manifest and the config, and no layer yet."""
    image = image or _find(workspace, reference, platform)
    if image.config.platform != platform:
        raise Refused(
            f"the base {reference} is for another platform: expected {platform}, found only {image.config.platform}",
            hint="choose a base that is built for the target's hardware",
        )
    digest = image.registry_reference.digest if image.registry_reference else None
    pin = BasePin(reference=reference, digest=digest, id=image.id, diff_ids=list(image.config.diff_ids))
    pin.checksum = base_checksum(pin)
    return LockedBase(workspace, pin, platform, image)


def swapped_base(workspace: Workspace, lock: Lock) -> str | None:
    """Says so if the pinned image is not the one that the reference's digest names.

    A pin's checksum shows that offline. Without one it takes a look-up, since the digest may be that of an index.
    """
    pin = lock.base
    if pin.checksum or not pin.id or "@" not in pin.reference:
        return None
    try:
        named = _id_of(workspace, ImageRef(pin.reference).reference(), lock.platform)
    except Unavailable:  # The locked image may be at hand all the same, as on a cluster with no network.
        return None
    if named == pin.id:
        return None
    return f"base: the target has {pin.reference}, with the ID {named}, and the lock has the ID {pin.id}"


def _id_of(workspace: Workspace, reference: Reference, platform: str) -> str:
    """What a digest names never changes, so it is asked once."""
    key = f"{reference.digest} {platform}"
    if known := _BASE_IDS.recall(workspace.store, key):
        return known
    in_engine = workspace.engine.reachable() and workspace.engine.inspect(str(reference))
    image = open_image(workspace, str(reference) if in_engine else ImageRef.remote(reference), platform)
    _BASE_IDS.remember(workspace.store, key, image.id)
    return image.id


def _find(workspace: Workspace, reference: str, platform: str) -> Image:
    wanted = ImageRef(reference).reference()
    local = None
    if not ImageRef(reference).in_registry and workspace.engine.reachable() and workspace.engine.inspect(reference):
        local = open_image(workspace, reference, platform)
        if not (local.registry_reference and local.registry_reference.name == wanted.name):
            local.registry_reference = _unrecorded_origin(workspace, reference, local)
            if local.registry_reference is None:
                return local
    # The engine's copy of a tag may be months old, so the registry has the word.
    try:
        if workspace.offline:
            raise Unavailable("it is not in the engine, and the network is not to be used")
        return open_image(workspace, ImageRef.remote(wanted), platform)
    except Unavailable as error:
        if local is None:
            kind = NotFound if isinstance(error, NotFound) else Unavailable
            raise kind(f"the base {reference}: {error.message}", hint=base_hint(error)) from error
        workspace.progress.warn(f"the registry did not give {reference}, so the engine's copy of it is pinned")
        return local


def _unrecorded_origin(workspace: Workspace, reference: str, local: Image) -> Reference | None:
    """The containerd store records no push, and before Docker 29.2 no pull, but a registry may know the ID.

    A name with no slash is taken for the user's own, and Docker Hub is not told of it.
    """
    if workspace.engine.uses_containerd and "/" in reference and local.engine_id:
        with contextlib.suppress(Unavailable, Refused):
            pinned = ImageRef(reference).reference().at(local.engine_id)
            return open_image(workspace, ImageRef.remote(pinned), local.config.platform).registry_reference
    return None
