"""Writing a pinned source from the store into a folder."""

from __future__ import annotations

import posixpath
from pathlib import Path
from urllib.parse import unquote, urlsplit

from imagebuilder.common.errors import BadInput, Refused
from imagebuilder.fetch.inputs import fetch_missing, source_inputs
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.model.lock import ComponentPin, GitPin, SourcePin
from imagebuilder.store.archives import copy_file, inside, unpack
from imagebuilder.store.patching import apply_patches
from imagebuilder.tools.git.lfs import pointer_at


def write_source(upstream: Upstream, what: str, source: SourcePin, destination: Path) -> str | None:
    """Write a source with its submodules and patches, fetching what the store lacks.

    For a git source, return the commit that was seen to be checked out.
    """
    fetch_missing(upstream, source_inputs(upstream, what, source))
    store = upstream.store
    commit = None
    if source.git:
        commit = _check_out(upstream, what, source.git, destination)
    elif source.file and source.file.sha256:
        unpack(store.path(source.file.sha256, what), _filename(source.file.url), destination, what)
    elif isinstance(source, ComponentPin) and source.sdist and source.sdist.sha256:
        unpack(store.path(source.sdist.sha256, what), str(source.sdist.filename), destination, what)
    if isinstance(source, ComponentPin):
        apply_patches(store, what, source.patches, destination, checked_out=bool(source.git))
    return commit


def _filename(url: str) -> str:
    path = unquote(urlsplit(url).path)
    return posixpath.basename(path).strip(".") or "download"


def _check_out(upstream: Upstream, what: str, pin: GitPin, destination: Path) -> str:
    """Check out a commit with its submodules and LFS files, and return the commit that is there."""
    assert pin.commit
    # .git stays: setuptools-scm finds a project's data files through it, and some builds ask it
    # for the commit.
    checked_out = upstream.open_commit(what, pin.commit, destination).check_out(pin.commit)
    for submodule in pin.submodules:
        folder = inside(destination, submodule.path, f"a submodule of {what}")
        if ".git" in folder.relative_to(destination.resolve()).parts:
            raise BadInput(f"{submodule.path}, a submodule of {what}, leads into git's own files")
        upstream.open_commit(what, submodule.commit, folder).check_out(submodule.commit)
    for path, digest in pin.lfs.items():
        file = inside(destination, path, f"a Git LFS file of {what}")
        _require_pointer(file, digest, f"{path}, a Git LFS file of {what}")
        copy_file(upstream.store.path(digest, f"{path} of {what}"), file)
    return checked_out


def _require_pointer(file: Path, digest: str, what: str) -> None:
    """Refuse a file that is not an LFS pointer to the data that the lock has for it."""
    found = "no pointer"
    if pointer := pointer_at(file):
        found = pointer.sha256
    if found != digest:
        raise Refused(
            f"{what}: the lock has {digest}, and the commit has {found}",
            hint="set `lfs` in the target, or update this pin, so that `lock` looks again",
        )
