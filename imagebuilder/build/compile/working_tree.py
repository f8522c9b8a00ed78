"""A folder that stands in for a component's locked source."""

from __future__ import annotations

import os
import shutil
import stat
from pathlib import Path

from imagebuilder.common.credentials import redact
from imagebuilder.common.digests import digest_of, digest_of_file
from imagebuilder.common.errors import Refused
from imagebuilder.model.lock import ProjectFile
from imagebuilder.model.manifest import Checkout
from imagebuilder.store.patching import apply_patches
from imagebuilder.store.store import Store
from imagebuilder.tools.git.checkout import diff_from_head, has_lines_of, head_commit, is_committed, take_back_patch
from imagebuilder.tools.git.repository import working_tree_files


class WorkingTree:
    """The folder that `--source` names. What git ignores there, such as build folders, is left out."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        names = working_tree_files(folder)
        if not names:
            names = sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))
        self._files = [name for name in names if (folder / name).is_symlink() or (folder / name).is_file()]

    def digest(self) -> str:
        """Return a digest of its files, and of the commit that the image will name."""
        files = [(name, _fingerprint(self._folder / name)) for name in self._files]
        return digest_of(ascii([head_commit(self._folder), files]).encode())

    def checkout(self) -> Checkout | None:
        """Return its commit and uncommitted changes, or None for a folder that is not in git."""
        commit = head_commit(self._folder)
        if not commit:
            return None
        diff = diff_from_head(self._folder).decode(errors="replace")
        return Checkout(commit, redact(diff))

    def copy_to(self, destination: Path) -> None:
        """Copy its files to a new folder."""
        destination.mkdir()
        for name in self._files:
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(self._folder / name, destination / name, follow_symlinks=False)

    def add_patches(self, store: Store, name: str, patches: list[ProjectFile], copy: Path) -> list[ProjectFile]:
        """Apply to the copy the patches that it lacks, and return those that it had already."""
        contents = {patch.path: store.read(patch.sha256, patch.path) for patch in patches}
        # A later patch may change an earlier one's lines, so they are taken back from the last, and all put on again.
        had = {patch.path for patch in reversed(patches) if take_back_patch(copy, contents[patch.path])}
        for patch in patches:
            try:
                apply_patches(store, name, [patch], copy)
            except Refused as error:
                content = contents[patch.path]
                if not (has_lines_of(copy, content) or is_committed(self._folder, content)):
                    hint = "if the working tree has this patch and you changed its lines, commit the patch by itself"
                    raise Refused(error.message, hint=hint) from None
                had.add(patch.path)
        return [patch for patch in patches if patch.path in had]


def _fingerprint(path: Path) -> str:
    if path.is_symlink():
        return os.readlink(path)
    executable = path.stat().st_mode & stat.S_IXUSR
    return f"{digest_of_file(path)} {executable}"
