"""The files of one audit: each is read once, and found the way its neighbours name it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from imagebuilder.audit.shell.syntax import ShellSource
from imagebuilder.audit.words import known_tail
from imagebuilder.common.errors import BadInput
from imagebuilder.common.files import read_text

_MOST_LEVELS = 8


class Tree:
    """Reads and finds files, and remembers the answers.

    Paths are absolute and normalised strings: a large repository asks about many, and pathlib is slow.
    """

    def __init__(self, roots: Iterable[str] = ()) -> None:
        self.roots = set(roots)
        self.texts: dict[str, str] = {}
        self.images_built: set[str] = set()
        self._scripts: dict[str, ShellSource] = {}
        self._folders: dict[str, list[str]] = {}
        self._above: dict[tuple[str, tuple[str, ...]], str | None] = {}
        self._is_file: dict[str, bool] = {}

    def text(self, path: str) -> str:
        """Return a file's text."""
        if path not in self.texts:
            self.texts[path] = read_text(Path(path))
        return self.texts[path]

    def script(self, path: str) -> ShellSource:
        """Return a file as shell."""
        if path not in self._scripts:
            self._scripts[path] = ShellSource(path, self.text(path))
        return self._scripts[path]

    @contextlib.contextmanager
    def borrowed_script(self, path: str) -> Iterator[ShellSource]:
        """Give a file as shell for one block. It is kept only if something has asked for it before.

        Syntax trees are large, and most scripts are named by no other.
        """
        is_shared = path in self._scripts
        try:
            yield self.script(path)
        finally:
            if not is_shared:
                self._scripts.pop(path, None)

    def readable(self, path: str) -> bool:
        """Return whether the path is a file that can be read as text."""
        if path not in self._is_file:
            try:
                self._is_file[path] = os.path.isfile(path) and self.text(path) is not None
            except BadInput:
                self._is_file[path] = False
        return self._is_file[path]

    def folders_above(self, path: str) -> list[str]:
        """Return the file's folder and its parents, up to the top of its repository."""
        start = folder = os.path.dirname(path)
        if start not in self._folders:
            found = self._folders[start] = []
            while len(found) < _MOST_LEVELS and folder != os.path.dirname(folder):
                found.append(folder)
                if os.path.exists(os.path.join(folder, ".git")):
                    break
                folder = os.path.dirname(folder)
        return self._folders[start]

    def in_project(self, path: str) -> bool:
        """Return whether the file belongs to an imagebuilder project."""
        return any(os.path.isdir(f"{folder}/locks") for folder in self.folders_above(path))

    def above(self, path: str, *relatives: str) -> str | None:
        """Return the first of these paths that exists under one of the file's folders."""
        key = (os.path.dirname(path), relatives)
        if key not in self._above:
            folders = self.folders_above(path)
            candidates = (os.path.normpath(f"{folder}/{relative}") for relative in relatives for folder in folders)
            self._above[key] = next(filter(self.readable, candidates), None)
        return self._above[key]

    def named_by(self, path: str, name: str) -> str | None:
        """Return the file that a script means by `$HERE/../lib.sh` or `/workspace/benchmarks/lib.sh`."""
        tail = known_tail(name)
        if tail != name and not tail.startswith("/"):
            return None
        if tail.lstrip("/").startswith("../"):
            candidate = os.path.normpath(os.path.join(os.path.dirname(path), tail.lstrip("/")))
            inside = any(candidate.startswith(folder + os.sep) for folder in self.folders_above(path))
            if inside and self.readable(candidate):
                return candidate
            return None
        return self.above(path, *_without_mount_points(tail, mounted=name.startswith("/")))


def _without_mount_points(path: str, *, mounted: bool) -> Iterator[str]:
    """Yield the path, and if it is `mounted` also without its first one or two folders."""
    parts = os.path.normpath(path).strip("/").split("/")
    yield "/".join(parts)
    if mounted and len(parts) > 1:
        yield "/".join(parts[1:])
    if mounted and len(parts) > 3:
        yield "/".join(parts[2:])
