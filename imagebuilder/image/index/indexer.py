"""The one pass over a layer: every file is hashed, and shown to the extractors that want it."""

from __future__ import annotations

import contextlib
import hashlib
import io
import tempfile
from collections.abc import Callable, Iterable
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
_OVERLAY_REDIRECTS = (_XATTR + b"trusted.overlay.redirect", _XATTR + b"trusted.overlay.metacopy")
_DEVICES = {tar.CHARACTER: "char {}", tar.BLOCK_DEVICE: "block {}", tar.FIFO: "fifo"}


def index_layer(store: Store, chunks: Iterable[bytes]) -> str:
    """Index a plain or compressed layer under the diff ID that it turns out to have, and return that."""
    plain = Hashed(decompressed(chunks))
    index_tar(store, plain, lambda: plain.digest)
    return plain.digest


def index_tar(store: Store, plain: Iterable[bytes], diff_id: Callable[[], str]) -> None:
    """Index a tar that is hashed on its way here. `diff_id` gives that hash, once all of it has passed."""
    tree = LayerTree()
    with (
        store.scratch() as folder,
        (folder / "index").open("wb") as file,
        tempfile.TemporaryFile(dir=folder) as spool,
        contextlib.closing(read_ahead(plain)) as ahead,
    ):
        writer = IndexWriter(file)
        source = ChunkReader(ahead)
        for member in tar.members(source):
            if path := tree.place(member.name):
                _add(tree, path, member, writer, spool)
        drain(source.rest())  # The diff ID covers what follows the end marker too.
        writer.finish(store, diff_id(), tree)


def _add(tree: LayerTree, path: str, member: tar.Member, writer: IndexWriter, spool: BinaryIO) -> None:
    """Add one member to the tree, at its real path."""
    uid, gid = member.uid, member.gid
    capabilities = member.records.get(_XATTR + b"security.capability", b"")
    if member.type == tar.FILE:
        sha256, traits, first_line, body_sha256 = _read_file(path, member, writer, spool)
        entry = Entry(
            Kind.FILE, member.mode, member.size, sha256, traits, first_line, body_sha256, uid, gid, capabilities
        )
        tree.add(path, entry)
    elif member.type == tar.FOLDER:
        tree.add(path, Entry(Kind.FOLDER, member.mode, uid=uid, gid=gid, capabilities=capabilities))
    elif member.type == tar.SYMLINK:
        tree.add(path, Entry(Kind.SYMLINK, 0o777, link=member.link, uid=uid, gid=gid, capabilities=capabilities))
    elif member.type == tar.HARD_LINK:
        tree.link(path, member.link, Entry(Kind.FILE, member.mode, uid=uid, gid=gid, capabilities=capabilities))
    elif member.type in _DEVICES:
        device = _DEVICES[member.type].format(member.link)
        tree.add(path, Entry(Kind.DEVICE, member.mode, link=device, uid=uid, gid=gid, capabilities=capabilities))
    else:
        raise Damaged(f"{path} has the unknown tar type {member.type.decode('latin-1')!r}")
    if member.records:
        _apply_overlay_attributes(tree, path, member)


def _apply_overlay_attributes(tree: LayerTree, path: str, member: tar.Member) -> None:
    """Docker copies these attributes to disk, where the overlay file system obeys them."""
    if member.type == tar.FOLDER and member.records.get(_XATTR + b"trusted.overlay.opaque") == b"y":
        tree.opaque.add(path)
    if any(name in member.records for name in _OVERLAY_REDIRECTS):
        raise Damaged(f"{path} has an overlay attribute that makes it stand for another path")


def _read_file(path: str, member: tar.Member, writer: IndexWriter, spool: BinaryIO) -> tuple[bytes, int, str, bytes]:
    """Read a file once, and write what the index keeps of it. Return its sha256, traits, link and body_sha256."""
    head = next(member.content, b"")
    while len(head) < min(_HEAD_BYTES, member.size):
        head += next(member.content)
    binary = is_binary(head[:64])
    kept = member.size <= MAX_KEPT_BYTES and is_kept_kind(path, member.size)

    # Most files are only hashed. The extractors need a copy that they can seek in.
    copy: BinaryIO | None = None
    if kept or (binary and member.size <= _MAX_BINARY_IN_MEMORY):
        copy = io.BytesIO()
    elif binary:
        # The one spool file is written over and never truncated, so its pages are reused.
        copy = spool
        copy.seek(0)

    first_line = ""
    body = None
    if head.startswith(b"#!"):
        line = head[:_HEAD_BYTES].partition(b"\n")[0]
        first_line = line.decode(errors="surrogateescape").replace("\0", "\ufffd")
        if len(line) < _HEAD_BYTES:
            body = hashlib.sha256(head[len(line) + 1 :])

    whole = hashlib.sha256(head)
    if copy:
        copy.write(head)
    for chunk in member.content:
        whole.update(chunk)
        if copy:
            copy.write(chunk)
        if body:
            body.update(chunk)
    sha256 = whole.digest()

    traits = 0
    if copy and kept:
        traits |= Trait.TEXT_KEPT.value
        _keep_text(writer, sha256, copy)
    if copy and binary:
        traits |= Trait.BINARY.value
        _keep_facts(writer, sha256, copy, member.size)
    return sha256, traits, first_line, body.digest() if body else b""


def _keep_text(writer: IndexWriter, sha256: bytes, copy: BinaryIO) -> None:
    if not writer.has(Trait.TEXT_KEPT, sha256):
        copy.seek(0)
        writer.add(Trait.TEXT_KEPT, sha256, copy.read())


def _keep_facts(writer: IndexWriter, sha256: bytes, copy: BinaryIO, size: int) -> None:
    if not writer.has(Trait.BINARY, sha256):
        copy.flush()
        copy.seek(0)
        writer.add(Trait.BINARY, sha256, msgspec.msgpack.encode(extract(copy, size)))
