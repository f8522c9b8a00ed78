"""A run's folder on a node's own disk."""

from __future__ import annotations

import contextlib
import os
import platform
import tempfile
from functools import cached_property
from pathlib import Path

from imagebuilder.tools import process
from imagebuilder.tools.host import reservations
from imagebuilder.tools.host.mounters import END_MOUNTERS
from imagebuilder.tools.janitor import Janitor

# An image, or a container, may leave folders that even their owner cannot write to.
_REMOVE = 'rm -rf -- "$@" || { chmod -R u+rwx -- "$@"; rm -rf -- "$@"; }'
_OWNER_FILE = "owner"


class Scratch:
    """A private folder, made at its first use, that goes even if this process is killed."""

    def __init__(self) -> None:
        self._janitor: Janitor | None = None

    @cached_property
    def path(self) -> Path:
        """The folder. It lies in TMPDIR, or in /var/tmp if only that is on a disk."""
        parent = tempfile.gettempdir()
        if _is_in_memory(parent) and os.access("/var/tmp", os.W_OK) and not _is_in_memory("/var/tmp"):
            parent = "/var/tmp"
        prefix = f"imagebuilder-{platform.node()}-"
        for earlier in Path(parent).glob(f"{prefix}????????"):
            if _is_abandoned(earlier):
                self.remove(earlier)
        path = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        # Without control groups, Slurm loses sight of a container's daemons.
        self._janitor = Janitor(END_MOUNTERS + _REMOVE, [str(path)])
        (path / _OWNER_FILE).write_text(reservations.this_process())
        return path

    @property
    def is_in_memory(self) -> bool:
        """Whether what is written to the folder takes RAM."""
        return _is_in_memory(str(self.path))

    def remove(self, folder: Path) -> None:
        """Remove a folder, whatever the modes inside it."""
        process.run(["/bin/sh", "-c", _REMOVE, "sh", folder])

    def close(self) -> None:
        """Remove the folder, if it was made."""
        if self._janitor:
            self._janitor.close()


def _is_in_memory(folder: str) -> bool:
    return process.run(["stat", "--file-system", "--format=%T", folder]).text in ("tmpfs", "ramfs")


def _is_abandoned(folder: Path) -> bool:
    """Return whether a folder is of a run of ours whose janitor died with it, as when the node went down."""
    with contextlib.suppress(OSError):
        owner = (folder / _OWNER_FILE).read_text()
        is_of_an_earlier_boot = bool(owner) and not owner.startswith(reservations.boot_id())
        return folder.lstat().st_uid == os.getuid() and (is_of_an_earlier_boot or reservations.has_ended(owner))
    return False
