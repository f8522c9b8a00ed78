"""What a container has done to its image's files, as the engine sees it."""

from __future__ import annotations

import hashlib
import io
import json
import tarfile
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from imagebuilder.tools.docker import container_calls
from imagebuilder.tools.docker.connection import Declined

if TYPE_CHECKING:
    from imagebuilder.tools.docker.engine import Engine

Change = Literal["changed", "added", "deleted"]
# In the order of the engine's numbers for them.
_CHANGES: tuple[Change, ...] = ("changed", "added", "deleted")


class FileState(NamedTuple):
    """One path in a container. What is no regular file has the hash of no bytes."""

    is_folder: bool
    mode: int
    link: str
    sha256: str


def changes(engine: Engine, container: str) -> dict[str, Change]:
    """Return the paths that a container has changed, added or deleted.

    Folders that are listed only for what is in them are left out. `changed` may be no more than
    a new modification time.
    """
    # As a download, for the longer timeout: the engine walks the whole image before it answers.
    answer = b"".join(engine.download("list a container's changes", f"/containers/{container}/changes"))
    listed = {item["Path"]: _CHANGES[item["Kind"]] for item in json.loads(answer) or ()}
    parents = {path.rpartition("/")[0] for path in listed}
    return {path: change for path, change in sorted(listed.items()) if path not in parents}


def file_state(engine: Engine, container: str, path: str) -> FileState | None:
    """Return the state of a path in a container, or None if nothing is there."""
    chunks = container_calls.tar_of(engine, container, path)
    try:
        with tarfile.open(fileobj=io.BufferedReader(_ChunkReader(chunks)), mode="r|") as archive:
            member = archive.next()
            if member is None:
                return None
            sha256 = _hash_of(archive, member)
    except Declined as error:
        if error.status != 404:
            raise
        return None
    # The engine keeps the container locked until the whole answer is read.
    for _ in chunks:
        pass
    return FileState(member.isdir(), member.mode, member.linkname, sha256)


def _hash_of(archive: tarfile.TarFile, member: tarfile.TarInfo) -> str:
    hasher = hashlib.sha256()
    if member.isfile():
        content = archive.extractfile(member)
        assert content
        while block := content.read(2**20):
            hasher.update(block)
    return hasher.hexdigest()


class _ChunkReader(io.RawIOBase):
    """A file that reads from an iterator of chunks."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._unread:
            self._unread = memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._unread))
        buffer[:count] = self._unread[:count]
        self._unread = self._unread[count:]
        return count
