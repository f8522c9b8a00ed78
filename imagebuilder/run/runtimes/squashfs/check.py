"""Proving that a squashfs is still the one that was verified."""

from __future__ import annotations

from pathlib import Path

from imagebuilder.common.errors import Refused
from imagebuilder.run.job import JobImage
from imagebuilder.squashfs.receipt import damage


class SquashfsCheck:
    """Compares each squashfs with its receipt once, and again whenever the file has been touched.

    The job may have waited in the queue for days since the file was last looked at.
    """

    def __init__(self) -> None:
        self._intact: set[tuple[int, ...]] = set()

    def require_intact(self, image: JobImage) -> str:
        """Refuse a squashfs that differs from its receipt. Return its path."""
        assert image.squashfs and image.receipt
        path = Path(image.squashfs)
        identity = _file_identity(path)
        if identity in self._intact:
            return image.squashfs
        if fault := damage(path, image.receipt, read_all=True):
            raise Refused(
                f"{path} is not the squashfs that was verified: {fault}",
                hint=f"`imagebuilder export {image.target}` replaces it",
            )
        self._intact.add(identity)
        return image.squashfs


def _file_identity(path: Path) -> tuple[int, ...]:
    """Return numbers that change whenever the file is written to or replaced."""
    if not path.exists():
        return ()
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
