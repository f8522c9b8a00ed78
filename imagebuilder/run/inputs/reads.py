"""Following which files of a mount are read, at a cost that does not depend on their sizes.

File events tell of every open on this node, however short, but not whose it is. So when a file is
opened, we look at what the run's processes have open. If the file stays open and none of them has
it, it is somebody else's. If it is closed before we could look, it counts as read.
"""

from __future__ import annotations

import errno
import os
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field

from imagebuilder.run.checks.taint import within
from imagebuilder.run.inputs.open_files import OpenFiles, open_files
from imagebuilder.run.inputs.paths import hub_repository, is_bookkeeping, source_of_bytecode
from imagebuilder.run.inputs.stamps import ITSELF, Stamp, stamp_of
from imagebuilder.tools.host import file_events
from imagebuilder.tools.host.file_events import Event, FileEvents

_PAUSE_SECONDS = 0.02
_MOST_FOLDERS = 100_000
_CLOSED = file_events.CLOSED_READ_ONLY | file_events.CLOSED_WRITABLE
_GONE = file_events.DELETED | file_events.MOVED_AWAY
_WRITTEN = file_events.MODIFIED | file_events.CREATED | file_events.MOVED_HERE


@dataclass
class Reads:
    """What has been read from a mount, by the paths within it."""

    stamps: dict[str, Stamp] = field(default_factory=dict)
    """As they were when each file was first read."""
    changed: set[str] = field(default_factory=set)
    """The files that were written to, replaced or deleted after that."""
    unknown: str | None = None
    """Why more may have been read."""


class ReadWatcher:
    """Watches one mount from a thread of its own, until it is closed."""

    def __init__(self, source: str, run: str, *, writable: bool, ignored: Iterable[str]) -> None:
        self._root = os.path.realpath(source)
        self._run = run
        self._writable = writable
        real_paths = map(os.path.realpath, ignored)
        self._ignored = [folder for folder in real_paths if not within(self._root, folder)]
        self._read: dict[str, Stamp] = {}
        # Files that were opened for writing too. They are inputs unless they are then written to.
        self._perhaps_read: dict[str, Stamp] = {}
        self._changed: set[str] = set()
        self._written: set[str] = set()
        self._repositories_in_use: set[str] = set()
        self._missed_events = False
        self._broken: str | None = None
        self._folder_count = 0
        self._waiting: list[Event] = []
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._events: FileEvents | None = None
        try:
            self._events = FileEvents()
            self._watch_root(self._events)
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
            self._missed_events = False

    def reads(self) -> Reads:
        """Return what has been read since the start, or since `forget_reads`."""
        with self._lock:
            # Twice, as the first may leave the latest events waiting.
            self._catch_up()
            self._catch_up()
            reads = Reads(unknown=self._broken)
            if self._missed_events:
                reads.unknown = "files were opened faster than they could be noted"
            for path, stamp in self._perhaps_read.items():
                if stamp_of(path) == stamp:
                    reads.stamps[self._relative(path)] = stamp
            for path, stamp in self._read.items():
                reads.stamps[self._relative(path)] = stamp
                # A write on another machine causes no event here, but it changes the stamp.
                if path in self._changed or stamp_of(path) != stamp:
                    reads.changed.add(self._relative(path))
            reads.changed.update(map(self._relative, self._changed))
            return reads

    def _relative(self, path: str) -> str:
        return path.removeprefix(self._root).removeprefix("/") or ITSELF

    def _watch_root(self, events: FileEvents) -> None:
        if os.path.isdir(self._root):
            self._watch_tree(events, self._root)
        else:
            events.add(os.path.dirname(self._root))

    def _watch_tree(self, events: FileEvents, top: str) -> list[str]:
        """Watch a folder and all below it, and return the folders."""
        folders = []
        # The walk comes first, lest its own events fill the queue.
        for folder, subfolders, _ in os.walk(top):
            subfolders[:] = [name for name in subfolders if f"{folder}/{name}" not in self._ignored]
            folders.append(folder)
            if self._folder_count + len(folders) > _MOST_FOLDERS:
                raise OSError(errno.E2BIG, f"it has more than {_MOST_FOLDERS:,} folders")
        self._folder_count += len(folders)
        for folder in folders:
            try:
                events.add(folder)
            except (FileNotFoundError, NotADirectoryError):
                continue
        return folders

    def _give_up(self, error: OSError) -> None:
        self._broken = error.strerror or str(error)
        if error.errno in (errno.ENOSPC, errno.EMFILE):
            self._broken = "the limits in /proc/sys/fs/inotify are too low"
        self._release()

    def _release(self) -> None:
        if self._events:
            self._events.close()
            self._events = None

    def _follow(self) -> None:
        while not self._closing.wait(_PAUSE_SECONDS):
            with self._lock:
                self._catch_up()

    def _catch_up(self) -> None:
        if self._events:
            try:
                self._handle_events(self._events)
            except OSError as error:
                self._give_up(error)

    def _handle_events(self, queue: FileEvents) -> None:
        events = self._waiting + self._take(queue)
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
            self._waiting = self._take(queue)
        how_opened = _how_each_was_opened(events + self._waiting)
        for position, event in enumerate(events):
            if event.kind == file_events.OPENED:
                if event.path in stamps:
                    self._note_open(event.path, stamps[event.path], how_opened.get(position), held)
            elif event.kind & (_WRITTEN | _GONE):
                self._note_write(event.path)

    def _is_own_output(self, path: str) -> bool:
        # What a run downloads into a hub cache is an input all the same.
        return self._writable and path in self._written and not hub_repository(path)

    def _take(self, queue: FileEvents) -> list[Event]:
        """Return the new events of the files that can be inputs, and watch any new folders."""
        events = []
        for kind, path in queue.take():
            if kind & file_events.OVERFLOW:
                self._missed_events = True
            elif not within(path, self._root) or path in self._ignored:
                continue
            elif kind & file_events.IS_FOLDER:
                if kind & _WRITTEN:
                    events += self._enter_new_folder(queue, path)
            elif not is_bookkeeping(path):
                events.append(Event(kind, path))
            elif kind in (file_events.OPENED, file_events.CLOSED_READ_ONLY):
                source = source_of_bytecode(path)
                if source and os.path.exists(source):
                    events += [Event(file_events.OPENED, source), Event(file_events.CLOSED_READ_ONLY, source)]
        return events

    def _enter_new_folder(self, queue: FileEvents, top: str) -> list[Event]:
        """Watch a folder that has appeared. Return an event for each file that it already holds."""
        events = []
        for folder in self._watch_tree(queue, top):
            _, _, names = next(os.walk(folder), ("", [], []))
            events += [Event(file_events.CREATED, f"{folder}/{name}") for name in names]
        return events

    def _note_write(self, path: str) -> None:
        self._perhaps_read.pop(path, None)
        if path in self._read:
            self._changed.add(path)
        else:
            self._written.add(path)

    def _note_open(self, path: str, stamp: Stamp | None, closing: int | None, held: OpenFiles) -> None:
        """Note a file as read, if the run may have read it. `closing` is None while it is open."""
        if path in self._read or self._is_own_output(path):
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
            if path in self._written and repository not in self._repositories_in_use:
                return
        if closing == file_events.CLOSED_READ_ONLY or (closing is None and is_held):
            self._read[path] = stamp
        else:
            self._perhaps_read.setdefault(path, stamp)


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
