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
    sha256: str
    size: int


def pointers_in(folder: Path) -> dict[str, Pointer]:
    """The files below a folder that have the form of one, by path."""
    found = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        for name in names:
            if pointer := pointer_at(Path(parent, name)):
                found[os.path.relpath(Path(parent, name), folder)] = pointer
    return dict(sorted(found.items()))


def pointer_at(path: Path) -> Pointer | None:
    if path.is_symlink() or not path.is_file() or path.stat().st_size not in _POINTER_SIZES:
        return None
    found = _POINTER.fullmatch(path.read_bytes())
    return Pointer(found[1].decode(), int(found[2])) if found else None


def tracked_pointers_in(folder: Path, scratch: Path) -> dict[str, Pointer]:
    """Those that .gitattributes gives to LFS. Any other is a file like the rest, such as a test's sample."""
    pointers = pointers_in(folder)
    if not pointers:
        return {}
    paths = b"".join(os.fsencode(path) + b"\0" for path in pointers)
    asked = ("-C", str(folder.absolute()), f"--git-dir={scratch.absolute()}", "--work-tree=.", "check-attr")
    answer = Repository(scratch).git(*asked, "--stdin", "-z", "filter", stdin=paths).split("\0")
    return {
        path: pointer for (path, pointer), value in zip(pointers.items(), answer[2::3], strict=True) if value == "lfs"
    }


def is_used(repository: Repository, commit: str) -> bool:
    """Whether any .gitattributes of the commit speaks of LFS."""
    listed = repository.git("ls-tree", "-r", "-z", "--name-only", commit).split("\0")
    files = (path for path in listed if path.rpartition("/")[2] == ".gitattributes")
    return any("filter=lfs" in repository.git("cat-file", "-p", f"{commit}:{path}") for path in files)


def fetch(repository: Repository, url: str, commit: str, pointers: Iterable[Pointer]) -> tuple[Mapping[str, Path], str]:
    """The files that came, by hash and not yet checked, and git-lfs's words about the others."""
    if not shutil.which("git-lfs"):
        raise Unavailable("git-lfs is not installed", hint="install it; in Debian the package is git-lfs")
    wanted = {pointer.sha256.removeprefix("sha256:"): pointer for pointer in pointers}
    _commit_pointers(repository, commit, wanted)
    # Empty filters, so that those of the user's settings leave nothing out.
    done = repository.remote(url, "lfs", "fetch", "--include=", "--exclude=", "origin", _BRANCH, settings=_SETTINGS)
    files = {
        pointer.sha256: repository.folder / "lfs/objects" / oid[:2] / oid[2:4] / oid for oid, pointer in wanted.items()
    }
    complaint = " ".join(done.stderr.splitlines()[-2:])
    return {digest: path for digest, path in files.items() if path.is_file()}, complaint


def _commit_pointers(repository: Repository, commit: str, wanted: Mapping[str, Pointer]) -> None:
    """git-lfs fetches by commit, so it is given one of just these, with the file that may name their server."""
    lines = [f"commit refs/heads/{_BRANCH}", "committer imagebuilder <> 0 +0000", "data 0"]
    for oid, pointer in wanted.items():
        text = f"version https://git-lfs.github.com/spec/v1\noid {pointer.sha256}\nsize {pointer.size}\n"
        lines += [f"M 100644 inline {oid}", f"data {len(text)}", text]
    if settings := repository.git("ls-tree", commit, ".lfsconfig").split():
        lines.append(f"M {settings[0]} {settings[2]} .lfsconfig")
    repository.git("fast-import", "--quiet", stdin="\n".join([*lines, ""]).encode())
    repository.git("symbolic-ref", "HEAD", f"refs/heads/{_BRANCH}")
