"""Reading a lock that may be in the middle of a merge.

The sides come from git's index. In the file, git has already joined the lines that only one side changed, so a pin
there can have one side's ref and the other's commit.
"""

from __future__ import annotations

import contextlib

from imagebuilder.common.errors import BadInput
from imagebuilder.common.files import MergeConflict, decode
from imagebuilder.model.lock import Lock
from imagebuilder.model.lock_file import parse_lock
from imagebuilder.model.project import Project

# Git's numbers for the versions of a file in a merge.
_ANCESTOR, _OURS, _THEIRS = 1, 2, 3


def sides_of_lock(project: Project, name: str) -> list[Lock]:
    """Return a target's lock, or in the middle of a merge both of its sides. With no lock, there are none."""
    try:
        return list(filter(None, [project.lock(name)]))
    except MergeConflict:
        ours, theirs = _in_index(project, name, _OURS), _in_index(project, name, _THEIRS)
    if ours and theirs:
        return [ours, theirs]
    path = f"locks/{name}.lock"
    hint = f"after `git add`, `git checkout --merge {path}` brings them back; or restore one side's file"
    raise BadInput(f"{path} has merge-conflict markers, and git does not hold the two locks that made them", hint=hint)


def ancestor_of_lock(project: Project, name: str) -> Lock | None:
    """Return the lock that both sides of a merge began with, if there was one."""
    return _in_index(project, name, _ANCESTOR)


def _in_index(project: Project, name: str, stage: int) -> Lock | None:
    from imagebuilder.tools.git.checkout import in_merge  # Late, as a fresh lock needs no git.

    path = project.lock_path(name)
    with contextlib.suppress(BadInput):
        return parse_lock(decode(in_merge(path, stage)), path)
    return None
