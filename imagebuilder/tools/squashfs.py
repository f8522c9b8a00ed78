"""Writing and reading a squashfs as a stream, so that nothing is unpacked on this machine."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import IO

from imagebuilder.common.errors import Unavailable
from imagebuilder.tools import process

_OPTIONS = ["-quiet", "-no-progress", "-exit-on-error", "-all-root", "-no-xattrs", "-root-mode", "755"]
# Quick both ways. sqfstar 4.5 cannot be given a level for zstd, whose default is slow.
_COMPRESSION = ["-comp", "lz4"]
# With little memory, 4.7.5 can damage a file as it looks for duplicates. Versions 4.7 to 4.7.4
# can damage sparse files.
_SAFELY = ["-no-duplicates", "-no-sparse"]
_READING = ["-quiet", "-no-progress", "-no-xattrs", "-strict-errors", "-no-wildcards", "-da", "8", "-fr", "32"]
# Both programs fill all the buffers that they may have, and each new page costs them a fault.
_MIB_FOR_A_CORE = 64
_MAX_MIB = 512
_MAX_THREADS_OF_A_READER = 4
_CHUNK_BYTES = 2**20
MAGIC = b"hsqs"
"""How a squashfs starts."""


class Unreadable(Unavailable):
    """unsquashfs cannot read the file to its end."""


@contextlib.contextmanager
def packing(path: Path) -> Iterator[IO[bytes]]:
    """Yield a stream to write a tar to. Once the block has ended, `path` is that tar's squashfs."""
    _require("sqfstar")
    _require("unsquashfs")  # Before the work is done that it has to check.
    memory = min(_MIB_FOR_A_CORE * max(usable_cores(), 2), _MAX_MIB)
    argv = ["sqfstar", *_COMPRESSION, *_SAFELY, *_OPTIONS, "-mem", f"{memory}M", str(path)]
    with tempfile.TemporaryFile() as log:
        with process.started(argv, stdin=subprocess.PIPE, stdout=log, stderr=log) as child:
            assert child.stdin
            _widen(child.stdin)
            # If sqfstar has gone, its log says why.
            with contextlib.suppress(BrokenPipeError):
                try:
                    yield child.stdin
                finally:
                    with contextlib.suppress(BrokenPipeError):
                        child.stdin.close()
            status = child.wait()
        if status:
            raise _packing_error(path.parent, status, _end_of(log))


def _packing_error(folder: Path, status: int, cause: str) -> Unavailable:
    hint = None
    if "No space" in cause or "quota" in cause:
        hint = f"free some space in {folder}"
    return Unavailable(f"sqfstar could not write into {folder} (status {status}): {cause}", hint=hint)


def pseudo_file(path: Path, *, only: Sequence[str] = (), without: Sequence[str] = ()) -> Generator[bytes, None, None]:
    """Stream a squashfs in mksquashfs's pseudo file format: all of it, `only` some paths, or `without` some.

    That is a line for each path, and then the files' bytes.
    """
    _require("unsquashfs")
    threads = min(usable_cores(), _MAX_THREADS_OF_A_READER)
    argv = ["unsquashfs", *_READING, "-processors", str(threads), "-pf", "/dev/stdout"]  # 4.5 does not know `-`.
    if without:
        argv.append("-excludes")
    argv.append(str(path.absolute()))
    argv += [name.lstrip("/") for name in only or without]
    with tempfile.TemporaryFile() as log:
        with process.started(argv, stdout=subprocess.PIPE, stderr=log) as child:
            assert child.stdout
            _widen(child.stdout)
            while chunk := child.stdout.read(_CHUNK_BYTES):
                yield chunk
            status = child.wait()
        if status:
            raise Unreadable(f"unsquashfs cannot read it (status {status}): {_end_of(log)}")


def inode_count(path: Path) -> int:
    """Return how many files, folders and links a squashfs says that it has. Hard links count once."""
    with path.open("rb") as file:
        file.seek(len(MAGIC))
        return int.from_bytes(file.read(4), "little")


def start_of(path: Path, member: str, size: int) -> bytes:
    """Return up to `size` bytes of one file in a squashfs."""
    _require("unsquashfs")
    argv = ["unsquashfs", "-no-wildcards", "-cat", str(path.absolute()), member]
    with tempfile.TemporaryFile() as log, process.started(argv, stdout=subprocess.PIPE, stderr=log) as child:
        assert child.stdout
        data = child.stdout.read(size)
        if len(data) < size and child.wait():
            raise Unreadable(f"unsquashfs cannot read {member} in {path}: {_end_of(log)}")
    return data


def usable_cores() -> int:
    """Return how many cores this process may use, which in a Slurm job are fewer than the node has."""
    if hasattr(os, "sched_getaffinity"):  # macOS has none.
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _widen(pipe: IO[bytes]) -> None:
    """Let a pipe hold a whole chunk, so that its two ends seldom wait for each other."""
    with contextlib.suppress(AttributeError, OSError):  # Only Linux can, and only within the user's limit.
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _CHUNK_BYTES)


def _require(program: str) -> None:
    if not shutil.which(program):
        raise Unavailable(f"{program} is not installed", hint="install squashfs-tools 4.5 or newer")


def _end_of(log: IO[bytes]) -> str:
    log.seek(0)
    return " ".join(log.read().decode(errors="replace").split())[-500:]
