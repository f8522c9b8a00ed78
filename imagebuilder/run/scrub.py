"""Taking the declared secrets out of the files that a run's processes left, since a run's folder gets shared."""

from __future__ import annotations

import mmap
import os
import re
from pathlib import Path

from imagebuilder.common.declared_secrets import DISTINCT, HIDDEN, declared, hide, is_distinct, pattern_of
from imagebuilder.common.files import atomic_file

_JSON_LITERAL = re.compile(r"true|false|null|[-+.\deE]+")
_SNIFFED_BYTES = 8192


def scrub(folder: Path) -> list[str]:
    """Hide the secrets in the contents and names of all below the folder. Returns what could not be done."""
    if not declared():
        return []
    # To replace every 1024 or true would ruin a client's data, for a value that is no secret.
    in_text = {value for value in declared() if is_distinct(value) or not _JSON_LITERAL.fullmatch(value)}
    errors: list[OSError] = []
    for parent, folders, files in os.walk(folder, topdown=False, onerror=errors.append):
        for name in (*files, *folders):
            path = Path(parent, name)
            try:
                # A link would be followed on the host, to a file that the process never saw.
                if path.is_file() and not path.is_symlink():
                    _scrub_file(path, frozenset(in_text))
                _scrub_name(path)
            except OSError as error:
                error.filename = str(path)
                errors.append(error)
    return [
        f"{error.filename} may hold a secret: {error.strerror}" for error in errors if os.path.lexists(error.filename)
    ]


def _scrub_file(path: Path, in_text: frozenset[str]) -> None:
    if not path.stat().st_size:
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        is_binary = b"\0" in data[:_SNIFFED_BYTES]
        values = declared(DISTINCT) if is_binary else in_text
        pattern = re.compile(os.fsencode(pattern_of(values)))
        if not values or not pattern.search(data):
            return
        with atomic_file(path) as clean, memoryview(data) as view:
            position = 0
            for start, end in (found.span() for found in pattern.finditer(data)):
                clean.write(view[position:start])
                # A binary format counts its bytes.
                clean.write(b"*" * (end - start) if is_binary else HIDDEN.encode())
                position = end
            clean.write(view[position:])
            os.fchmod(clean.fileno(), os.fstat(file.fileno()).st_mode & 0o777)


def _scrub_name(path: Path) -> None:
    name = hide(path.name, DISTINCT)
    if name != path.name:
        while os.path.lexists(path.with_name(name)):
            name = f"*{name}"
        path.rename(path.with_name(name))
