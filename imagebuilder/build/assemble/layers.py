"""Writes layers, and decides how many an image gets and in which order.

A layer is a sorted tar with fixed times, so that the same files give the same diff ID.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
import posixpath
import tarfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, NamedTuple, TypeVar

from imagebuilder.build.assemble.gzipped_layer import write_gzipped_layer
from imagebuilder.build.assemble.headers import header
from imagebuilder.common.errors import BadInput
from imagebuilder.compose.composition import MANIFEST, REMOVALS
from imagebuilder.compose.planned_tree import Change, InWheel
from imagebuilder.image.index.entry import Entry, Kind
from imagebuilder.image.streams import Damaged, in_chunks, read_ahead
from imagebuilder.image.tar_headers import END, padding
from imagebuilder.model.lock import Lock
from imagebuilder.model.manifest import DEPENDENCIES, SYSTEM
from imagebuilder.store.records import Record
from imagebuilder.store.store import BlobWriter, Store
from imagebuilder.store.wheels import Deflated, OpenWheel, StoredWheel

T = TypeVar("T")

# The diff ID of each layer that was written, by a hash of its planned entries.
_LAYERS = Record("layers", str)

DOCKERS_LIMIT = 125
# These may hold whiteouts, or change with every pin. The others only add files, so they can share a layer.
_APART = (SYSTEM, REMOVALS, MANIFEST)


class OpenFile(NamedTuple):
    """The bytes of a planned file."""

    first_line: bytes
    """To put in front of the stream: a script's `#!` line."""
    stream: IO[bytes]
    size: int
    """Of both together."""


class PlannedContents(contextlib.ExitStack):
    """Reads planned files from where the store keeps them. Nothing is opened until it is asked for."""

    def __init__(
        self, store: Store, wheels: Mapping[str, StoredWheel], bundles: Iterable[tuple[str, str]] = ()
    ) -> None:
        """`wheels` are by distribution. `bundles` are the artefacts' rootfs blobs, each after its owner's name."""
        super().__init__()
        self._store = store
        self._wheels = wheels
        self._bundles = list(bundles)
        self._open_wheels: dict[str, OpenWheel] = {}
        self._open_bundles: dict[str, tuple[tarfile.TarFile, dict[str, tarfile.TarInfo]]] = {}

    def open(self, change: Change) -> OpenFile:
        """Open a file that is held in memory, in a wheel, in an artefact's rootfs, or in a blob of its own."""
        entry = change.entry
        source = change.source
        assert entry
        if isinstance(source, bytes):
            return OpenFile(b"", io.BytesIO(source), len(source))
        if source:
            first_line = b""
            if source.file.form == "script":
                first_line = f"{entry.link}\n".encode()
            return OpenFile(first_line, self._wheel(source.wheel).stream(source.file), entry.size)
        if bundled := self._from_bundles(change.owner, entry):
            return bundled
        path = self._store.path(entry.digest, f"a patched file of {change.owner}")
        return OpenFile(b"", path.open("rb"), path.stat().st_size)

    def deflated(self, change: Change) -> Deflated | None:
        """Return a file as its wheel holds it, if it is a deflated file of a wheel."""
        if isinstance(change.source, InWheel):
            return self._wheel(change.source.wheel).deflated(change.source.file)
        return None

    def _wheel(self, name: str) -> OpenWheel:
        if name not in self._open_wheels:
            self._open_wheels[name] = self.enter_context(self._wheels[name].open())
        return self._open_wheels[name]

    def _from_bundles(self, owner: str, entry: Entry) -> OpenFile | None:
        for bundle_owner, blob in self._bundles:
            if bundle_owner != owner:
                continue
            if blob not in self._open_bundles:
                path = self._store.path(blob, f"the files of {owner}")
                bundle = self.enter_context(tarfile.TarFile(path))
                self._open_bundles[blob] = bundle, {member.name: member for member in bundle}
            bundle, members = self._open_bundles[blob]
            member = members.get(entry.sha256.hex())
            if member is None:
                continue
            if stream := bundle.extractfile(member):
                return OpenFile(b"", stream, member.size)
        return None


def layer_blob(
    store: Store,
    changes: Mapping[str, Change],
    open_contents: Callable[[], PlannedContents],
    *,
    reuse: bool,
    for_registry: bool,
) -> str:
    """Write the layer to the store, unless it is there already, and return its diff ID."""
    plan = hashlib.sha256()
    for path in sorted(changes):
        plan.update(ascii((path, changes[path].entry)).encode())
    key = plan.hexdigest()
    if reuse:
        known = _LAYERS.recall(store, key)
        if known and store.has(known):
            return known
    diff_id = _write_layer(store, changes, open_contents, for_registry)
    _LAYERS.remember(store, key, diff_id)
    return diff_id


def _write_layer(
    store: Store, changes: Mapping[str, Change], open_contents: Callable[[], PlannedContents], for_registry: bool
) -> str:
    if for_registry:
        # The plain way takes a wheel that this one cannot, or says what is wrong with it.
        with contextlib.suppress(Damaged), open_contents() as contents:
            return write_gzipped_layer(store, _tar_pieces(changes, contents, _deflated_or_plain))
    with open_contents() as contents, store.writer() as blob:
        write_tar(blob, changes, contents)
    return blob.digest


def write_tar(output: BlobWriter | IO[bytes], changes: Mapping[str, Change], contents: PlannedContents) -> None:
    """Write the changes as a layer's tar, in which a removal is an empty file named `.wh.NAME`."""
    # One thread inflates the wheels while this one hashes and writes.
    with contextlib.closing(read_ahead(in_chunks(_tar_pieces(changes, contents, _plain)))) as chunks:
        for chunk in chunks:
            output.write(chunk)


def _tar_pieces(
    changes: Mapping[str, Change],
    contents: PlannedContents,
    file_pieces: Callable[[str, Change, PlannedContents], Iterator[T]],
) -> Iterator[bytes | T]:
    for path in sorted(changes, key=_tar_order):
        entry = changes[path].entry
        if entry is None:
            folder, name = posixpath.split(path)
            whiteout = posixpath.join(folder, f".wh.{name}")
            yield header(whiteout, Entry(Kind.FILE, 0), 0)
        elif entry.kind is not Kind.FILE:
            yield header(path, entry, 0)
        else:
            yield from file_pieces(path, changes[path], contents)
    yield END


def _plain(path: str, change: Change, contents: PlannedContents) -> Iterator[bytes]:
    """Yield a file's part of a tar."""
    assert change.entry
    first_line, stream, size = contents.open(change)
    with stream:
        yield header(path, change.entry, size) + first_line
        while chunk := stream.read(2**20):
            yield chunk
    yield padding(size)


def _deflated_or_plain(path: str, change: Change, contents: PlannedContents) -> Iterator[bytes | Deflated]:
    """Yield a file's part of a tar, with its bytes still deflated if a wheel has them so."""
    assert change.entry
    if deflated := contents.deflated(change):
        yield header(path, change.entry, change.entry.size)
        yield deflated
        yield padding(change.entry.size)
    else:
        yield from _plain(path, change, contents)


def _tar_order(path: str) -> bytes:
    """Sort a folder's contents straight after it, even if a neighbour's name starts with its own."""
    return os.fsencode(path).replace(b"/", b"\0")


def require_few_base_layers(lock: Lock) -> None:
    """Refuse a base with so many layers that ours would not fit on it, even if all that can share one do."""
    count = len(lock.base.diff_ids)
    most = DOCKERS_LIMIT - len(_APART) - 1
    if count > most:
        raise BadInput(
            f"the base {lock.base.reference} has {count} layers; the limit is {most}, as Docker takes {DOCKERS_LIMIT}",
            hint="squash the base, or guard it unchanged with `imagebuilder init --from-image`",
        )


def within_depth(layers: dict[str, dict[str, Change]], base_layers: int) -> dict[str, dict[str, Change]]:
    """Merge the first components' layers into one, if the image would otherwise have more than Docker takes."""
    excess = base_layers + len(layers) - DOCKERS_LIMIT
    if excess <= 0:
        return layers
    may_share = [name for name in layers if name not in _APART]
    sharing = may_share[: excess + 1]
    fitted: dict[str, dict[str, Change]] = {}
    for name, changes in layers.items():
        if name in sharing:
            name = f"{sharing[0]} to {sharing[-1]}"
        fitted.setdefault(name, {}).update(changes)
    return fitted


def largest_first(layers: Mapping[str, Mapping[str, Change]], sizes: Mapping[str, int]) -> list[str]:
    """Return the layers' names with the components in order of size, and the other layers in their places.

    The engine unpacks again every layer above one that changed, so large ones are best kept low.
    """
    components = [name for name in layers if name not in (*_APART, DEPENDENCIES)]
    if _share_a_file(layers[name] for name in components):
        return list(layers)  # Their order decides whose copy stays.
    by_size = iter(sorted(components, key=lambda name: -sizes[name]))
    return [next(by_size) if name in components else name for name in layers]


def _share_a_file(layers: Iterable[Mapping[str, Change]]) -> bool:
    seen: set[str] = set()
    for changes in layers:
        for path, change in changes.items():
            if change.entry and change.entry.kind is Kind.FOLDER:
                continue
            if path in seen:
                return True
            seen.add(path)
    return False
