"""Work trees from the store."""

from __future__ import annotations

import posixpath
from pathlib import Path
from urllib.parse import unquote, urlsplit

from imagebuilder.model.errors import BadInput
from imagebuilder.model.lock import ComponentPin, GitPin, ProjectFile, SourcePin
from imagebuilder.store.archives import unpack
from imagebuilder.store.inputs import fetch_missing, source_inputs
from imagebuilder.store.store import Store
from imagebuilder.store.upstream import Upstream
from imagebuilder.tools import git


def write_source(upstream: Upstream, what: str, source: SourcePin, destination: Path) -> str | None:
    """The source with its submodules and patches. For git, the commit that was seen to be checked out."""
    fetch_missing(upstream, source_inputs(upstream, what, source))
    store, commit = upstream.store, None
    if source.git:
        commit = _check_out(upstream, what, source.git, destination)
    elif source.file and source.file.sha256:
        filename = posixpath.basename(unquote(urlsplit(source.file.url).path)).strip(".") or "download"
        unpack(store.path(source.file.sha256, what), filename, destination, what)
    elif isinstance(source, ComponentPin) and source.sdist and source.sdist.sha256:
        unpack(store.path(source.sdist.sha256, what), str(source.sdist.filename), destination, what)
    if isinstance(source, ComponentPin):
        apply_patches(store, what, source.patches, destination, checked_out=bool(source.git))
    return commit


def apply_patches(
    store: Store, what: str, patches: list[ProjectFile], folder: Path, *, checked_out: bool = False
) -> None:
    for patch in patches:
        content = store.read(patch.sha256, patch.path)
        git.apply_patch(folder, content, f"{patch.path}, a patch of {what},", checked_out=checked_out)


def open_commit(upstream: Upstream, what: str, commit: str, folder: Path, *, bare: bool = False) -> git.Repository:
    pack = upstream.stored_pack(commit)
    assert pack, "it was fetched first"
    repository = git.Repository(folder, bare=bare)
    repository.read_pack(commit, upstream.store.path(pack, f"{what} at {commit}"))
    return repository


def _check_out(upstream: Upstream, what: str, pin: GitPin, destination: Path) -> str:
    assert pin.commit
    # .git stays, as setuptools-scm finds a project's data files through it and some builds ask it for the commit.
    seen = open_commit(upstream, what, pin.commit, destination).check_out(pin.commit)
    for submodule in pin.submodules:
        folder = inside(destination, submodule.path, f"a submodule of {what}")
        if ".git" in folder.relative_to(destination.resolve()).parts:
            raise BadInput(f"{submodule.path}, a submodule of {what}, leads into git's own files")
        open_commit(upstream, what, submodule.commit, folder).check_out(submodule.commit)
    return seen


def inside(tree: Path, relative: str | None, what: str) -> Path:
    """A path in a source tree, whose symlinks must not lead to this machine's files."""
    path = (tree / (relative or "")).resolve()
    if not path.is_relative_to(tree.resolve()):
        raise BadInput(f"{relative}, {what}, leads outside the source")
    return path
