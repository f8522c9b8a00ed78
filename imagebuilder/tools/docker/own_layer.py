"""Where a container may have changed its image, told without walking the image as the engine would.

An overlay copies every folder above a changed file into the container's own layer, which gives
each a new ctime. So only the folders with a new ctime need be listed.
"""

from __future__ import annotations

import os
import stat
from pathlib import Path
from typing import NamedTuple

from imagebuilder.tools.docker.container_files import Change
from imagebuilder.tools.host.mount_table import mounts_in

# Some file systems keep only whole seconds.
_SLACK_NS = 2 * 10**9


class _State(NamedTuple):
    mode: int
    owner: tuple[int, int]
    inode: int
    ctime: int


class _Look(NamedTuple):
    states: dict[str, _State]
    """Of all that lies in the listed folders, and is no mount."""
    listed: set[str]
    mounts: set[str]


class Glance(NamedTuple):
    """What may have happened to a layer."""

    possible_changes: list[tuple[str, Change]]
    """At least the real ones. A folder that may have lost anything counts as deleted."""
    written: list[str]
    """The files that are new, or whose content may be."""


class OwnLayer:
    """The layer of a container whose command has yet to start.

    Its first process must have the random `mark` among its arguments, since `pid` may be a number
    from another machine. `created_ns` is a time just before the container was made.
    """

    def __init__(self, pid: int, mark: str, created_ns: int) -> None:
        self._process = Path(f"/proc/{pid}")
        self._mark = mark.encode()
        self._since = created_ns - _SLACK_NS
        self._at_start = self._look({})

    def glance(self) -> Glance | None:
        """Return what has happened since the start, or None if only the engine can tell."""
        before = self._at_start
        if before is None:
            return None
        now = self._look(before.states)
        if now is None or now.mounts != before.mounts:
            return None
        changes: list[tuple[str, Change]] = [(path, "deleted") for path in before.states.keys() - now.states.keys()]
        for path, state in now.states.items():
            if path not in before.states:
                if state.ctime >= self._since or os.path.dirname(path) in before.listed:
                    changes.append((path, "added"))
            elif _differs(before.states[path], state):
                changes.append((path, "changed"))
        written = [path for path, change in changes if change != "deleted" and path not in now.listed]
        changes += [(folder, "deleted") for folder in now.listed - before.listed]
        return Glance(changes, written)

    def _look(self, earlier: dict[str, _State]) -> _Look | None:
        """List the folders of the layer. Return None if it is no overlay, or is out of our sight."""
        try:
            mounts = mounts_in(os.fsdecode((self._process / "mountinfo").read_bytes()))
            if [mount.file_system for mount in mounts if mount.place == "/"] != ["overlay"]:
                return None
            if self._mark not in (self._process / "cmdline").read_bytes():
                return None
            look = _Look({}, set(), {mount.place for mount in mounts})
            waiting = ["/"]
            while waiting:
                waiting += self._list(waiting.pop(), look, earlier)
        except OSError:
            return None
        return look

    def _list(self, folder: str, look: _Look, earlier: dict[str, _State]) -> list[str]:
        """Add a folder's entries to a look, and return those that are folders of the layer."""
        look.listed.add(folder)
        in_layer = []
        for entry in list(os.scandir(f"{self._process}/root{folder}")):
            path = os.path.join(folder, entry.name)
            if path in look.mounts:
                continue
            status = entry.stat(follow_symlinks=False)
            state = _State(status.st_mode, (status.st_uid, status.st_gid), status.st_ino, status.st_ctime_ns)
            look.states[path] = state
            # The second test holds even if the clock was set back.
            is_new = state.ctime >= self._since or state != earlier.get(path, state)
            if is_new and stat.S_ISDIR(state.mode):
                in_layer.append(path)
        return in_layer


def _differs(before: _State, now: _State) -> bool:
    """A folder's ctime and inode follow from what happens below it, where it is seen by itself."""
    if stat.S_ISDIR(now.mode):
        return (before.mode, before.owner) != (now.mode, now.owner)
    return before != now
