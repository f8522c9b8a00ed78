"""An image in the store. Its base is not opened unless something is asked of it that no index has."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from imagebuilder.common.errors import Unavailable
from imagebuilder.image.sources.source import ImageSource
from imagebuilder.store.images import StoredImage
from imagebuilder.store.store import Corrupt
from imagebuilder.store.workspace import Workspace

if TYPE_CHECKING:
    from imagebuilder.image.base import LockedBase
    from imagebuilder.image.extent import Extent

BUILD_AGAIN = "build the image again"


class StoreSource(ImageSource):
    """An image that was assembled here. `Layers` reads the added layers from the store itself."""

    def __init__(self, workspace: Workspace, stored: StoredImage, config_bytes: bytes) -> None:
        self._workspace = workspace
        self._stored = stored
        self.config_bytes = config_bytes

    @cached_property
    def base(self) -> LockedBase:
        """The base that the image was assembled on."""
        from imagebuilder.image.base import LockedBase

        return LockedBase(self._workspace, self._stored.base, self._stored.platform)

    def blob(self, position: int) -> Iterator[bytes]:
        """Yield a layer of the base. An added layer is asked for only if the store's copy was damaged."""
        above_base = position - len(self._stored.base.diff_ids)
        if above_base >= 0:
            raise self._lost(self._stored.added[above_base])
        return self.base.image().source.blob(position)

    def blob_extent(self, position: int) -> Extent | None:
        """Return where a layer of the base lies."""
        if position >= len(self._stored.base.diff_ids):
            return None
        return self.base.image().source.blob_extent(position)

    def index_at_once(self, diff_ids: Sequence[str]) -> bool:
        """Have the base index its own layers, in the way that suits the place where it is."""
        for diff_id in diff_ids:
            if diff_id not in self._stored.base.diff_ids:
                raise self._lost(diff_id)
        self.base.image().view()
        return True

    def copy_out(self, path: str) -> bytes | None:
        """Return the base's file of that name, if an engine has the base."""
        with contextlib.suppress(Unavailable):
            if base := self.base.local():
                return base.source.copy_out(path)
        return None

    def _lost(self, diff_id: str) -> Corrupt:
        """Have the store drop a damaged layer, so that the next build writes it again. Return the error."""
        store = self._workspace.store
        if store.has(diff_id):
            with contextlib.suppress(Corrupt):
                store.path(diff_id)
        return Corrupt(f"the store's copy of the layer {diff_id} is corrupt", hint=BUILD_AGAIN)
