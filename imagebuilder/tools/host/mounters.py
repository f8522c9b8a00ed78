"""Finding a container's processes by a folder that only it has mounted."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path


def signal_mounters(folders: list[Path], number: int) -> None:
    """Send a signal to each process that has a mount from one of the folders, or from inside it.

    A mount table shows only a source's path on its own file system. So a folder goes by its name
    and its parent's, and both must be random.
    """
    marks = [os.fsencode(f"/{folder.parent.name}/{folder.name}") for folder in folders]
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.stat(f"/proc/{pid}").st_uid != os.getuid():
                continue
            table = Path(f"/proc/{pid}/mountinfo").read_bytes()
            if any(mark in table for mark in marks):
                os.kill(int(pid), number)
