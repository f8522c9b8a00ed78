"""The files that an image should have: the base's, with changes laid over them in order.

Assembly asks it where each file goes. Verify plays the same changes, and compares the outcome with the real image.
"""

from __future__ import annotations

import hashlib
import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from imagebuilder.common.errors import Refused
from imagebuilder.image.index.entry import Entry, Kind
from imagebuilder.image.index.view import View
from imagebuilder.model.lock import PythonLayout
from imagebuilder.model.manifest import PlainFile
from imagebuilder.model.wheel import WheelContents, WheelFile, shebang

NEW_FOLDER = Entry(Kind.FOLDER, 0o755)
_MAX_LINKS = 40
Source = tuple[WheelContents, WheelFile] | bytes | None
"""Where a file's bytes are. With None, they are found by their hash."""


class Change(NamedTuple):
    owner: str
    entry: Entry | None
    """None where the path is removed."""
    source: Source = None


class Overwrite(NamedTuple):
    path: str
    owner: str
    earlier_owner: str | None
    """None for the base."""


class PlannedTree:
    def __init__(self, base: View) -> None:
        self.base = base
        self.changes: dict[str, Change] = {}
        self.overwrites: list[Overwrite] = []
        self._folders: dict[str, str] = {"/": ""}
        self._layer: dict[str, Change] = {}

    def get(self, path: str) -> Entry | None:
        change = self.changes.get(path)
        return change.entry if change else self.base.get(path)

    def remove(self, owner: str, path: str) -> str | None:
        """The real path, if there was anything to remove."""
        real = self.base.resolve(path, follow_last=False)
        entry = self.get(real)
        if entry is None:
            return None
        below = (
            [*self.base.walk(real), *(p for p in self.changes if p.startswith(f"{real}/"))]
            if entry.kind is Kind.FOLDER
            else []
        )
        self.changes.update(dict.fromkeys((real, *below), Change(owner, None)))
        self._layer[real] = self.changes[real]
        if entry.kind is not Kind.FILE:
            self._folders = {"/": ""}
        return real

    def add(self, owner: str, path: str, entry: Entry, source: Source = None) -> str:
        """The real path. Links are followed, as a layer with a folder in a link's place would replace the link."""
        if entry.kind is Kind.FOLDER:
            return self._folder(owner, path, entry)
        parent, name = posixpath.split(path)
        real = f"{self._folder(owner, parent)}/{name}"
        if earlier := self.get(real):
            if earlier.kind is Kind.FOLDER:
                raise Refused(
                    f"{owner} has a file at {real}, where the image has a folder", hint="`remove-paths` clears it"
                )
            if not matches(entry, earlier):
                change = self.changes.get(real)
                self.overwrites.append(Overwrite(real, owner, change.owner if change else None))
            if earlier.kind is Kind.SYMLINK:
                self._folders = {"/": ""}
        self.changes[real] = self._layer[real] = Change(owner, entry, source)
        return real

    def end_layer(self) -> dict[str, Change]:
        """The changes since the last call, with the folders above them, whose modes a layer would else reset."""
        layer, self._layer = self._layer, {}
        for path, change in list(layer.items()):
            while (path := path.rpartition("/")[0]) and path not in layer:
                layer[path] = Change(change.owner, self.get(path))
        return {path: change for path, change in layer.items() if not _below_removed(layer, path)}

    def _folder(self, owner: str, path: str, wanted: Entry = NEW_FOLDER, links: int = 0) -> str:
        """The real path of a folder, made if need be. One that exists keeps its mode and owner."""
        if (known := self._folders.get(path)) is not None:
            return known
        parent, name = posixpath.split(path.rstrip("/"))
        above = self._folder(owner, parent, links=links) if name else ""
        real = {"": above, ".": above, "..": above.rpartition("/")[0]}.get(name, f"{above}/{name}")
        entry = self.get(real) if real else NEW_FOLDER
        if entry is None:
            self.changes[real] = self._layer[real] = Change(owner, wanted)
        elif entry.kind is Kind.SYMLINK and links < _MAX_LINKS:
            real = self._folder(owner, posixpath.join(above or "/", entry.link), links=links + 1)
        elif entry.kind is not Kind.FOLDER:
            raise Refused(
                f"{owner} needs a folder at {real}, where the image has a file", hint="`remove-paths` clears it"
            )
        self._folders[path] = real
        return real


def _below_removed(layer: dict[str, Change], path: str) -> bool:
    if layer[path].entry is None:
        while path := path.rpartition("/")[0]:
            above = layer[path].entry
            if above is None or above.kind is not Kind.FOLDER:
                return True
    return False


def matches(planned: Entry, found: Entry) -> bool:
    """In content, mode, owner and links. A planned script is known by its first line and a hash of the rest."""
    if planned.kind is not found.kind:
        return False
    if planned.kind is Kind.SYMLINK:
        return planned.link == found.link
    if planned.kind is Kind.FILE and planned.sha256:
        same_content = planned.sha256 == found.sha256
    else:
        same_content = (planned.link, planned.body_sha256) == (found.link, found.body_sha256)
    return same_content and all(
        getattr(planned, n) == getattr(found, n) for n in ("mode", "uid", "gid", "capabilities")
    )


def entry_of_bytes(content: bytes) -> Entry:
    return Entry(Kind.FILE, 0o644, len(content), hashlib.sha256(content).digest())


def entry_of_plain(file: PlainFile) -> Entry:
    if file.kind == "symlink":
        return Entry(Kind.SYMLINK, 0o777, link=file.content)
    kind = Kind.FILE if file.kind == "file" else Kind.FOLDER
    return Entry(kind, file.mode, sha256=bytes.fromhex(file.content), uid=file.uid, gid=file.gid)


def wheel_entries(wheel: WheelContents, python: PythonLayout) -> Iterator[tuple[str, Entry, Source]]:
    """Each path that installing the wheel writes, with the wheel's file or the bytes that go there."""
    for file in wheel.files:
        digest = bytes.fromhex(file.sha256)
        if file.form == "script":
            line = shebang(python)
            entry = Entry(Kind.FILE, 0o755, len(line.encode()) + 1 + file.size, link=line, body_sha256=digest)
        else:
            entry = Entry(Kind.FILE, 0o644 if file.form == "plain" else 0o755, file.size, digest)
        yield wheel.destination(file, python), entry, (wheel, file)
    for path, content in wheel.bookkeeping(python).items():
        yield path, entry_of_bytes(content), content
