"""Finding a container's processes by a folder that only it has mounted."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from imagebuilder.tools.docker.supervisor import GRACE_SECONDS

END_MOUNTERS = f"""\
mounters() {{
  for pid in $(grep -lsF -- "/${{1##*/}}/" /proc/[0-9]*/mountinfo | cut -d/ -f3); do
    [ -O /proc/$pid ] && ! [ /proc/$pid/ns/mnt -ef /proc/self/ns/mnt ] && echo $pid
  done
}}
for _ in $(seq {GRACE_SECONDS}); do [ -n "$(mounters "$1")" ] || break; sleep 1; done
for pid in $(mounters "$1"); do kill -KILL $pid; done
"""
"""A janitor's script. It gives the containers that have a mount from inside a folder time to end, then kills them.

The folder's name must be random.
"""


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
