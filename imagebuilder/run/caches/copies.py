"""The copies of a cache that containers write to. Each is used by one deployment on one node at a time.

A copy stays on disk between runs, so that only what differs from the history is ever copied.
"""

from __future__ import annotations

import itertools
import os
import shutil
import time
from pathlib import Path

import msgspec

from imagebuilder.common.errors import Unavailable
from imagebuilder.model.result import CompiledFile, Phase
from imagebuilder.run.caches.contents import Contents, compiled_files, is_passing, read_contents
from imagebuilder.run.caches.history import CacheHistory, CacheState, DamagedHistory
from imagebuilder.run.inputs.hashes import digest_of_files
from imagebuilder.run.inputs.stamps import Stamp
from imagebuilder.tools.host import reservations

_ABANDONED = "abandoned"
# Whether a process of another machine has ended cannot be seen. No job lasts as long as this.
_LONGEST_USE_SECONDS = 30 * 86400
_MOST_LISTED = 1000


class OpenedCache(msgspec.Struct, kw_only=True):
    """A copy that holds exactly what its history does."""

    folder: str
    digest: str
    files: int
    runs: list[str]
    warnings: list[str]


class CacheRules(msgspec.Struct, kw_only=True):
    """What in a copy is not a compiler's work. Paths are within the cache, and end in a slash."""

    mount_points: set[str] = set()
    downloads: set[str] = set()
    prebuilt_kernels: set[str] = set()
    """The files of the image to which imagebuilder has put links."""


class CacheChanges(msgspec.Struct, kw_only=True):
    """What a copy has gained since the last look, and what it then holds."""

    listed: list[CompiledFile]
    compiled: int
    digest: str
    files: int


class CacheCopy:
    """One copy, from when a deployment takes it until its containers have stopped."""

    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._history = CacheHistory(cache)
        try:
            with self._history.locked():
                self.folder = _claim(cache / "copies")
        except OSError as error:
            raise Unavailable(
                f"cannot keep a JIT cache in {cache}: {error.strerror}",
                hint="set `jit-cache` in the site file to a folder that you can write to on every node",
            ) from None
        self._kept: Contents = {}
        self._seen: Contents = {}
        self._stamps: dict[str, Stamp] = {}

    def open(self, without_history: Path) -> OpenedCache:
        """Undo all that no clean cell did. `without_history` is where release 0.1 kept this cache."""
        warnings = []
        if without_history.is_dir():
            warnings.append(
                f"{without_history} is not used, as nothing says that only clean cells wrote to it; you can delete it"
            )
        try:
            state = self._restore()
        except DamagedHistory as damage:
            warnings.append(f"the cache {self._cache} starts empty, because {damage}")
            self._history.forget()
            _empty(self.folder)
            state = CacheState()
        self._kept = state.contents
        self._seen = state.contents
        files = compiled_files(state.contents)
        return OpenedCache(
            folder=str(self.folder), digest=digest_of_files(files), files=len(files), runs=state.runs, warnings=warnings
        )

    def _restore(self) -> CacheState:
        try:
            return self._history.restore(self.folder)
        except PermissionError:  # A process has left a folder that cannot be written to.
            _empty(self.folder)
            return self._history.restore(self.folder)

    def look(self, phase: Phase, rules: CacheRules) -> CacheChanges:
        """Return the files that have appeared or changed since the last look."""
        before = {file.path: file.sha256 for file in compiled_files(self._seen)}
        self._read(rules)
        files = compiled_files(self._seen)
        downloads = tuple(rules.downloads)
        changed = [
            CompiledFile(
                path=file.path, sha256=file.sha256 or None, phase=phase, downloaded=_is_within(file.path, downloads)
            )
            for file in files
            if before.get(file.path) != file.sha256
        ]
        changed.sort(key=lambda file: file.downloaded)
        compiled = len([file for file in changed if not file.downloaded])
        return CacheChanges(
            listed=changed[:_MOST_LISTED], compiled=compiled, digest=digest_of_files(files), files=len(files)
        )

    def _read(self, rules: CacheRules) -> None:
        contents, self._stamps = read_contents(self.folder)
        mount_points = tuple(rules.mount_points)
        self._seen = {}
        for path, entry in contents.items():
            if entry.kind == "link" and entry.content in rules.prebuilt_kernels:
                continue
            if entry.kind == "file" and is_passing(path, self._stamps.get(path)):
                continue
            if not _is_within(path, mount_points):
                self._seen[path] = entry

    def keep(self, run: str) -> None:
        """Add to the history what the last look saw, and nothing that has been written since."""
        if self._seen == self._kept:
            return
        deleted = self._kept.keys() - self._seen.keys()
        self._history.add(self.folder, self._seen, self._stamps, deleted, run)
        self._kept = self._seen

    def release(self) -> None:
        """Let another deployment have the copy. No container may be left that has it mounted."""
        _owner_link(self.folder).unlink(missing_ok=True)

    def abandon(self) -> None:
        """Leave the copy for the next run to remove, as a container may still be writing to it."""
        with self._history.locked():
            self.release()
            _owner_link(self.folder).symlink_to(_ABANDONED)


def _is_within(path: str, folders: tuple[str, ...]) -> bool:
    return f"{path}/".startswith(folders)


def _owner_link(copy: Path) -> Path:
    """Return the link whose target names the process that uses a copy.

    Making a link either succeeds or fails, even on a shared disk whose locks hold on one node only.
    """
    return copy.with_suffix(".owner")


def _claim(copies: Path) -> Path:
    """Return the first of this user's copies that nobody uses, which may be a new one."""
    copies.mkdir(exist_ok=True)
    for link in copies.glob(f"{os.getuid()}-*.owner"):
        if _is_abandoned(link):
            _remove(link.with_suffix(""))
            link.unlink(missing_ok=True)
    numbers = itertools.count()
    while True:
        copy = copies / f"{os.getuid()}-{next(numbers)}"
        try:
            _owner_link(copy).symlink_to(reservations.this_process())
        except FileExistsError:
            continue
        copy.mkdir(exist_ok=True)
        return copy


def _is_abandoned(link: Path) -> bool:
    try:
        owner = os.readlink(link)
        age = time.time() - link.lstat().st_mtime
    except FileNotFoundError:
        return False
    return owner == _ABANDONED or reservations.has_ended(owner) or age > _LONGEST_USE_SECONDS


def _remove(copy: Path) -> None:
    """Remove a copy. It is moved first, so that a container which outlived its run writes elsewhere."""
    if not copy.exists():
        return
    copy.rename(copy.with_name(f"removed-{os.urandom(6).hex()}"))
    # With any that an earlier run was killed before it could delete.
    for moved in copy.parent.glob("removed-*"):
        shutil.rmtree(moved, ignore_errors=True)


def _empty(copy: Path) -> None:
    _remove(copy)
    copy.mkdir()
