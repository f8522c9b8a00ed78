"""Running a job on this machine, at once and in this process."""

from __future__ import annotations

import contextlib
import platform
from collections.abc import Iterator

from imagebuilder.common.errors import BadInput, ImagebuilderError
from imagebuilder.model.plan import Plan
from imagebuilder.run.execution import execute
from imagebuilder.run.job import Job
from imagebuilder.run.machine import Machine
from imagebuilder.run.node import Node, name_on_nodes
from imagebuilder.run.options import RunOptions
from imagebuilder.run.record import RunRecord
from imagebuilder.run.runtimes.known import runtime_named
from imagebuilder.store.workspace import Workspace


class LocalScheduler:
    """The scheduler of a site that names none."""

    is_cluster = False

    def __init__(self, runtime_name: str) -> None:
        self.executor_name = runtime_name
        self._runtime_name = runtime_name
        self._runtime = runtime_named(runtime_name)

    def require_possible(self, plan: Plan, options: RunOptions) -> None:
        """Refuse what only Slurm can do."""
        hint = "add a `slurm` table to the site file, or name one with --site"
        if plan.nodes > 1:
            raise BadInput(f"{plan.nodes} nodes need Slurm", hint=hint)
        if self._runtime.needs_slurm:
            raise BadInput(f"{self._runtime_name} needs Slurm", hint=hint)
        if options.detach:
            raise BadInput("--detach needs Slurm", hint=hint)

    def run(self, workspace: Workspace, job: Job, record: RunRecord, options: RunOptions) -> ImagebuilderError | None:
        """Run the job to its end. Return why it failed, if it did."""
        return execute(job, record, workspace.progress, self._this_machine(workspace, job))

    @contextlib.contextmanager
    def _this_machine(self, workspace: Workspace, job: Job) -> Iterator[list[Node]]:
        machine = Machine(name_on_nodes(job), workspace.progress)
        containers = self._runtime.open_on_node(workspace, name_on_nodes(job))
        try:
            yield [Node(platform.node(), machine, containers)]
        finally:
            try:
                containers.close()
            except ImagebuilderError as error:
                # Containers stop without us, and this error would hide the one that ended the run.
                workspace.progress.warn(f"{error.message}; the next run removes what is left")
            finally:
                machine.close()
