"""The data that a source keeps in Git LFS. A pointer holds its sha256, so the commit proves it."""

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
    url: str
    commit: str


def source_pointers(upstream: Upstream, what: str, pin: GitPin) -> dict[str, Pointer]:
    """Those of a source and its submodules, by path."""
    return {
        place.prefix + path: pointer
        for place in _places(pin)
        for path, pointer in _pointers(upstream, what, place).items()
    }


def fetch_data(upstream: Upstream, what: str, pin: GitPin, digests: Collection[str]) -> None:
    """Into the store, with one run of git-lfs for each repository. What came stays, though the rest did not."""
    failure = None
    for place in _places(pin):
        with upstream.store.exclusive(f"lfs {place.commit}"):
            wanted = [pointer for pointer in _pointers(upstream, what, place).values() if pointer.sha256 in digests]
            try:
                _fetch(upstream, what, place, [pointer for pointer in wanted if not upstream.store.has(pointer.sha256)])
            except Unavailable as error:
                failure = error
    if failure:
        raise failure


def _fetch(upstream: Upstream, what: str, place: _LfsRepository, missing: list[Pointer]) -> None:
    if not missing:
        return
    store, what_data = upstream.store, f"the Git LFS data of {what}"
    with upstream.asking(what_data), _opened(upstream, what, place) as repository:
        with upstream.workspace.progress.task(f"fetching {what_data}"):
            files, complaint = lfs.fetch(repository, upstream.git_url(place.url), place.commit, missing)
        for digest, path in files.items():
            with path.open("rb") as file, contextlib.suppress(WrongHash):
                store.add(iter(functools.partial(file.read, 2**20), b""), digest)
        if not all(store.has(pointer.sha256) for pointer in missing):
            hint = "if the build does not need these files, leave them out with `lfs`"
            raise Unavailable(complaint or "other bytes came than its pointers name", hint=hint)


def _places(pin: GitPin) -> list[_LfsRepository]:
    assert pin.commit
    return [
        _LfsRepository("", pin.url, pin.commit),
        *(_LfsRepository(f"{s.path}/", s.url, s.commit) for s in pin.submodules),
    ]


def _pointers(upstream: Upstream, what: str, place: _LfsRepository) -> dict[str, Pointer]:
    pointers = _POINTERS.recall(upstream.store, place.commit)
    if pointers is None:
        pointers = {}
        with _opened(upstream, what, place) as repository, upstream.store.scratch() as scratch:
            if lfs.is_used(repository, place.commit):
                (tree := scratch / "tree").mkdir()
                repository.git(f"--work-tree={tree}", "read-tree", "--reset", "-u", place.commit)
                pointers = lfs.tracked_pointers_in(tree, scratch / "git")
        _POINTERS.remember(upstream.store, place.commit, pointers)
    return pointers


@contextlib.contextmanager
def _opened(upstream: Upstream, what: str, place: _LfsRepository) -> Iterator[git.Repository]:
    upstream.snapshot(what, place.url, place.commit)
    with upstream.store.scratch() as folder:
        yield upstream.open_commit(what, place.commit, folder, bare=True)
