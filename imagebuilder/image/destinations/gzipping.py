"""Compressing a layer for a registry."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from imagebuilder.common.errors import Unavailable
from imagebuilder.image.streams import Hashed, diff_id_of, read_ahead
from imagebuilder.store.records import Record
from imagebuilder.store.store import BlobWriter

GZIPPED = Record("gzipped-layers", str)
"""By diff ID: the store's blob that unpacks to the layer, if the build made one."""


def write_gzipped(layer: Iterable[bytes], diff_id: str, path: Path) -> str:
    """Compress a layer into a file, and return the file's digest. Raise unless those bytes unpack to the layer.

    One thread compresses while this one unpacks. If the disk then alters the file, the registry refuses its digest.
    """
    blob = Hashed(gzipped(layer))
    with path.open("wb") as file, contextlib.closing(read_ahead(blob)) as chunks:
        found = diff_id_of(written_to(file, chunks))
    if found != diff_id:
        raise Unavailable(f"the layer {diff_id} was damaged as it was compressed", hint="check the store's disk")
    return blob.digest


def gzipped(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Compress with no time or name in the header, so that the same layer gives the same blob again."""
    from isal import isal_zlib

    compressor = isal_zlib.compressobj(isal_zlib.ISAL_DEFAULT_COMPRESSION, wbits=31)
    yield from map(compressor.compress, chunks)
    yield compressor.flush()


def written_to(file: BinaryIO | BlobWriter, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Pass chunks on, and write each to a file."""
    for chunk in chunks:
        file.write(chunk)
        yield chunk
