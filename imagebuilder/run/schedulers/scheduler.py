"""What a scheduler must do."""

from __future__ import annotations

from typing import Protocol

from imagebuilder.common.errors import ImagebuilderError
from imagebuilder.model.plan import Plan
from imagebuilder.run.job import Job
from imagebuilder.run.options import RunOptions
from imagebuilder.run.record import RunRecord
from imagebuilder.store.workspace import Workspace


class Scheduler(Protocol):
    """Gets the nodes for a job, and has the executor run it on them."""

    is_cluster: bool
    """Whether jobs run on other machines, which share neither our engine nor our terminal."""
    executor_name: str
    """How the job ran, for result.json: `docker` or `slurm+enroot`, for example."""

    def require_possible(self, plan: Plan, options: RunOptions) -> None:
        """Refuse a run that this scheduler cannot do. No image has been looked at yet."""

    def run(self, workspace: Workspace, job: Job, record: RunRecord, options: RunOptions) -> ImagebuilderError | None:
        """Run the job, and leave its result in the record. Return why it failed, if it did."""
