"""Notices that a Dockerfile copied a compiler to its results, and so got the compile cache's stand-in for it."""

from __future__ import annotations

import stat
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import IO

from imagebuilder.tools.in_build.install import MARK

_STAND_IN_BYTES = 1024


def holds_a_stand_in(output: Path) -> bool:
    """Return whether the tar that BuildKit wrote holds a stand-in, by itself or in a wheel."""
    with tarfile.open(output) as tar:
        for member in filter(tarfile.TarInfo.isfile, tar):
            file = tar.extractfile(member)
            assert file
            if _is_small_program(member.mode, member.size) and MARK.encode() in file.read():
                return True
            if member.name.startswith("wheels/") and _wheel_holds_a_stand_in(file):
                return True
    return False


def _wheel_holds_a_stand_in(file: IO[bytes]) -> bool:
    try:
        with zipfile.ZipFile(file) as wheel:
            for info in wheel.infolist():
                mode = info.external_attr >> 16
                if _is_small_program(mode, info.file_size) and MARK.encode() in wheel.read(info):
                    return True
    except (zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError):
        pass  # A broken wheel is refused later, when it is read as one.
    return False


def _is_small_program(mode: int, size: int) -> bool:
    return bool(mode & stat.S_IXUSR) and size < _STAND_IN_BYTES
