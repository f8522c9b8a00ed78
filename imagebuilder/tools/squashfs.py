"""Making a squashfs from a tar stream and reading it as a stream, so that nothing is unpacked on this machine."""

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
# With little memory, 4.7.5 can damage a file as it looks for duplicates; 4.7 to 4.7.4 can damage sparse ones.
_SAFELY = ["-no-duplicates", "-no-sparse"]
_READING = ["-quiet", "-no-progress", "-no-xattrs", "-strict-errors", "-da", "64", "-fr", "64"]
_CHUNK_BYTES = 2**20


class Unreadable(Unavailable):
    """unsquashfs cannot read the file to its end."""


@contextlib.contextmanager
def packing(path: Path) -> Iterator[IO[bytes]]:
    """Write a tar to the stream, and `path` is its squashfs once the block has ended."""
    _require("sqfstar")
    _require("unsquashfs")  # Before the work is done that it has to check.
    with tempfile.TemporaryFile() as said:
        argv = ["sqfstar", *_COMPRESSION, *_SAFELY, *_OPTIONS, str(path)]
        with process.started(argv, stdin=subprocess.PIPE, stdout=said, stderr=said) as child:
            assert child.stdin
            # If it has gone, its own words say why.
            with contextlib.suppress(BrokenPipeError):
                try:
                    yield child.stdin
                finally:
                    with contextlib.suppress(BrokenPipeError):
                        child.stdin.close()
            status = child.wait()
        if status:
            words = _last_words(said)
            hint = f"free some space in {path.parent}" if "No space" in words or "quota" in words else None
            raise Unavailable(f"sqfstar could not write into {path.parent} (status {status}): {words}", hint=hint)


def pseudo_file(path: Path) -> Generator[bytes, None, None]:
    """The whole squashfs in mksquashfs's pseudo file format: a line for each path, and then the files' bytes."""
    _require("unsquashfs")
    with tempfile.TemporaryFile() as said:
        argv = ["unsquashfs", *_READING, "-pf", "/dev/stdout", str(path)]  # 4.5 does not know `-`.
        with process.started(argv, stdout=subprocess.PIPE, stderr=said) as child:
            assert child.stdout
            while chunk := child.stdout.read(_CHUNK_BYTES):
                yield chunk
            status = child.wait()
        if status:
            raise Unreadable(f"unsquashfs cannot read it (status {status}): {_last_words(said)}")


def start_of(path: Path, member: str, size: int) -> bytes:
    """Up to `size` bytes of one file in the squashfs."""
    _require("unsquashfs")
    argv = ["unsquashfs", "-no-wildcards", "-cat", str(path), member]
    with tempfile.TemporaryFile() as said, process.started(argv, stdout=subprocess.PIPE, stderr=said) as child:
        assert child.stdout
        data = child.stdout.read(size)
        if len(data) < size and child.wait():
            raise Unreadable(f"unsquashfs cannot read {member} in {path}: {_last_words(said)}")
    return data


def _require(program: str) -> None:
    if not shutil.which(program):
        raise Unavailable(f"{program} is not installed", hint="install squashfs-tools 4.5 or newer")


def _last_words(said: IO[bytes]) -> str:
    said.seek(0)
    return " ".join(said.read().decode(errors="replace").split())[-500:]
