"""What an Image needs of the place where its bytes are."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from imagebuilder.image.oci import Descriptor
from imagebuilder.model.reference import Reference
from imagebuilder.store.records import Record

if TYPE_CHECKING:
    from imagebuilder.image.extent import Extent

DIFF_ID_OF_BLOB = Record("diff-id", str)
"""The kind of record that says what a stored layer was found to unpack to."""
PARTIAL_IMAGE_HINT = (
    "Docker's containerd store does not keep all of an image whose layers it already had: read it as docker://NAME"
)


class ImageSource(abc.ABC):
    """A place that holds one image. A source sets `config_bytes` as it is made."""

    config_bytes: bytes
    descriptors: Sequence[Descriptor] = ()
    """The layers as the source's manifest lists them, where it has one."""
    engine_id: str | None = None
    registry_reference: Reference | None = None
    layer_count: int | None = None
    """The number of layers, where the source lists them apart from the config."""
    trusts_index = True
    """Whether an indexed diff ID spares reading the layer. A local file may be damaged, and is cheap to read once."""

    @abc.abstractmethod
    def blob(self, position: int) -> Iterator[bytes]:
        """Yield a layer as it is stored, perhaps compressed."""

    def blob_extent(self, position: int) -> Extent | None:
        """Return where those bytes lie, if they are in a file on this machine."""
        return None

    def blob_key(self, position: int) -> str | None:
        """Return a name for exactly a layer's stored bytes, to remember their diff ID by.

        It is None where the source has checked the diff ID itself.
        """
        return None

    def blob_size(self, position: int) -> int | None:
        """Return a layer's stored size, if it is known."""
        if not self.descriptors:
            return None
        return self.descriptors[position].size

    def index_at_once(self, diff_ids: Sequence[str]) -> bool:
        """Index these layers, if the source cannot hand them out one by one. Return whether it did."""
        return False

    def copy_out(self, path: str) -> bytes | None:
        """Return one file's bytes, if there is a quicker way than through its layer. The caller checks the hash."""
        return None
