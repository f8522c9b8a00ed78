"""Reading the text of /proc/PID/mountinfo."""

from __future__ import annotations

import re
from typing import NamedTuple


class Mounted(NamedTuple):
    """One mount, as a process sees it."""

    place: str
    source: str
    """Its path on its own file system."""
    file_system: str
    options: str
    """Those of the file system, such as an overlay's layers."""


def mounts_in(mount_table: str) -> list[Mounted]:
    """Return the mounts, in the table's order."""
    mounts = []
    for line in mount_table.split("\n")[:-1]:
        fields = [_unescaped(field) for field in line.split(" ")]
        file_system = fields[fields.index("-", 5) + 1]
        mounts.append(Mounted(fields[4], fields[3], file_system, fields[-1]))
    return mounts


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), field)
