"""The folders of a mount, all under watch, and the events of those of its files that can be inputs."""

from __future__ import annotations

import contextlib
import errno
import os
import time
from collections.abc import Iterable

from imagebuilder.common.files import within
from imagebuilder.run.inputs.paths import hub_repository, is_bookkeeping, is_partial_download, source_of_bytecode
from imagebuilder.tools.host import file_events
from imagebuilder.tools.host.file_events import Event, FileEvents

_MOST_FOLDERS = 100_000
_MOST_WALK_SECONDS = 30
_APPEARED = file_events.CREATED | file_events.MOVED_HERE


class WatchedFolders:
    """All of a mount but its ignored folders. Raises OSError whenever it cannot watch all of that."""

    def __init__(self, root: str, ignored: Iterable[str]) -> None:
        self.links: set[str] = set()
        """The links in it, other than a hub cache's."""
        self.missed_events = False
        self._root = root
        real_paths = map(os.path.realpath, ignored)
        self._ignored = [folder for folder in real_paths if not within(root, folder)]
        self._count = 0
        self._queue = FileEvents()
        try:
            if os.path.isdir(root):
                self._watch_tree(root)
            else:
                self._queue.add(os.path.dirname(root))
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        """Stop watching."""
        self._queue.close()

    def take(self) -> list[Event]:
        """Return the new events, and watch any folder that has appeared."""
        events = []
        for kind, path in self._queue.take():
            if kind & file_events.OVERFLOW:
                self.missed_events = True
            elif not within(path, self._root) or path in self._ignored:
                continue
            elif kind & file_events.IS_FOLDER:
                if kind & _APPEARED:
                    events += self._enter_new_folder(path)
            elif is_bookkeeping(path):
                events += _for_source_of_bytecode(kind, path)
            else:
                events.append(Event(kind, path))
                if kind & _APPEARED and os.path.islink(path):
                    self._note_link(path)
        return events

    def _watch_tree(self, top: str) -> list[str]:
        """Watch a folder and all below it, and return the folders."""
        deadline = time.monotonic() + _MOST_WALK_SECONDS
        folders = []
        waiting = [top]
        # The walk comes first, lest its own events fill the queue.
        while waiting:
            folders.append(waiting.pop())
            waiting += self._subfolders(folders[-1])
            self._count += 1
            if self._count > _MOST_FOLDERS or time.monotonic() > deadline:
                raise OSError(errno.E2BIG, "it has too many folders; mount the part that the run needs")
        for folder in folders:
            # Containers run as we do, so they cannot list a folder that we cannot.
            with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                self._queue.add(folder)
        return folders

    def _subfolders(self, folder: str) -> list[str]:
        subfolders = []
        for entry in _entries(folder):
            if entry.is_symlink():
                self._note_link(entry.path)
            elif entry.is_dir() and entry.path not in self._ignored:
                subfolders.append(entry.path)
        return subfolders

    def _note_link(self, path: str) -> None:
        # Each revision that a colleague downloads adds links to the same blobs.
        if not hub_repository(path):
            self.links.add(path)

    def _enter_new_folder(self, top: str) -> list[Event]:
        """Watch a folder that has appeared. Return an event for each file that it already holds."""
        events = []
        for folder in self._watch_tree(top):
            events += [Event(file_events.CREATED, entry.path) for entry in _entries(folder) if entry.is_file()]
        # A model's first download begins as soon as its folder is made, before that can be watched.
        return events + [Event(file_events.OPENED, path) for _, path in events if is_partial_download(path)]


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def _for_source_of_bytecode(kind: int, path: str) -> list[Event]:
    """Count the opening of a cached .pyc file as a read of its module."""
    source = source_of_bytecode(path)
    if kind == file_events.OPENED and source and os.path.exists(source):
        return [Event(file_events.OPENED, source), Event(file_events.CLOSED_READ_ONLY, source)]
    return []
