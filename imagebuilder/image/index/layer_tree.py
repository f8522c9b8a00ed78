"""One layer, unpacked in memory the way Docker's overlay driver unpacks it: into an empty folder of its own.

So a symlink is followed only if this same layer made it, and a parent that the tar does not list becomes a plain
folder, whatever a lower layer has there.
"""

from __future__ import annotations

import posixpath
from collections import defaultdict

from msgspec.structs import replace

from imagebuilder.image.index.entry import Entry, Kind, resolve
from imagebuilder.image.streams import Damaged

PLAIN_FOLDER = Entry(Kind.FOLDER, 0o755)
MAX_PATH_LENGTH = 4096
MAX_ENTRIES = 2_000_000
_WHITEOUT = ".wh."
_OPAQUE = ".wh..wh..opq"
_WHITEOUT_DEVICE = "char 0:0"
"""How the overlay file system itself marks a removed path."""


class LayerTree:
    """The entries of one layer, by real path, as its members are added in order."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.removed: set[str] = set()
        """What goes from the layers below, with all that is under it."""
        self.opaque: set[str] = set()
        """Folders that hide what the layers below have in them."""
        self._children: defaultdict[str, list[str]] = defaultdict(list)
        self._same_file: dict[str, list[str]] = {}
        """For each name of a hard-linked file, the one list of all its names."""

    def place(self, name: str) -> str | None:
        """Make a member's parents, and return its real path.

        It is None for the root, and for a whiteout, which is recorded here.
        """
        if len(name) > MAX_PATH_LENGTH:
            raise Damaged(f"the path {name[:80]}… is longer than the limit of {MAX_PATH_LENGTH} characters")
        if len(self.entries) + len(self.removed) > MAX_ENTRIES:
            raise Damaged(f"it has more than the limit of {MAX_ENTRIES:,} entries")
        folder, _, base = _clean(name).rpartition("/")
        folder = self._make_folder(folder)
        if base == _OPAQUE:
            if folder:  # The overlay file system does not look for the mark on a layer's root.
                self.opaque.add(folder)
        elif base.startswith(_WHITEOUT):
            removed = base.removeprefix(_WHITEOUT)
            if removed in ("", ".", ".."):
                raise Damaged(f"{name} is a whiteout of nothing")
            self.removed.add(f"{folder}/{removed}")
        elif base:
            return f"{folder}/{base}"
        return None

    def add(self, path: str, entry: Entry) -> None:
        """Put an entry at a real path. It replaces what is there, but a folder over a folder keeps the contents."""
        old = self.entries.get(path)
        if old is None:
            self._children[path.rpartition("/")[0]].append(path)
        elif old.kind is not Kind.FOLDER or entry.kind is not Kind.FOLDER:
            self._forget(path)
        # A whiteout is a file in the layer's folder, so a later entry takes its place.
        self.removed.discard(path)
        if entry.kind is Kind.DEVICE and entry.link == _WHITEOUT_DEVICE:
            self.removed.add(path)
        else:
            self.entries[path] = entry

    def link(self, path: str, target: str, header: Entry) -> None:
        """Add a hard link. Its own header sets the mode and owner of every name of the file."""
        target = resolve(self.entries, _clean(target), follow_last=False)
        entry = self.entries.get(target)
        if entry is None or entry.kind is Kind.FOLDER or f"{target}/".startswith(f"{path}/"):
            raise Damaged(f"{path} is a hard link to {target}, which is not a file of the same layer")
        mode = header.mode
        if entry.kind is Kind.SYMLINK:
            mode = entry.mode
        linked = replace(entry, mode=mode, uid=header.uid, gid=header.gid, capabilities=header.capabilities)
        self.add(path, linked)
        names = self._same_file.setdefault(target, [target])
        names.append(path)
        self._same_file[path] = names
        if linked != entry:
            self.entries.update(dict.fromkeys(names, linked))

    def _make_folder(self, folder: str) -> str:
        """Return the real path of a folder, made with its parents if need be."""
        entry = self.entries.get(folder)
        if not folder or (entry and entry.kind is Kind.FOLDER):
            return folder
        real = resolve(self.entries, folder).rstrip("/")
        missing = []
        path = real
        while path and path not in self.entries:
            missing.append(path)
            path = path.rpartition("/")[0]
        below_a_file = bool(path) and self.entries[path].kind is not Kind.FOLDER
        if below_a_file or not self.removed.isdisjoint(missing):
            raise Damaged(f"it has an entry in {folder}, which is not a folder there")
        for path in reversed(missing):
            self.add(path, PLAIN_FOLDER)
        return real

    def _forget(self, top: str) -> None:
        """Drop a path, and all that this layer has said about what is below it."""
        if self.entries[top].kind is Kind.FOLDER:
            self.removed -= {path for path in self.removed if path.startswith(f"{top}/")}
        stack = [top]
        while stack:
            path = stack.pop()
            self.entries.pop(path, None)
            self.opaque.discard(path)
            if names := self._same_file.pop(path, None):
                names.remove(path)
            stack += self._children.pop(path, ())


def _clean(name: str) -> str:
    """Return a member's name as an absolute path."""
    return posixpath.normpath("/" + name.lstrip("/"))
