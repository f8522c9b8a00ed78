"""Starting outside programs, always from an argument list that no shell interprets."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import shutil
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from imagebuilder.common.credentials import redact
from imagebuilder.common.errors import Unavailable

Argv = Sequence[str | Path]
Environment = Mapping[str, str | None]
"""Changes to our own environment; None unsets."""

_GRACE_SECONDS = 5
_children: set[subprocess.Popen[bytes]] = set()
_children_guard = threading.Lock()


class Finished(NamedTuple):
    """A program that has ended: its exit status and output. Secrets in `stderr` are redacted."""

    status: int
    stdout: bytes
    stderr: str

    @property
    def text(self) -> str:
        """Its stdout as text, without the space around it."""
        return self.stdout.decode(errors="surrogateescape").strip()


@contextlib.contextmanager
def started(argv: Argv, *, env: Environment | None = None, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Start a child that does not outlive the block. `options` are those of `subprocess.Popen`."""
    command = _command(argv)
    merged = {**os.environ, **(env or {})}
    child_env = {name: value for name, value in merged.items() if value is not None}
    options.setdefault("stdin", subprocess.DEVNULL)
    with subprocess.Popen(command, env=child_env, **options) as child:
        with _children_guard:
            _children.add(child)
        try:
            yield child
        finally:
            _stop(child)
            with _children_guard:
                _children.discard(child)


def _command(argv: Argv) -> list[str]:
    program = shutil.which(argv[0])
    if program is None:
        raise Unavailable(f"{argv[0]} is not installed", hint="`imagebuilder doctor` lists what is needed")
    command = [program, *map(str, argv[1:])]
    if setpriv := shutil.which("setpriv"):
        # The kernel then ends the child even after a kill -9 of this process.
        return [setpriv, "--pdeathsig", "TERM", "--", *command]
    return command


def run(
    argv: Argv,
    *,
    env: Environment | None = None,
    cwd: Path | None = None,
    stdin: bytes | IO[bytes] | None = None,
    stdout: IO[bytes] | None = None,
    timeout: float | None = None,
) -> Finished:
    """Run a program to its end, and keep its output unless `stdout` is given.

    The caller checks the status, except that a failure on a full disk under `cwd` raises OSError.
    """
    streams: dict[str, Any] = {"stdout": stdout or subprocess.PIPE, "stderr": subprocess.PIPE}
    input_bytes = None
    if isinstance(stdin, bytes):
        input_bytes = stdin
        streams["stdin"] = subprocess.PIPE
    elif stdin:
        streams["stdin"] = stdin
    with started(argv, env=env, cwd=cwd, **streams) as child:
        try:
            output, errors = child.communicate(input_bytes, timeout)
        except subprocess.TimeoutExpired:
            raise Unavailable(f"{Path(argv[0]).name} did not finish within {timeout:.0f} s") from None
    done = Finished(child.returncode, output or b"", redact(errors.decode(errors="replace")).strip())
    if done.status and cwd and _ran_out_of_disk(done.stderr, cwd):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(cwd))
    return done


def _ran_out_of_disk(stderr: str, folder: Path) -> bool:
    """Return whether a failure is due to our own disk. The caller would blame a server or a patch."""
    if re.search(r"(?m)^(?!remote:).*(No space left on device|Out of diskspace|Disk quota exceeded)", stderr):
        return True
    # git gives no reason when it cannot check a file out.
    return "unable to write" in stderr and shutil.disk_usage(folder).free == 0


def stop_all() -> None:
    """Ask every running child to end.

    A signal reaches only the main thread, which calls this so that the worker threads can end.
    """
    with _children_guard:
        running = list(_children)
    for child in running:
        child.send_signal(signal.SIGTERM)


def _stop(child: subprocess.Popen[bytes]) -> None:
    if child.poll() is None:
        child.terminate()
        try:
            child.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            child.kill()
