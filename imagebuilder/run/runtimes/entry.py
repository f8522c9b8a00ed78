"""What a container really is when its command starts, compared with what was asked for.

A cluster's settings can add mounts and variables that no option of ours shows. So under every
runtime a few lines of shell come before the command, and report from inside.
"""

from __future__ import annotations

import os
import re
import shlex
import threading
import time
from collections.abc import Callable, Iterable

import msgspec

from imagebuilder.common.credentials import shown_value
from imagebuilder.common.errors import Unavailable
from imagebuilder.common.files import within
from imagebuilder.run.runtimes.log import Log
from imagebuilder.tools.docker.containers import ContainerSpec
from imagebuilder.tools.host.mount_table import mounts_in

START_SECONDS = 600
"""How long a runtime may take to start a command in an image that is ready."""

# The report goes to stdout and never to a file, since it has the secrets. The image's links may
# lead a mount elsewhere, so it also says where each expected one really is.
_SCRIPT = r"""printf '\036mounts\n'; command -p cat /proc/self/mountinfo
printf '\036expected\n'; command -p realpath -- {expected} 2>/dev/null
printf '\036variables\n'; command -p cat /proc/self/environ
printf '\036started\n'; exec "$@"
"""
_REPORT = re.compile(rb"(?s)\x1emounts\r?\n(.*?)\x1eexpected\r?\n(.*?)\x1evariables\r?\n(.*)\x1estarted\r?\n")
_MARK = b"\x1e"
_STDOUT = 1

# What runtimes mount in any container.
SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/run", "/tmp", "/var/tmp", "/var/run", "/var/lock", "/.singularity.d")
_SYSTEM_FILES = ("hosts", "hostname", "resolv.conf", "localtime", "machine-id", "passwd", "group")
_SYSTEM_MOUNTS = (*SYSTEM_FOLDERS, *(f"/etc/{name}" for name in _SYSTEM_FILES), "/.enroot.lock", "/.lock")
# These describe the shell or the job step, and differ from run to run.
_OF_THE_MOMENT = re.compile(
    r"_|PWD|OLDPWD|SHLVL|SHELL|TERM|HOSTNAME|PATH|_?SLURMD?_.*|PMIX?_.*|OMPI_MCA_orte_precondition_transports"
)
_OF_THE_STEP = re.compile(r"/s?pmix[._][^/]*\d")


class Entry(msgspec.Struct, kw_only=True):
    """How a command found its container."""

    seconds: float = 0
    """Since the command started."""
    is_known: bool = False
    """False if the container could not report, as in an image with no `cat`."""
    mounts: dict[str, str] = {}
    """The source of each mount that was not asked for, by its place."""
    variables: dict[str, str] = {}
    """Those that were not asked for, or have another value. Credentials are hidden."""
    rewritten: list[str] | None = []
    """The files that the runtime's hooks wrote into the unpacked image, or deleted. None if that is unknown."""


class Entrance:
    """Stands between a container's output and its log, and takes the report out.

    The spec's `env` must include the image's own. `also_mounted` are the runtime's own mounts.
    """

    def __init__(self, spec: ContainerSpec, log: Log, also_mounted: Iterable[str] = ()) -> None:
        self._spec = spec
        self._log = log
        places = {*_SYSTEM_MOUNTS, *also_mounted, *(mount.destination for mount in spec.mounts)}
        self._expected = _outermost(places)
        self._held_back = b""
        self._report: tuple[bytes, ...] = ()
        self._since = 0.0
        self._reported = threading.Event()

    @property
    def argv(self) -> list[str]:
        """The command that reports, and then becomes the spec's."""
        return ["/bin/sh", "-c", _SCRIPT.format(expected=shlex.join(self._expected)), "sh", *self._spec.argv]

    @property
    def has_started(self) -> bool:
        """Whether the container got as far as its command."""
        return self._reported.is_set()

    def write(self, stream: int, data: bytes) -> None:
        """Take output from stream 1 or 2."""
        if stream != _STDOUT or self.has_started:
            self._log.write(stream, data)
            return
        before, mark, rest = (self._held_back + data).partition(_MARK)
        self._held_back = mark + rest
        self._log.write(stream, before)
        if report := _REPORT.search(self._held_back):
            self._log.write(stream, self._held_back[: report.start()] + self._held_back[report.end() :])
            self._held_back = b""
            self._report = report.groups()
            self._since = time.monotonic()
            self._reported.set()

    def wait(self, has_ended: Callable[[], bool]) -> Entry:
        """Wait until the command has started, or the container has ended without it."""
        deadline = time.monotonic() + START_SECONDS
        while not self._reported.wait(0.05) and not has_ended():
            if time.monotonic() > deadline:
                raise Unavailable(f"the container of {self._spec.name} did not start within {START_SECONDS} s")
        if not self.has_started:
            return Entry()
        mount_table, resolved, environ = map(os.fsdecode, self._report)
        seconds = time.monotonic() - self._since
        if not mount_table or not resolved:
            return Entry(seconds=seconds)
        mounts = _unplanned_mounts(mount_table, [*self._expected, *resolved.splitlines()])
        return Entry(seconds=seconds, is_known=True, mounts=mounts, variables=self._unplanned_variables(environ))

    def _unplanned_variables(self, environ: str) -> dict[str, str]:
        planned = self._spec.env
        variables = {}
        for item in filter(None, environ.split("\0")):
            name, _, value = item.partition("=")
            if name in self._spec.secrets or planned.get(name) == value or _OF_THE_MOMENT.fullmatch(name):
                continue
            variables[name] = shown_value(name, value)
        return dict(sorted(variables.items()))


def _outermost(places: set[str]) -> list[str]:
    kept: list[str] = []
    for place in sorted(places, key=lambda path: path.split("/")):
        if not kept or not within(place, kept[-1]):
            kept.append(place)
    return kept


def _unplanned_mounts(mount_table: str, expected: list[str]) -> dict[str, str]:
    """Return each mount of a mountinfo that lies in no expected place, with its file system and its path there."""
    mounts = {}
    for place, source, file_system, _ in mounts_in(mount_table):
        is_expected = place == "/" or any(within(place, folder) for folder in expected)
        if not is_expected and not _OF_THE_STEP.search(place):
            mounts[place] = f"{file_system} {source}"
    return dict(sorted(mounts.items()))
