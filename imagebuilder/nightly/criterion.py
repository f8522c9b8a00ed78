"""What an image must do, beyond building and verifying, to count as good.

Nightly's smoke test and bisect both decide here whether a run passed.
"""

from __future__ import annotations

from typing import NamedTuple

import msgspec

from imagebuilder.common.errors import BadInput, ImagebuilderError, Unavailable
from imagebuilder.model.project import Project
from imagebuilder.run.options import RunOptions
from imagebuilder.run.runner import Outcome, run_command, run_recipe
from imagebuilder.store.workspace import Workspace

SKIP_STATUS = 125
"""As with `git bisect run`, a command says "cannot tell" with this."""


class Shortfall(NamedTuple):
    """Why a run does not meet the criterion."""

    error: ImagebuilderError
    cannot_tell: bool
    """A process ended with `SKIP_STATUS`."""


class Criterion(msgspec.Struct, kw_only=True):
    """A recipe or a command that must succeed in the image. With neither, any verified image is good."""

    # These fields feed the name of the folder from which a bisection is resumed.
    recipe: str | None = None
    command: list[str] = []
    gpus: int = 0

    def run(self, workspace: Workspace, project: Project, target: str, options: RunOptions) -> Outcome | None:
        """Run the recipe or the command. Return None if there is neither."""
        if self.recipe:
            return run_recipe(workspace, project, self.recipe, options)
        if self.command:
            return run_command(workspace, project, target, self.command, options, gpus=self.gpus)
        return None

    def shortfall(self, outcome: Outcome, target: str) -> Shortfall | None:
        """Return why the run counts against the target's image, or None if it passed.

        A run that says nothing about the image raises an error instead.
        """
        if self.recipe and target not in outcome.result.images:
            raise BadInput(
                f"the recipe {self.recipe} starts no process in {target}, so it says nothing about that image",
                hint=f"name a recipe that runs {target}",
            )
        if outcome.failure is None:
            return None
        if not outcome.benchmark_failed:
            raise Unavailable(outcome.failure.message, hint=outcome.failure.hint)
        cannot_tell = any(cell.exit_code == SKIP_STATUS for cell in outcome.result.cells)
        return Shortfall(outcome.failure, cannot_tell)
