"""Fills the store, and the engine if there is one, with all that a lock names."""

from __future__ import annotations

from typing import NamedTuple

from imagebuilder.fetch.inputs import Input, fetch_missing, lock_inputs
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.image.base import LockedBase
from imagebuilder.image.index.published import borrow_base_index
from imagebuilder.image.places import Places
from imagebuilder.model.locked_target import LockedTarget
from imagebuilder.model.project import Project
from imagebuilder.store.roots import register_root
from imagebuilder.store.store import Corrupt
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.parallel import each


class Prefetched(NamedTuple):
    """How many inputs a lock has, how many of them were missing, and the size of all."""

    inputs: int
    fetched: int
    bytes: int


def fetch_lock(workspace: Workspace, project: Project, locked: LockedTarget) -> Prefetched:
    """Fetch the lock's base and inputs.

    What is there already is checked against its hash, since the next build may have no network to mend it.
    """
    lock = locked.lock
    store = workspace.store
    upstream = Upstream(workspace, project.root, locked.target)
    base = LockedBase(workspace, lock.base, lock.platform)
    register_root(store, lock, project.lock_path(lock.target))
    borrow_base_index(Places(workspace, project), lock, project.lock_path(lock.target))
    base.image()
    inputs = list(lock_inputs(upstream, lock, base.apt_roots))

    def check(item: Input) -> None:
        try:
            if blob := item.blob(upstream):
                store.path(blob, item.what)
        except Corrupt as error:
            workspace.progress.warn(f"{error.message}; getting it again")

    each(check, inputs, workers=4)
    fetched = fetch_missing(upstream, inputs)
    if workspace.engine.reachable():
        base.in_engine()
    else:
        base.image().view()  # With no engine, a build needs only the base's index.
    blobs = set(filter(None, (item.blob(upstream) for item in inputs)))
    size = sum(store.blob_path(blob).stat().st_size for blob in blobs)
    return Prefetched(len(blobs), fetched, size)
