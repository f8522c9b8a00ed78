"""`imagebuilder compare` as a function."""

from __future__ import annotations

from pathlib import Path

from imagebuilder.compare import comparing
from imagebuilder.compare.options import CompareOptions, Contender
from imagebuilder.compare.outcome import ComparisonResult
from imagebuilder.model.project import Project
from imagebuilder.noise.decision import DEFAULT_MOST_RUNS
from imagebuilder.store.workspace import Workspace


def compare_locks(
    recipe: str,
    *,
    old: str | Path,
    new: str | Path | None = None,
    max_runs: int = DEFAULT_MOST_RUNS,
    directory: str | Path = ".",
) -> ComparisonResult:
    """Tell whether the image of the lock file `new`, by default the target's own, is slower than that of `old`.

    Raises if an image cannot be had. Any other outcome is in `verdict`, and only a pass is `ok`.
    """
    new_file = Path(new) if new else None
    with Workspace.open() as workspace:
        project = Project.find(Path(directory))
        options = CompareOptions(most_runs=max_runs)
        return comparing.compare_locks(workspace, project, recipe, Contender(Path(old)), Contender(new_file), options)
