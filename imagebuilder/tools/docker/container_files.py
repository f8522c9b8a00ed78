"""What a container has done to its image's files, as the engine sees it."""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
import tarfile
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from imagebuilder.tools.docker.engine import Engine

Change = Literal["changed", "added", "deleted"]
_CHANGES: tuple[Change, ...] = ("changed", "added", "deleted")


class FileState(NamedTuple):
    is_folder: bool
    mode: int
    link: str
    sha256: str


def changes(engine: Engine, container: str) -> dict[str, Change]:
    """Without the folders that are listed only for what is in them. `changed` may be no more than a new time."""
    # As a download, for the longer timeout: the engine walks the whole image before it answers.
    answer = b"".join(engine.download("list a container's changes", f"/containers/{container}/changes"))
    listed = {item["Path"]: _CHANGES[item["Kind"]] for item in json.loads(answer) or ()}
    parents = {path.rpartition("/")[0] for path in listed}
    return {path: change for path, change in sorted(listed.items()) if path not in parents}


def file_state(engine: Engine, container: str, path: str) -> FileState | None:
    from docker.errors import NotFound

    with engine.call(f"read {path} from a container"):
        try:
            chunks: Any = engine.api.get_archive(container, path)[0]
        except NotFound:
            return None
        with contextlib.closing(chunks), tarfile.open(fileobj=io.BufferedReader(_Chunks(chunks)), mode="r|") as archive:
            member = archive.next()
            if member is None:
                return None
            hasher = hashlib.sha256()
            content = archive.extractfile(member) if member.isfile() else None
            while content and (block := content.read(2**20)):
                hasher.update(block)
            # The engine keeps the container locked until the whole answer is read.
            for _ in chunks:
                pass
    return FileState(member.isdir(), member.mode, member.linkname, hasher.hexdigest())


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count
