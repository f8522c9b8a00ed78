"""Following which files of a mount are read, at a cost that does not depend on their sizes.

File events tell of every open on this node, however short, but not whose it is. So when a file is
opened, we look at what the run's processes have open. If the file stays open and none of them has
it, it is somebody else's. If it is closed before we could look, it counts as read.
"""

from __future__ import annotations

import contextlib
import errno
import os
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from imagebuilder.run.inputs.folders import WatchedFolders
from imagebuilder.run.inputs.open_files import OpenFiles, open_files
from imagebuilder.run.inputs.paths import hub_repository, is_hub_branch, is_hub_clients_own, is_partial_download
from imagebuilder.run.inputs.stamps import ITSELF, Stamp, stamp_of
from imagebuilder.tools.host import file_events
from imagebuilder.tools.host.file_events import Event

_PAUSE_SECONDS = 0.02
_CLOSED = file_events.CLOSED_READ_ONLY | file_events.CLOSED_WRITABLE
_GONE = file_events.DELETED | file_events.MOVED_AWAY
_WRITTEN = file_events.MODIFIED | file_events.CREATED | file_events.MOVED_HERE


@dataclass
class Reads:
    """What has been read from a mount, by the paths within it."""

    stamps: dict[str, Stamp] = field(default_factory=dict)
    """Of the files that have not changed since."""
    changed: set[str] = field(default_factory=set)
    """The files that were written to, replaced or deleted after they were read."""
    rewritten: set[str] = field(default_factory=set)
    """The older files of a writable mount that were written to in place. What they held before is not known."""
    unknown: str | None = None
    """Why more may have been read."""


class ReadWatcher:
    """Watches one mount from a thread of its own, until it is closed."""

    def __init__(self, source: str, run: str, *, writable: bool, ignored: Iterable[str]) -> None:
        self._root = os.path.realpath(source)
        self._run = run
        self._writable = writable
        self._source = source
        self._place = _place_of(source)
        self._read: dict[str, Stamp] = {}
        # Hub branches, and files that were opened for writing. A write to these taints nothing.
        self._perhaps_read: dict[str, Stamp] = {}
        self._being_hashed: set[str] = set()
        self._changed: set[str] = set()
        self._written: set[str] = set()
        self._created: set[str] = set()
        self._repositories_in_use: set[str] = set()
        # The repositories of a hub cache into which a download began, and those where it was not the run's.
        self._downloaded: set[str] = set()
        self._downloaded_by_others: set[str] = set()
        self._broken: str | None = None
        self._waiting: list[Event] = []
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._folders: WatchedFolders | None = None
        try:
            self._folders = WatchedFolders(self._root, ignored)
        except OSError as error:
            self._give_up(error)
        self._thread.start()

    def close(self) -> None:
        """Stop watching."""
        self._closing.set()
        self._thread.join()
        self._release()

    def forget_reads(self) -> None:
        """Start afresh. What the run wrote so far stays its own output."""
        with self._lock:
            self._catch_up()
            self._read.clear()
            self._perhaps_read.clear()
            self._changed.clear()
            self._repositories_in_use.clear()
            if self._folders:
                self._folders.missed_events = False

    @property
    def is_replaced(self) -> bool:
        """Whether the mount's source now leads to another folder than the one that is watched."""
        return _place_of(self._source) != self._place

    def reads(self) -> Reads:
        """Return what has been read since the start, or since `forget_reads`."""
        with self._lock:
            self._catch_up()
            # A write on another machine causes no event here, but it changes the stamp.
            changed = self._changed | {path for path, stamp in self._read.items() if stamp_of(path) != stamp}
            if self.is_replaced:
                changed.add(self._root)
            files = {path: stamp for path, stamp in self._unchanged_files(changed).items() if self._counts(path, stamp)}
            changed = {path for path in changed if not is_hub_clients_own(path)}
            reads = Reads(unknown=self._broken)
            older = filter(self._is_own_output, self._written - self._created)
            reads.rewritten = {self._relative(path) for path in older if not is_hub_clients_own(path)}
            if self._folders:
                files |= _through_links(files, self._folders.links)
                if self._folders.missed_events:
                    reads.unknown = "files were opened faster than they could be noted"
            reads.stamps = {self._relative(path): stamp for path, stamp in files.items()}
            reads.changed = set(map(self._relative, changed))
            return reads

    @contextlib.contextmanager
    def hashing(self) -> Iterator[None]:
        """Keep our own reading, within the block, from counting as the run's."""
        with self._lock:
            self._being_hashed = set(self._perhaps_read)
        try:
            yield
        finally:
            with self._lock:
                self._catch_up()
                self._being_hashed = set()

    def _unchanged_files(self, changed: set[str]) -> dict[str, Stamp]:
        files = {path: stamp for path, stamp in self._read.items() if path not in changed}
        repositories = set(map(hub_repository, files))
        for path, stamp in self._perhaps_read.items():
            if is_hub_branch(path) and hub_repository(path) not in repositories:
                continue
            if stamp_of(path) == stamp:
                files[path] = stamp
        return files

    def _counts(self, path: str, stamp: Stamp) -> bool:
        is_lock = self._writable and stamp.size == 0
        return not is_lock and not is_hub_clients_own(path)

    def _relative(self, path: str) -> str:
        return path.removeprefix(self._root).removeprefix("/") or ITSELF

    def _give_up(self, error: OSError) -> None:
        self._broken = error.strerror or str(error)
        if error.errno in (errno.ENOSPC, errno.EMFILE):
            self._broken = "the limits in /proc/sys/fs/inotify are too low"
        self._release()

    def _release(self) -> None:
        if self._folders:
            self._folders.close()
            self._folders = None

    def _follow(self) -> None:
        while not self._closing.wait(_PAUSE_SECONDS):
            with self._lock:
                self._catch_up()

    def _catch_up(self) -> None:
        if self._folders:
            try:
                self._handle_events(self._folders)
                # Those that came during a look at the open files.
                if self._waiting:
                    self._handle_events(self._folders)
            except OSError as error:
                self._give_up(error)

    def _handle_events(self, folders: WatchedFolders) -> None:
        events = self._waiting + folders.take()
        self._waiting = []
        opened = {event.path for event in events if event.kind == file_events.OPENED}
        stamps = {path: stamp_of(path) for path in opened - self._read.keys()}
        last_kinds = {path: kind for kind, path in events if kind & (_CLOSED | file_events.OPENED)}
        still_open = [path for path in stamps if last_kinds[path] == file_events.OPENED]
        held = OpenFiles(is_complete=False)
        # A look costs some milliseconds, so it is taken only if it can decide something.
        if not all(map(self._is_own_output, still_open)):
            held = open_files(self._run)
            # A file that was closed while we looked may have been the run's.
            self._waiting = folders.take()
        how_opened = _how_each_was_opened(events + self._waiting)
        for position, event in enumerate(events):
            if event.kind == file_events.OPENED:
                if event.path in stamps:
                    self._note_open(event.path, stamps[event.path], how_opened.get(position), held)
            elif event.kind & (_WRITTEN | _GONE):
                self._note_write(event.path)
                if event.kind != file_events.MODIFIED:
                    self._created.add(event.path)

    def _is_own_output(self, path: str) -> bool:
        # What a run downloads into a hub cache is an input all the same.
        return self._writable and path in self._written and not hub_repository(path)

    def _note_write(self, path: str) -> None:
        self._perhaps_read.pop(path, None)
        if path in self._read:
            self._changed.add(path)
        else:
            self._written.add(path)

    def _note_open(self, path: str, stamp: Stamp | None, closing: int | None, held: OpenFiles) -> None:
        """Note a file as read, if the run may have read it. `closing` is None while it is open."""
        if path in self._read or path in self._being_hashed or self._is_own_output(path):
            return
        if is_partial_download(path):
            self._note_download(path, stamp, closing, held)
            return
        if is_hub_branch(path):
            if stamp:
                self._perhaps_read.setdefault(path, stamp)
            return
        if stamp is None:
            was_read = closing == file_events.CLOSED_READ_ONLY and path not in self._written
            if was_read and not os.path.lexists(path):
                self._changed.add(path)
            return
        if closing is None and held.lacks(stamp):
            return
        is_held = stamp.inode in held.read_only
        if repository := hub_repository(path):
            if is_held:
                self._repositories_in_use.add(repository)
            # Whoever downloads a model also takes short looks at it.
            if path in self._written and not self._may_be_ours(repository):
                return
        if closing == file_events.CLOSED_READ_ONLY or (closing is None and is_held):
            self._read[path] = stamp
        elif stamp.inode not in held.write_only:
            self._perhaps_read.setdefault(path, stamp)

    def _note_download(self, path: str, stamp: Stamp | None, closing: int | None, held: OpenFiles) -> None:
        repository = hub_repository(path)
        assert repository
        self._downloaded.add(repository)
        if stamp and closing is None and stamp.inode not in held.writable:
            self._downloaded_by_others.add(repository)

    def _may_be_ours(self, repository: str) -> bool:
        """Return whether the run has loaded from a repository, or may be who downloaded it."""
        if repository in self._repositories_in_use:
            return True
        return self._writable and repository in self._downloaded - self._downloaded_by_others


def _how_each_was_opened(events: list[Event]) -> dict[int, int]:
    """Return, by the position of each opening, the kind of the next closing of that file."""
    kinds = {}
    next_closing: dict[str, int] = {}
    for position in reversed(range(len(events))):
        kind, path = events[position]
        if kind & _CLOSED:
            next_closing[path] = kind
        elif kind == file_events.OPENED and path in next_closing:
            kinds[position] = next_closing[path]
    return kinds


def _place_of(source: str) -> tuple[str, int | None]:
    """Return a source's real path, and the inode of the folder that must be watched for it."""
    real = os.path.realpath(source)
    folder = real
    if not os.path.isdir(real):
        folder = os.path.dirname(real)
    try:
        return real, os.stat(folder).st_ino
    except OSError:
        return real, None


def _through_links(files: dict[str, Stamp], links: Iterable[str]) -> dict[str, Stamp]:
    """Return the other names that these files have through links.

    Events give real paths. With `current/data` listed beside `v1/data`, a moved link shows too.
    """
    if not files:
        return {}
    links_to: dict[str, list[str]] = {}
    for link in links:
        links_to.setdefault(os.path.realpath(link), []).append(link)
    named = {}
    for path, stamp in files.items():
        for target in (Path(path), *Path(path).parents):
            for link in links_to.get(str(target), ()):
                named[link + path.removeprefix(str(target))] = stamp
    return {path: stamp for path, stamp in named.items() if stamp_of(path) == stamp}
