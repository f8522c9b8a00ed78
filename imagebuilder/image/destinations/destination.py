"""What a build needs of the place where its image goes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from imagebuilder.image.base import LockedBase
    from imagebuilder.image.image import Image


class Destination(Protocol):
    """A place that takes an assembled image. `EngineDestination` is the one that builds use."""

    def find(self, image_id: str) -> Image | None:
        """Return the image with this ID, if it is there already."""

    def get_base(self, base: LockedBase) -> Image:
        """Return the destination's copy of the base, fetching it if need be."""

    def put(self, base: Image, config_bytes: bytes) -> Image:
        """Add an image, with no tag. Its config lists the base's layers, and then plain tars in the store."""

    def tag(self, image: Image, tag: str) -> None:
        """Give a name to an image that is there."""
