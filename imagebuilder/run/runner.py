"""Verify, then run: what `run`, `exec`, nightly and bisect call."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from imagebuilder.common.errors import BadInput, ImagebuilderError, Refused
from imagebuilder.model.plan import Plan
from imagebuilder.model.project import Project
from imagebuilder.model.result import RESULT_FILE, Result
from imagebuilder.model.site import Site, find_site
from imagebuilder.plan import exec_plan, make_plan, require_runnable
from imagebuilder.plan.recipe.files import load_recipe
from imagebuilder.run.checks.mounts import check_mounts
from imagebuilder.run.executor import execute
from imagebuilder.run.images import ImageFinder
from imagebuilder.run.job import Job, JobImage, WrongNode
from imagebuilder.run.options import RunOptions
from imagebuilder.run.prebuilt_kernels import find_prebuilt_kernels
from imagebuilder.run.record import Record
from imagebuilder.run.schedulers.nodes import this_machine
from imagebuilder.run.schedulers.slurm import require_not_queued, run_as_job
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools.enroot import require_mountable


@dataclass
class Outcome:
    """Of a run that has a folder. What keeps a run from having one, such as a mismatch, is raised."""

    folder: Path
    result: Result
    failure: ImagebuilderError | None

    @property
    def benchmark_failed(self) -> bool:
        """It ran on sound nodes, and failed. Any other failure says nothing about the image."""
        return isinstance(self.failure, Refused) and not isinstance(self.failure, WrongNode)

    def stored(self) -> dict[str, Any]:
        """result.json as it was written, with no credential, and its folder."""
        return {"folder": str(self.folder), **json.loads((self.folder / RESULT_FILE).read_bytes())}


def run_recipe(workspace: Workspace, project: Project, recipe: str, options: RunOptions) -> Outcome:
    site = find_site(project)
    plan = make_plan(project, load_recipe(project, recipe), site, lock_file=options.lock_file)
    return run_plan(workspace, project, plan, site, options)


def run_command(
    workspace: Workspace, project: Project, target: str, argv: Sequence[str], options: RunOptions, *, gpus: int = 0
) -> Outcome:
    site = find_site(project)
    plan = exec_plan(project, target, argv, site, gpus=gpus, lock_file=options.lock_file)
    return run_plan(workspace, project, plan, site, options)


def run_plan(workspace: Workspace, project: Project, plan: Plan, site: Site, options: RunOptions) -> Outcome:
    results, progress = project.root / "results", workspace.progress
    _require_possible(plan, site, results, options.detach)
    for note in plan.notes:
        progress.say(f"note: {note}")
    finder = ImageFinder(workspace, project, site, options.unverified)
    images = {
        target: _find(finder, plan, target, options.image, options.lock_file, signature=not options.just_built)
        if target == plan.target
        else _find(finder, plan, target)
        for target in plan.images
    }
    earlier = Record.latest(results, plan.recipe) if options.resume else None
    record = earlier or Record.new(results, plan.recipe)
    with record.owned():
        if earlier:
            require_not_queued(record)
        dropped = record.drop_unpassed(keep=options.recipe_cells) if options.recipe_cells is not None else []
        executor = f"slurm+{site.runtime}" if site.slurm else site.runtime
        record.adopt(plan, {target: found.record for target, found in images.items()}, executor)
        missing = [cell.name for _, cell in plan.cells() if record.cell(cell.name).status != "passed"]
        if dropped:
            progress.warn(f"the recipe no longer has {', '.join(dropped)}, which had not passed; the logs stay")
        if options.resume:
            progress.say(f"{record.folder}: {len(missing)} of {len(record.result.cells)} cells to run")
        job = Job(plan=plan, site=site, images=images, folder=str(record.folder), echo=options.echo and not site.slurm)
        if not missing:
            failure = record.conclude(None)
        elif site.slurm:
            failure = run_as_job(job, record, progress, detach=options.detach)
        else:
            failure = execute(job, record, progress, this_machine(workspace, job))
    return Outcome(record.folder, record.result, failure)


def _find(
    finder: ImageFinder,
    plan: Plan,
    target: str,
    ref: str | None = None,
    lock_file: Path | None = None,
    signature: bool = True,
) -> JobImage:
    found, view = finder.find(target, ref, lock_file, signature)
    processes = (process for deployment in plan.deployments for process in deployment.processes())
    own = [process for process in processes if process.target == target]
    check_mounts(own, found, view)
    found.prebuilt_kernels = find_prebuilt_kernels(own, found, view)
    if not found.record.verified:
        finder.workspace.progress.warn(f"{target} is NOT verified: running {found.record.image_id} as it is")
    else:
        finder.workspace.progress.say(f"verified {target}: {found.record.image_id}")
    return found


def _require_possible(plan: Plan, site: Site, results: Path, detach: bool) -> None:
    require_runnable(plan)
    processes = [process for deployment in plan.deployments for process in deployment.processes()]
    if unset := [name for name in plan.secrets if name not in os.environ]:
        raise BadInput(f"{', '.join(unset)} must be passed on, and is not set", hint="export it, then run again")
    if site.slurm is None:
        reasons = {f"{plan.nodes} nodes need": plan.nodes > 1, "enroot needs": site.runtime == "enroot"}
        for reason, applies in {**reasons, "--detach needs": detach}.items():
            if applies:
                raise BadInput(f"{reason} Slurm", hint="add a `slurm` table to the site file, or name one with --site")
    if site.runtime == "enroot":
        mounts = [mount for process in processes for mount in process.mounts]
        for path in (str(results), *(path for mount in mounts for path in (mount.source, mount.destination))):
            require_mountable(path)
