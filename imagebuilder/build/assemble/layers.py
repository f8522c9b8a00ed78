"""Writing layers: sorted tars with fixed times, so that the same files give the same diff ID.

How many layers an image gets, and in which order.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
import posixpath
import tarfile
from collections.abc import Iterable, Mapping
from typing import IO

from imagebuilder.common.errors import BadInput
from imagebuilder.compose.composition import MANIFEST, REMOVALS
from imagebuilder.compose.planned_tree import Change
from imagebuilder.image.index.entry import Entry, Kind
from imagebuilder.model.lock import Lock
from imagebuilder.model.manifest import DEPENDENCIES, SYSTEM
from imagebuilder.store.records import Record
from imagebuilder.store.store import BlobWriter, Store
from imagebuilder.store.wheels import OpenWheel, StoredWheel

# 1980-01-02: zip files, and so tools that repack installed files, know no earlier time.
FIXED_TIME = 315619200
_TYPES = {Kind.FILE: tarfile.REGTYPE, Kind.FOLDER: tarfile.DIRTYPE, Kind.SYMLINK: tarfile.SYMTYPE}

_LAYERS = Record("layers", str)


class PlannedContents(contextlib.ExitStack):
    """Where the bytes of planned files are. Nothing is opened until it is asked for."""

    def __init__(
        self, store: Store, wheels: Mapping[str, StoredWheel], bundles: Iterable[tuple[str, str]] = ()
    ) -> None:
        """`wheels` by distribution; `bundles` are the artefacts' rootfs blobs, each after its owner's name."""
        super().__init__()
        self._store, self._wheels, self._bundles = store, wheels, list(bundles)
        self._open_wheels: dict[str, OpenWheel] = {}
        self._open_bundles: dict[str, tuple[tarfile.TarFile, dict[str, tarfile.TarInfo]]] = {}

    def open(self, change: Change) -> tuple[bytes, IO[bytes], int]:
        """A first line to put in front, the stream, and the size of both."""
        entry, source = change.entry, change.source
        assert entry
        if isinstance(source, bytes):
            return b"", io.BytesIO(source), len(source)
        if source:
            wheel, file = source
            if wheel.name not in self._open_wheels:
                self._open_wheels[wheel.name] = self.enter_context(self._wheels[wheel.name].open())
            first_line = f"{entry.link}\n".encode() if file.form == "script" else b""
            return first_line, self._open_wheels[wheel.name].stream(file), entry.size
        for blob in (blob for owner, blob in self._bundles if owner == change.owner):
            if blob not in self._open_bundles:
                bundle = self.enter_context(tarfile.TarFile(self._store.path(blob, f"the files of {change.owner}")))
                self._open_bundles[blob] = bundle, {member.name: member for member in bundle}
            bundle, members = self._open_bundles[blob]
            if (member := members.get(entry.sha256.hex())) and (stream := bundle.extractfile(member)):
                return b"", stream, member.size
        path = self._store.path(entry.digest, f"a patched file of {change.owner}")
        return b"", path.open("rb"), path.stat().st_size


def layer_blob(store: Store, changes: Mapping[str, Change], contents: PlannedContents, *, reuse: bool = True) -> str:
    """The diff ID of the layer, which is in the store afterwards."""
    plan = hashlib.sha256()
    for path in sorted(changes):
        plan.update(ascii((path, changes[path].entry)).encode())
    key = plan.hexdigest()
    known = _LAYERS.recall(store, key) if reuse else None
    if known and store.has(known):
        return known
    with store.writer() as blob:
        write_tar(blob, changes, contents)
    _LAYERS.remember(store, key, blob.digest)
    return blob.digest


def write_tar(output: BlobWriter | IO[bytes], changes: Mapping[str, Change], contents: PlannedContents) -> None:
    for path in sorted(changes, key=lambda path: os.fsencode(path).replace(b"/", b"\0")):
        entry = changes[path].entry
        if entry is None:
            folder, name = posixpath.split(path)
            output.write(_header(posixpath.join(folder, f".wh.{name}"), Entry(Kind.FILE, 0), 0))
        elif entry.kind is not Kind.FILE:
            output.write(_header(path, entry, 0))
        else:
            first_line, stream, size = contents.open(changes[path])
            with stream:
                output.write(_header(path, entry, size) + first_line)
                while chunk := stream.read(2**20):
                    output.write(chunk)
            output.write(bytes(-size % tarfile.BLOCKSIZE))
    output.write(bytes(2 * tarfile.BLOCKSIZE))


def _header(path: str, entry: Entry, size: int) -> bytes:
    info = tarfile.TarInfo(path.lstrip("/"))
    info.type, info.mode, info.size, info.mtime = _TYPES[entry.kind], entry.mode, size, FIXED_TIME
    info.uid, info.gid = entry.uid, entry.gid
    info.linkname = entry.link if entry.kind is Kind.SYMLINK else ""
    return info.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")


DOCKERS_LIMIT = 125
# These may hold whiteouts, or change with every pin. The others only add files, so they can share a layer.
_APART = (SYSTEM, REMOVALS, MANIFEST)


def require_room_for_layers(lock: Lock) -> None:
    held, most = len(lock.base.diff_ids), DOCKERS_LIMIT - len(_APART) - 1
    if held > most:
        raise BadInput(
            f"the base {lock.base.reference} has {held} layers; the limit is {most}, as Docker takes {DOCKERS_LIMIT}",
            hint="squash the base, or guard it unchanged with `imagebuilder init --from-image`",
        )


def within_depth(layers: dict[str, dict[str, Change]], base_layers: int) -> dict[str, dict[str, Change]]:
    """The first components share one layer, if there is no room for one each."""
    excess = base_layers + len(layers) - DOCKERS_LIMIT
    if excess <= 0:
        return layers
    sharing = [name for name in layers if name not in _APART][: excess + 1]
    fitted: dict[str, dict[str, Change]] = {}
    for name, changes in layers.items():
        fitted.setdefault(f"{sharing[0]} to {sharing[-1]}" if name in sharing else name, {}).update(changes)
    return fitted


def largest_first(layers: Mapping[str, Mapping[str, Change]], sizes: Mapping[str, int]) -> list[str]:
    """The engine unpacks again every layer above one that changed, so the components go in order of size.

    Where two of them hold one file their order decides which stays, and nothing is moved.
    """
    components = [name for name in layers if name not in (*_APART, DEPENDENCIES)]
    files = [
        path
        for name in components
        for path, change in layers[name].items()
        if change.entry is None or change.entry.kind is not Kind.FOLDER
    ]
    if len(files) != len(set(files)):
        return list(layers)
    by_size = iter(sorted(components, key=lambda name: -sizes[name]))
    return [next(by_size) if name in components else name for name in layers]
