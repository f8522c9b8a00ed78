"""A comparison's folder, and one job that adds to it.

results/RECIPE/compare-ID/
    turns.json          what has been measured, in order
    ID-old/, ID-new/    an ordinary run for each side
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from pathlib import Path

from imagebuilder.common.errors import ImagebuilderError, Refused, Unavailable
from imagebuilder.compare.history import recall_noise
from imagebuilder.compare.options import CompareOptions
from imagebuilder.compare.sides import Lineup
from imagebuilder.run.job import Job, JobFailure, WrongNode
from imagebuilder.run.options import RunOptions
from imagebuilder.run.origin import note_origin, remember_own
from imagebuilder.run.record import RunRecord, new_run_id
from imagebuilder.run.runner import require_resumable
from imagebuilder.run.schedulers.known import require_not_queued, scheduler_for
from imagebuilder.run.turns.log import TurnLog
from imagebuilder.store.workspace import Workspace


@dataclass
class Sitting:
    """A comparison's files, with the jobs that would continue it."""

    workspace: Workspace
    lineup: Lineup
    folder: Path
    log: TurnLog

    def __post_init__(self) -> None:
        self.records = self._read_records()
        self._scheduler = scheduler_for(self.lineup.site)
        self._jobs = [
            Job(plan=side.plan, site=self.lineup.site, images=side.images, folder=str(run.folder), takes_turns=True)
            for side, run in zip(self.lineup.entrants, self.records, strict=True)
        ]

    @classmethod
    def new(cls, workspace: Workspace, lineup: Lineup, kind: str) -> Sitting:
        """Make a folder whose name starts with `kind`, with a run for each side."""
        name = new_run_id()
        folder = lineup.results / f"{kind}-{name}"
        cell_keys = lineup.cell_keys()
        log = TurnLog(
            identity=lineup.identity(),
            sides=[side.name for side in lineup.entrants],
            runs=[f"{name}-{side.name}" for side in lineup.entrants],
            cells=list(cell_keys),
            metrics=lineup.recipe.compare,
            histories=recall_noise(workspace.store, cell_keys),
        )
        for run in log.runs:
            RunRecord.new_at(folder / run, lineup.recipe.name).save()
        log.save(folder)
        return cls(workspace, lineup, folder, log)

    def _read_records(self) -> list[RunRecord]:
        return [RunRecord.read(self.folder / run) for run in self.log.runs]

    def owned(self) -> contextlib.AbstractContextManager[None]:
        """Keep other commands off the comparison."""
        return self.records[0].owned()

    def require_idle(self) -> None:
        """Refuse a comparison whose job a scheduler still has."""
        require_not_queued(self.records[0])

    def has_same_inputs(self) -> bool:
        """Return whether this machine's inputs are those of the earlier turns. A cluster's nodes check their own."""
        progress = self.workspace.progress
        try:
            for record, job in zip(self.records, self._jobs, strict=True):
                require_resumable(record.result, job, RunOptions(), progress, self._scheduler.is_cluster)
        except Refused as error:
            progress.warn(error.message)
            return False
        return True

    def run(self, options: CompareOptions) -> Unavailable | None:
        """Run one job, and read what it has left. Return the fault of the nodes that cut it short, if one did."""
        self.log.save(self.folder)
        for record, job, side in zip(self.records, self._jobs, self.lineup.entrants, strict=True):
            self._start_attempt(record, job, side.files, RunOptions(command=options.command))
        first, *rivals = self._jobs
        first.rivals = rivals
        try:
            failure = self._scheduler.run(self.workspace, first, self.records[0], RunOptions())
        finally:
            # If the terminal has closed, the job goes on, and its files are still its own.
            if self.records[0].result.finished:
                self.take_stock()
        if self.log.is_complete():
            return None  # A side's own run has failed if it had a taint, which the log has allowed for.
        return self._cut_short_by(failure)

    def take_stock(self) -> None:
        """Read what a job that is over has left, and end the runs that it could not."""
        self.log = TurnLog.read(self.folder)
        self.records = self._read_records()
        for record in self.records:
            if not record.result.finished:
                record.finish("cancelled", "the comparison was cut short")
            remember_own(self.workspace.store, record.result)

    def _start_attempt(self, record: RunRecord, job: Job, files: dict[str, bytes], options: RunOptions) -> None:
        # A turn that was cut short is never taken again: its partner ran at another time.
        record.drop_unpassed(keep=[cell.name for cell in record.result.cells if cell.tainted])
        images = {target: image.record for target, image in job.images.items()}
        record.start_without_cells(job.plan, images, self._scheduler.executor_name)
        note_origin(record, files, options)

    def _cut_short_by(self, failure: ImagebuilderError | None) -> Unavailable | None:
        """Return a fault after which the comparison can go on. Any other ends it, and is entered in the log."""
        if failure is None:
            return Unavailable(f"the job ended, and {self.folder} does not show its last turns")
        if isinstance(failure, Unavailable | WrongNode):
            return Unavailable(failure.message, hint=failure.hint)
        self.log.failure = JobFailure.of(failure)
        self.log.save(self.folder)
        return None
