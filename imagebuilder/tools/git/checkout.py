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
    """None where git tracks nothing of the folder."""
    if not _git(folder, "ls-tree", "HEAD", ".").stdout:
        return None
    return _git(folder, "rev-parse", "--verify", "--quiet", "HEAD").text or None


def diff_from_head(folder: Path) -> bytes:
    """With submodules, and with new source files.

    Any other file that git does not track is named with its hash, in a line that starts with `#`: it may be a
    password or a data set, and the diff goes into the image.
    """
    untracked = os.fsdecode(_git(folder, "ls-files", "-z", "--others", "--exclude-standard").stdout).split("\0")
    files = [name for name in untracked if (folder / name).is_file()]
    sources = [name for name in files if name.endswith(_SOURCES)]
    others = [f"# new: {name!a} {digest_of_file(folder / name)}\n" for name in files if not name.endswith(_SOURCES)]
    with tempfile.TemporaryDirectory() as scratch:
        index = folder / _git(folder, "rev-parse", "--git-path", "index").text
        own_index = {"GIT_INDEX_FILE": f"{scratch}/index"}
        if index.is_file():
            shutil.copy2(index, own_index["GIT_INDEX_FILE"])
        add = ("--literal-pathspecs", "add", "--intent-to-add", "--pathspec-from-file=-", "--pathspec-file-nul")
        if sources:
            _git(folder, *add, env=own_index, stdin=os.fsencode("\0".join(sources)))
        done = _git(folder, "diff", *_PLAIN_DIFF, "--full-index", "--submodule=diff", "HEAD", "--", ".", env=own_index)
    if done.status:
        raise Unavailable(f"git cannot say what has changed in {folder}: {done.stderr}")
    return "".join(others).encode() + done.stdout


def take_back_patch(folder: Path, patch: bytes) -> bool:
    """Whether the files had the patch."""
    return _apply(folder, patch, "--reverse")


def has_lines_of(folder: Path, patch: bytes) -> bool:
    """Whether the lines that the patch adds are there and those that it removes are not, whatever is around them."""
    removes_lines = re.search(rb"(?m)^-(?!-- |--$|- $)", patch)
    still_applies = removes_lines and _apply(folder, patch, "--check", "-C0")
    return not still_applies and _apply(folder, patch, "--check", "-C0", "--reverse")


def _apply(folder: Path, patch: bytes, *options: str) -> bool:
    command = ["git", "apply", "--whitespace=nowarn", *options, "-"]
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
