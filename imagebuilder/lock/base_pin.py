"""Pinning the base image, from its registry or from the local engine."""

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


def pin_base(
    workspace: Workspace,
    reference: str,
    platform: str,
    image: Image | None = None,
) -> LockedBase:
    """Pin the base. This reads its manifest and its config, and no layer yet."""
    if image is None:
        image = find_base(workspace, reference, platform, or_engines_copy=True)
    if image.config.platform != platform:
        raise Refused(
            f"the base {reference} is for another platform: expected {platform}, found only {image.config.platform}",
            hint="choose a base that is built for the target's hardware",
        )
    pin = BasePin(reference=reference, id=image.id, diff_ids=list(image.config.diff_ids))
    if image.registry_reference:
        pin.digest = image.registry_reference.digest
    pin.checksum = base_checksum(pin)
    return LockedBase(workspace, pin, platform, image)


def swapped_base(workspace: Workspace, lock: Lock) -> str | None:
    """Return a report if the pinned image is not the one that the reference's digest names.

    A pin's checksum shows that offline. Without one it takes a look-up, since the digest may be that
    of an index.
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
    """Return the ID of the image that a digest names. That never changes, so it is asked once."""
    key = f"{reference.digest} {platform}"
    known = _BASE_IDS.recall(workspace.store, key)
    if known:
        return known
    if _is_in_engine(workspace, str(reference)):
        image = open_image(workspace, str(reference), platform)
    else:
        image = open_image(workspace, ImageRef.remote(reference), platform)
    _BASE_IDS.remember(workspace.store, key, image.id)
    return image.id


def _is_in_engine(workspace: Workspace, reference: str) -> bool:
    return workspace.engine.reachable() and bool(workspace.engine.inspect(reference))


def find_base(workspace: Workspace, reference: str, platform: str, *, or_engines_copy: bool) -> Image:
    """Open the base in its registry, or in the engine if it came from none.

    With `or_engines_copy`, the engine also stands in for a registry that fails.
    """
    wanted = ImageRef(reference).reference()
    local = None
    if not ImageRef(reference).in_registry and _is_in_engine(workspace, reference):
        local = open_image(workspace, reference, platform)
        origin = local.registry_reference
        if origin is None or origin.name != wanted.name:
            local.registry_reference = _unrecorded_origin(workspace, reference, local)
            if local.registry_reference is None:
                return local
    # The engine's copy of a tag may be months old, so the registry decides.
    try:
        if workspace.offline:
            raise Unavailable("it is not in the engine, and the network is not to be used")
        return open_image(workspace, ImageRef.remote(wanted), platform)
    except Unavailable as error:
        if local is None or not or_engines_copy:
            kind = NotFound if isinstance(error, NotFound) else Unavailable
            raise kind(f"the base {reference}: {error.message}", hint=base_hint(error)) from error
        workspace.progress.warn(f"the registry did not give {reference}, so the engine's copy of it is pinned")
        return local


def _unrecorded_origin(workspace: Workspace, reference: str, local: Image) -> Reference | None:
    """Return the registry's reference for a local image, if the registry knows its ID.

    The containerd store records no push, and before Docker 29.2 no pull. A name with no slash is
    taken for the user's own, and Docker Hub is not told of it.
    """
    if workspace.engine.uses_containerd and "/" in reference and local.engine_id:
        with contextlib.suppress(Unavailable, Refused):
            pinned = ImageRef(reference).reference().at(local.engine_id)
            return open_image(workspace, ImageRef.remote(pinned), local.config.platform).registry_reference
    return None
