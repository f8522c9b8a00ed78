"""The images whose home is the store, and their names.

Such an image is its config and its added layers, which are blobs, on top of a base that stays where it is.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import msgspec

from imagebuilder.model.lock import BasePin
from imagebuilder.model.reference import Reference
from imagebuilder.store.records import Record
from imagebuilder.store.store import Store


class StoredImage(msgspec.Struct):
    """What an assembled image is made of, besides its config."""

    base: BasePin
    platform: str
    added: list[str]
    """The diff IDs of the layers above the base's."""


class ImageName(msgspec.Struct):
    """What a name such as `T:latest` stands for."""

    image_id: str
    engine_id: str | None = None
    """The engine's ID of it, if an engine had the image too when it was named."""
    outdates: str | None = None
    """The engine's ID of an older image that kept the name there, as the newer one was not loaded."""


class PublishedImage(msgspec.Struct):
    """An image in a registry."""

    image_id: str
    reference: Reference


STORED_IMAGES = Record("stored-images", StoredImage)
"""By image ID."""
IMAGE_NAMES = Record("image-names", ImageName)
"""By `name_key`."""
RESTORED_FROM = Record("restored-from", PublishedImage)
"""By a lock's digest: the published image that `init --from-image` took the lock from."""


def name_key(name: str) -> str:
    """Return one spelling for all those that an engine takes for the same name."""
    reference = Reference.parse(name)
    return str(reference._replace(tag=reference.tag or "latest"))


def only_copy(store: Store, name: str) -> Iterator[Path]:
    """Yield the files of the image that has this name, unless it was loaded into an engine."""
    key = name_key(name)
    named = IMAGE_NAMES.recall(store, key)
    if named is None or named.engine_id:
        return
    if stored := whole_image(store, named.image_id):
        yield IMAGE_NAMES.path(store, key)
        yield STORED_IMAGES.path(store, named.image_id)
        yield from map(store.blob_path, [named.image_id, *stored.added])


def whole_image(store: Store, image_id: str) -> StoredImage | None:
    """Return the image, unless it was never assembled here or `prune` has taken a part of it."""
    stored = STORED_IMAGES.recall(store, image_id)
    if stored and all(map(store.has, [image_id, *stored.added])):
        return stored
    return None
