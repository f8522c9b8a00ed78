"""An image's layers as one tar, which holds just the files that verify saw."""

from __future__ import annotations

import contextlib
import hashlib
import io
import posixpath
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO

from imagebuilder.common.errors import Unavailable
from imagebuilder.common.progress import Task
from imagebuilder.image.image import Image
from imagebuilder.image.index.entry import Entry, Kind
from imagebuilder.image.index.view import View

_IN_MEMORY_BYTES = 128 * 2**20
_BLOCK_BYTES = 2**20


def flat_entries(view: View, extra: Mapping[str, bytes]) -> dict[str, Entry]:
    """Return what the flat tar holds, in its order.

    The `extra` files take the place of the image's. Devices are left out, as enroot leaves them out.
    """
    entries = {path: entry for path, entry in view.entries.items() if path != "/" and entry.kind is not Kind.DEVICE}
    for path, content in extra.items():
        entries.setdefault(posixpath.dirname(path), Entry(Kind.FOLDER, 0o755))
        entries[path] = Entry(Kind.FILE, 0o755, len(content), hashlib.sha256(content).digest())
    return dict(sorted(entries.items()))


def write_flat_tar(image: Image, output: IO[bytes], extra: Mapping[str, bytes], scratch: Path, task: Task) -> None:
    """Write the image's files as one tar. A large file passes through the folder `scratch`.

    Names and modes come from the image's index, and contents are matched by their hashes, so the
    layers' whiteouts need not be worked out a second time.
    """
    entries = flat_entries(image.view(), extra)
    with tarfile.open(fileobj=output, mode="w|", format=tarfile.GNU_FORMAT, bufsize=_BLOCK_BYTES) as archive:
        for path, entry in entries.items():
            if entry.kind in (Kind.FOLDER, Kind.SYMLINK):
                archive.addfile(_header(path, entry))
        for path, content in extra.items():
            archive.addfile(_header(path, entries.pop(path)), io.BytesIO(content))
        files = {path: entry for path, entry in entries.items() if entry.kind is Kind.FILE}
        _FileCopier(archive, files, scratch, task).copy_all(image)
        # The reader may leave at the tar's end mark, before the padding.
        with contextlib.suppress(BrokenPipeError):
            archive.close()


class _FileCopier:
    """Copies the wanted files from an image's layers into a tar."""

    def __init__(self, archive: tarfile.TarFile, wanted: dict[str, Entry], scratch: Path, task: Task) -> None:
        self._archive = archive
        self._scratch = scratch
        self._task = task
        self._pending = wanted
        self._written: dict[str, Entry] = {}

    def copy_all(self, image: Image) -> None:
        """Copy every wanted file, or raise."""
        self._read_layers(image, self._copy_by_name)
        # A second round finds the rare file whose name in its layer is not its name in the image.
        self._read_layers(image, self._copy_by_hash)
        if self._pending:
            missing = next(iter(self._pending))
            raise Unavailable(f"no layer of {image.name} holds the indexed bytes of {missing}")

    def _read_layers(self, image: Image, copy: Callable[[tarfile.TarFile], None]) -> None:
        """Give `copy` each layer, from the top down, for as long as files are wanted."""
        for layer in reversed(range(len(image.config.diff_ids))):
            if not self._pending:
                return
            with image.open_layer(layer) as stream, tarfile.open(fileobj=stream, mode="r|") as source:
                copy(source)

    def _copy_by_name(self, source: tarfile.TarFile) -> None:
        for member in source:
            path = _path(member.name)
            entry = self._pending.get(path)
            if not entry:
                continue
            if member.isfile() and member.size == entry.size:
                self._copy(source, member, {entry.sha256: [path]})
            elif member.islnk() and self._written.get(_path(member.linkname)) == entry:
                self._add_hard_link(path, member)

    def _add_hard_link(self, path: str, member: tarfile.TarInfo) -> None:
        header = _header(path, self._pending.pop(path), member.mtime)
        header.type = tarfile.LNKTYPE
        header.linkname = _path(member.linkname)[1:]
        header.size = 0
        self._archive.addfile(header)

    def _copy_by_hash(self, source: tarfile.TarFile) -> None:
        # By size first, so that only a file that may be wanted is hashed.
        by_size: dict[int, dict[bytes, list[str]]] = {}
        for path, entry in self._pending.items():
            by_hash = by_size.setdefault(entry.size, {})
            by_hash.setdefault(entry.sha256, []).append(path)
        for member in source:
            if member.isfile() and by_size.get(member.size):
                self._copy(source, member, by_size[member.size])

    def _copy(self, source: tarfile.TarFile, member: tarfile.TarInfo, wanted: dict[bytes, list[str]]) -> None:
        """Write a member's bytes under each path that `wanted` lists for their hash."""
        content = source.extractfile(member)
        assert content
        # The layer can be read only once, and the hash must be known before anything is written.
        with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(self._scratch)) as held:
            shutil.copyfileobj(content, held, _BLOCK_BYTES)
            held.seek(0)
            hasher = hashlib.sha256()
            while block := held.read(_BLOCK_BYTES):
                hasher.update(block)
            for path in wanted.pop(hasher.digest(), []):
                entry = self._pending.pop(path)
                self._written[path] = entry
                held.seek(0)
                # The time is kept, because Python takes a .pyc for stale if its source's time differs.
                self._archive.addfile(_header(path, entry, member.mtime), held)
                self._task.advance(member.size)


def _path(name: str) -> str:
    """Return the absolute path for a name in a tar."""
    return posixpath.normpath(f"/{name.lstrip('/')}")


def _header(path: str, entry: Entry, mtime: float = 0) -> tarfile.TarInfo:
    header = tarfile.TarInfo(path[1:])
    header.mode = entry.mode
    header.mtime = max(int(mtime), 0)
    if entry.kind is Kind.FILE:
        header.size = entry.size
    elif entry.kind is Kind.SYMLINK:
        header.type = tarfile.SYMTYPE
        header.linkname = entry.link
    else:
        header.type = tarfile.DIRTYPE
    return header
