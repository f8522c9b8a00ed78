"""An image in a folder or in an archive, read where it lies."""

from __future__ import annotations

import contextlib
import os
import posixpath
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from imagebuilder.common.errors import BadInput, NotFound, Unavailable
from imagebuilder.image import oci
from imagebuilder.image.extent import Extent, SharedFile
from imagebuilder.image.sources.layout import ListedImage, list_images
from imagebuilder.image.sources.source import ImageSource
from imagebuilder.image.streams import Damaged, chunks_of, compression_of, counted, decompressed
from imagebuilder.model.reference import Reference
from imagebuilder.store.archives import BoundedHeader
from imagebuilder.store.workspace import Workspace

_MAX_MEMBERS = 100_000


class _FileLocation(NamedTuple):
    """Where a file is in a folder or an archive."""

    size: int
    key: str
    """Changes whenever the bytes may have."""
    offset: int = 0


class Folder:
    """The files of a layout in a folder."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def find(self, name: str) -> _FileLocation | None:
        """Return where a file is, or None if the folder has none of that name."""
        if name.startswith(("/", "../")) or "\0" in name or not (self._path / name).is_file():
            return None
        status = (self._path / name).stat()
        return _FileLocation(status.st_size, identity_of(status))

    def extent(self, name: str) -> Extent:
        """Return a file's bytes."""
        return Extent.of((self._path / name).open("rb"))


class Archive:
    """The files of a layout in a tar archive. It takes over the open file, which must be uncompressed."""

    def __init__(self, file: BinaryIO, name: str, identity: str) -> None:
        self._file = SharedFile(file)
        self._identity = identity
        self._locations: dict[str, _FileLocation] = {}
        self._links: dict[str, str] = {}
        try:
            members = tarfile.open(fileobj=file, mode="r:", tarinfo=BoundedHeader)  # noqa: SIM115
            for count, member in enumerate(members):
                if count > _MAX_MEMBERS:
                    raise Unavailable(f"{name} has more than the limit of {_MAX_MEMBERS:,} members")
                self._add(member)
        except (tarfile.TarError, ValueError) as error:
            raise Damaged(f"{name} is truncated, or is not a tar archive: {error}") from None

    def find(self, name: str) -> _FileLocation | None:
        """Return where a file is, or None if the archive has none of that name."""
        return self._locations.get(self._links.get(name, name))

    def extent(self, name: str) -> Extent:
        """Return a file's bytes."""
        location = self._locations[self._links.get(name, name)]
        return Extent(self._file, location.offset, location.size)

    def _add(self, member: tarfile.TarInfo) -> None:
        path = posixpath.normpath(member.name)
        if member.isreg():
            key = f"{self._identity}+{member.offset_data}"
            self._locations[path] = _FileLocation(member.size, key, member.offset_data)
        elif member.issym():  # The older form of `docker save` writes a repeated layer as a link.
            self._links[path] = posixpath.normpath(posixpath.join(posixpath.dirname(path), member.linkname))
        elif member.islnk():
            self._links[path] = posixpath.normpath(member.linkname)


class FileSource(ImageSource):
    """One image of a folder or an archive, chosen by its name and platform."""

    trusts_index = False

    def __init__(self, files: Folder | Archive, name: str, label: str | None, platform: str | None) -> None:
        self._files = files
        self._name = name
        image = _choose(list_images(self._document, name), name, label, platform)
        self._layer_files = image.layer_files
        self.descriptors = image.descriptors
        self.config_bytes = self._document(image.config_file) or b""
        self.layer_count = len(image.layer_files)

    def blob(self, position: int) -> Iterator[bytes]:
        """Yield the file of a layer."""
        return self.blob_extent(position).chunks()

    def blob_extent(self, position: int) -> Extent:
        """Return where the file of a layer lies."""
        self._locate(position)  # Raises if the layer is missing.
        return self._files.extent(self._layer_files[position])

    def blob_key(self, position: int) -> str:
        """Return a key that changes whenever the layer's file may have."""
        return self._locate(position).key

    def blob_size(self, position: int) -> int:
        """Return the size of the layer's file."""
        return self._locate(position).size

    def _locate(self, position: int) -> _FileLocation:
        location = self._files.find(self._layer_files[position])
        if location is None:
            raise Unavailable(f"{self._name} lacks its layer {position + 1}, {self._layer_files[position]}")
        return location

    def _document(self, name: str) -> bytes | None:
        """Return a small file, such as a manifest, or None if it is absent."""
        location = self._files.find(name)
        if location is None:
            return None
        if location.size > oci.MAX_DOCUMENT_BYTES:
            raise Unavailable(f"{name} of {self._name} is over the limit of {oci.MAX_DOCUMENT_BYTES // 2**20} MiB")
        return b"".join(self._files.extent(name).chunks())


def open_files(workspace: Workspace, name: str, platform: str | None) -> FileSource:
    """Open the image that `oci:PATH[:NAME]` or `docker-archive:PATH[:NAME]` names."""
    parts = name.split(":")[1:]
    if not parts[0]:
        raise BadInput(f"{name!r} names no file or folder")
    # Both the path and the name may have colons. The longest path that exists is taken.
    for count in range(len(parts), 0, -1):
        path = Path(os.path.expanduser(":".join(parts[:count])))
        label = ":".join(parts[count:]) or None
        if os.path.isdir(path):
            return FileSource(Folder(path), name, label, platform)
        if os.path.exists(path):
            return FileSource(_open_archive(workspace, path, name), name, label, platform)
    raise NotFound(f"{name}: there is no such file or folder")


def spooled(workspace: Workspace, chunks: Iterable[bytes], name: str, identity: str) -> Archive:
    """Copy an archive that cannot be read where it lies to a file with no name, and open that."""
    with contextlib.ExitStack() as stack, workspace.store.scratch() as folder:
        file = stack.enter_context(tempfile.TemporaryFile(dir=folder))
        with workspace.progress.task(f"copying {name}") as task:
            file.writelines(counted(chunks, task))
        file.seek(0)
        stack.pop_all()  # The copy is whole, so the file stays open for the Archive.
    return Archive(file, name, identity)


def _open_archive(workspace: Workspace, path: Path, name: str) -> Archive:
    """Open an archive in place, or through a copy if it is compressed or is a pipe."""
    file = path.open("rb")
    if file.seekable():
        identity = identity_of(os.fstat(file.fileno()))
        if not compression_of(file.peek(8)):
            return Archive(file, name, identity)
    else:
        identity = os.urandom(16).hex()  # Nothing that is learnt of a pipe holds for the next time.
    with file:
        return spooled(workspace, decompressed(chunks_of(file)), name, identity)


def identity_of(status: os.stat_result) -> str:
    """Return a text that changes whenever the file may have."""
    return f"{status.st_dev}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _choose(images: list[ListedImage], name: str, label: str | None, platform: str | None) -> ListedImage:
    """Return the one image that has this label and platform."""
    choices = _choices(images)
    if label:
        images = [image for image in images if _goes_by(image, label)]
        if not images:
            raise NotFound(f"{name}: it has no image of that name", hint=f"it has {choices}")
    if _are_several(images) or images[0].in_index:
        chosen = oci.choose_platform(name, [image.platform for image in images], platform)
        images = [image for image in images if image.platform == chosen]
    if _are_several(images):
        raise BadInput(f"{name} holds several images", hint=f"add one of these after a colon: {choices}")
    return images[0]


def _are_several(images: list[ListedImage]) -> bool:
    """One image may be listed under several names."""
    return len({image.id for image in images}) > 1


def _choices(images: list[ListedImage]) -> str:
    """List the labels that a user can choose from."""
    labels = []
    for image in images:
        labels += image.names or [image.id]
    return ", ".join(dict.fromkeys(labels))


def _goes_by(image: ListedImage, label: str) -> bool:
    return label == image.id or any(_same_name(label, name) for name in image.names)


def _same_name(label: str, name: str) -> bool:
    """Compare two names, of which one may be short for the other, as `a` is for `docker.io/library/a:latest`."""
    try:
        one, other = Reference.parse(label), Reference.parse(name)
    except BadInput:
        return label == name
    return one.name == other.name and (one.tag or "latest") == (other.tag or "latest")
