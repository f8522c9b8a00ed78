"""Verify, then run. This is what `run`, `exec`, `nightly` and `bisect` call."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from imagebuilder.common.errors import BadInput, ImagebuilderError, Refused
from imagebuilder.common.progress import Progress
from imagebuilder.model.plan import Plan
from imagebuilder.model.project import Project
from imagebuilder.model.result import Result
from imagebuilder.model.result_file import RESULT_FILE
from imagebuilder.model.site import Site, find_site
from imagebuilder.plan import exec_plan, make_plan, require_runnable
from imagebuilder.plan.recipe.files import load_recipe
from imagebuilder.run.image_facts import add_code_and_check_mounts
from imagebuilder.run.images import ImageFinder
from imagebuilder.run.job import Job, JobImage, WrongNode, all_processes
from imagebuilder.run.kept_project import image_files, model_locks, recipe_files
from imagebuilder.run.machine import Machine
from imagebuilder.run.options import RunOptions
from imagebuilder.run.origin import note_origin, remember_own, require_same_images
from imagebuilder.run.record import RunRecord
from imagebuilder.run.resume import require_kept_inputs, require_same_experiment
from imagebuilder.run.runtimes.known import runtime_named
from imagebuilder.run.runtimes.runtime import Runtime
from imagebuilder.run.schedulers.known import require_not_queued, scheduler_for
from imagebuilder.run.weights.nodes import check_before_submitting
from imagebuilder.store.workspace import Workspace


@dataclass
class Outcome:
    """How a run ended, once it had a folder. An earlier failure, such as a mismatch, is raised."""

    folder: Path
    result: Result
    failure: ImagebuilderError | None

    @property
    def benchmark_failed(self) -> bool:
        """Whether it failed on nodes that work. Any other failure says nothing about the image."""
        return isinstance(self.failure, Refused) and not isinstance(self.failure, WrongNode)

    def stored(self) -> dict[str, Any]:
        """Return result.json as it was written, and so with no credential, plus its folder."""
        written = json.loads((self.folder / RESULT_FILE).read_bytes())
        return {"folder": str(self.folder), **written}


def run_recipe(workspace: Workspace, project: Project, recipe: str, options: RunOptions) -> Outcome:
    """Plan a recipe for the project's site, and run it."""
    site = find_site(project)
    loaded = load_recipe(project, recipe)
    plan = make_plan(project, loaded, site, lock_file=options.lock_file)
    options = replace(options, files=recipe_files(project, loaded.files))
    return run_plan(workspace, project, plan, site, options)


def run_command(
    workspace: Workspace,
    project: Project,
    target: str,
    argv: Sequence[str],
    options: RunOptions,
    *,
    gpus: int = 0,
) -> Outcome:
    """Run one command in a target's image, at the project's site."""
    site = find_site(project)
    plan = exec_plan(project, target, argv, site, gpus=gpus, lock_file=options.lock_file)
    return run_plan(workspace, project, plan, site, options)


def run_plan(workspace: Workspace, project: Project, plan: Plan, site: Site, options: RunOptions) -> Outcome:
    """Verify the plan's images, then run its cells. Nothing starts unless every image passes."""
    scheduler = scheduler_for(site)
    results = project.root / "results"
    if options.repeat:
        results = options.repeat.results

    require_startable(plan, site, options, results, workspace.progress)
    images, files = verified_images(workspace, project, plan, site, options)
    if options.repeat:
        require_same_images(options.repeat, images)

    earlier = None
    if options.resume:
        earlier = RunRecord.latest(results, plan.recipe)
    record = earlier or RunRecord.new(results, plan.recipe)
    with record.owned():
        if earlier:
            require_not_queued(record)
        echo = options.echo and not scheduler.is_cluster
        job = Job(plan=plan, site=site, images=images, folder=str(record.folder), echo=echo)
        if not scheduler.is_cluster:
            job.input = options.input
        if options.repeat:
            job.rerun_of = options.repeat.earlier
        if earlier:
            require_resumable(record.result, job, options, workspace.progress, scheduler.is_cluster)
        missing = _start_attempt(record, job, scheduler.executor_name, options, workspace.progress)
        note_origin(record, files, options)
        remember_own(workspace.store, record.result)
        if missing:
            failure = scheduler.run(workspace, job, record, options)
        else:
            failure = record.conclude(None)
    return Outcome(record.folder, record.result, failure)


def require_startable(plan: Plan, site: Site, options: RunOptions, results: Path, progress: Progress) -> None:
    """Refuse all that is known to stop the plan at this site, whatever its images."""
    scheduler = scheduler_for(site)
    runtime = runtime_named(site.runtime)
    require_runnable(plan)
    _require_secrets(plan)
    scheduler.require_possible(plan, options)
    runtime.require_mountable(_mounted_paths(plan, results))
    runtime.require_passable(site, plan.secrets)
    for note in plan.notes:
        progress.say(f"note: {note}")
    check_before_submitting(plan, progress, is_cluster=scheduler.is_cluster)


def verified_images(
    workspace: Workspace, project: Project, plan: Plan, site: Site, options: RunOptions
) -> tuple[dict[str, JobImage], dict[str, bytes]]:
    """Find and verify the plan's images. Return them by target, and the files for the run's folder to keep."""
    scheduler = scheduler_for(site)
    runtime = runtime_named(site.runtime)
    images = {}
    files = {**options.files, **model_locks(project, plan)}
    for target in plan.images:
        its_options = _options_for(target, plan, options)
        finder = ImageFinder(workspace, project, site, target, its_options, scheduler.is_cluster)
        images[target] = _checked_image(runtime, finder, plan)
        files |= image_files(finder)
    return images, files


def _require_secrets(plan: Plan) -> None:
    if unset := [name for name in plan.secrets if name not in os.environ]:
        raise BadInput(f"{', '.join(unset)} must be passed on, and is not set", hint="export it, then run again")


def _mounted_paths(plan: Plan, results: Path) -> Iterator[str]:
    """Yield both ends of each mount that is known before the run has its nodes."""
    yield str(results)
    for process in all_processes(plan):
        for mount in process.mounts:
            yield mount.source
            yield mount.destination


def _options_for(target: str, plan: Plan, options: RunOptions) -> RunOptions:
    """A named image or lock is that of the plan's own target. Other targets use their own."""
    if options.repeat:
        return options.repeat.images[target]
    if target == plan.target:
        return options
    return RunOptions(unverified=options.unverified)


def _checked_image(runtime: Runtime, finder: ImageFinder, plan: Plan) -> JobImage:
    """Return a target's image, once it is known that the plan's mounts leave it as it is."""
    image, files_id, view = runtime.image_for(finder)
    processes = [process for process in all_processes(plan) if process.target == finder.name]
    store = finder.workspace.store
    add_code_and_check_mounts(store, image, files_id, view, processes, may_patch=finder.options.unverified)
    progress = finder.workspace.progress
    if image.record.verified:
        progress.say(f"verified {finder.name}: {image.record.image_id}")
    else:
        progress.warn(f"{finder.name} is NOT verified: running {image.record.image_id} as it is")
    if image.patched:
        progress.warn(f"mounts change its files at {', '.join(image.patched)}")
    return image


def require_resumable(result: Result, job: Job, options: RunOptions, progress: Progress, is_cluster: bool) -> None:
    """Refuse another experiment, before the run's record is touched. A cluster's nodes check their own inputs."""
    job.kept_inputs = require_same_experiment(result, job, options.replan, progress)
    if not is_cluster:
        with contextlib.closing(Machine(job.run_id, progress)) as machine:
            require_kept_inputs(job, result, machine, all_processes(job.plan))
        job.kept_inputs = []


def _start_attempt(record: RunRecord, job: Job, executor: str, options: RunOptions, progress: Progress) -> list[str]:
    """Enter the job in the record. Return the names of the cells that it has yet to pass."""
    dropped = []
    if options.recipe_cells is not None:
        dropped = record.drop_unpassed(keep=options.recipe_cells)
    images = {target: image.record for target, image in job.images.items()}
    record.start_attempt(job.plan, images, executor, job.site)
    missing = [cell.name for _, cell in job.plan.cells() if not record.has_passed(cell.name)]
    if dropped:
        progress.warn(f"the recipe no longer has {', '.join(dropped)}, which had not passed; the logs stay")
    if options.resume:
        progress.say(f"{record.folder}: {len(missing)} of {len(record.result.cells)} cells to run")
    return missing
