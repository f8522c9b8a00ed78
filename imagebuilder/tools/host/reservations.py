"""Telling which process on this machine owns what, in ways that survive a kill -9.

A process can reserve a name, among all users, until it lets go or ends. For what outlives it, such
as a container, it can leave a label by which another can later tell that it has ended.
"""

from __future__ import annotations

import os
import socket
import time
from pathlib import Path

_TURN_SECONDS = 10


def claim(name: str) -> socket.socket | None:
    """Reserve a name until the returned socket is closed. Return None if the name is taken.

    The socket is an abstract Unix one, so that not even kill -9 leaves it behind.
    """
    held = socket.socket(socket.AF_UNIX)
    try:
        held.bind(f"\0imagebuilder-{name}")
    except OSError:
        held.close()
        return None
    return held


def claim_some(kind: str, names: list[str], count: int) -> dict[str, socket.socket]:
    """Reserve the first `count` names that are free, or none if there are too few."""
    # Processes take turns, or two could each take half and both give up.
    turn = _wait_for_turn(kind)
    taken: dict[str, socket.socket] = {}
    for name in names:
        if len(taken) >= count:
            break
        if held := claim(f"{kind}-{name}"):
            taken[name] = held
    if len(taken) < count:
        for held in taken.values():
            held.close()
        taken = {}
    if turn:
        turn.close()
    return taken


def _wait_for_turn(kind: str) -> socket.socket | None:
    """Reserve the name `kind` itself. Return None if another process keeps it for too long."""
    deadline = time.monotonic() + _TURN_SECONDS
    turn = claim(kind)
    while turn is None and time.monotonic() < deadline:
        time.sleep(0.01)
        turn = claim(kind)
    return turn


def boot_id() -> str:
    """Return the ID of this boot of this machine, or an empty text if it is hidden."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""


def namespace(kind: str) -> str:
    """Return the number of our namespace of a kind, such as `pid`, or an empty text if hidden."""
    try:
        return str(os.stat(f"/proc/self/ns/{kind}").st_ino)
    except OSError:
        return ""


def this_process() -> str:
    """Return a label that names this process and no other, for `has_ended`."""
    pid = os.getpid()
    return "/".join([boot_id(), namespace("pid"), str(pid), _start_time(pid) or ""])


def has_ended(owner: str) -> bool:
    """Return whether the process with this label has certainly ended. In doubt, it has not."""
    parts = owner.split("/")
    if len(parts) != 4 or not all(parts):
        return False
    boot, pid_namespace, pid, start_time = parts
    # A process of another machine or PID namespace cannot be seen from here.
    if boot != boot_id() or pid_namespace != namespace("pid") or not pid.isdigit():
        return False
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass  # Another user's process has that number.
    return _start_time(int(pid)) not in (None, start_time)


def _start_time(pid: int) -> str | None:
    """Return what tells a process from a later one with its number, or None if /proc hides it."""
    try:
        stat = Path(f"/proc/{pid}/stat").read_bytes()
    except OSError:
        return None
    # The program's name comes first, in brackets, and may hold any bytes.
    fields = stat.rpartition(b")")[2].decode().split()
    if fields[0] == "Z":
        return "zombie"  # It has ended, and this equals no start time.
    return fields[19]
