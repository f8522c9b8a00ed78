"""`imagebuilder lock` as a function."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from imagebuilder.lock import update as locking
from imagebuilder.lock.moves import asked_moves
from imagebuilder.model.lock import Lock
from imagebuilder.model.project import Project
from imagebuilder.store.workspace import Workspace


def lock_target(target: str, *, update: Iterable[str] = (), directory: str | Path = ".") -> Lock:
    """Write the target's lock, moving only the pins named in `update`. Raises BadInput for a name it lacks."""
    project = Project.find(Path(directory))
    name = project.target_name(target)
    if isinstance(update, str):  # A string is iterable too, but means one name.
        update = [update]
    moves = asked_moves(project, [name], update)[name]
    with Workspace.open() as workspace:
        return locking.lock_target(workspace, project, name, moves).lock
