"""What clean cells have left in one cache. No container can reach it.

`history.json` lists the cache's contents, and `files/` has the bytes of each file under their hash.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import posixpath
import shutil
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import msgspec

from imagebuilder.common.digests import hex_of
from imagebuilder.common.files import write_atomically
from imagebuilder.run.caches.contents import CacheEntry, Contents, read_contents
from imagebuilder.run.inputs.stamps import Stamp, stamp_of
from imagebuilder.store.store import file_lock

_MOST_RUNS_NAMED = 20


class DamagedHistory(Exception):
    """Something else than imagebuilder has changed or removed a part of a history."""


class CacheState(msgspec.Struct):
    """A cache, as the last clean cell left it."""

    contents: Contents = {}
    runs: list[str] = []
    """The latest of those that added to it, in order."""


class CacheHistory:
    """The history in one folder. Several runs and nodes may use it at once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._list = folder / "history.json"
        self._files = folder / "files"

    def locked(self, mode: int = fcntl.LOCK_EX) -> AbstractContextManager[None]:
        """Keep other runs from changing the cache."""
        return file_lock(self._folder / "lock", mode, hint="set `jit-cache` in the site file to a folder that has them")

    def restore(self, copy: Path) -> CacheState:
        """Make a folder hold exactly what the history does. Only what differs is copied."""
        with self.locked(fcntl.LOCK_SH):
            state = self._read()
            found, _ = read_contents(copy)
            if found == state.contents:
                return state
            _remove_strays(copy, found, state.contents)
            for path, entry in sorted(state.contents.items()):
                if found.get(path) != entry:
                    self._write(copy / path, entry)
        restored, _ = read_contents(copy)
        for path, entry in state.contents.items():
            if path not in restored or restored[path].content != entry.content:
                raise DamagedHistory(f"its {path} has been changed")
        return state

    def _write(self, place: Path, entry: CacheEntry) -> None:
        if entry.kind == "folder":
            place.mkdir()
        elif entry.kind == "link":
            place.symlink_to(entry.content)
        else:
            stored = self._files / hex_of(entry.content)
            if not stored.is_file():
                raise DamagedHistory(f"its {place.name} is missing")
            shutil.copyfile(stored, place)
            place.chmod(entry.mode)
            os.utime(place, ns=(entry.mtime_ns, entry.mtime_ns))

    def add(
        self, copy: Path, contents: Contents, stamps: Mapping[str, Stamp], deleted: Collection[str], run: str
    ) -> None:
        """Take in a copy's contents, as they were when its files had these stamps.

        Where another run has meanwhile added other bytes at the same path, all of this copy's win.
        An index and the files that it names then still come from one compiler.
        """
        with self.locked():
            state = CacheState()
            with contextlib.suppress(DamagedHistory):
                state = self._read()
            merged = {path: entry for path, entry in state.contents.items() if path not in deleted}
            self._files.mkdir(exist_ok=True)
            stored = set(os.listdir(self._files))
            for path, entry in contents.items():
                if entry.kind == "file" and hex_of(entry.content) not in stored:
                    if not self._store(copy / path, entry, stamps[path]):
                        continue
                    stored.add(hex_of(entry.content))
                merged[path] = entry
            runs = [*(other for other in state.runs if other != run), run]
            self._replace(CacheState(_reachable(merged), runs[-_MOST_RUNS_NAMED:]))

    def _store(self, file: Path, entry: CacheEntry, stamp: Stamp) -> bool:
        """Copy a file in, unless a service that still runs has written to it since it was hashed."""
        if not entry.content:
            return False
        partial = self._files / f".{os.urandom(6).hex()}.partial"
        with contextlib.suppress(FileNotFoundError):
            shutil.copyfile(file, partial)
        if stamp_of(file) != stamp:
            return False
        partial.replace(self._files / hex_of(entry.content))
        return True

    def forget(self) -> None:
        """Empty the history."""
        with self.locked():
            self._replace(CacheState())

    def _read(self) -> CacheState:
        try:
            state = msgspec.convert(json.loads(self._list.read_bytes()), CacheState)
        except FileNotFoundError:
            return CacheState()
        except (ValueError, msgspec.ValidationError) as error:
            raise DamagedHistory(f"its {self._list.name} cannot be read") from error
        return CacheState(_reachable(state.contents), state.runs)

    def _replace(self, state: CacheState) -> None:
        """Write the list, and then remove the bytes that it does not name."""
        # The standard library's JSON can carry a name that is not UTF-8.
        write_atomically(self._list, json.dumps(msgspec.to_builtins(state)))
        named = {hex_of(entry.content) for entry in state.contents.values()}
        for file in self._files.glob("*"):
            if file.name not in named:
                file.unlink()


def _reachable(contents: Contents) -> Contents:
    """Return the entries that lie in folders of the cache, so that none is written through a link."""
    folders = {""}
    reachable = {}
    for path, entry in sorted(contents.items()):
        parent, name = posixpath.split(path)
        if parent in folders and name not in ("", ".", ".."):
            reachable[path] = entry
            if entry.kind == "folder":
                folders.add(path)
    return reachable


def _remove_strays(copy: Path, found: Contents, wanted: Contents) -> None:
    """Remove what is not as the history has it, each folder after its files."""
    for path, entry in sorted(found.items(), reverse=True):
        if wanted.get(path) == entry:
            continue
        if entry.kind == "folder":
            (copy / path).rmdir()
        else:
            (copy / path).unlink()
