"""Unpacking the small compressed entries of a CUDA fat binary."""

from __future__ import annotations

import lz4.block

from imagebuilder.common.zstd import zstd


def unpack_zstd(data: bytes, size: int) -> bytes:
    """Return the `size` bytes of a zstd frame. A frame that is damaged or of another size gives no bytes."""
    try:
        # One byte more, to tell a longer frame from one of the right size.
        plain: bytes = zstd.ZstdDecompressor().decompress(data, size + 1)
    except zstd.ZstdError:
        return b""
    if len(plain) != size:
        return b""
    return plain


def unpack_lz4(data: bytes, size: int) -> bytes:
    """Return the `size` bytes of an LZ4 block. A block that is damaged or of another size gives no bytes."""
    if size == 0:
        return b""
    try:
        plain: bytes = lz4.block.decompress(data, uncompressed_size=size)
    except lz4.block.LZ4BlockError:
        return b""
    if len(plain) != size:
        return b""
    return plain
