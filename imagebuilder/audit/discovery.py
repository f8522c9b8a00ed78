"""Which files there are to audit, and of what kind."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from typing import Literal

from imagebuilder.common.files import decode

Kind = Literal["dockerfile", "script", "yaml"]

_DOCKERFILE = re.compile(r"(?i)(^|[._-])(docker|container)file($|[._-])")
_SCRIPT_ENDINGS = (".sh", ".bash", ".slurm", ".sbatch", ".sub")
_OTHER_ENDINGS = re.compile(
    r"(?i)\.(dockerignore|md|rst|txt|pyc?|j2|jinja2?|tpl|tmpl|json|toml|png|svg|hcl|go|rs|[jt]s|patch|orig)$"
)
_SHEBANG = re.compile(r"#!.*\b(ba|da|z)?sh\b")
_FROM = re.compile(r"(?im)^\s*FROM\s+\S+")
_SKIPPED_FOLDERS = frozenset(
    {".git", ".hg", "node_modules", "__pycache__", ".tox", ".nox", ".mypy_cache", "site-packages"}
)


def kind_of(path: str, *, named: bool) -> Kind | None:
    """Return what kind of file this is, or None if audit does not read it.

    `named`: the user gave this very file, so it is worth a look inside whatever it is called.
    """
    name = path.rpartition(os.sep)[2].lower()
    if name.endswith(_SCRIPT_ENDINGS):
        return "script"
    if name.endswith((".yaml", ".yml")):
        return "yaml"
    is_dockerfile = "file" in name and _DOCKERFILE.search(name)
    if "." in name and not (named or is_dockerfile):
        return None
    if _OTHER_ENDINGS.search(name):
        return None
    if is_dockerfile:
        return "dockerfile"
    return _kind_by_content(path, named=named)


def _kind_by_content(path: str, *, named: bool) -> Kind | None:
    if not os.path.isfile(path):  # Opening a pipe would wait for ever.
        return None
    try:
        with open(path, "rb") as file:
            head = decode(file.read(8192 if named else 128), errors="replace")
    except OSError:
        if named:
            return "script"  # Reading it again gives the error.
        return None
    if _SHEBANG.match(head):
        return "script"
    if named and _FROM.search(head):
        return "dockerfile"
    return None


def is_excluded(path: str, patterns: Sequence[str]) -> bool:
    """Return whether a pattern matches the relative path, a folder on it, or one of its parts."""
    if not patterns:
        return False
    parts = os.path.relpath(path).split(os.sep)
    candidates = [*parts, *("/".join(parts[: end + 1]) for end in range(len(parts)))]
    return any(fnmatch.filter(candidates, os.path.normpath(pattern)) for pattern in patterns)


def files_under(folder: str, exclude: Sequence[str], unreadable: list[OSError]) -> Iterator[tuple[str, Kind]]:
    """Yield the files to audit below a folder, in order, each with its kind.

    Errors in listing it are added to `unreadable`.
    """
    pending = [folder]
    while pending:
        parent = pending.pop()
        try:
            folders, files = _listed(parent)
        except OSError as error:
            unreadable.append(error)
            continue
        prefix = os.path.join(parent, "")
        if prefix + "pyvenv.cfg" in files and parent != folder:  # A virtual environment.
            continue
        skipped = _SKIPPED_FOLDERS
        if prefix + "result.json" in files:  # A run's copies of the project's own files.
            skipped |= {"project"}
        for name in sorted(folders, reverse=True):
            if name not in skipped and not is_excluded(prefix + name, exclude):
                pending.append(prefix + name)
        for path in sorted(files):
            # The name comes first, as it rules out nearly all files without a system call.
            kind = kind_of(path, named=False)
            if kind and os.path.isfile(path) and not is_excluded(path, exclude):
                yield path, kind


def _listed(folder: str) -> tuple[list[str], list[str]]:
    """Return the names of a folder's folders, and the paths of all else.

    `os.walk` would ask the system once more about each folder, to learn whether it is a link.
    """
    folders, files = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.name)
            else:
                files.append(entry.path)
    return folders, files
