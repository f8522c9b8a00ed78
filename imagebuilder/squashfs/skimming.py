"""Going through a layer that lies in a file, without reading its large members."""

from __future__ import annotations

from collections.abc import Iterator

from imagebuilder.image import tar
from imagebuilder.image.extent import Extent
from imagebuilder.image.streams import ChunkReader

_STEP_BYTES = 2**17
_BLANK = bytes(_STEP_BYTES)


def skimmed(layer: Extent) -> Iterator[tuple[tar.Member, Extent | None]]:
    """Yield each member. A large one comes with its extent, and its `content` must not be used."""
    unwanted_until = 0

    def chunks() -> Iterator[bytes]:
        # The parser goes through every byte, so it is given zeros for those that nobody looks at.
        for offset in range(0, layer.size, _STEP_BYTES):
            if offset + _STEP_BYTES <= unwanted_until:
                yield _BLANK
            else:
                yield layer.part(offset, _STEP_BYTES).read()

    source = ChunkReader(chunks())
    for member in tar.members(source):
        content = None
        if member.size >= _STEP_BYTES and _is_stored_whole(member):
            content = layer.part(source.tell(), member.size)
            unwanted_until = source.tell() + content.size
        yield member, content


def _is_stored_whole(member: tar.Member) -> bool:
    """A sparse file is not. It has another type in its header, or records that say where its holes are."""
    return member.header[156:157] == tar.FILE and not any(key.startswith(b"GNU.sparse.") for key in member.records)
