"""The choices that a caller can make about a run, apart from its plan and its site."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from imagebuilder.model.plan import Plan
from imagebuilder.model.result import Result
from imagebuilder.run.job import Input

Replan = Callable[[Sequence[str], Sequence[str]], Plan]
"""Plans the recipe again, given another --only and further --set options."""


@dataclass(frozen=True, kw_only=True)
class Repeat:
    """What `rerun` has settled about the run that it repeats."""

    earlier: Result
    results: Path
    """Where the new run goes, since its project is a temporary one."""
    images: Mapping[str, RunOptions]
    """The image and lock of each target."""
    rebuilt: Collection[str]
    """The targets whose images came out differently, which the user has accepted."""


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """How to run a plan. The defaults verify each target's own image and start a new run."""

    image: str | None = None
    """The image to use for the plan's own target. Other targets always use their own."""
    lock_file: Path | None = None
    """The lock to use for the plan's own target."""
    just_built: bool = False
    """The caller has just built `image`, so it cannot have a signature yet."""
    unverified: bool = False
    """Run the images as they are, and mark the result."""
    resume: bool = False
    """Continue the recipe's last run with the cells that have not passed."""
    recipe_cells: Collection[str] | None = None
    """All of the recipe's cells, including those that `--only` leaves out of the plan.

    A resumed run drops each earlier cell that is not among them and has not passed.
    """
    replan: Replan | None = None
    """How a resumed run learns what has become of the passed cells that the plan leaves out."""
    detach: bool = False
    """Return as soon as the job is in the scheduler's queue."""
    echo: bool = False
    """Copy the benchmark's output to ours as it comes, if it runs on this machine."""
    input: Input = "none"
    """What the benchmark gets of our standard input, if it runs on this machine."""
    command: Sequence[str] = ()
    """The command line, for the record."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """Files of the project to keep in the run's folder, by path. The run adds those of its images."""
    repeat: Repeat | None = None
