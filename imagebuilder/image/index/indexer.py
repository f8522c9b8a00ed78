"""The one pass over a layer: every file is hashed, and shown to the extractors that want it."""

from __future__ import annotations

import contextlib
import hashlib
import io
import itertools
import tempfile
from collections.abc import Iterable
from typing import BinaryIO

import msgspec

from imagebuilder.image import tar
from imagebuilder.image.binary.extract import extract, is_binary
from imagebuilder.image.index.entry import Entry, Kind, Trait
from imagebuilder.image.index.kept_files import MAX_KEPT_BYTES, is_kept_kind
from imagebuilder.image.index.layer_index import IndexWriter
from imagebuilder.image.index.layer_tree import LayerTree
from imagebuilder.image.streams import ChunkReader, Damaged, Hashed, decompressed, drain, read_ahead
from imagebuilder.store.store import Store

_MAX_BINARY_IN_MEMORY = 8 * 2**20
_HEAD_BYTES = 4096
_XATTR = b"SCHILY.xattr."
_DEVICES = {tar.CHARACTER: "char {}", tar.BLOCK_DEVICE: "block {}", tar.FIFO: "fifo"}


def index_layer(store: Store, chunks: Iterable[bytes]) -> str:
    """Index a plain or compressed layer under the diff ID that it turns out to have, and return that."""
    plain, tree = Hashed(decompressed(chunks)), LayerTree()
    with (
        store.scratch() as folder,
        (folder / "index").open("wb") as file,
        tempfile.TemporaryFile(dir=folder) as spool,
        contextlib.closing(read_ahead(plain)) as ahead,
    ):
        writer, source = IndexWriter(file), ChunkReader(ahead)
        for member in tar.members(source):
            if path := tree.place(member.name):
                _add(tree, path, member, writer, spool)
        drain(source.rest())
        writer.finish(store, plain.digest, tree)
    return plain.digest


def _add(tree: LayerTree, path: str, member: tar.Member, writer: IndexWriter, spool: BinaryIO) -> None:
    owner = member.uid, member.gid, member.records.get(_XATTR + b"security.capability", b"")
    if member.type == tar.FILE:
        tree.add(path, Entry(Kind.FILE, member.mode, member.size, *_read_file(path, member, writer, spool), *owner))
    elif member.type == tar.FOLDER:
        tree.add(path, Entry(Kind.FOLDER, member.mode, 0, b"", 0, "", b"", *owner))
    elif member.type == tar.SYMLINK:
        tree.add(path, Entry(Kind.SYMLINK, 0o777, 0, b"", 0, member.link, b"", *owner))
    elif member.type == tar.HARD_LINK:
        tree.link(path, member.link, Entry(Kind.FILE, member.mode, 0, b"", 0, "", b"", *owner))
    elif member.type in _DEVICES:
        device = _DEVICES[member.type].format(member.link)
        tree.add(path, Entry(Kind.DEVICE, member.mode, 0, b"", 0, device, b"", *owner))
    else:
        raise Damaged(f"{path} has the unknown tar type {member.type.decode('latin-1')!r}")
    if member.records:
        # Docker copies these attributes to disk, where the overlay file system obeys them.
        if member.type == tar.FOLDER and member.records.get(_XATTR + b"trusted.overlay.opaque") == b"y":
            tree.opaque.add(path)
        if any(_XATTR + b"trusted.overlay." + name in member.records for name in (b"redirect", b"metacopy")):
            raise Damaged(f"{path} has an overlay attribute that makes it stand for another path")


def _read_file(path: str, member: tar.Member, writer: IndexWriter, spool: BinaryIO) -> tuple[bytes, int, str, bytes]:
    """An entry's sha256, traits, link and body_sha256."""
    head = next(member.content, b"")
    while len(head) < min(_HEAD_BYTES, member.size):
        head += next(member.content)
    binary = is_binary(head[:64])
    kept = member.size <= MAX_KEPT_BYTES and is_kept_kind(path, member.size)
    copy: BinaryIO | None = None
    if kept or binary:
        # The one spool file is written over and never truncated, so its pages are reused.
        copy = io.BytesIO() if kept or member.size <= _MAX_BINARY_IN_MEMORY else spool
        copy.seek(0)
    first_line, body = "", None
    if head.startswith(b"#!"):
        line = head[:_HEAD_BYTES].partition(b"\n")[0]
        first_line = line.decode(errors="surrogateescape").replace("\0", "\ufffd")
        body = hashlib.sha256(head[len(line) + 1 :]) if len(line) < _HEAD_BYTES else None
    whole = hashlib.sha256()
    for position, piece in enumerate(itertools.chain([head], member.content)):
        whole.update(piece)
        if copy:
            copy.write(piece)
        if body and position:
            body.update(piece)
    sha256 = whole.digest()
    if isinstance(copy, io.BytesIO) and kept and not writer.has(Trait.TEXT_KEPT, sha256):
        writer.add(Trait.TEXT_KEPT, sha256, copy.getvalue())
    if copy and binary and not writer.has(Trait.BINARY, sha256):
        copy.flush()
        copy.seek(0)
        writer.add(Trait.BINARY, sha256, msgspec.msgpack.encode(extract(copy, member.size)))
    traits = (Trait.TEXT_KEPT.value if kept else 0) | (Trait.BINARY.value if binary else 0)
    return sha256, traits, first_line, body.digest() if body else b""
