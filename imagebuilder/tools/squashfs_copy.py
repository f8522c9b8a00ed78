"""Unpacking a squashfs, or a part of it, on a node."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from imagebuilder.common.errors import Unavailable
from imagebuilder.tools import process


def unpack(squashfs: str, folder: Path, *, only: Sequence[str] = ()) -> None:
    """Unpack a squashfs into a folder: all of it, or only these paths."""
    options = ["-quiet", "-no-progress", "-no-xattrs", "-no-wildcards", "-force"]
    done = process.run(["unsquashfs", *options, "-dest", folder, squashfs, *only])
    if done.status:
        raise Unavailable(
            f"cannot unpack {squashfs} in {folder.parent}: {done.stderr[-500:]}",
            hint="set TMPDIR to a local disk with room for it",
        )
