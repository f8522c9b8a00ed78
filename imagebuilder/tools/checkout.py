"""Reading a user's own git checkout, which is left as it is."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path

from imagebuilder.model.errors import Unavailable
from imagebuilder.tools import process
from imagebuilder.tools.git import ISOLATED, USERS_OWN

_PLAIN_DIFF = ("--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/", "--unified=3")
_COMMITS_SEARCHED = 20


def head_commit(folder: Path) -> str | None:
    """None where git tracks nothing of the folder."""
    if not _git(folder, "ls-tree", "HEAD", ".").stdout:
        return None
    return _git(folder, "rev-parse", "--verify", "--quiet", "HEAD").text or None


def diff_from_head(folder: Path) -> bytes:
    """With new files and submodules. Of a binary file it has only the hashes."""
    with tempfile.TemporaryDirectory() as scratch:
        index = folder / _git(folder, "rev-parse", "--git-path", "index").text
        own_index = {"GIT_INDEX_FILE": f"{scratch}/index"}
        if index.is_file():
            shutil.copy2(index, own_index["GIT_INDEX_FILE"])
        _git(folder, "add", "--intent-to-add", "--ignore-errors", ".", env=own_index)
        done = _git(folder, "diff", *_PLAIN_DIFF, "--full-index", "--submodule=diff", "HEAD", "--", ".", env=own_index)
    if done.status:
        raise Unavailable(f"git cannot say what has changed in {folder}: {done.stderr}")
    return done.stdout


def take_back_patch(folder: Path, patch: bytes, *, loosely: bool = False) -> bool:
    """Whether the files have the patch. `loosely` lets the lines around it differ, and leaves it in."""
    options = ("--check", "-C0") if loosely else ()
    command = ["git", "apply", "--reverse", "--whitespace=nowarn", *options, "-"]
    return not process.run(command, cwd=folder, env={**ISOLATED, "GIT_DIR": os.devnull}, stdin=patch).status


def is_committed(folder: Path, patch: bytes) -> bool:
    """Whether one of the last commits has the patch, whatever became of its lines afterwards."""
    with tempfile.TemporaryDirectory() as scratch:
        own_index = {"GIT_INDEX_FILE": f"{scratch}/index"}
        for commit in _git(folder, "rev-list", f"--max-count={_COMMITS_SEARCHED}", "HEAD").text.split():
            _git(folder, "read-tree", commit, env=own_index)
            if not _git(folder, "apply", "--reverse", "--cached", "--check", "-", env=own_index, stdin=patch).status:
                return not _git(
                    folder, "rev-parse", "--show-prefix"
                ).text  # Below the top, git skips the patch's paths.
    return False


def _git(
    folder: Path, *arguments: str, env: process.Environment | None = None, stdin: bytes | None = None
) -> process.Finished:
    return process.run(["git", *arguments], cwd=folder, env={**USERS_OWN, **(env or {})}, stdin=stdin)
