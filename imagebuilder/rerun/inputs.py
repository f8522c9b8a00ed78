"""Comparing this machine's inputs with an earlier run's, before any image is built.

The nodes compare their own copies again when the job starts.
"""

from __future__ import annotations

import os
from pathlib import Path

from imagebuilder.common.errors import ImagebuilderError, Refused
from imagebuilder.common.progress import Progress
from imagebuilder.model.facts import some_of
from imagebuilder.model.plan import Cell, Deployment, Mount, Plan
from imagebuilder.model.result import InputRecord
from imagebuilder.rerun.folder import EarlierRun
from imagebuilder.run.inputs.compare import differing_files, whole_differences
from imagebuilder.run.inputs.hashes import hash_folder
from imagebuilder.run.inputs.paths import NO_PART_OF_WEIGHTS
from imagebuilder.run.job import all_processes
from imagebuilder.run.weights.check import find_model
from imagebuilder.run.weights.download import download_model


def download_models(plan: Plan, progress: Progress) -> list[ImagebuilderError]:
    """Complete the folder of each locked model. Return an error for each that cannot be had."""
    mounts = (mount for process in all_processes(plan) for mount in process.mounts)
    problems = []
    for source, model in dict.fromkeys((mount.source, mount.model) for mount in mounts):
        if source and model in plan.models:
            try:
                download_model(plan.models[model], source, progress)
            except ImagebuilderError as error:
                problems.append(error)
    return problems


def check_mounts(run: EarlierRun, progress: Progress) -> list[ImagebuilderError]:
    """Return an error for each mount that does not hold what the run found in it."""
    problems: list[ImagebuilderError] = []
    for mount, record in _recorded_mounts(run):
        if not os.path.exists(mount.source):
            continue  # That has been reported.
        try:
            found = _differences(run.plan, mount, record, progress)
        except ImagebuilderError as error:
            problems.append(error)
            continue
        if found:
            problems.append(Refused(f"{mount.source} is not what the run had as {mount.destination}: {some_of(found)}"))
    return problems


def _differences(plan: Plan, mount: Mount, record: InputRecord, progress: Progress) -> list[str]:
    if not mount.model:
        only_read = InputRecord(kind="mount", digest=record.digest, source="", files=record.files, whole=False)
        return differing_files(Path(mount.source), only_read, progress)
    folder = Path(find_model(mount.source, mount.model, plan.models.get(mount.model), progress).folder)
    return whole_differences(folder, record, hash_folder(folder, progress, skip=NO_PART_OF_WEIGHTS))


def _recorded_mounts(run: EarlierRun) -> list[tuple[Mount, InputRecord]]:
    """Return each of the plan's mounts with what a cell has recorded of it, once."""
    recorded = {cell.name: cell.inputs or {} for cell in run.result.cells}
    pairs = {}
    for deployment, cell in run.plan.cells():
        digests = recorded.get(cell.name, {})
        for destination, mount in _first_mounts(deployment, cell).items():
            digest = digests.get(destination)
            if digest in run.result.inputs:
                pairs[mount.source, destination, digest] = mount, run.result.inputs[digest]
    return list(pairs.values())


def _first_mounts(deployment: Deployment, cell: Cell) -> dict[str, Mount]:
    """Return a cell's mounts by their places. Of several at one place, the record names the first so."""
    mounts: dict[str, Mount] = {}
    for process in filter(None, (*deployment.services, cell.warmup, cell.benchmark)):
        for mount in process.mounts:
            mounts.setdefault(mount.destination, mount)
    return mounts
