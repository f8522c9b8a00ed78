"""Comparing a finished rerun with the run that it repeats."""

from __future__ import annotations

from collections.abc import Iterable

from imagebuilder.common.errors import Refused
from imagebuilder.common.progress import Progress
from imagebuilder.model.experiment import differences
from imagebuilder.model.facts import FactDifference, FactKind, some_of
from imagebuilder.model.result import UNKNOWN_INPUT, Result
from imagebuilder.rerun.folder import EarlierRun
from imagebuilder.run.job import all_processes
from imagebuilder.run.record import RunRecord
from imagebuilder.run.runner import Outcome

# Another machine, or another day, is expected to differ in these. `report` shows them.
_OF_THE_PLACE = (FactKind.SITE, FactKind.SLURM, FactKind.CACHE, FactKind.HOST_LIBRARY, FactKind.HOST, FactKind.RUN)


def note_departures(earlier: EarlierRun, outcome: Outcome, progress: Progress) -> None:
    """Warn of each way in which the rerun was another experiment, and enter them in its result.

    It fails if it read other files from a mount, which could not be known beforehand.
    """
    result = outcome.result
    assert result.origin
    # As it was written, since the plan in memory may hold a secret, and the earlier one hides it.
    written = RunRecord.read(outcome.folder).result
    found = [item for item in differences(earlier.result, written) if item.kind not in _OF_THE_PLACE]
    departures = [*map(str, found), *_not_compared(earlier.result, result)]
    for departure in departures:
        progress.warn(f"not as in {earlier.result.run_id}: {departure}")
    result.origin.departures = departures

    record = RunRecord(outcome.folder, result)
    other_reads = _other_reads(earlier, found)
    if other_reads and not outcome.failure:
        message = f"the rerun read other files than {earlier.result.run_id}: {'; '.join(map(str, other_reads))}"
        outcome.failure = record.conclude(Refused(message, hint="mount a folder that has only the run's files"))
    else:
        record.save()


def _other_reads(earlier: EarlierRun, found: Iterable[FactDifference]) -> list[FactDifference]:
    """Return the differences in what was read from read-only mounts.

    A cell that failed may have stopped before it had read everything, and so does not count.
    """
    mounts = [mount for process in all_processes(earlier.plan) for mount in process.mounts]
    read_only = {mount.destination for mount in mounts if not mount.model and not mount.writable}
    passed = [cell for cell in earlier.result.cells if cell.status == "passed"]
    other_reads = []
    for item in found:
        if item.kind is not FactKind.INPUT or item.name not in read_only:
            continue
        # This site may add mounts of its own, of which the earlier run has no record.
        digests = [(cell.inputs or {}).get(item.name) for cell in passed if cell.name in item.cells]
        if any(digest in earlier.result.inputs for digest in digests):
            other_reads.append(item)
    return other_reads


def _not_compared(earlier: Result, result: Result) -> list[str]:
    """Describe the inputs that one of the runs could not name."""
    unknown = set()
    for cell in (*earlier.cells, *result.cells):
        unknown |= {name for name, digest in (cell.inputs or {}).items() if digest == UNKNOWN_INPUT}
    lines = [f"what was read from {name} is unknown, and may differ" for name in sorted(unknown)]
    unrecorded = [cell.name for cell in earlier.cells if cell.inputs is None]
    if unrecorded:
        lines.append(f"the inputs of {some_of(unrecorded)} were not recorded, and may differ")
    return lines
