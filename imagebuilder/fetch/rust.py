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
    """Add the programs and libraries below RUST_PREFIX. The same files give the same bytes."""
    added = set()
    for file in files:
        what = f"the Rust in {file.url}"
        try:
            added |= _add_archive(store.path(str(file.sha256), what), what, tar)
        except (*DAMAGED, zstd.ZstdError) as error:
            raise BadInput(f"cannot unpack {what}: {error}") from error
    for program in sorted({"bin/cargo", "bin/rustc"} - added):
        hint = "the input `rust` takes a whole release, such as rust-1.96.0-x86_64-unknown-linux-gnu.tar.xz"
        raise BadInput(f"{files[0].url} holds no {program}", hint=hint)


def _add_archive(archive: Path, what: str, tar: tarfile.TarFile) -> set[str]:
    """Returns the paths that it added, from the prefix."""
    allowance, added = Allowance(archive, what), set()
    with _opened(archive, what) as (source, depth):
        for member in source:
            allowance.take(member.name, member.size)
            path = _below(member.name, depth)
            if path.partition("/")[0] not in _FOLDERS or member.isdir():
                continue
            copy = tarfile.TarInfo(f"{RUST_PREFIX[1:]}/{path}")
            copy.type, copy.size, copy.mode, copy.linkname = member.type, member.size, member.mode, member.linkname
            if member.islnk():
                copy.linkname = f"{RUST_PREFIX[1:]}/{_below(member.linkname, depth)}"
            tar.addfile(copy, source.extractfile(member) if member.isfile() else None)
            added.add(path)
    return added


@contextlib.contextmanager
def _opened(archive: Path, what: str) -> Iterator[tuple[tarfile.TarFile, int]]:
    """The tar of files, and how many folders lie above `bin` in it: a release has NAME/COMPONENT/bin."""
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
    return "/".join(posixpath.normpath(name).split("/")[depth:])
