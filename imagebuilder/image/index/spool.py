"""Unpacked layers that are kept for the rest of a command, so that each is downloaded and inflated once."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from imagebuilder.image.extent import Extent


class Spool:
    """Holds layers in files with no name. That only saves time, so it gives up on a disk that is short."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[str, BinaryIO] = {}
        weakref.finalize(self, _close_all, self._files)

    def __contains__(self, diff_id: str) -> bool:
        return diff_id in self._files

    def keeping(self, diff_id: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Pass a layer's chunks on, and keep it if they come to their end."""
        chunks = iter(chunks)
        with contextlib.ExitStack() as stack:
            file = self._new_file(stack)
            for chunk in chunks:
                if file and not _written(file, chunk):
                    file.close()
                    file = None
                yield chunk
            if file:
                self._files[diff_id] = file
                stack.pop_all()

    def take(self, diff_id: str) -> Extent:
        """Hand over a kept layer. Its space is freed once the caller has let go of it."""
        return Extent.of(self._files.pop(diff_id))

    def _new_file(self, stack: contextlib.ExitStack) -> BinaryIO | None:
        try:
            return stack.enter_context(tempfile.TemporaryFile(dir=self._folder, buffering=0))
        except OSError:
            return None


def spool_in(folder: Path, stored_bytes: int) -> Spool | None:
    """Return a spool in the nearest folder that exists, if it has ample space for layers of this stored size."""
    existing = next(parent for parent in (folder, *folder.absolute().parents) if os.path.isdir(parent))
    # Layers unpack to about three times their size, and what is made of them needs space too.
    if shutil.disk_usage(existing).free < 8 * stored_bytes:
        return None
    return Spool(existing)


def _written(file: BinaryIO, chunk: bytes) -> bool:
    try:
        return file.write(chunk) == len(chunk)
    except OSError:
        return False


def _close_all(files: dict[str, BinaryIO]) -> None:
    for file in files.values():
        file.close()
