"""Taking the declared secrets out of the files that a run's processes left.

A run's folder gets shared, and a benchmark client may save its own command line or settings.
"""

from __future__ import annotations

import mmap
import os
import re
from pathlib import Path

from imagebuilder.common.credentials import credentials_in, credentials_in_file, without_our_credentials
from imagebuilder.common.declared_secrets import DISTINCT, HIDDEN, declared, hide, is_distinct, pattern_of
from imagebuilder.common.files import MAX_TEXT_BYTES, atomic_file, write_atomically

_JSON_LITERAL = re.compile(r"true|false|null|[-+.\deE]+")
_LIKE_A_KEY = re.compile(r"(?=.*\d)[\w.+/=~@!#%^&-]+")
# A file is taken for binary if it has a NUL among this many bytes at its start.
_SNIFFED_BYTES = 8192


def scrub(folder: Path) -> list[str]:
    """Hide the secrets in all contents and names below a folder. Return a warning for each failure."""
    if not declared():
        return []
    in_text = frozenset(filter(_is_hidden_in_text, declared()))
    errors: list[OSError] = []
    # From the bottom up, so that a folder is renamed only after all that is in it.
    for parent, folders, files in os.walk(folder, topdown=False, onerror=errors.append):
        for name in (*files, *folders):
            path = Path(parent, name)
            try:
                # A link would be followed on the host, to a file that the process never saw.
                if path.is_file() and not path.is_symlink():
                    _scrub_file(path, in_text)
                _scrub_name(path)
            except OSError as error:
                error.filename = str(path)
                errors.append(error)
    still_there = [error for error in errors if os.path.lexists(error.filename)]
    return [f"{error.filename} may hold a secret: {error.strerror}" for error in still_there]


def scrub_scripts(folder: Path) -> None:
    """Hide the secrets and credentials that are written into a run's copies of its scripts.

    The copies are what the containers mount, so this must wait until the run has ended.
    """
    for path in folder.rglob("*"):
        if not path.is_file() or path.stat().st_size > MAX_TEXT_BYTES:
            continue
        text = path.read_bytes().decode(errors="surrogateescape")
        if "\0" in text:
            continue  # In data or a program, the patterns would only mislead.
        clean = _without_credentials(without_our_credentials(hide(text, DISTINCT)))
        if clean != text:
            write_atomically(path, clean.encode(errors="surrogateescape"))


def _without_credentials(code: str) -> str:
    """Hide the credentials in a program's text.

    A name alone is not enough here, since `token=token` only passes a variable on.
    """
    for found in reversed(credentials_in_file(code)):
        value = code[found.start : found.end]
        has_known_shape = bool(credentials_in(value))
        if found.in_url or has_known_shape or _LIKE_A_KEY.fullmatch(value):
            code = code[: found.start] + HIDDEN + code[found.end :]
    return code


def _is_hidden_in_text(value: str) -> bool:
    # To replace every 1024 or true would ruin a client's data, for a value that is no secret.
    return is_distinct(value) or not _JSON_LITERAL.fullmatch(value)


def _scrub_file(path: Path, in_text: frozenset[str]) -> None:
    """Replace a file that holds a secret. `in_text` are the values to hide if it is a text file."""
    if not path.stat().st_size:
        return  # An empty file cannot be mapped.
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
                if is_binary:
                    # A binary format counts its bytes, so the length must stay.
                    clean.write(b"*" * (end - start))
                else:
                    clean.write(HIDDEN.encode())
                position = end
            clean.write(view[position:])
            os.fchmod(clean.fileno(), os.fstat(file.fileno()).st_mode & 0o777)


def _scrub_name(path: Path) -> None:
    name = hide(path.name, DISTINCT)
    if name == path.name:
        return
    # Two names may differ only in their secrets.
    while os.path.lexists(path.with_name(name)):
        name = f"*{name}"
    path.rename(path.with_name(name))
