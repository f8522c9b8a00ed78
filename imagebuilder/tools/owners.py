"""Naming this process so that another can later tell, for certain, that it has ended."""

from __future__ import annotations

import os
from pathlib import Path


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
