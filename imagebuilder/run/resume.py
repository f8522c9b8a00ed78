"""Refusing to resume a run as another experiment.

Each cell that has passed must still be what the recipe, the site and the options would run today.
A cell that has not passed may change freely, which is how it is repaired.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from imagebuilder.common.digests import short
from imagebuilder.common.errors import BadInput, Refused
from imagebuilder.common.progress import Progress
from imagebuilder.model.experiment import differences, site_settings
from imagebuilder.model.facts import FactKind, some_of
from imagebuilder.model.plan import Cell, Deployment, Mount, Plan, Process, shown
from imagebuilder.model.result import CellResult, ImageRecord, InputRecord, Result
from imagebuilder.model.result_file import recordable
from imagebuilder.run.job import Job, KeptInput, all_processes
from imagebuilder.run.machine import Machine
from imagebuilder.run.options import Replan
from imagebuilder.run.record import RunRecord

# A resumed run may get other nodes and another queue, and may give a slow cell more time.
_MAY_DIFFER = {FactKind.WAIT, FactKind.SLURM, FactKind.RUN}
_LINES_SHOWN = 20
_HINT = "put that back to resume it, or start a new run without --resume"


class _PlannedCell(NamedTuple):
    """A cell, with the plan and the deployment that it belongs to."""

    plan: Plan
    deployment: Deployment
    cell: Cell

    def processes(self) -> list[Process]:
        """Return the services, and then the cell's own processes."""
        return list(filter(None, (*self.deployment.services, self.cell.warmup, self.cell.benchmark)))

    def mounts(self) -> dict[str, Mount]:
        """Return the mounts, by the names that `CellResult.inputs` gives them."""
        named: dict[str, Mount] = {}
        at_each_place: dict[str, set[str]] = {}
        for process in self.processes():
            for mount in process.mounts:
                seen = at_each_place.setdefault(mount.destination, set())
                if (mount.model or mount.source) in seen:
                    continue
                seen.add(mount.model or mount.source)
                number = f" ({len(seen)})" if len(seen) > 1 else ""
                named[mount.destination + number] = mount
        return named


def require_same_experiment(result: Result, job: Job, replan: Replan | None, progress: Progress) -> list[KeptInput]:
    """Refuse a job that is not the experiment of the result's passed cells.

    Return what the job's inputs must hold. Only the machines that have them can tell.
    """
    _require_same_images(result, job)
    passed = [cell for cell in result.cells if cell.status == "passed"]
    if not passed:
        return []
    recorded = _as_planned_then(result, passed, job)
    today = _as_planned_today(passed, job.plan, replan)
    lines = _plan_differences(result, job, today.values())
    kept = []
    unknown = set()
    for cell in passed:
        then = recorded[cell.name]
        if cell.name not in today:
            lines += _shared_differences(then, job.plan)
        for name, mount in today.get(cell.name, then).mounts().items():
            digest = (cell.inputs or {}).get(name, "")
            earlier = then.mounts().get(name, mount)
            if digest in result.inputs:
                kept.append(KeptInput(mount.source, mount.model, digest))
            elif earlier.source == mount.source:
                unknown.add(name)
            else:
                lines.append(f"input {name}: {earlier.source} -> {mount.source}, and its contents were not recorded")
    _refuse(job, lines)
    if unknown:
        progress.warn(f"the cells that passed did not record {some_of(sorted(unknown))}, which stays unknown for them")
    return list(dict.fromkeys(kept))


def repeats_so_far(results: Path, recipe: str) -> int:
    """Return how often the recipe's last run was to measure each cell."""
    earlier = RunRecord.latest(results, recipe)
    if earlier is None:
        return 1
    return max((cell.repeat for cell in earlier.result.cells), default=1)


def require_kept_inputs(job: Job, result: Result, machine: Machine, processes: Iterable[Process]) -> None:
    """Refuse a machine on which the processes' weights or mounts are not those of the passed cells."""
    sources = {mount.source for process in processes for mount in process.mounts}
    records: dict[tuple[str, str], list[InputRecord]] = {}
    for kept in job.kept_inputs:
        if kept.source in sources:
            records.setdefault((kept.source, kept.model), []).append(result.inputs[kept.digest])
    lines = []
    for (source, model), found in records.items():
        # Each cell may have read other files of a mount.
        files = [file for record in found for file in record.files]
        expected = InputRecord(kind=found[0].kind, digest="", source=source, files=files, whole=bool(model))
        folder = source
        if model:
            folder = machine.find_model(source, model, job.plan.models.get(model)).folder
        lines += machine.differing_files(folder, expected)
    _refuse(job, lines)


def _require_same_images(result: Result, job: Job) -> None:
    """Refuse to mix the numbers of two images in one result."""
    for target in sorted(job.images.keys() & result.images.keys()):
        earlier = result.images[target]
        image = job.images[target].record
        if earlier.image_id == image.image_id and earlier.verified == image.verified:
            continue
        lines = [f"cannot resume {job.folder}: it ran {target} as {_named(earlier)}, not {_named(image)}"]
        found = differences(_only_image(earlier), _only_image(image))
        lines += [str(difference) for difference in found if difference.kind in (FactKind.COMPONENT, FactKind.PATCHES)]
        raise Refused("\n  ".join(lines), hint="name that image with --image and --lock, or start a new run")


def _only_image(image: ImageRecord) -> Result:
    return Result(recipe="", run_id="", images={"": image}, cells=[CellResult(name="")])


def _named(image: ImageRecord) -> str:
    if image.verified:
        return f"the verified image {short(image.image_id)}"
    return f"the unverified image {short(image.image_id)}"


def _as_planned_then(result: Result, passed: list[CellResult], job: Job) -> dict[str, _PlannedCell]:
    recorded = {}
    with contextlib.suppress(msgspec.ValidationError):
        recorded = _by_name(msgspec.convert(result.expanded_recipe, Plan))
    if any(cell.name not in recorded for cell in passed):
        raise Refused(f"cannot resume {job.folder}: the plan in its result cannot be read", hint="start a new run")
    return recorded


def _as_planned_today(passed: list[CellResult], plan: Plan, replan: Replan | None) -> dict[str, _PlannedCell]:
    """Plan the passed cells again, also those that --only, --set or the sweep now leave out."""
    planned = _by_name(plan)
    if replan and any(cell.name not in planned for cell in passed):
        planned = _planned_with(replan, []) | planned
        for cell in passed:
            if cell.name not in planned:
                point = [f"{name}={value}" for name, value in cell.labels.items() if name != "arm"]
                planned = _planned_with(replan, point, only=[cell.point_name]) | planned
    return {cell.name: planned[cell.name] for cell in passed if cell.name in planned}


def _planned_with(replan: Replan, settings: list[str], only: Sequence[str] = ()) -> dict[str, _PlannedCell]:
    # The recipe may have lost the cell's arm, or one of its variables.
    with contextlib.suppress(BadInput):
        return _by_name(replan(only, settings))
    return {}


def _by_name(plan: Plan) -> dict[str, _PlannedCell]:
    return {cell.name: _PlannedCell(plan, deployment, cell) for deployment, cell in plan.cells()}


def _plan_differences(result: Result, job: Job, today: Collection[_PlannedCell]) -> list[str]:
    """Say how cells would run today, where that is not how they ran."""
    deployments = [msgspec.structs.replace(each.deployment, cells=[each.cell]) for each in today]
    images = {target: image for each in today for target, image in each.plan.images.items()}
    plan = msgspec.structs.replace(job.plan, deployments=deployments, images=images)
    # As a result would have them, since that has no credentials.
    site = recordable(site_settings(job.site), is_free_text=True)
    names = {each.cell.name for each in today}
    cells = [msgspec.structs.replace(cell, site=site) for cell in result.cells if cell.name in names]
    would_be = msgspec.structs.replace(result, cells=cells, expanded_recipe=recordable(msgspec.to_builtins(plan)))
    return [str(difference) for difference in differences(result, would_be) if difference.kind not in _MAY_DIFFER]


def _shared_differences(then: _PlannedCell, plan: Plan) -> Iterator[str]:
    """Compare a cell that the recipe has lost in what all cells share: scripts, -e and the site's variables."""
    scripts = {script.destination: script for process in all_processes(plan) for script in process.scripts}
    for process in then.processes():
        for earlier in process.scripts:
            script = scripts.get(earlier.destination, earlier)
            if script.sha256 != earlier.sha256:
                yield f"script {script.source}: sha256:{short(earlier.sha256)} -> sha256:{short(script.sha256)}"
    before = _given_to_all(then.cell.benchmark)
    after = _given_to_all(plan.deployments[0].cells[0].benchmark)
    for name in sorted(before.keys() | after.keys()):
        if before.get(name) != after.get(name):
            yield f"variable {name}: {before.get(name, 'absent')} -> {after.get(name, 'absent')}"


def _given_to_all(process: Process) -> dict[str, str]:
    given = {name: shown(each.value) for name, each in process.env.items() if each.origin in ("site", "-e")}
    return {name: recordable(value, is_free_text=True) for name, value in given.items()}


def _refuse(job: Job, lines: list[str]) -> None:
    lines = list(dict.fromkeys(lines))
    if not lines:
        return
    message = [f"cannot resume {job.folder}: its passed cells are of another experiment", *lines[:_LINES_SHOWN]]
    if len(lines) > _LINES_SHOWN:
        message.append(f"and {len(lines) - _LINES_SHOWN} more")
    raise Refused("\n  ".join(message), hint=_HINT)
