"""The compression that GPU compilers use."""

from __future__ import annotations

import sys

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["small_lz4", "small_zstd", "zstd"]


def small_zstd(data: bytes, size: int) -> bytes:
    """Exactly `size` bytes, or none."""
    try:
        plain = zstd.ZstdDecompressor().decompress(data, size + 1)
    except zstd.ZstdError:
        return b""
    return plain if len(plain) == size else b""


def small_lz4(data: bytes, size: int) -> bytes:
    """Exactly `size` bytes from one LZ4 block, or none. For a few kilobytes, which are not worth a dependency."""
    plain, at = bytearray(), 0

    def length(short: int) -> int:
        nonlocal at
        total, more = short, short == 15
        while more:
            total, more, at = total + data[at], data[at] == 255, at + 1
        return total

    try:
        while len(plain) < size:
            token, at = data[at], at + 1
            literals = length(token >> 4)
            plain += data[at : at + literals]
            at += literals
            if len(plain) < size:
                distance, at = data[at] | data[at + 1] << 8, at + 2
                count = length(token & 15) + 4
                if not 0 < distance <= len(plain) or count > size:
                    return b""
                plain += (plain[-distance:] * (count // distance + 1))[:count]
    except IndexError:
        return b""
    return bytes(plain) if len(plain) == size else b""
