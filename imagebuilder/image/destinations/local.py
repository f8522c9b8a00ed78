"""Keeping and naming an image on this machine."""

from __future__ import annotations

from imagebuilder.image.config import parse_config
from imagebuilder.image.image import Image
from imagebuilder.image.sources.stored import StoreSource
from imagebuilder.model.lock import Lock
from imagebuilder.store.images import IMAGE_NAMES, STORED_IMAGES, ImageName, StoredImage, name_key
from imagebuilder.store.workspace import Workspace


def keep_image(workspace: Workspace, lock: Lock, config_bytes: bytes) -> Image:
    """Make the store the home of an image whose added layers are in it, and return the image."""
    added = parse_config(config_bytes).diff_ids[len(lock.base.diff_ids) :]
    stored = StoredImage(lock.base, lock.platform, added)
    image_id = workspace.store.add(config_bytes)
    STORED_IMAGES.remember(workspace.store, image_id, stored)
    return Image(workspace, image_id, StoreSource(workspace, stored, config_bytes))


def name_image(workspace: Workspace, image: Image, name: str) -> None:
    """Give an image a name in the store, and in the engine too if that has the image."""
    key = name_key(name)
    earlier = IMAGE_NAMES.recall(workspace.store, key)
    named = ImageName(image.id, image.engine_id)
    if image.engine_id:
        workspace.engine.tag(image.engine_id, name)
    elif older := workspace.engine.inspect_if_reachable(name):
        named.outdates = older["Id"]
    elif earlier and not workspace.engine.reachable():
        # The engine may be down, or on another machine that shares this store. There the name stays as it was.
        named.outdates = earlier.engine_id or earlier.outdates
    if earlier != named:
        IMAGE_NAMES.remember(workspace.store, key, named)
