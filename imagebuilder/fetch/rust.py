"""A Rust toolchain, from conda-forge's packages or from an archive of Rust's own releases."""

from __future__ import annotations

import contextlib
import posixpath
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from imagebuilder.common.errors import BadInput
from imagebuilder.common.zstd import zstd
from imagebuilder.model.lock import FilePin
from imagebuilder.store.archives import DAMAGED, Allowance, BoundedHeader
from imagebuilder.store.store import Store

RUST_PREFIX = "/opt/rust"
_FOLDERS = ("bin", "lib", "libexec")


def add_toolchain(store: Store, files: list[FilePin], tar: tarfile.TarFile) -> None:
    """Add a toolchain's programs and libraries to a tar, below RUST_PREFIX.

    The same files give the same bytes.
    """
    added = set()
    for file in files:
        what = f"the Rust in {file.url}"
        try:
            added |= _add_archive(store.path(str(file.sha256), what), what, tar)
        except (*DAMAGED, zstd.ZstdError) as error:
            raise BadInput(f"cannot unpack {what}: {error}") from error
    missing = sorted({"bin/cargo", "bin/rustc"} - added)
    if missing:
        hint = "the input `rust` takes a whole release, such as rust-1.96.0-x86_64-unknown-linux-gnu.tar.xz"
        raise BadInput(f"{files[0].url} holds no {missing[0]}", hint=hint)


def _add_archive(archive: Path, what: str, tar: tarfile.TarFile) -> set[str]:
    """Copy one archive's programs and libraries, and return their paths below the prefix."""
    allowance = Allowance(archive, what)
    added = set()
    with _opened(archive, what) as (source, depth):
        for member in source:
            allowance.take(member.name, member.size)
            path = _below(member.name, depth)
            if path.partition("/")[0] not in _FOLDERS or member.isdir():
                continue
            content = None
            if member.isfile():
                content = source.extractfile(member)
            tar.addfile(_moved_header(member, depth), content)
            added.add(path)
    return added


def _moved_header(member: tarfile.TarInfo, depth: int) -> tarfile.TarInfo:
    """Return a member's header for its place below RUST_PREFIX, without its owner and time."""
    prefix = RUST_PREFIX.removeprefix("/")
    header = tarfile.TarInfo(f"{prefix}/{_below(member.name, depth)}")
    header.type = member.type
    header.size = member.size
    header.mode = member.mode
    header.linkname = member.linkname
    if member.islnk():  # A hard link names another member, which has moved too.
        header.linkname = f"{prefix}/{_below(member.linkname, depth)}"
    return header


@contextlib.contextmanager
def _opened(archive: Path, what: str) -> Iterator[tuple[tarfile.TarFile, int]]:
    """Yield an archive's tar of files, and how many folders lie above `bin` in it.

    A release has NAME/COMPONENT/bin. A conda package is a zip, whose inner tar starts at `bin`.
    """
    with archive.open("rb") as file:
        is_conda = file.read(2) == b"PK"
    if not is_conda:
        with tarfile.open(archive, tarinfo=BoundedHeader) as source:
            yield source, 2
        return
    with zipfile.ZipFile(archive) as package:
        inner = next((name for name in package.namelist() if name.startswith("pkg-")), None)
        if inner is None:
            raise BadInput(f"{what} is a zip file, and no conda package")
        with zstd.open(package.open(inner)) as stream, tarfile.open(None, "r|", stream, 2**20) as source:
            yield source, 0


def _below(name: str, depth: int) -> str:
    """Return a path without its first `depth` folders."""
    return "/".join(posixpath.normpath(name).split("/")[depth:])
