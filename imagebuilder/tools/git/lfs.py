"""Git LFS: finding its pointers, and having git-lfs fetch what they stand for."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from imagebuilder.common.errors import Unavailable
from imagebuilder.tools.git.repository import Repository

OID = re.compile(rb"oid (sha256:[0-9a-f]{64})")
_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\r?\n" + OID.pattern + rb"\r?\nsize (\d+)\s*")
_POINTER_SIZES = range(120, 200)
_BRANCH = "wanted"
_SETTINGS = {"lfs.storage": "lfs", "lfs.fetchrecentalways": "false"}


class Pointer(NamedTuple):
    """What a commit holds in place of a file that is kept in LFS."""

    sha256: str
    size: int


def pointers_in(folder: Path) -> dict[str, Pointer]:
    """Return the files below a folder that have the form of a pointer, by path."""
    found = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        for name in names:
            path = Path(parent, name)
            if pointer := pointer_at(path):
                found[os.path.relpath(path, folder)] = pointer
    return dict(sorted(found.items()))


def pointer_at(path: Path) -> Pointer | None:
    """Return the pointer that a file holds, or None if it is no pointer."""
    if path.is_symlink() or not path.is_file() or path.stat().st_size not in _POINTER_SIZES:
        return None
    if found := _POINTER.fullmatch(path.read_bytes()):
        return Pointer(found[1].decode(), int(found[2]))
    return None


def tracked_pointers_in(folder: Path, scratch: Path) -> dict[str, Pointer]:
    """Return the pointers that .gitattributes gives to LFS, by path.

    Any other is a file like the rest, such as a test's sample.
    """
    pointers = pointers_in(folder)
    if not pointers:
        return {}
    paths = b"".join(os.fsencode(path) + b"\0" for path in pointers)
    in_folder = ("-C", str(folder.absolute()), f"--git-dir={scratch.absolute()}", "--work-tree=.")
    answer = Repository(scratch).git(*in_folder, "check-attr", "--stdin", "-z", "filter", stdin=paths)
    # git answers with three fields for each path: the path, the attribute and its value.
    filters = dict(zip(pointers, answer.split("\0")[2::3], strict=True))
    return {path: pointer for path, pointer in pointers.items() if filters[path] == "lfs"}


def is_used(repository: Repository, commit: str) -> bool:
    """Return whether any .gitattributes of a commit speaks of LFS."""
    listed = repository.git("ls-tree", "-r", "-z", "--name-only", commit).split("\0")
    files = (path for path in listed if path.rpartition("/")[2] == ".gitattributes")
    return any("filter=lfs" in repository.git("cat-file", "-p", f"{commit}:{path}") for path in files)


def fetch(repository: Repository, url: str, commit: str, pointers: Iterable[Pointer]) -> tuple[Mapping[str, Path], str]:
    """Have git-lfs fetch the data of some pointers.

    Return the files that came, by hash and not yet checked, and git-lfs's words about the others.
    """
    if not shutil.which("git-lfs"):
        raise Unavailable("git-lfs is not installed", hint="install it; in Debian the package is git-lfs")
    wanted = {pointer.sha256.removeprefix("sha256:"): pointer for pointer in pointers}
    _commit_pointers(repository, commit, wanted)
    # Empty filters, so that those of the user's settings leave nothing out.
    done = repository.remote(url, "lfs", "fetch", "--include=", "--exclude=", "origin", _BRANCH, settings=_SETTINGS)
    files = {}
    for oid, pointer in wanted.items():
        path = repository.folder / "lfs/objects" / oid[:2] / oid[2:4] / oid
        if path.is_file():
            files[pointer.sha256] = path
    complaint = " ".join(done.stderr.splitlines()[-2:])
    return files, complaint


def _commit_pointers(repository: Repository, commit: str, wanted: Mapping[str, Pointer]) -> None:
    """Make a commit of just these pointers, since git-lfs fetches by commit."""
    lines = [f"commit refs/heads/{_BRANCH}", "committer imagebuilder <> 0 +0000", "data 0"]
    for oid, pointer in wanted.items():
        text = f"version https://git-lfs.github.com/spec/v1\noid {pointer.sha256}\nsize {pointer.size}\n"
        lines += [f"M 100644 inline {oid}", f"data {len(text)}", text]
    # This file may name the server.
    if entry := repository.git("ls-tree", commit, ".lfsconfig"):
        mode, _type, blob, _path = entry.split()
        lines.append(f"M {mode} {blob} .lfsconfig")
    repository.git("fast-import", "--quiet", stdin="\n".join([*lines, ""]).encode())
    repository.git("symbolic-ref", "HEAD", f"refs/heads/{_BRANCH}")
