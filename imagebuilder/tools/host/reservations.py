"""Names that one process on this machine holds at a time, for all users, until it lets go or ends.

Naming this process so that another can later tell, for certain, that it has ended.
"""

from __future__ import annotations

import os
import socket
import time
from pathlib import Path

_TURN_SECONDS = 10


def claim(name: str) -> socket.socket | None:
    """An abstract Unix socket, so that not even kill -9 leaves it behind. None if the name is taken."""
    held = socket.socket(socket.AF_UNIX)
    try:
        held.bind(f"\0imagebuilder-{name}")
    except OSError:
        held.close()
        return None
    return held


def claim_some(kind: str, names: list[str], count: int) -> dict[str, socket.socket]:
    """The first `count` that are free, or none. Claimants take turns, or two could each take half and both give up."""
    deadline = time.monotonic() + _TURN_SECONDS
    while (turn := claim(kind)) is None and time.monotonic() < deadline:
        time.sleep(0.01)
    taken: dict[str, socket.socket] = {}
    for name in names:
        if len(taken) < count and (held := claim(f"{kind}-{name}")):
            taken[name] = held
    while len(taken) < count and taken:
        taken.popitem()[1].close()
    if turn:
        turn.close()
    return taken


def boot_id() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""


def namespace(kind: str) -> str:
    try:
        return str(os.stat(f"/proc/self/ns/{kind}").st_ino)
    except OSError:
        return ""


def this_process() -> str:
    return "/".join([boot_id(), namespace("pid"), str(os.getpid()), _started(os.getpid()) or ""])


def has_ended(owner: str) -> bool:
    """False when in doubt: a process of another machine or PID namespace cannot be seen from here."""
    parts = owner.split("/")
    if len(parts) != 4 or not all(parts) or parts[:2] != [boot_id(), namespace("pid")] or not parts[2].isdigit():
        return False
    try:
        os.kill(int(parts[2]), 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return _started(int(parts[2])) not in (None, parts[3])


def _started(pid: int) -> str | None:
    """The start time, which tells a process from a later one with its number. None where /proc hides it."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return None
    return "zombie" if fields[0] == "Z" else fields[19]
