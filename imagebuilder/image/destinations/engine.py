"""The local engine as a build's destination."""

from __future__ import annotations

from typing import TYPE_CHECKING

from imagebuilder.image.image import Image, find_in_engine
from imagebuilder.store.workspace import Workspace

if TYPE_CHECKING:
    from imagebuilder.image.base import LockedBase


class EngineDestination:
    """The `Destination` that loads images into the workspace's engine."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def find(self, image_id: str) -> Image | None:
        """Return the image with this ID, if the engine has it."""
        return find_in_engine(self._workspace, image_id)

    def get_base(self, base: LockedBase) -> Image:
        """Return the engine's copy of the base, pulling it if need be."""
        return base.in_engine()

    def put(self, base: Image, config_bytes: bytes) -> Image:
        """Load an image into the engine, with no tag."""
        # Late, as a build with nothing to do loads nothing.
        from imagebuilder.image.destinations.engine_load import load_image

        return load_image(self._workspace, base, config_bytes)

    def tag(self, image: Image, tag: str) -> None:
        """Give a name to an image in the engine."""
        self._workspace.engine.tag(str(image.engine_id), tag)
