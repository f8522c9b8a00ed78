"""The files of a source that `compile-paths` names: all that the stage `compile` sees, and its key follows."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from imagebuilder.common.digests import digest_of, digest_of_file
from imagebuilder.model.target import pattern_names_path


def compile_files(source: Path, patterns: Sequence[str]) -> list[str]:
    """Return the files and links that the patterns name, in order."""
    named = (path for path in _files_below(source) if any(pattern_names_path(pattern, path) for pattern in patterns))
    return sorted(named)


def digest_of_files(folder: Path, paths: Sequence[str]) -> str:
    """Return a digest of all that `copy_files` carries over: names, bytes, modes and where links point."""
    described = []
    for path in paths:
        file = folder / path
        if file.is_symlink():
            described.append((path, "link", os.readlink(file)))
        else:
            described.append((path, oct(_plain_mode(file)), digest_of_file(file)))
    return digest_of(ascii(described).encode())


def copy_files(source: Path, paths: Sequence[str], destination: Path) -> None:
    """Copy these files to a new folder. A link stays a link, and so brings nothing else along."""
    destination.mkdir()
    for path in paths:
        copy = destination / path
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / path, copy, follow_symlinks=False)
        if not copy.is_symlink():
            copy.chmod(_plain_mode(source / path))


def _files_below(folder: Path, prefix: str = "") -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name == ".git":  # It holds every other file, and differs with each commit.
                continue
            if entry.is_dir(follow_symlinks=False):
                yield from _files_below(Path(entry), f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name


def _plain_mode(file: Path) -> int:
    """Return one of git's two modes, so that neither a umask nor an archive's owner counts."""
    if file.stat().st_mode & stat.S_IXUSR:
        return 0o755
    return 0o644
