"""A target's anchor: a lock that stays put, so that many small slowdowns add up to one that shows."""

from __future__ import annotations

from pathlib import Path

from imagebuilder.model.built_file import built_path, read_built, write_built
from imagebuilder.model.lock import Lock
from imagebuilder.model.lock_file import read_lock, write_lock
from imagebuilder.model.project import Project
from imagebuilder.store.roots import register_root
from imagebuilder.store.workspace import Workspace


def anchor_path(project: Project, name: str) -> Path:
    """Return the anchor's file. It lies beside the lock, where `prune` looks."""
    return project.lock_path(f"{name}.anchor")


def ensure_anchor(workspace: Workspace, project: Project, name: str, committed: Lock | None) -> Lock | None:
    """Return the anchor. If there is none, the committed lock becomes it, with its list of builds."""
    path = anchor_path(project, name)
    if not path.exists():
        if committed is None:
            return None
        write_built(built_path(path), read_built(built_path(project.lock_path(name))))
        write_lock(path, committed)
        workspace.progress.say(f"{name}: the anchor is now the committed lock; commit locks/{name}.anchor.*")
    anchor = read_lock(path)
    register_root(workspace.store, anchor, path)
    return anchor
