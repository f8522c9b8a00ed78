"""Giving the nodes to one image after another, until the log wants no more."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator

import msgspec

from imagebuilder.common.digests import digest_of_value, short
from imagebuilder.common.errors import ImagebuilderError, Refused, Unavailable
from imagebuilder.model.repeats import repeated
from imagebuilder.model.result import CellResult, Result
from imagebuilder.noise.decision import side_of_run
from imagebuilder.run.executor import Executor
from imagebuilder.run.job import Job, JobFailure
from imagebuilder.run.record import RunRecord
from imagebuilder.run.turns.log import SIDES, Turn, TurnLog
from imagebuilder.run.turns.sameness import require_same_cells
from imagebuilder.run.turns.samples import figures_of, is_only_tainted, require_same_figures, why_spoiled
from imagebuilder.run.weights.nodes import links_removed
from imagebuilder.tools import signals

MOST_SPOILED = 3
"""After so many runs of a cell in a row that are no samples, an image is not expected to give one."""


def take_turns(first: Executor) -> ImagebuilderError | None:
    """Measure the first job's image and those of its rivals. Return why the first's own run failed, if it did.

    What ends the comparison is in its log, unless it is a fault of the nodes, which is raised.
    """
    with contextlib.ExitStack() as stack:
        rivals = [stack.enter_context(_rival(first, job)) for job in first.job.rivals]
        _Turns([first, *rivals]).run()
    return first.overall_failure()


@contextlib.contextmanager
def _rival(first: Executor, job: Job) -> Iterator[Executor]:
    """Make an executor for another job on the same nodes, and end its record afterwards."""
    record = RunRecord.read(job.path)
    record.result.job_id = first.record.result.job_id
    executor = Executor(job, record, first.progress, first.nodes, first.in_batch_job)
    try:
        with links_removed(job):
            yield executor
    except BaseException:
        with signals.deferred():
            record.finish("cancelled", "the comparison was cut short")
        raise
    if record.result.cells:
        record.conclude(executor.overall_failure())
    else:
        record.finish("cancelled", "the comparison ended before this image had its turn")


@dataclasses.dataclass
class _Side:
    """One image, with its run."""

    number: int
    executor: Executor
    last_repeats: list[int]
    """By deployment."""
    last_cells: dict[int, list[str]] = dataclasses.field(default_factory=dict)
    """By deployment, the cells of its latest turn in this job."""

    @property
    def result(self) -> Result:
        return self.executor.record.result


class _Turns:
    """One sitting: the turns of one job."""

    def __init__(self, executors: list[Executor]) -> None:
        job = executors[0].job
        self._folder = job.path.parent
        self._log = TurnLog.read(self._folder)
        self._progress = executors[0].progress
        # As planned, for the record. Preparing the nodes puts their own paths into a job's plan.
        self._planned = [repeated(deployment, 1) for deployment in job.plan.deployments]
        self._sides = []
        for number, executor in enumerate(executors):
            result = executor.record.result
            last = max((cell.repeat for cell in (*result.cells, *result.dropped_cells)), default=0)
            self._sides.append(_Side(number, executor, [last] * len(self._planned)))

    def run(self) -> None:
        for side in self._sides:
            side.executor.prepare(has_nodes=side.number > 0)
        log = self._log
        log.sittings += 1
        log.node_kind = _node_kind(self._sides[0].result)
        try:
            if len(self._sides) > 1:
                self._alternate()
            else:
                self._sample(self._sides[0])
        except Unavailable:
            raise
        except ImagebuilderError as error:
            log.failure = JobFailure.of(error)
        log.save(self._folder)

    def _alternate(self) -> None:
        """Run pairs, deployment by deployment, so that little time lies between the two of a pair."""
        runs = 0
        wanted = self._log.open_cells()
        while wanted:
            pair = [self._sides[SIDES.index(side_of_run(run))] for run in (runs, runs + 1)]
            for index, deployment in enumerate(self._planned):
                if any(cell.name in wanted for cell in deployment.cells):
                    for side in pair:
                        self._take_turn(side, index)
                    wanted = self._log.open_cells()
            runs += 2

    def _sample(self, side: _Side) -> None:
        """Take one clean sample of every cell."""
        for index in range(len(self._planned)):
            turns = self._take_turn(side, index)
            while any(turn.spoiled for turn in turns):
                # The whole deployment runs again, and each cell is to count once.
                for turn in turns:
                    turn.figures = []
                    turn.spoiled = turn.spoiled or "another cell on its servers was no sample"
                turns = self._take_turn(side, index)

    def _take_turn(self, side: _Side, index: int) -> list[Turn]:
        """Run the cells of one deployment on fresh servers, and enter them in the log."""
        executor = side.executor
        job = executor.job
        side.last_repeats[index] += 1
        repeat = side.last_repeats[index]
        planned = repeated(self._planned[index], repeat)
        executor.record.list_cells(msgspec.structs.replace(job.plan, deployments=[planned]), job.site)
        self._progress.say(f"turn of the {self._log.sides[side.number]} image")
        executor.use_images()
        executor.run_deployment(repeated(job.plan.deployments[index], repeat))

        turns = [self._turn_of(side, executor.record.cell(cell.name)) for cell in planned.cells]
        side.last_cells[index] = [cell.name for cell in planned.cells]
        for other in self._sides:
            if other is not side and index in other.last_cells:
                require_same_cells(other.result, other.last_cells[index], side.result, side.last_cells[index])
        self._log.turns += turns
        self._log.save(self._folder)
        for turn in turns:
            self._tell(turn)
        return turns

    def _turn_of(self, side: _Side, cell: CellResult) -> Turn:
        """Return a cell as a turn, or raise why the comparison cannot go on."""
        turn = Turn(side=side.number, cell=cell.point_name, repeat=cell.repeat, sitting=self._log.sittings)
        with self._blamed_on(side):
            # An image that fails now and then must not pass on its good runs.
            if cell.status != "passed" and not is_only_tainted(cell):
                raise side.executor.failures[cell.name]
            turn.spoiled = why_spoiled(cell)
            if not turn.spoiled:
                turn.figures = figures_of(cell, self._log.metrics)
        if not turn.spoiled:
            require_same_figures(turn, self._log.turns)
        return turn

    def _tell(self, turn: Turn) -> None:
        """Say what a turn gave, and give up on an image that gives no samples."""
        name = self._log.sides[turn.side]
        for key, value in turn.figures:
            self._progress.say(f"{name}: {key} is {value:g}")
        if not turn.spoiled:
            return
        self._progress.warn(f"{name}: this run of {turn.cell} is no sample; {turn.spoiled}")
        own = [each for each in self._log.turns if (each.side, each.cell) == (turn.side, turn.cell)]
        if sum(1 for each in own[-MOST_SPOILED:] if each.spoiled) == MOST_SPOILED:
            with self._blamed_on(self._sides[turn.side]):
                raise Refused(
                    f"{MOST_SPOILED} runs of {turn.cell} in a row were no samples; {turn.spoiled}",
                    hint="a `warmup` takes compiling out of the measurement, and `run` explains a taint",
                )

    @contextlib.contextmanager
    def _blamed_on(self, side: _Side) -> Iterator[None]:
        """Name the side in an error that is raised inside."""
        try:
            yield
        except ImagebuilderError as error:
            if isinstance(error, Refused):
                self._log.failed_side = side.number
            failure = JobFailure.of(error)
            failure.message = f"in the {self._log.sides[side.number]} image, {error.message}"
            failure.hint = error.hint or f"the logs are in {side.executor.job.folder}"
            raise failure.error() from error


def _node_kind(result: Result) -> str:
    """Name the kinds of node that a run has had. Noise on one kind says little about another."""
    kinds = {(host.cpu or "", host.cpus or 0, *sorted(set(host.gpus))) for host in result.hosts}
    return short(digest_of_value(sorted(kinds)))
