"""Finding out which files the processes of a run have open at this moment."""

from __future__ import annotations

import contextlib
import os
import stat
from dataclasses import dataclass, field
from pathlib import Path

from imagebuilder.run.inputs.stamps import Stamp


@dataclass
class OpenFiles:
    """Files by their inodes alone, as `maps` and `stat` need not agree on a device's number."""

    read_only: set[int] = field(default_factory=set)
    writable: set[int] = field(default_factory=set)
    write_only: set[int] = field(default_factory=set)
    """Those of `writable` that some process opened without the right to read, as logs are."""
    is_complete: bool = True
    """False if there may be processes of the run that could not be looked into."""

    def lacks(self, stamp: Stamp) -> bool:
        """Return whether it is certain that no process of the run has this file open."""
        return self.is_complete and stamp.inode not in self.read_only and stamp.inode not in self.writable


def open_files(run: str) -> OpenFiles:
    """Return the files that the run's processes have open, or have mapped into memory."""
    found = OpenFiles()
    processes = _processes(run)
    if not processes:
        found.is_complete = False
    for process in processes:
        try:
            _add_descriptors(process, found)
            _add_maps(process, found)
        except (FileNotFoundError, ProcessLookupError):
            continue  # It has ended.
        except OSError:
            found.is_complete = False
    return found


def _processes(run: str) -> list[Path]:
    # Every container of the run, and no other process, has a mount from the run's folder.
    run_folder = f"/{run}/".encode()
    processes = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        process = Path("/proc", name)
        with contextlib.suppress(OSError):
            if run_folder in (process / "mountinfo").read_bytes():
                processes.append(process)
    return processes


def _add_descriptors(process: Path, found: OpenFiles) -> None:
    for link in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            status = link.stat()
            if not stat.S_ISREG(status.st_mode):
                continue
            # The link's own permissions say how the file was opened.
            mode = link.lstat().st_mode
            if mode & stat.S_IWUSR and not mode & stat.S_IRUSR:
                found.write_only.add(status.st_ino)
            if mode & stat.S_IWUSR:
                found.writable.add(status.st_ino)
            else:
                found.read_only.add(status.st_ino)


def _add_maps(process: Path, found: OpenFiles) -> None:
    for line in (process / "maps").read_bytes().splitlines():
        fields = line.split(maxsplit=5)
        if len(fields) < 5 or not fields[4].isdigit():
            continue  # The rest of a name with a line end in it.
        is_shared_and_writable = b"w" in fields[1] and b"s" in fields[1]
        if is_shared_and_writable:
            found.writable.add(int(fields[4]))
        else:
            found.read_only.add(int(fields[4]))
