"""Writing and reading a squashfs as a stream, so that nothing is unpacked on this machine."""

from __future__ import annotations

import contextlib
import shutil
import subprocess
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import IO

from imagebuilder.common.errors import Unavailable
from imagebuilder.tools import process

_OPTIONS = ["-quiet", "-no-progress", "-exit-on-error", "-all-root", "-no-xattrs", "-root-mode", "755", "-mem", "512M"]
# Quick both ways. sqfstar 4.5 cannot be given a level for zstd, whose default is slow.
_COMPRESSION = ["-comp", "lz4"]
# With little memory, 4.7.5 can damage a file as it looks for duplicates. Versions 4.7 to 4.7.4
# can damage sparse files.
_SAFELY = ["-no-duplicates", "-no-sparse"]
_READING = ["-quiet", "-no-progress", "-no-xattrs", "-strict-errors", "-da", "64", "-fr", "64"]
_CHUNK_BYTES = 2**20


class Unreadable(Unavailable):
    """unsquashfs cannot read the file to its end."""


@contextlib.contextmanager
def packing(path: Path) -> Iterator[IO[bytes]]:
    """Yield a stream to write a tar to. Once the block has ended, `path` is that tar's squashfs."""
    _require("sqfstar")
    _require("unsquashfs")  # Before the work is done that it has to check.
    argv = ["sqfstar", *_COMPRESSION, *_SAFELY, *_OPTIONS, str(path)]
    with tempfile.TemporaryFile() as log:
        with process.started(argv, stdin=subprocess.PIPE, stdout=log, stderr=log) as child:
            assert child.stdin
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


def pseudo_file(path: Path) -> Generator[bytes, None, None]:
    """Stream a whole squashfs in mksquashfs's pseudo file format.

    That is a line for each path, and then the files' bytes.
    """
    _require("unsquashfs")
    with tempfile.TemporaryFile() as log:
        argv = ["unsquashfs", *_READING, "-pf", "/dev/stdout", str(path)]  # 4.5 does not know `-`.
        with process.started(argv, stdout=subprocess.PIPE, stderr=log) as child:
            assert child.stdout
            while chunk := child.stdout.read(_CHUNK_BYTES):
                yield chunk
            status = child.wait()
        if status:
            raise Unreadable(f"unsquashfs cannot read it (status {status}): {_end_of(log)}")


def start_of(path: Path, member: str, size: int) -> bytes:
    """Return up to `size` bytes of one file in a squashfs."""
    _require("unsquashfs")
    argv = ["unsquashfs", "-no-wildcards", "-cat", str(path), member]
    with tempfile.TemporaryFile() as log, process.started(argv, stdout=subprocess.PIPE, stderr=log) as child:
        assert child.stdout
        data = child.stdout.read(size)
        if len(data) < size and child.wait():
            raise Unreadable(f"unsquashfs cannot read {member} in {path}: {_end_of(log)}")
    return data


def _require(program: str) -> None:
    if not shutil.which(program):
        raise Unavailable(f"{program} is not installed", hint="install squashfs-tools 4.5 or newer")


def _end_of(log: IO[bytes]) -> str:
    log.seek(0)
    return " ".join(log.read().decode(errors="replace").split())[-500:]
