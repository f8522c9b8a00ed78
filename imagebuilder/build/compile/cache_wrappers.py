"""Noticing that a Dockerfile copied a compiler to its results, and so got the compile cache's stand-in for it."""

from __future__ import annotations

import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import IO

from imagebuilder.tools.in_build.install import MARK

_STAND_IN_BYTES = 1024


def holds_a_stand_in(output: Path) -> bool:
    """`output` is the tar that BuildKit wrote."""
    with tarfile.open(output) as tar:
        for member in filter(tarfile.TarInfo.isfile, tar):
            file = tar.extractfile(member)
            assert file
            if member.mode & 0o100 and member.size < _STAND_IN_BYTES and MARK.encode() in file.read():
                return True
            if member.name.startswith("wheels/") and _wheel_holds_a_stand_in(file):
                return True
    return False


def _wheel_holds_a_stand_in(file: IO[bytes]) -> bool:
    try:
        with zipfile.ZipFile(file) as wheel:
            small = (info for info in wheel.infolist() if info.file_size < _STAND_IN_BYTES)
            return any(MARK.encode() in wheel.read(info) for info in small if info.external_attr >> 16 & 0o100)
    except (zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError):
        return False  # It is judged when it is read as a wheel.
