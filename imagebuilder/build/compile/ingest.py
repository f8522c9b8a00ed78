"""From what BuildKit wrote to an artefact in the store. Nothing is unpacked to disk."""

from __future__ import annotations

import hashlib
import os
import posixpath
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path

from imagebuilder.build.failures.diagnosis import BuildFailed
from imagebuilder.model.manifest import FOLDER, VERSIONS, PlainFile
from imagebuilder.store.artefacts import Artefact
from imagebuilder.store.store import Store


def component_artefact(store: Store, name: str, key: str, output: Path) -> Artefact:
    artefact = Artefact(key=key)
    with tarfile.open(output) as tar:
        for member in tar.getmembers():
            if re.fullmatch(r"wheels/\w[^/]*\.whl", member.name) and (member.isfile() or member.islnk()):
                artefact.wheels[posixpath.basename(member.name)] = store.add(_chunks(tar, member))
        _take_files(store, name, artefact, tar, "rootfs/", keep_owners=False)
    return artefact


def system_artefact(store: Store, name: str, key: str, output: Path) -> Artefact:
    """dpkg's changes come as a tar inside the tar, because they have owners."""
    artefact = Artefact(key=key)
    with tarfile.open(output) as tar:
        listed = b"".join(_chunks(tar, tar.getmember("rootfs/removed")))
        artefact.removed = sorted(filter(None, os.fsdecode(listed).split("\0")))
        with tarfile.open(fileobj=tar.extractfile("rootfs/changed.tar")) as changed:
            _take_files(store, name, artefact, changed, "", keep_owners=True)
    return artefact


def _take_files(
    store: Store, name: str, artefact: Artefact, tar: tarfile.TarFile, prefix: str, *, keep_owners: bool
) -> None:
    members = {posixpath.normpath("/" + m.name.removeprefix(prefix)): m for m in tar if m.name.startswith(prefix)}
    members.pop("/", None)
    if not members:
        return
    hashes: set[str] = set()
    with store.writer() as blob, tarfile.open(fileobj=blob, mode="w|") as bundle:  # type: ignore[call-overload]
        for path, member in sorted(members.items()):
            if "/.wh." in path or path == VERSIONS or f"{path}/".startswith(f"{FOLDER}/") or not _is_text(path):
                raise BuildFailed(name, f"{name} made {path!r}, which an artefact cannot hold")
            owner = (member.uid, member.gid) if keep_owners else (0, 0)
            if member.isdir():
                artefact.files.append(PlainFile(path, "folder", member.mode & 0o7777, "", *owner))
            elif member.issym():
                artefact.files.append(PlainFile(path, "symlink", 0o777, member.linkname))
            elif member.isfile() or member.islnk():
                hasher, size = hashlib.sha256(), 0
                for chunk in _chunks(tar, member):
                    hasher.update(chunk)
                    size += len(chunk)
                artefact.files.append(PlainFile(path, "file", member.mode & 0o7777, hasher.hexdigest(), *owner))
                if hasher.hexdigest() not in hashes:
                    hashes.add(hasher.hexdigest())
                    info = tarfile.TarInfo(hasher.hexdigest())
                    info.size = size
                    bundle.addfile(info, tar.extractfile(member))
            else:
                raise BuildFailed(name, f"{name} made the device or pipe {path}, which an artefact cannot hold")
    artefact.rootfs = blob.digest


def _is_text(path: str) -> bool:
    return not re.search("[\ud800-\udfff]", path)


def _chunks(tar: tarfile.TarFile, member: tarfile.TarInfo) -> Iterator[bytes]:
    stream = tar.extractfile(member)
    assert stream
    with stream:
        yield from iter(lambda: stream.read(2**20), b"")
