"""Watching a node's containers from outside, through /proc, and reading their hooks' logs."""

from __future__ import annotations

import os
import re
import shutil
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from imagebuilder.run.bytecode import in_container as kept_bytecode
from imagebuilder.run.observe import in_container
from imagebuilder.run.observe.first_look import UNSEEN
from imagebuilder.run.observe.in_container import END_OF_REPORT, FOLDER, LOG, STARTED, Reporter, read
from imagebuilder.run.observe.quick_programs import Namesakes, QuickPrograms

HOOK = "hook"
FIRST_IMPORT = "first_import"
PTH = "hook.pth"

_SHORTEST_PAUSE = 0.02
_LONGEST_PAUSE = 1.0
# The thread pauses for this many times the CPU time that a look took, once a container has settled.
_PAUSE_PER_WORK = 1000
_SETTLED_SECONDS = 20
# A process may enter a container for this long after it was first seen outside of one.
_ENTERING_SECONDS = 2
# A live Python is given this long to load the hook.
_PYTHON_START_SECONDS = 2
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_CODE_SIZES = re.compile(r"^(?:Name|VmExe|VmLib):.*", re.MULTILINE)


class Sighting(msgspec.Struct, frozen=True, order=True):
    """A file of code that ran, and that lay in a mount or had been written since the start."""

    kind: Literal["module", "library", "program"]
    path: str
    sha256: str
    """Empty if the file could not be read."""
    name: str = ""
    """A module's full name, or the name by which a script was called."""
    how: str = ""
    """`preloaded`, `on-path` or nothing."""


class Observation(msgspec.Struct):
    """What is known of one container so far."""

    sightings: list[Sighting]
    gaps: list[str]
    """Why there may have been more."""


@dataclass
class _Python:
    """An interpreter that was seen running, with all its forks."""

    program: str
    first_seen: float
    last_seen: float


@dataclass
class _Container:
    folder: Path
    quick_programs: QuickPrograms
    since: float = field(default_factory=time.monotonic)
    reporter: Reporter | None = None
    """Set once a process has been seen."""
    sightings: set[Sighting] = field(default_factory=set)
    gaps: set[str] = field(default_factory=set)
    compiled: dict[str, int] = field(default_factory=dict)
    """The size of each module of the image for which Python found no bytecode, by its path."""
    pythons: dict[str, _Python] = field(default_factory=dict)
    """By the start of the stack."""
    code_sizes: dict[str, list[str]] = field(default_factory=dict)
    """Of each process, when its maps were last read."""

    def add(self, *fields: str) -> None:
        """Take one of a `Reporter`'s reports."""
        self.sightings.add(msgspec.convert(dict(zip(Sighting.__struct_fields__, fields, strict=True)), Sighting))


class Watcher:
    """The observed containers of one run on this machine. Each goes by a folder of its own."""

    def __init__(self) -> None:
        self._containers: dict[tuple[int, int], _Container] = {}
        """By the device and inode of the folder."""
        self._strangers: dict[str, float] = {}
        """When each process that is in none of the containers was first seen."""
        self._compiled: dict[str, int] = {}
        self._lock = threading.Lock()
        self._changed = threading.Event()
        self._is_running = False

    def begin(self, folder: Path, namesakes: Namesakes) -> None:
        """Fill the folder with the hook, and watch for a container that mounts it."""
        _write_hook(folder)
        quick_programs = QuickPrograms(namesakes, (folder / STARTED).stat().st_mtime_ns)
        with self._lock:
            self._containers[_identity(str(folder))] = _Container(folder, quick_programs)
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._keep_looking, daemon=True).start()
        self._changed.set()

    def observation(self, folder: Path) -> Observation:
        """Take a last look, and return all that was seen of the folder's container."""
        with self._lock:
            container = self._containers[_identity(str(folder))]
            container.code_sizes.clear()
            now = time.monotonic()
            self._look()
            for report in container.quick_programs.reports():
                container.add(*report)
            gaps = _read_log(container, now) | container.quick_programs.gaps
            seen = {sighting.path for sighting in container.sightings}
            for path in container.quick_programs.opened_libraries - seen:
                gaps.add(f"{path} was opened, and a short-lived program may have loaded it")
            return Observation(sorted(container.sightings), sorted(gaps | container.gaps))

    def end(self, folder: Path) -> None:
        """Stop watching the folder's container, and remove the folder."""
        with self._lock:
            for key, container in list(self._containers.items()):
                if container.folder == folder:
                    self._containers.pop(key).quick_programs.close()
                    self._compiled |= container.compiled
        shutil.rmtree(folder, ignore_errors=True)

    def take_compiled(self) -> dict[str, int]:
        """Return the size of each module that was compiled in the containers which have ended since the last call."""
        with self._lock:
            compiled, self._compiled = self._compiled, {}
        return compiled

    def _keep_looking(self) -> None:
        while True:
            self._changed.clear()
            with self._lock:
                if not self._containers:
                    self._is_running = False
                    return
                before = time.thread_time()
                self._look()
                pause = self._pause(time.thread_time() - before)
            self._changed.wait(pause)

    def _pause(self, work: float) -> float:
        """Look often while a launch script runs, and seldom while a benchmark does."""
        age = time.monotonic() - max(container.since for container in self._containers.values())
        pause = min(max(age / _SETTLED_SECONDS, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        if age > _SETTLED_SECONDS:
            # Hashing a large library once must not leave us blind for minutes.
            return max(pause, min(work * _PAUSE_PER_WORK, 10))
        return pause

    def _look(self) -> None:
        """Look at each process of our containers. Long-standing strangers are passed over."""
        now = time.monotonic()
        is_one_awaited = any(container.reporter is None for container in self._containers.values())
        strangers = {}
        for pid in filter(str.isdigit, os.listdir("/proc")):
            first_seen = self._strangers.get(pid, now)
            container = None
            if is_one_awaited or now - first_seen < _ENTERING_SECONDS:
                container = self._container_of(pid)
            if container:
                _look_at(f"/proc/{pid}", container, now)
            else:
                strangers[pid] = first_seen
        self._strangers = strangers

    def _container_of(self, pid: str) -> _Container | None:
        try:
            return self._containers.get(_identity(f"/proc/{pid}/root{FOLDER}"))
        except OSError:
            return None


def _identity(folder: str) -> tuple[int, int]:
    status = os.stat(folder)
    return status.st_dev, status.st_ino


def _write_hook(folder: Path) -> None:
    """Write what a container mounts. Python keeps the two packages' bytecode beside them."""
    source = Path(in_container.__file__)
    for package, file in ((HOOK, source), (FIRST_IMPORT, source.with_name("first_import.py"))):
        (folder / package).mkdir(parents=True)
        shutil.copyfile(file, folder / package / "__init__.py")
    shutil.copyfile(kept_bytecode.__file__, folder / HOOK / f"{in_container.BYTECODE}.py")
    (folder / PTH).write_text(f"import {in_container.MODULE_NAME}\n")
    (folder / LOG).touch()
    (folder / UNSEEN).touch()
    (folder / STARTED).touch()
    # By this machine's clock, which a file server's may be ahead of.
    now = time.time_ns()
    os.utime(folder / STARTED, ns=(now, now))


def _look_at(process: str, container: _Container, now: float) -> None:
    """Note what a process runs. Its maps are read only when the size of its code has changed."""
    try:
        if not _has_entered(process):
            return
        if container.reporter is None:
            reporter = Reporter(process, container.add)
            container.quick_programs.hold_scratch_folders(f"{process}/root")
            container.reporter = reporter
            (container.folder / UNSEEN).unlink()
        stack = in_container.start_of_stack(process)
        program = os.path.basename(os.readlink(f"{process}/exe"))
        if _PYTHON.fullmatch(program) and stack == in_container.start_of_stack(process) != "0":
            container.pythons.setdefault(stack, _Python(program, now, now)).last_seen = now
        sizes = [stack, *_CODE_SIZES.findall(read(f"{process}/status"))]
        if container.code_sizes.get(process) != sizes:
            container.reporter.process(process, f"{process}/root")
            container.code_sizes[process] = sizes
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return  # It has just ended.
    except Exception as error:
        # One that is ending has no root any more, and its files in /proc fail in other ways too.
        if os.path.exists(f"{process}/root"):
            container.gaps.add(f"a process could not be read: {error!r}")


def _has_entered(process: str) -> bool:
    """Return whether a process runs a program of its container, and no longer the runtime's own."""
    program = os.readlink(f"{process}/exe").removeprefix(os.readlink(f"{process}/root").rstrip("/"))
    if program.endswith(" (deleted)"):
        return not re.search("runc|crun", program + read(f"{process}/comm"))
    return os.path.samefile(f"{process}/exe", f"{process}/root{program}")


def _read_log(container: _Container, now: float) -> set[str]:
    """Add the hooks' reports to the container's sightings. Return what the log shows to be missing."""
    gaps = set()
    hooked = set()
    # The text after the last end is a report that is still being written.
    for report in read(str(container.folder / LOG)).split(END_OF_REPORT)[:-1]:
        match report.split("\0"):
            case ["hooked", stack]:
                hooked.add(stack)
            case ["compiled", path, size] if size.isdecimal():
                container.compiled[path] = int(size)
            case ["failed", error]:
                gaps.add(f"the hook in Python failed: {error}")
            case fields:
                try:
                    container.add(*fields)
                except (ValueError, msgspec.ValidationError):
                    gaps.add("the hook's log is damaged")
    if container.reporter is None:
        gaps.add("none of its processes was seen from the node")
    for stack, python in container.pythons.items():
        if stack not in hooked and _had_time_for_hook(python, now):
            gaps.add(f"{python.program} ran without the hook")
    return gaps


def _had_time_for_hook(python: _Python, now: float) -> bool:
    if python.last_seen >= now:
        return now - python.first_seen > _PYTHON_START_SECONDS
    return python.last_seen > python.first_seen
