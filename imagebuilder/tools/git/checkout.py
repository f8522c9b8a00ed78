"""Reading a user's own git checkout, which is left as it is."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from pathlib import Path

from imagebuilder.common.digests import digest_of_file
from imagebuilder.common.errors import Unavailable
from imagebuilder.tools import process
from imagebuilder.tools.git.repository import ISOLATED, USERS_OWN

_PLAIN_DIFF = ("--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/", "--unified=3")
_SOURCES = (
    *(".py", ".pyi", ".pyx", ".pxd", ".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".rs", ".go", ".S"),
    *(".h", ".hh", ".hpp", ".cuh", ".inc", ".inl", ".cmake", "CMakeLists.txt", "meson.build"),
)
_COMMITS_SEARCHED = 20


def head_commit(folder: Path) -> str | None:
    """Return the commit that is checked out, or None if git tracks nothing in the folder."""
    if not _git(folder, "ls-tree", "HEAD", ".").stdout:
        return None
    return _git(folder, "rev-parse", "--verify", "--quiet", "HEAD").text or None


def in_merge(path: Path, stage: int) -> bytes:
    """Return one of the versions of a file in an unfinished merge. Outside one, return nothing."""
    return _git(path.parent, "cat-file", "blob", f":{stage}:./{path.name}").stdout


def diff_from_head(folder: Path) -> bytes:
    """Return a folder's changes since HEAD, with its submodules and its new source files.

    Any other file that git does not track is only named, with its hash, in a line that starts with
    `#`. It may be a password or a data set, and the diff goes into the image.
    """
    new_sources = []
    notes = []
    for name in _untracked_files(folder):
        if name.endswith(_SOURCES):
            new_sources.append(name)
        else:
            notes.append(f"# new: {name!a} {digest_of_file(folder / name)}\n")
    return "".join(notes).encode() + _diff_with(folder, new_sources)


def _untracked_files(folder: Path) -> list[str]:
    listed = _git(folder, "ls-files", "-z", "--others", "--exclude-standard").stdout
    return [name for name in os.fsdecode(listed).split("\0") if (folder / name).is_file()]


def _diff_with(folder: Path, new_files: list[str]) -> bytes:
    """Return the diff from HEAD, as if these files had been added."""
    with tempfile.TemporaryDirectory() as scratch:
        # They are added to a copy of the index, so that the user's own is left as it is.
        index = folder / _git(folder, "rev-parse", "--git-path", "index").text
        own_index = {"GIT_INDEX_FILE": f"{scratch}/index"}
        if index.is_file():
            shutil.copy2(index, own_index["GIT_INDEX_FILE"])
        if new_files:
            add = ("--literal-pathspecs", "add", "--intent-to-add", "--pathspec-from-file=-", "--pathspec-file-nul")
            _git(folder, *add, env=own_index, stdin=os.fsencode("\0".join(new_files)))
        done = _git(folder, "diff", *_PLAIN_DIFF, "--full-index", "--submodule=diff", "HEAD", "--", ".", env=own_index)
    if done.status:
        raise Unavailable(f"git cannot say what has changed in {folder}: {done.stderr}")
    return done.stdout


def take_back_patch(folder: Path, patch: bytes) -> bool:
    """Undo a patch in a folder's files, and return whether they had it."""
    return _apply(folder, patch, "--reverse")


def has_lines_of(folder: Path, patch: bytes) -> bool:
    """Return whether the files have a patch's changes, whatever the lines around them are."""
    removes_lines = re.search(rb"(?m)^-(?!-- |--$|- $)", patch)
    if removes_lines and _apply(folder, patch, "--check", "-C0"):
        return False  # The lines that it removes are still there.
    return _apply(folder, patch, "--check", "-C0", "--reverse")


def _apply(folder: Path, patch: bytes, *options: str) -> bool:
    command = ["git", "apply", "--whitespace=nowarn", *options, "-"]
    done = process.run(command, cwd=folder, env={**ISOLATED, "GIT_DIR": os.devnull}, stdin=patch)
    return done.status == 0


def is_committed(folder: Path, patch: bytes) -> bool:
    """Return whether one of the last commits has a patch, whatever became of its lines later."""
    # Below the repository's top folder, git skips the patch's paths, and so any patch would pass.
    if _git(folder, "rev-parse", "--show-prefix").text:
        return False
    commits = _git(folder, "rev-list", f"--max-count={_COMMITS_SEARCHED}", "HEAD").text.split()
    with tempfile.TemporaryDirectory() as scratch:
        own_index = {"GIT_INDEX_FILE": f"{scratch}/index"}
        for commit in commits:
            _git(folder, "read-tree", commit, env=own_index)
            undone = _git(folder, "apply", "--reverse", "--cached", "--check", "-", env=own_index, stdin=patch)
            if undone.status == 0:
                return True
    return False


def _git(
    folder: Path, *arguments: str, env: process.Environment | None = None, stdin: bytes | None = None
) -> process.Finished:
    return process.run(["git", *arguments], cwd=folder, env={**USERS_OWN, **(env or {})}, stdin=stdin)
