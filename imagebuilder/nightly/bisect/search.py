"""Finds what broke or slowed a target: first which change between two locks, then which commit."""

from __future__ import annotations

import contextlib

from imagebuilder.build.options import BuildOptions
from imagebuilder.common.errors import BadInput
from imagebuilder.model.freshness import require_complete
from imagebuilder.model.lock import Lock
from imagebuilder.model.project import Project
from imagebuilder.nightly.bisect import mixed_locks
from imagebuilder.nightly.bisect.failure import FailureSearch
from imagebuilder.nightly.bisect.findings import Bisected, Inquiry
from imagebuilder.nightly.bisect.probes import Prober
from imagebuilder.nightly.bisect.slowdown import BadLockFails, SlowdownSearch
from imagebuilder.nightly.bisect.trials import TrialRunner
from imagebuilder.nightly.criterion import Criterion
from imagebuilder.noise.bisection import DEFAULT_MOST_BISECT_RUNS
from imagebuilder.plan.recipe.files import load_recipe
from imagebuilder.store.workspace import Workspace


def bisect(
    workspace: Workspace,
    project: Project,
    name: str,
    good: Lock,
    bad: Lock,
    criterion: Criterion,
    options: BuildOptions,
    *,
    restart: bool = False,
    most_runs: int = DEFAULT_MOST_BISECT_RUNS,
) -> Bisected:
    """Find what makes the bad lock fail or, if it works and the recipe has `compare`, what makes it slower.

    Earlier answers are reused, unless `restart` is set.
    """
    for lock in (good, bad):
        require_complete(lock)
        if lock.target != name:
            raise BadInput(f"one of the locks is of {lock.target}, not of {name}")
    if not mixed_locks.changes(good, bad):
        raise BadInput("the two locks pin the same things", hint="`imagebuilder diff` compares two locks")
    runner = TrialRunner(workspace, project, project.target(name), (good, bad), criterion, options)
    if restart:
        runner.forget()

    if criterion.recipe and load_recipe(project, criterion.recipe).compare:
        inquiry = Inquiry(workspace, project, good, bad, "slowed it")
        prober = Prober(inquiry, criterion.recipe, runner.folder, options)
        with contextlib.suppress(BadLockFails), contextlib.closing(prober):
            SlowdownSearch(inquiry, prober, most_runs).run()
            return inquiry.result

    inquiry = Inquiry(workspace, project, good, bad, "broke it")
    FailureSearch(inquiry, runner).run()
    inquiry.result.builds = runner.builds
    return inquiry.result
