"""The files that an image should have: the base's, with changes laid over them in order.

Assembly asks it where each file goes. Verify plays the same changes, and compares the outcome with the real image.
"""

from __future__ import annotations

import hashlib
import posixpath
import sys
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from imagebuilder.common.errors import Refused
from imagebuilder.image.index.entry import MAX_LINKS, Entry, Kind
from imagebuilder.image.index.view import View
from imagebuilder.model.lock import PythonLayout
from imagebuilder.model.manifest import PlainFile
from imagebuilder.model.wheel import WheelContents, WheelFile, shebang

NEW_FOLDER = Entry(Kind.FOLDER, 0o755)
_CLEAR_HINT = "`remove-paths` clears it"


class InWheel(msgspec.Struct, gc=False):
    """A file of a wheel. Like `Change`, it is no tuple, since there is one a file and this takes half the memory."""

    wheel: str
    """The distribution's name."""
    file: WheelFile
    shebang: str
    """The first line that it gets if it is a script."""

    @property
    def entry(self) -> Entry:
        """What it is once installed."""
        file = self.file
        digest = bytes.fromhex(file.sha256)
        if file.form == "plain":
            return Entry(Kind.FILE, 0o644, file.size, digest)
        if file.form == "script":  # The wheel's hash and size leave out the first line, which depends on the base.
            size = len(self.shebang.encode()) + 1 + file.size
            return Entry(Kind.FILE, 0o755, size, link=self.shebang, body_sha256=digest)
        return Entry(Kind.FILE, 0o755, file.size, digest)


Source = InWheel | bytes | None
"""Where a file's bytes are. With None, they are found by their hash."""


class Change(msgspec.Struct, gc=False):
    """What becomes of one path, and for which part or package."""

    owner: str
    stated: Entry | None
    """None too for a wheel's file. Its entry is made when asked for, as keeping it would triple the memory."""
    source: Source = None

    @property
    def entry(self) -> Entry | None:
        """What is at the path afterwards. None where it is removed."""
        if isinstance(self.source, InWheel):
            return self.source.entry
        return self.stated


class Overwrite(NamedTuple):
    """A path at which one owner replaced the different file of another."""

    path: str
    owner: str
    earlier_owner: str | None
    """None for the base."""


class PlannedTree:
    """The base, and the changes made to it so far. `end_layer` cuts them into layers."""

    def __init__(self, base: View, *, keep_bytes: bool = True) -> None:
        """Without `keep_bytes` it takes less memory, and no layer can be written from it."""
        self.base = base
        self._keep_bytes = keep_bytes
        self.changes: dict[str, Change] = {}
        self.overwrites: list[Overwrite] = []
        self._folders: dict[str, str] = {"/": ""}
        """The real path of each folder asked for. It is emptied when a folder or a link goes."""
        self._layer: dict[str, Change] = {}

    def get(self, path: str) -> Entry | None:
        """Return what is now planned at a real path."""
        change = self.changes.get(path)
        return change.entry if change else self.base.get(path)

    def remove(self, owner: str, path: str) -> str | None:
        """Remove a path with all that is below it. Return the real path, if there was anything to remove."""
        real = self.base.resolve(path, follow_last=False)
        entry = self.get(real)
        if entry is None:
            return None
        gone = [real]
        if entry.kind is Kind.FOLDER:
            gone += self.base.walk(real)
            gone += [changed for changed in self.changes if changed.startswith(f"{real}/")]
        self.changes.update(dict.fromkeys(gone, Change(owner, None)))
        self._layer[real] = self.changes[real]
        if entry.kind is not Kind.FILE:
            self._folders = {"/": ""}
        return real

    def add(self, owner: str, path: str, entry: Entry, source: Source = None) -> str:
        """Add an entry, with any missing folders above it, and return its real path.

        Links are followed, as a layer with a folder in a link's place would replace the link.
        """
        if entry.kind is Kind.FOLDER:
            return self._folder(owner, path, entry)
        parent, name = posixpath.split(path)
        real = sys.intern(f"{self._folder(owner, parent)}/{name}")
        if earlier := self.get(real):
            self._replace(owner, real, earlier, entry)
        if isinstance(source, bytes) and not self._keep_bytes:
            source = None
        stated = None if isinstance(source, InWheel) else entry
        self._record(real, Change(owner, stated, source))
        return real

    def end_layer(self) -> dict[str, Change]:
        """Return the changes since the last call, with the folders above them, whose modes a layer would else reset."""
        layer = self._layer
        self._layer = {}
        for path in list(layer):
            for folder in _parents(path):
                if folder in layer:
                    break
                layer[folder] = Change(layer[path].owner, self.get(folder))
        for path in [path for path in layer if _is_needless_removal(layer, path)]:
            del layer[path]
        return layer

    def _record(self, path: str, change: Change) -> None:
        self.changes[path] = change
        self._layer[path] = change

    def _replace(self, owner: str, path: str, earlier: Entry, entry: Entry) -> None:
        """Make way for a file where something is already. A folder is never replaced."""
        if earlier.kind is Kind.FOLDER:
            raise Refused(f"{owner} has a file at {path}, where the image has a folder", hint=_CLEAR_HINT)
        if not matches(entry, earlier):
            earlier_owner = None
            if path in self.changes:
                earlier_owner = self.changes[path].owner
            self.overwrites.append(Overwrite(path, owner, earlier_owner))
        if earlier.kind is Kind.SYMLINK:
            self._folders = {"/": ""}

    def _folder(self, owner: str, path: str, wanted: Entry = NEW_FOLDER, links: int = 0) -> str:
        """Return the real path of a folder, made if need be. One that exists keeps its mode and owner."""
        if path in self._folders:
            return self._folders[path]
        parent, name = posixpath.split(path.rstrip("/"))
        above = ""
        if name:
            above = self._folder(owner, parent, links=links)
        real = _step(above, name)
        entry = self.get(real) if real else NEW_FOLDER
        if entry is None:
            self._record(real, Change(owner, wanted))
        elif entry.kind is Kind.SYMLINK and links < MAX_LINKS:
            real = self._folder(owner, posixpath.join(above or "/", entry.link), links=links + 1)
        elif entry.kind is not Kind.FOLDER:
            raise Refused(f"{owner} needs a folder at {real}, where the image has a file", hint=_CLEAR_HINT)
        self._folders[path] = real
        return real


def _step(folder: str, name: str) -> str:
    """Return the path that one name leads to from a real folder. The root is the empty string."""
    if name in ("", "."):
        return folder
    if name == "..":
        return folder.rpartition("/")[0]
    return f"{folder}/{name}"


def _parents(path: str) -> Iterator[str]:
    """Yield the folders above a path, the nearest first, without the root."""
    while path := path.rpartition("/")[0]:
        yield path


def _is_needless_removal(layer: dict[str, Change], path: str) -> bool:
    """Return whether a path is removed, and a folder above it is removed or replaced anyway."""
    if layer[path].entry is not None:
        return False
    for folder in _parents(path):
        above = layer[folder].entry
        if above is None or above.kind is not Kind.FOLDER:
            return True
    return False


def matches(planned: Entry, found: Entry) -> bool:
    """Return whether an entry is the planned one in content, mode, owner and link.

    A planned script is known by its first line and a hash of the rest.
    """
    if planned.kind is not found.kind:
        return False
    if planned.kind is Kind.SYMLINK:
        return planned.link == found.link
    if planned.kind is Kind.FILE and planned.sha256:
        same_content = planned.sha256 == found.sha256
    else:
        same_content = (planned.link, planned.body_sha256) == (found.link, found.body_sha256)
    same_owner = (planned.uid, planned.gid) == (found.uid, found.gid)
    same_rights = planned.mode == found.mode and planned.capabilities == found.capabilities
    return same_content and same_owner and same_rights


def entry_of_bytes(content: bytes) -> Entry:
    """Return the entry of an ordinary file with these bytes."""
    return Entry(Kind.FILE, 0o644, len(content), hashlib.sha256(content).digest())


def entry_of_plain(file: PlainFile) -> Entry:
    """Return the entry of a file, folder or symlink that a part lists."""
    if file.kind == "symlink":
        return Entry(Kind.SYMLINK, 0o777, link=file.content)
    kind = Kind.FILE if file.kind == "file" else Kind.FOLDER
    return Entry(kind, file.mode, sha256=bytes.fromhex(file.content), uid=file.uid, gid=file.gid)


def wheel_entries(wheel: WheelContents, python: PythonLayout) -> Iterator[tuple[str, Entry, Source]]:
    """Yield each path that installing the wheel writes, with the wheel's file or the bytes that go there."""
    first_line = shebang(python)
    for file in wheel.files:
        source = InWheel(wheel.name, file, first_line)
        yield wheel.destination(file, python), source.entry, source
    for path, content in wheel.bookkeeping(python).items():
        yield path, entry_of_bytes(content), content
