"""What a squashfs of an image holds, as `export` writes it and as `enroot import` does."""

from __future__ import annotations

import hashlib
import posixpath
from typing import NamedTuple

from msgspec.structs import replace

from imagebuilder.image.config import ImageConfig
from imagebuilder.image.enroot.start_files import StartFiles, exported_files, imported_files
from imagebuilder.image.index.entry import Entry, Kind
from imagebuilder.image.index.layer_tree import PLAIN_FOLDER
from imagebuilder.image.index.view import View

_WRITABLE_DEPTH = 4


class Tree(NamedTuple):
    """The paths of a squashfs, but for its root."""

    entries: dict[str, Entry]
    """Sorted."""
    added: dict[str, bytes]
    """The bytes of the files that are in no layer."""

    @property
    def size(self) -> int:
        """The bytes of all files."""
        return sum(entry.size for entry in self.entries.values())


def exported_tree(config: ImageConfig, view: View, files: StartFiles | None = None) -> Tree:
    """Return what `export` packs, or packed when it wrote these `files`. Like enroot, it leaves devices out."""
    entries = {path: entry for path, entry in view.entries.items() if entry.kind is not Kind.DEVICE}
    return _with_start_files(entries, view, files or exported_files(config), 0o755)


def imported_tree(config: ImageConfig, view: View) -> Tree:
    """Return what `pull` packs, which is what `enroot import` would."""
    entries = {}
    for path, entry in view.entries.items():
        is_device = entry.kind is Kind.DEVICE and entry.link != "fifo"
        if not is_device and not path.startswith("/dev/"):
            entries[path] = opened_to_owner(path, entry)
    for folder in working_folders(config, view):
        entries.setdefault(folder, PLAIN_FOLDER)
    return _with_start_files(entries, view, next(imported_files(config)), 0o644)


def opened_to_owner(path: str, entry: Entry) -> Entry:
    """Return an entry with the bits that enroot adds, so that its owner can read it without being root."""
    mode = entry.mode | 0o400
    if entry.kind is Kind.FOLDER or entry.mode & 0o111:
        mode |= 0o100
    if entry.kind is Kind.FOLDER and path.count("/") <= _WRITABLE_DEPTH:
        mode |= 0o200
    if mode == entry.mode:
        return entry
    return replace(entry, mode=mode)


def working_folders(config: ImageConfig, view: View) -> list[str]:
    """Return the working folder and its parents, which enroot makes as it imports."""
    folder = view.resolve(config.runtime.get("WorkingDir") or "/")
    folders = []
    while folder != "/":
        entry = view.get(folder)
        if entry and entry.kind is not Kind.FOLDER:
            return []
        folders.append(folder)
        folder = posixpath.dirname(folder)
    return folders


def _with_start_files(entries: dict[str, Entry], view: View, files: StartFiles, mode: int) -> Tree:
    etc = view.resolve("/etc")
    added = {f"{etc}/{name}": content for name, content in files.items()}
    entries.setdefault(etc, PLAIN_FOLDER)
    for path, content in added.items():
        entries[path] = Entry(Kind.FILE, mode, len(content), hashlib.sha256(content).digest())
    del entries["/"]
    return Tree({path: entries[path] for path in sorted(entries)}, added)
