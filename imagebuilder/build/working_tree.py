"""A folder that stands in for a component's locked source."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from imagebuilder.model.digests import digest_of, digest_of_file
from imagebuilder.tools.git import working_tree_files


class WorkingTree:
    """What git ignores there, such as build folders, is left out."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        listed = working_tree_files(folder) or sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))
        self._files = [name for name in listed if (folder / name).is_symlink() or (folder / name).is_file()]

    def digest(self) -> str:
        def described(path: Path) -> str:
            return os.readlink(path) if path.is_symlink() else f"{digest_of_file(path)} {path.stat().st_mode & 0o100}"

        return digest_of(ascii([(name, described(self._folder / name)) for name in self._files]).encode())

    def copy_to(self, destination: Path) -> None:
        destination.mkdir()
        for name in self._files:
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(self._folder / name, destination / name, follow_symlinks=False)
