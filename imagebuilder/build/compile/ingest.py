"""Turns the tar that BuildKit wrote into an artefact in the store. Nothing is unpacked to disk."""

from __future__ import annotations

import hashlib
import os
import posixpath
import re
import stat
import tarfile
from collections.abc import Iterator
from pathlib import Path

from imagebuilder.build.failures.diagnosis import BuildFailed
from imagebuilder.model.manifest import FOLDER, VERSIONS, PlainFile
from imagebuilder.store.artefacts import Artefact
from imagebuilder.store.store import Store

_WHEEL = re.compile(r"wheels/\w[^/]*\.whl")
# Python reads the bytes of a name that is not UTF-8 as these.
_UNDECODED = re.compile("[\ud800-\udfff]")


def component_artefact(store: Store, name: str, key: str, output: Path) -> Artefact:
    """Store the wheels and the rootfs of a component's build. All its files become root's."""
    artefact = Artefact(key=key)
    with tarfile.open(output) as tar:
        for member in tar.getmembers():
            if _WHEEL.fullmatch(member.name) and _has_bytes(member):
                artefact.wheels[posixpath.basename(member.name)] = store.add(_chunks(tar, member))
        _take_files(store, name, artefact, tar, "rootfs/", keep_owners=False)
    return artefact


def system_artefact(store: Store, name: str, key: str, output: Path) -> Artefact:
    """Store what dpkg changed and removed. Its files come as a tar inside the tar, because they have owners."""
    artefact = Artefact(key=key)
    with tarfile.open(output) as tar:
        removed = b"".join(_chunks(tar, tar.getmember("rootfs/removed")))
        artefact.removed = sorted(filter(None, os.fsdecode(removed).split("\0")))
        with tarfile.open(fileobj=tar.extractfile("rootfs/changed.tar")) as changed:
            _take_files(store, name, artefact, changed, "", keep_owners=True)
    return artefact


def _take_files(
    store: Store, name: str, artefact: Artefact, tar: tarfile.TarFile, prefix: str, *, keep_owners: bool
) -> None:
    """List the members below `prefix` in the artefact, and store their bytes in one tar, each named by its hash."""
    members = _members_by_path(tar, prefix)
    if not members:
        return
    bundled: set[str] = set()
    with store.writer() as blob, tarfile.open(fileobj=blob, mode="w|") as bundle:  # type: ignore[call-overload]
        for path, member in sorted(members.items()):
            if not _may_hold(path):
                raise BuildFailed(name, f"{name} made {path!r}, which an artefact cannot hold")
            mode = stat.S_IMODE(member.mode)
            owner = (member.uid, member.gid) if keep_owners else (0, 0)
            if member.isdir():
                artefact.files.append(PlainFile(path, "folder", mode, "", *owner))
            elif member.issym():
                artefact.files.append(PlainFile(path, "symlink", 0o777, member.linkname))
            elif _has_bytes(member):
                sha256, size = _hash_and_size(tar, member)
                artefact.files.append(PlainFile(path, "file", mode, sha256, *owner))
                if sha256 not in bundled:
                    bundled.add(sha256)
                    info = tarfile.TarInfo(sha256)
                    info.size = size
                    bundle.addfile(info, tar.extractfile(member))
            else:
                raise BuildFailed(name, f"{name} made the device or pipe {path}, which an artefact cannot hold")
    artefact.rootfs = blob.digest


def _members_by_path(tar: tarfile.TarFile, prefix: str) -> dict[str, tarfile.TarInfo]:
    members = {}
    for member in tar:
        if member.name.startswith(prefix):
            path = posixpath.normpath("/" + member.name.removeprefix(prefix))
            members[path] = member
    members.pop("/", None)
    return members


def _may_hold(path: str) -> bool:
    """Return False for a whiteout, a path of the image's manifest, and a name that is not text."""
    is_manifest = path in (VERSIONS, FOLDER) or path.startswith(f"{FOLDER}/")
    return not (is_manifest or "/.wh." in path or _UNDECODED.search(path))


def _has_bytes(member: tarfile.TarInfo) -> bool:
    return member.isfile() or member.islnk()


def _hash_and_size(tar: tarfile.TarFile, member: tarfile.TarInfo) -> tuple[str, int]:
    hasher = hashlib.sha256()
    size = 0  # A hard link's own header says 0.
    for chunk in _chunks(tar, member):
        hasher.update(chunk)
        size += len(chunk)
    return hasher.hexdigest(), size


def _chunks(tar: tarfile.TarFile, member: tarfile.TarInfo) -> Iterator[bytes]:
    stream = tar.extractfile(member)
    assert stream
    with stream:
        yield from iter(lambda: stream.read(2**20), b"")
