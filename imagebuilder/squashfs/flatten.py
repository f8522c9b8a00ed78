"""An image's layers as one tar, which holds just the files that verify saw."""

from __future__ import annotations

import contextlib
import hashlib
import io
import posixpath
import shutil
import tarfile
import tempfile
from collections.abc import Mapping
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
    """What the flat tar holds. `extra` files take the place of the image's. Devices are left out, as enroot does."""
    entries = {path: entry for path, entry in view.entries.items() if path != "/" and entry.kind is not Kind.DEVICE}
    for path, content in extra.items():
        entries.setdefault(posixpath.dirname(path), Entry(Kind.FOLDER, 0o755))
        entries[path] = Entry(Kind.FILE, 0o755, len(content), hashlib.sha256(content).digest())
    return dict(sorted(entries.items()))


def write_flat_tar(image: Image, output: IO[bytes], extra: Mapping[str, bytes], scratch: Path, task: Task) -> None:
    """Names and modes come from the view, and contents are found by hash, so whiteouts need no second reading."""
    entries = flat_entries(image.view(), extra)
    with tarfile.open(fileobj=output, mode="w|", format=tarfile.GNU_FORMAT, bufsize=_BLOCK_BYTES) as archive:
        for path, entry in entries.items():
            if entry.kind in (Kind.FOLDER, Kind.SYMLINK):
                archive.addfile(_header(path, entry))
        for path, content in extra.items():
            archive.addfile(_header(path, entries.pop(path)), io.BytesIO(content))
        files = _Files(archive, {path: e for path, e in entries.items() if e.kind is Kind.FILE}, scratch, task)
        # The second round is for the rare file whose name in its layer is not its name in the image.
        for copy in (files.copy_by_name, files.copy_by_hash):
            for layer in reversed(range(len(image.config.diff_ids))):
                if files.pending:
                    with image.open_layer(layer) as stream, tarfile.open(fileobj=stream, mode="r|") as source:
                        copy(source)
        if files.pending:
            raise Unavailable(f"no layer of {image.name} holds the indexed bytes of {next(iter(files.pending))}")
        # The reader may leave at the tar's end mark, before the padding.
        with contextlib.suppress(BrokenPipeError):
            archive.close()


class _Files:
    def __init__(self, archive: tarfile.TarFile, wanted: dict[str, Entry], scratch: Path, task: Task) -> None:
        self.archive, self.scratch, self.task = archive, scratch, task
        self.pending = wanted
        self.written: dict[str, Entry] = {}

    def copy_by_name(self, source: tarfile.TarFile) -> None:
        for member in source:
            path = _path(member.name)
            entry = self.pending.get(path)
            if entry and member.isfile() and member.size == entry.size:
                self._copy(source, member, {entry.sha256: [path]})
            elif entry and member.islnk() and self.written.get(_path(member.linkname)) == entry:
                header = _header(path, self.pending.pop(path), member.mtime)
                header.type, header.linkname, header.size = tarfile.LNKTYPE, _path(member.linkname)[1:], 0
                self.archive.addfile(header)

    def copy_by_hash(self, source: tarfile.TarFile) -> None:
        wanted: dict[int, dict[bytes, list[str]]] = {}
        for path, entry in self.pending.items():
            wanted.setdefault(entry.size, {}).setdefault(entry.sha256, []).append(path)
        for member in source:
            if member.isfile() and wanted.get(member.size):
                self._copy(source, member, wanted[member.size])

    def _copy(self, source: tarfile.TarFile, member: tarfile.TarInfo, wanted: dict[bytes, list[str]]) -> None:
        content, hasher = source.extractfile(member), hashlib.sha256()
        assert content
        with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(self.scratch)) as held:
            shutil.copyfileobj(content, held, _BLOCK_BYTES)
            held.seek(0)
            while block := held.read(_BLOCK_BYTES):
                hasher.update(block)
            for path in wanted.pop(hasher.digest(), []):
                self.written[path] = self.pending.pop(path)
                held.seek(0)
                # The time is kept because Python takes a .pyc for stale when its source's time differs.
                self.archive.addfile(_header(path, self.written[path], member.mtime), held)
                self.task.advance(member.size)


def _path(name: str) -> str:
    return posixpath.normpath(f"/{name.lstrip('/')}")


def _header(path: str, entry: Entry, mtime: float = 0) -> tarfile.TarInfo:
    header = tarfile.TarInfo(path[1:])
    header.mode, header.mtime = entry.mode, max(int(mtime), 0)
    if entry.kind is Kind.FILE:
        header.size = entry.size
    elif entry.kind is Kind.SYMLINK:
        header.type, header.linkname = tarfile.SYMTYPE, entry.link
    else:
        header.type = tarfile.DIRTYPE
    return header
