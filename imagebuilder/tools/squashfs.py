"""Making a squashfs from a tar stream, so that nothing is unpacked on this machine."""

from __future__ import annotations

import contextlib
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from imagebuilder.model.errors import Unavailable
from imagebuilder.tools import process

_OPTIONS = ["-quiet", "-no-progress", "-exit-on-error", "-all-root", "-no-xattrs", "-root-mode", "755", "-mem", "512M"]
# Quick both ways. sqfstar 4.5 cannot be given a level for zstd, whose default is slow.
_COMPRESSION = ["-comp", "lz4"]


@contextlib.contextmanager
def packing(path: Path) -> Iterator[IO[bytes]]:
    """Write a tar to the stream, and `path` is its squashfs once the block has ended."""
    if not shutil.which("sqfstar"):
        raise Unavailable("sqfstar is not installed", hint="install squashfs-tools 4.5 or newer")
    with tempfile.TemporaryFile() as said:
        argv = ["sqfstar", *_COMPRESSION, *_OPTIONS, str(path)]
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
            said.seek(0)
            words = " ".join(said.read().decode(errors="replace").split())[-500:]
            hint = f"free some space in {path.parent}" if "No space" in words or "quota" in words else None
            raise Unavailable(f"sqfstar could not write into {path.parent} (status {status}): {words}", hint=hint)
