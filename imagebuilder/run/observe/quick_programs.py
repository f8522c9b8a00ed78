"""Catching a stand-in that ends between two looks at /proc, such as a wrapper that calls `exec`.

Only files that have the name of one of the image's programs or libraries are followed.
"""

from __future__ import annotations

import contextlib
import os
import posixpath
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import msgspec

from imagebuilder.common.digests import digest_of_file
from imagebuilder.model.plan import RESULTS_FOLDER
from imagebuilder.run.observe.image_code import LIBRARY
from imagebuilder.run.observe.in_container import was_used
from imagebuilder.tools.host.executions import Executions

_SCRATCH_FOLDERS = ("/tmp", "/var/tmp", RESULTS_FOLDER)
# A mount may hold terabytes, and programs lie near the top.
_MOST_ENTRIES = 5000

Report = tuple[str, str, str, str, str]
"""The fields that `in_container.Reporter` sends."""


class Namesakes(msgspec.Struct):
    """Which names to follow in one container, and where."""

    programs: set[str]
    libraries: set[str]
    """Without `.so` and a version."""
    mounted: dict[str, str]
    """The host's path of each file or folder to search, by its path in the container."""
    search_path: list[str]
    """The folders of the container's PATH."""


class QuickPrograms:
    """The namesakes in one container's mounts and scratch folders."""

    def __init__(self, namesakes: Namesakes, started_ns: int) -> None:
        self._namesakes = namesakes
        self._started_ns = started_ns
        self._executions: Executions | None = None
        self._watched: dict[str, str] = {}
        """Each mounted namesake's path in the container, by its path on the host."""
        self._scratch: dict[str, int] = {}
        self.opened_libraries: set[str] = set()
        """Mounted namesakes that something has opened, be it the loader or `cp`."""
        self.gaps: set[str] = set()
        for destination, source in namesakes.mounted.items():
            for file in _files(source):
                path = destination + file[len(source) :]
                if self._is_program(file, path) or self._is_library(path):
                    self._watch(file, path)

    def _watch(self, file: str, path: str) -> None:
        try:
            if self._executions is None:
                self._executions = Executions()
            self._executions.watch(file, is_library=self._is_library(path))
            self._watched[file] = path
        except OSError as error:
            self.gaps.add(f"the node cannot tell whether {path} ran: {error.strerror}")

    def hold_scratch_folders(self, root: str) -> None:
        """Open the container's scratch folders, which enroot drops as soon as its command ends."""
        # By its descriptor, since a folder must not seem missing because the process has just ended.
        held_root = os.open(root, os.O_PATH)
        for folder in _SCRATCH_FOLDERS:
            with contextlib.suppress(OSError):
                flags = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
                self._scratch[folder] = os.open(folder.lstrip("/"), flags, dir_fd=held_root)
        os.close(held_root)

    def reports(self) -> Iterator[Report]:
        """Yield the namesakes that have run."""
        if self._executions:
            for file in self._executions.executed():
                path = self._watched[file]
                if self._is_library(path):
                    self.opened_libraries.add(path)
                else:
                    yield _report("program", file, path)
        for folder, descriptor in self._scratch.items():
            source = f"/proc/self/fd/{descriptor}"
            for file in _files(source):
                path = folder + file[len(source) :]
                if self._is_program(file, path) and self._was_used(file):
                    yield _report("program", file, path)
                elif self._is_library(path) and self._was_used(file):
                    yield _report("library", file, path)

    def close(self) -> None:
        """Let go of the folders and the watches."""
        for descriptor in self._scratch.values():
            os.close(descriptor)
        if self._executions:
            self._executions.close()

    def _is_library(self, path: str) -> bool:
        library = LIBRARY.fullmatch(posixpath.basename(path))
        return library is not None and library[1] in self._namesakes.libraries

    def _is_program(self, file: str, path: str) -> bool:
        """Return whether a file is a namesake, and not by chance, as a checkout's `scripts/test` is."""
        programs = self._namesakes.programs
        folder, name = posixpath.split(path)
        if name not in programs or not os.access(file, os.X_OK):
            return False
        if folder.endswith(("/bin", "/sbin")) or folder in (*self._namesakes.search_path, *_SCRATCH_FOLDERS):
            return True
        try:
            return programs.issuperset(os.listdir(os.path.dirname(file)))
        except OSError:
            return False

    def _was_used(self, file: str) -> bool:
        """Return whether the container wrote a file, and something then read it.

        A file that is not there yet cannot be watched, so its access time has to do.
        """
        try:
            return was_used(os.lstat(file), self._started_ns)
        except OSError:
            return False


def _report(kind: str, file: str, path: str) -> Report:
    sha256 = ""
    with contextlib.suppress(OSError):
        sha256 = digest_of_file(Path(file))
    return kind, path, sha256, "", "on-path"


def _files(top: str) -> Iterator[str]:
    """Yield the regular files at or below a path, the shallowest first. No link below it is followed."""
    if os.path.isfile(top):
        yield top
    folders = deque([top])
    seen = 0
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.popleft()) as entries:
            for entry in entries:
                seen += 1
                if seen > _MOST_ENTRIES:
                    return
                if entry.is_file(follow_symlinks=False):
                    yield entry.path
                elif entry.is_dir(follow_symlinks=False) and entry.name != ".git":
                    folders.append(entry.path)
