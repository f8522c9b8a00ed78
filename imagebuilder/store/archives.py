"""Unpacking source archives, within limits and never outside the folder."""

from __future__ import annotations

import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import NoReturn

from imagebuilder.common.errors import BadInput

MAX_FILES = 1_000_000
MAX_RATIO = 200
MAX_FOLDER_DEPTH = 200
ALWAYS_ALLOWED_BYTES = 256 * 2**20
DAMAGED = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError)
MAX_HEADER_BYTES = 2**20
MAX_PATH_LENGTH = 4096
_EXTENDED = (
    tarfile.XHDTYPE,
    tarfile.XGLTYPE,
    tarfile.SOLARIS_XHDTYPE,
    tarfile.GNUTYPE_LONGNAME,
    tarfile.GNUTYPE_LONGLINK,
)


class PastLimit(tarfile.TarError):
    """A tar header is past a limit.

    tarfile neither retries this kind of error with another compression nor takes it for the
    archive's end.
    """


class BoundedHeader(tarfile.TarInfo):
    """A tar header of limited size. Pass the class to `tarfile.open` as `tarinfo`.

    tarfile itself reads a long name or an extended header into memory whole, whatever size it
    states.
    """

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        """Read one member. tarfile's source names this method for subclasses to override."""
        if self.type in _EXTENDED and not 0 <= self.size <= MAX_HEADER_BYTES:
            raise PastLimit(f"an extended header is past the limit of {MAX_HEADER_BYTES // 2**20} MiB")
        try:
            member: tarfile.TarInfo = super()._proc_member(archive)  # type: ignore[misc]
        except RecursionError:
            raise PastLimit("its extended headers follow each other without end") from None
        if max(len(member.name), len(member.linkname)) > MAX_PATH_LENGTH:
            raise PastLimit(f"a path is past the limit of {MAX_PATH_LENGTH} characters")
        if member.size < 0:  # Some versions would step back, and read the same header for ever.
            raise PastLimit(f"{member.name!r} has a negative size")
        member.pax_headers = {}  # They are applied by now, and tarfile keeps every member.
        return member

    def _proc_sparse(self, *_: object) -> NoReturn:
        """Refuse a sparse file, whose map would be read whole too."""
        raise PastLimit("it holds a sparse file, which is not supported")

    _proc_gnusparse_10 = _proc_sparse


class Allowance:
    """What one archive may expand to. Real sources and wheels stay under a tenth of it."""

    def __init__(self, archive: Path, what: str) -> None:
        self._what = what
        self._limit = self._bytes = ALWAYS_ALLOWED_BYTES + MAX_RATIO * archive.stat().st_size
        self._files = MAX_FILES

    def take(self, path: str, size: int) -> None:
        """Count one file, and refuse the archive if that passes a limit."""
        if path.count("/") > MAX_FOLDER_DEPTH:
            raise BadInput(f"{self._what} has folders nested deeper than the limit of {MAX_FOLDER_DEPTH}")
        self._bytes -= size
        self._files -= 1
        if self._files < 0:
            raise BadInput(f"{self._what} expands past the limit of {MAX_FILES} files")
        if self._bytes < 0:
            limit = f"{self._limit // 2**20} MiB for a file of its size"
            raise BadInput(f"{self._what} expands past the limit of {limit}")

    def take_zip(self, zipped: zipfile.ZipFile) -> None:
        """Count all files of a zip archive, before any is expanded."""
        for member in zipped.infolist():
            self.take(member.filename, member.file_size)
            # zipfile expands only these in chunks, and so no further than the size that they state.
            is_bounded = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            is_encrypted = member.flag_bits & 1
            if is_encrypted or not is_bounded:
                raise BadInput(
                    f"{self._what} holds {member.filename!r}, which is encrypted, or packed but not deflated"
                )


def unpack(archive: Path, filename: str, destination: Path, what: str) -> None:
    """Unpack a tar or zip archive without its single top folder. Copy any other file as it is."""
    raw = destination.with_name(f"{destination.name}.unpacking")
    raw.mkdir(parents=True)
    try:
        if filename.lower().endswith(".zip"):
            _unzip(archive, raw, what)
        elif _is_tar(archive) or filename.lower().endswith((".tar", ".tar.gz", ".tgz", ".tar.xz")):
            _untar(archive, raw, what)
        else:
            copy_file(archive, raw / filename)
    except (*DAMAGED, KeyError, ValueError, OverflowError, NotImplementedError) as error:
        raise BadInput(f"cannot unpack {what}: {error}") from error
    top = list(raw.iterdir())
    if len(top) == 1 and top[0].is_dir() and not top[0].is_symlink():
        top[0].rename(destination)
        raw.rmdir()
    else:
        raw.rename(destination)


def copy_file(source: Path, destination: Path) -> None:
    """Copy a file's bytes, making the folders above the destination."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, destination)


def _is_tar(archive: Path) -> bool:
    try:
        tarfile.open(archive, tarinfo=BoundedHeader).close()
    except tarfile.ReadError:
        return False
    return True


def _untar(archive: Path, folder: Path, what: str) -> None:
    """Unpack a tar archive member by member.

    `extractall` is not used: its filters are missing from some Pythons, and were led astray by
    links in others.
    """
    allowance = Allowance(archive, what)
    with tarfile.open(archive, tarinfo=BoundedHeader) as tar:
        for member in tar:
            header_bytes = member.offset_data - member.offset
            allowance.take(member.name, header_bytes + member.size)
            try:
                _write_member(tar, member, folder)
            except (FileExistsError, IsADirectoryError, NotADirectoryError) as error:
                raise ValueError(f"{member.name!r} takes a folder for a file, or a file for a folder") from error


def _write_member(tar: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    """Write one member, without its owner and special modes.

    Raises ValueError for what has no place in a source.
    """
    path = _place(folder, member.name)
    if path.is_symlink() or path.is_file():
        path.unlink()
    if member.isdir():
        path.mkdir(parents=True, exist_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if member.issym():
        target = Path(os.path.realpath(path.parent / member.linkname))
        if os.path.isabs(member.linkname) or not target.is_relative_to(folder.resolve()):
            raise ValueError(f"{member.name!r} is a link to {member.linkname!r}, outside the archive")
        path.symlink_to(member.linkname)
    elif member.islnk():
        target = _place(folder, member.linkname)
        if os.path.isabs(member.linkname) or target.is_symlink() or not target.is_file():
            raise ValueError(f"{member.name!r} is a link to {member.linkname!r}, which is no file of the archive")
        os.link(target, path)
    elif member.isreg():
        content = tar.extractfile(member)
        assert content
        with path.open("xb") as file:
            shutil.copyfileobj(content, file)
        path.chmod(_plain_mode(member.mode))
    else:
        raise ValueError(f"{member.name!r} is a device or a pipe")


def _plain_mode(mode: int) -> int:
    """Return a mode by which the owner can read and write, and nobody else can write."""
    allowed = 0o644
    if mode & stat.S_IXUSR:
        allowed = 0o755
    return mode & allowed | 0o600


def _place(folder: Path, name: str) -> Path:
    """Return where a member goes: never through a link, as chains of links can lead anywhere."""
    relative = Path(name.lstrip("/"))
    if ".." in relative.parts or any((folder / parent).is_symlink() for parent in relative.parents):
        raise ValueError(f"{name!r} would be written outside its own place")
    return folder / relative


def _unzip(archive: Path, folder: Path, what: str) -> None:
    with zipfile.ZipFile(archive) as zipped:
        Allowance(archive, what).take_zip(zipped)
        for member in zipped.infolist():
            path = Path(zipped.extract(member, folder))  # drops `..` and makes no links
            mode = member.external_attr >> 16
            if mode & stat.S_IXUSR:
                path.chmod(0o755)


def inside(tree: Path, relative: str | None, what: str) -> Path:
    """Return a path in a source tree. Refuse one that leads out of it, as by a symlink."""
    path = (tree / (relative or "")).resolve()
    if not path.is_relative_to(tree.resolve()):
        raise BadInput(f"{relative}, {what}, leads outside the source")
    return path
