"""Every outside program is started here, from an argument list that no shell interprets."""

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
    status: int
    stdout: bytes
    stderr: str

    @property
    def text(self) -> str:
        return self.stdout.decode(errors="surrogateescape").strip()


@contextlib.contextmanager
def started(argv: Argv, *, env: Environment | None = None, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """A child that does not outlive the block, nor (where `setpriv` exists) a kill -9 of this process."""
    program = shutil.which(argv[0])
    if program is None:
        raise Unavailable(f"{argv[0]} is not installed", hint="`imagebuilder doctor` lists what is needed")
    setpriv = shutil.which("setpriv")
    command = [*([setpriv, "--pdeathsig", "TERM", "--"] if setpriv else []), program, *map(str, argv[1:])]
    merged = {name: value for name, value in {**os.environ, **(env or {})}.items() if value is not None}
    options.setdefault("stdin", subprocess.DEVNULL)
    with subprocess.Popen(command, env=merged, **options) as child:
        with _children_guard:
            _children.add(child)
        try:
            yield child
        finally:
            _stop(child)
            with _children_guard:
                _children.discard(child)


def run(
    argv: Argv,
    *,
    env: Environment | None = None,
    cwd: Path | None = None,
    stdin: bytes | IO[bytes] | None = None,
    stdout: IO[bytes] | None = None,
    timeout: float | None = None,
) -> Finished:
    """Run to the end and keep the output. The caller judges the status, unless the disk under `cwd` was full."""
    source = subprocess.PIPE if isinstance(stdin, bytes) else stdin or subprocess.DEVNULL
    with started(
        argv, env=env, cwd=cwd, stdin=source, stdout=stdout or subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        try:
            output, errors = child.communicate(stdin if isinstance(stdin, bytes) else None, timeout)
        except subprocess.TimeoutExpired:
            raise Unavailable(f"{Path(argv[0]).name} did not finish within {timeout:.0f} s") from None
    done = Finished(child.returncode, output or b"", redact(errors.decode(errors="replace")).strip())
    if done.status and cwd and _ran_out_of_disk(done.stderr, cwd):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(cwd))
    return done


def _ran_out_of_disk(stderr: str, folder: Path) -> bool:
    """The caller would blame a server or a patch. git gives no reason when it cannot check a file out."""
    if re.search(r"(?m)^(?!remote:).*(No space left on device|Out of diskspace|Disk quota exceeded)", stderr):
        return True
    return "unable to write" in stderr and shutil.disk_usage(folder).free == 0


def stop_all() -> None:
    """A signal reaches only the main thread, which calls this so that worker threads can end."""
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
