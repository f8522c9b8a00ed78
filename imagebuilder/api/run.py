"""`imagebuilder run` as a function."""

from __future__ import annotations

from pathlib import Path

from imagebuilder.model.project import Project
from imagebuilder.model.result import Result
from imagebuilder.run import runner
from imagebuilder.run.options import RunOptions
from imagebuilder.store.workspace import Workspace


def run_recipe(recipe: str, *, image: str | None = None, directory: str | Path = ".") -> Result:
    """Verify the recipe's images, and run it in them.

    Raises Refused, and starts nothing, if an image fails verify. A benchmark that fails is in `status`.
    """
    with Workspace.open() as workspace:
        project = Project.find(Path(directory))
        return runner.run_recipe(workspace, project, recipe, RunOptions(image=image)).result
