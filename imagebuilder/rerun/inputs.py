"""Comparing the inputs that are here with those that an earlier run had."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from imagebuilder.common.errors import ImagebuilderError, Refused
from imagebuilder.common.progress import Progress
from imagebuilder.model.result import InputRecord
from imagebuilder.rerun.folder import EarlierRun
from imagebuilder.run.inputs.hashes import hash_files
from imagebuilder.run.inputs.stamps import list_files, stamp_of

_FILES_SHOWN = 10


def check_mounts(run: EarlierRun, progress: Progress) -> Iterator[ImagebuilderError]:
    """Yield an error for each mount of this machine that does not hold what the run found in it."""
    for (source, destination, _digest), record in _recorded_mounts(run).items():
        if not os.path.exists(source):
            continue  # That has been reported.
        found = _differences(record, Path(source), progress)
        if len(found) > _FILES_SHOWN:
            found[_FILES_SHOWN:] = [f"and {len(found) - _FILES_SHOWN} more"]
        if found:
            yield Refused(f"{source} is not what the run had as {destination}: {'; '.join(found)}")


def _recorded_mounts(run: EarlierRun) -> dict[tuple[str, str, str], InputRecord]:
    """Return what is recorded of the plan's mounts, by source, destination and digest."""
    inputs = {cell.name: cell.inputs or {} for cell in run.result.cells}
    records = {}
    for deployment, cell in run.plan.cells():
        for process in filter(None, (*deployment.services, cell.warmup, cell.benchmark)):
            for mount in process.mounts:
                digest = inputs.get(cell.name, {}).get(mount.destination)
                if digest in run.result.inputs:
                    records[mount.source, mount.destination, digest] = run.result.inputs[digest]
    return records


def _differences(record: InputRecord, root: Path, progress: Progress) -> list[str]:
    expected = {file.path: file.sha256 for file in record.files}
    stamps = {path: stamp for path in expected if (stamp := stamp_of(root / path))}
    hashed = hash_files(root, stamps, progress)
    found = {file.path: file.sha256 for file in hashed.files}
    differences = []
    for path, sha256 in expected.items():
        if path not in stamps:
            differences.append(f"{path} is missing")
        elif found.get(path) != sha256:
            differences.append(f"{path} differs")
    if record.whole:
        differences += [f"{path} is new" for path in list_files(root, skip=(".git", ".cache")) if path not in expected]
    return differences
