"""Fetching the data that a source keeps in Git LFS.

A pointer holds the data's sha256, so the commit proves it.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Iterator
from typing import NamedTuple

from imagebuilder.common.errors import Unavailable
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.model.lock import GitPin
from imagebuilder.store.records import Record
from imagebuilder.store.store import WrongHash
from imagebuilder.tools.git import lfs
from imagebuilder.tools.git import repository as git
from imagebuilder.tools.git.lfs import Pointer

_POINTERS = Record("lfs-pointers", dict[str, Pointer])


class _LfsRepository(NamedTuple):
    """A source's own repository, or a submodule."""

    prefix: str
    """Its folder in the source, with a slash at the end. It is empty for the source's own."""
    url: str
    commit: str


def source_pointers(upstream: Upstream, what: str, pin: GitPin) -> dict[str, Pointer]:
    """Return the LFS pointers of a source and its submodules, by path."""
    pointers = {}
    for place in _places(pin):
        for path, pointer in _pointers(upstream, what, place).items():
            pointers[place.prefix + path] = pointer
    return pointers


def fetch_data(upstream: Upstream, what: str, pin: GitPin, digests: Collection[str]) -> None:
    """Bring a source's LFS files into the store, with one run of git-lfs for each repository.

    What came stays in the store, even if the rest did not come.
    """
    store = upstream.store
    failure = None
    for place in _places(pin):
        with store.exclusive(f"lfs {place.commit}"):
            pointers = _pointers(upstream, what, place).values()
            wanted = [pointer for pointer in pointers if pointer.sha256 in digests]
            missing = [pointer for pointer in wanted if not store.has(pointer.sha256)]
            try:
                _fetch(upstream, what, place, missing)
            except Unavailable as error:
                failure = error
    if failure:
        raise failure


def _fetch(upstream: Upstream, what: str, place: _LfsRepository, missing: list[Pointer]) -> None:
    if not missing:
        return
    store = upstream.store
    what_data = f"the Git LFS data of {what}"
    with upstream.asking(what_data), _opened(upstream, what, place) as repository:
        with upstream.workspace.progress.task(f"fetching {what_data}"):
            files, complaint = lfs.fetch(repository, upstream.git_url(place.url), place.commit, missing)
        for digest, path in files.items():
            # A file with other bytes stays out of the store, and is reported below.
            with path.open("rb") as file, contextlib.suppress(WrongHash):
                store.add(iter(functools.partial(file.read, 2**20), b""), digest)
        if not all(store.has(pointer.sha256) for pointer in missing):
            hint = "if the build does not need these files, leave them out with `lfs`"
            raise Unavailable(complaint or "other bytes came than its pointers name", hint=hint)


def _places(pin: GitPin) -> list[_LfsRepository]:
    assert pin.commit
    places = [_LfsRepository("", pin.url, pin.commit)]
    for submodule in pin.submodules:
        places.append(_LfsRepository(f"{submodule.path}/", submodule.url, submodule.commit))
    return places


def _pointers(upstream: Upstream, what: str, place: _LfsRepository) -> dict[str, Pointer]:
    """Return one commit's pointers by path. The store remembers them, as finding them is slow."""
    pointers = _POINTERS.recall(upstream.store, place.commit)
    if pointers is None:
        pointers = _find_pointers(upstream, what, place)
        _POINTERS.remember(upstream.store, place.commit, pointers)
    return pointers


def _find_pointers(upstream: Upstream, what: str, place: _LfsRepository) -> dict[str, Pointer]:
    with _opened(upstream, what, place) as repository, upstream.store.scratch() as scratch:
        if not lfs.is_used(repository, place.commit):
            return {}
        tree = scratch / "tree"
        tree.mkdir()
        repository.git(f"--work-tree={tree}", "read-tree", "--reset", "-u", place.commit)
        return lfs.tracked_pointers_in(tree, scratch / "git")


@contextlib.contextmanager
def _opened(upstream: Upstream, what: str, place: _LfsRepository) -> Iterator[git.Repository]:
    """Yield a temporary bare repository that holds the commit."""
    upstream.snapshot(what, place.url, place.commit)
    with upstream.store.scratch() as folder:
        yield upstream.open_commit(what, place.commit, folder, bare=True)
