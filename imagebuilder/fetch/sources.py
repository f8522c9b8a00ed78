"""Work trees from the store."""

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


def _check_out(upstream: Upstream, what: str, pin: GitPin, destination: Path) -> str:
    assert pin.commit
    # .git stays, as setuptools-scm finds a project's data files through it and some builds ask it for the commit.
    seen = upstream.open_commit(what, pin.commit, destination).check_out(pin.commit)
    for submodule in pin.submodules:
        folder = inside(destination, submodule.path, f"a submodule of {what}")
        if ".git" in folder.relative_to(destination.resolve()).parts:
            raise BadInput(f"{submodule.path}, a submodule of {what}, leads into git's own files")
        upstream.open_commit(what, submodule.commit, folder).check_out(submodule.commit)
    for path, digest in pin.lfs.items():
        file = inside(destination, path, f"a Git LFS file of {what}")
        pointer = pointer_at(file)
        if pointer is None or pointer.sha256 != digest:
            found = pointer.sha256 if pointer else "no pointer"
            message = f"{path}, a Git LFS file of {what}: the lock has {digest}, and the commit has {found}"
            raise Refused(message, hint="set `lfs` in the target, or update this pin, so that `lock` looks again")
        copy_file(upstream.store.path(digest, f"{path} of {what}"), file)
    return seen
