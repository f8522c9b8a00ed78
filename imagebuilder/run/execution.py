"""What a scheduler calls once it has a job: the nodes are opened, and the record ends whatever happens."""

from __future__ import annotations

from contextlib import AbstractContextManager

from imagebuilder.common.errors import ImagebuilderError
from imagebuilder.common.progress import Progress
from imagebuilder.run.executor import Executor
from imagebuilder.run.job import Job, JobFailure
from imagebuilder.run.node import Node
from imagebuilder.run.record import RunRecord
from imagebuilder.run.survey import survey
from imagebuilder.run.turns.taking import take_turns
from imagebuilder.run.weights.nodes import links_removed
from imagebuilder.tools import signals


def execute(
    job: Job,
    record: RunRecord,
    progress: Progress,
    nodes: AbstractContextManager[list[Node]],
    *,
    in_batch_job: bool = False,
) -> ImagebuilderError | None:
    """Run the cells that have not passed. Return why the run failed, if it did.

    An interruption or a bug is recorded, and then goes on its way.
    """
    try:
        with links_removed(job), nodes as opened:
            failure = _carry_out(Executor(job, record, progress, opened, in_batch_job))
    except (ImagebuilderError, OSError) as error:
        failure = JobFailure.of(error).error()
    except BaseException as error:
        with signals.deferred():
            if isinstance(error, Exception):
                record.finish("failed", JobFailure.of(error).message)
            else:
                record.finish("cancelled", "the run was interrupted")
        raise
    return record.conclude(failure)


def _carry_out(executor: Executor) -> ImagebuilderError | None:
    job = executor.job
    if job.surveys:
        survey(job, executor.nodes)
        if not job.images:
            return None
    if job.takes_turns:
        return take_turns(executor)
    return executor.run()
