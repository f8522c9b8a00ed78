"""An image in a folder or in an archive, read where it lies."""

from __future__ import annotations

import contextlib
import os
import posixpath
import tarfile
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from imagebuilder.common.errors import BadInput, NotFound, Unavailable
from imagebuilder.image import oci
from imagebuilder.image.sources.layout import Listed, list_images
from imagebuilder.image.sources.source import ImageSource
from imagebuilder.image.streams import CHUNK_BYTES, Damaged, compression_of, counted, decompressed
from imagebuilder.model.reference import Reference
from imagebuilder.store.archives import BoundedHeader
from imagebuilder.store.workspace import Workspace

_MAX_MEMBERS = 100_000


class _FileLocation(NamedTuple):
    size: int
    key: str
    """Changes whenever the bytes may have."""
    offset: int = 0


class Folder:
    def __init__(self, path: Path) -> None:
        self._path = path

    def find(self, name: str) -> _FileLocation | None:
        if name.startswith(("/", "../")) or "\0" in name or not (self._path / name).is_file():
            return None
        status = (self._path / name).stat()
        return _FileLocation(status.st_size, _identity(status))

    def chunks(self, name: str) -> Iterator[bytes]:
        with (self._path / name).open("rb") as file:
            yield from iter(lambda: file.read(CHUNK_BYTES), b"")


class Archive:
    """Takes over an open, plain tar file."""

    def __init__(self, file: BinaryIO, name: str, identity: str) -> None:
        self._file = file
        weakref.finalize(self, file.close)
        self._places: dict[str, _FileLocation] = {}
        self._links: dict[str, str] = {}
        try:
            for count, member in enumerate(tarfile.open(fileobj=file, mode="r:", tarinfo=BoundedHeader)):  # noqa: SIM115
                if count > _MAX_MEMBERS:
                    raise Unavailable(f"{name} has more than the limit of {_MAX_MEMBERS:,} members")
                path = posixpath.normpath(member.name)
                if member.isreg():
                    self._places[path] = _FileLocation(
                        member.size, f"{identity}+{member.offset_data}", member.offset_data
                    )
                elif member.issym() or member.islnk():  # The older form writes a repeated layer as a link.
                    start = posixpath.dirname(path) if member.issym() else ""
                    self._links[path] = posixpath.normpath(posixpath.join(start, member.linkname))
        except (tarfile.TarError, ValueError) as error:
            raise Damaged(f"{name} is truncated, or is not a tar archive: {error}") from None

    def find(self, name: str) -> _FileLocation | None:
        return self._places.get(self._links.get(name, name))

    def chunks(self, name: str) -> Iterator[bytes]:
        place = self._places[self._links.get(name, name)]
        end = place.offset + place.size
        for start in range(place.offset, end, CHUNK_BYTES):
            yield os.pread(self._file.fileno(), min(CHUNK_BYTES, end - start), start)


class FileSource(ImageSource):
    trusts_index = False

    def __init__(self, files: Folder | Archive, name: str, label: str | None, platform: str | None) -> None:
        self._files, self._name = files, name
        image = _choose(list_images(self._document, name), name, label, platform)
        self._layer_files, self.descriptors = image.layer_files, image.descriptors
        self.config_bytes = self._document(image.config_file) or b""
        self.layer_count = len(image.layer_files)

    def blob(self, position: int) -> Iterator[bytes]:
        self._place(position)
        return self._files.chunks(self._layer_files[position])

    def blob_key(self, position: int) -> str:
        return self._place(position).key

    def blob_size(self, position: int) -> int:
        return self._place(position).size

    def _place(self, position: int) -> _FileLocation:
        place = self._files.find(self._layer_files[position])
        if place is None:
            raise Unavailable(f"{self._name} lacks its layer {position + 1}, {self._layer_files[position]}")
        return place

    def _document(self, name: str) -> bytes | None:
        place = self._files.find(name)
        if place and place.size > oci.MAX_DOCUMENT_BYTES:
            raise Unavailable(f"{name} of {self._name} is over the limit of {oci.MAX_DOCUMENT_BYTES // 2**20} MiB")
        return b"".join(self._files.chunks(name)) if place else None


def open_files(workspace: Workspace, name: str, platform: str | None) -> FileSource:
    """`oci:PATH[:NAME]` or `docker-archive:PATH[:NAME]`."""
    parts = name.split(":")[1:]
    if not parts[0]:
        raise BadInput(f"{name!r} names no file or folder")
    for count in range(len(parts), 0, -1):
        path, label = Path(os.path.expanduser(":".join(parts[:count]))), ":".join(parts[count:]) or None
        if os.path.isdir(path):
            return FileSource(Folder(path), name, label, platform)
        if os.path.exists(path):
            return FileSource(_open_archive(workspace, path, name), name, label, platform)
    raise NotFound(f"{name}: there is no such file or folder")


def spooled(workspace: Workspace, chunks: Iterable[bytes], name: str, identity: str) -> Archive:
    """An archive that cannot be read where it lies, copied to a file that has no name."""
    with contextlib.ExitStack() as stack, workspace.store.scratch() as folder:
        file = stack.enter_context(tempfile.TemporaryFile(dir=folder))
        with workspace.progress.task(f"copying {name}") as task:
            file.writelines(counted(chunks, task))
        file.seek(0)
        stack.pop_all()
    return Archive(file, name, identity)


def _open_archive(workspace: Workspace, path: Path, name: str) -> Archive:
    file = path.open("rb")
    identity = _identity(os.fstat(file.fileno())) if file.seekable() else os.urandom(16).hex()
    if file.seekable() and not compression_of(file.peek(8)):
        return Archive(file, name, identity)
    with file:
        return spooled(workspace, decompressed(iter(lambda: file.read(CHUNK_BYTES), b"")), name, identity)


def _identity(status: os.stat_result) -> str:
    return f"{status.st_dev}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _choose(images: list[Listed], name: str, label: str | None, platform: str | None) -> Listed:
    names = ", ".join(dict.fromkeys(known for image in images for known in image.names or [image.id]))
    if label:
        images = [image for image in images if label == image.id or any(_same(label, n) for n in image.names)]
        if not images:
            raise NotFound(f"{name}: it has no image of that name", hint=f"it has {names}")
    if len({image.id for image in images}) > 1 or images[0].in_index:
        chosen = oci.choose_platform(name, [image.platform for image in images], platform)
        images = [image for image in images if image.platform == chosen]
    if len({image.id for image in images}) > 1:
        raise BadInput(f"{name} holds several images", hint=f"add one of these after a colon: {names}")
    return images[0]


def _same(label: str, name: str) -> bool:
    try:
        references = [Reference.parse(label), Reference.parse(name)]
    except BadInput:
        return label == name
    return len({(reference.name, reference.tag or "latest") for reference in references}) == 1
