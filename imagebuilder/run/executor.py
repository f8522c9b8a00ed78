"""Carrying a job out on its nodes, cell by cell, with result.json kept up to date.

Giving each named port of a deployment a number that is ours on all its nodes.
"""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from imagebuilder.common.errors import ImagebuilderError, Refused, Unavailable
from imagebuilder.common.progress import Progress
from imagebuilder.metrics.formats import read_metrics
from imagebuilder.model import result as recorded
from imagebuilder.model.plan import Binding, Cell, Deployment, PlannedPort, Process
from imagebuilder.run.checks.mounts import check_host_libraries
from imagebuilder.run.checks.node import check_node, judge_imports, modules_to_try
from imagebuilder.run.deployment import OUTPUT, ProcessFailed, RunningDeployment
from imagebuilder.run.job import Job, JobFailure
from imagebuilder.run.record import Record
from imagebuilder.run.schedulers.nodes import Node
from imagebuilder.run.scrub import scrub
from imagebuilder.tools import parallel, signals
from imagebuilder.verify.imports import probe_argv

_IMPORT_SECONDS = 1800


def execute(
    job: Job, record: Record, progress: Progress, nodes: AbstractContextManager[list[Node]]
) -> ImagebuilderError | None:
    """Returns why the run failed, if it did. An interruption is recorded, and goes on its way."""
    try:
        with nodes as opened:
            failure = _Conductor(job, record, progress, opened).run()
    except (ImagebuilderError, OSError) as error:
        failure = JobFailure.of(error).error()
    except BaseException as error:
        with signals.deferred():
            bug = JobFailure.of(error).message if isinstance(error, Exception) else None
            record.finish("failed" if bug else "cancelled", bug or "the run was interrupted")
        raise
    return record.conclude(failure)


@dataclass
class _Conductor:
    job: Job
    record: Record
    progress: Progress
    nodes: list[Node]
    failures: dict[str, ImagebuilderError] = field(default_factory=dict)
    imported: set[tuple[int, str, str]] = field(default_factory=set)
    unscrubbed: list[Path] = field(default_factory=list)
    """The folders that the present stage's processes may still write to."""

    def run(self) -> ImagebuilderError | None:
        parallel.each(self._prepare, range(len(self.nodes)), workers=len(self.nodes))
        self._scrub(self._left_by_earlier_attempts())
        self.record.note_hosts({node.name: node.facts for node in self.nodes})
        for deployment in self.job.plan.deployments:
            cells = [cell for cell in deployment.cells if self.record.cell(cell.name).status != "passed"]
            while cells:
                self._deploy(deployment, cells)
        return self._summary()

    def _left_by_earlier_attempts(self) -> list[Path]:
        """The folders that a launcher may not have lived to scrub. A cell passes only once its own has been."""
        run = self.job.path
        passed = [cell for cell in self.record.result.cells if cell.status == "passed"]
        clean = {(run / log).parent for cell in passed for log in cell.logs.values()}
        return [*run.glob("services/*"), *(folder for folder in run.glob("cells/*") if folder not in clean)]

    def _prepare(self, index: int) -> None:
        node, site = self.nodes[index], self.job.site
        processes = [p for deployment in self.job.plan.deployments for p in deployment.processes() if p.node == index]
        images = [self.job.images[target] for target in sorted({process.target for process in processes})]
        with node.named_in_errors():
            node.facts = node.machine.describe(site.interface, node.peer, site.host_libraries)
            check_node(self.job, node.facts, processes)
            needed = max((gpu + 1 for process in processes for gpu in process.gpus), default=0)
            # Where Slurm hands out GPUs, two jobs on a node may know theirs by the same numbers.
            if needed and not (site.slurm and (site.slurm.request_gpus or site.slurm.exclusive)):
                node.facts.gpus = node.machine.claim_gpus(node.facts.gpus, needed)
            for image in images:
                check_host_libraries([library.path for library in node.facts.libraries], image)
            node.facts.host.runtime, notes = node.runtime.prepare(images)
        for note in notes:
            self.progress.warn(f"on {node.name}: {note}")

    def _deploy(self, deployment: Deployment, cells: list[Cell]) -> None:
        """Takes at least one cell off the list. Those that stay need fresh services."""
        self.record.begin(cells[0].name)
        with contextlib.ExitStack() as stack:
            stage = None
            try:
                stage = stack.enter_context(self._staged(deployment, cells[0].name))
                self._try_imports(stage)
                stage.start_services()
            except (ProcessFailed, Unavailable) as error:
                # The same services would fail the other cells in the same way.
                while cells:
                    self._end(cells.pop(0), stage, error)
                return
            while cells:
                if not self._measure(cells.pop(0), stage):
                    return

    @contextlib.contextmanager
    def _staged(self, deployment: Deployment, name: str) -> Iterator[RunningDeployment]:
        with claimed_ports(deployment.ports, self.nodes) as ports:
            binding = Binding(
                run=self.job.path.name,
                addresses=[node.facts.address for node in self.nodes],
                hostnames=[node.facts.host.name for node in self.nodes],
                ports=ports,
            )
            folder = self.record.unused_folder("services", name)
            self.unscrubbed = [folder]
            try:
                stage = RunningDeployment(self.job, self.nodes, deployment, binding, folder, self.progress)
                with contextlib.closing(stage):
                    yield stage
            finally:
                self._scrub(self.unscrubbed)

    def _scrub(self, folders: list[Path]) -> None:
        """Only once the processes that write there have been stopped."""
        with signals.deferred():
            for folder in folders:
                for trouble in scrub(folder):
                    self.progress.warn(trouble)

    def _try_imports(self, stage: RunningDeployment) -> None:
        """On all nodes at once, each in the environment of a process that will need them."""
        trials: list[tuple[Process, list[str], str]] = []
        planned = set(self.imported)
        for process in sorted(stage.deployment.processes(), key=lambda process: not process.gpus):
            image = self.job.images[process.target]
            keys = {(process.node, process.target, module) for module in modules_to_try(image, process)}
            if image.python and (modules := sorted(module for _, _, module in keys - planned)):
                planned |= keys
                name, argv = f"{process.name}.imports", list(probe_argv(image.python, modules))
                trial = msgspec.structs.replace(process, name=name, argv=argv, timeout=_IMPORT_SECONDS)
                trials.append((trial, modules, stage.start(trial, stage.folder)))
        for trial, modules, log in trials:
            stage.wait(trial.name)
            stage.stop([trial.name])
            with self.nodes[trial.node].named_in_errors():
                output = (self.job.path / log).read_text(errors="replace")
                judge_imports(self.job.images[trial.target], modules, output)
        self.imported = planned

    def _measure(self, cell: Cell, stage: RunningDeployment) -> bool:
        """Whether the services can be used again."""
        entry, folder = self.record.begin(cell.name), self.record.unused_folder("cells", cell.name)
        entry.logs |= stage.logs
        with_gpus = {process.node for process in (*stage.deployment.services, cell.benchmark) if process.gpus}
        entry.gpu_names = sorted({gpu.name for node in with_gpus for gpu in self.nodes[node].facts.gpus})
        self.unscrubbed.append(folder)
        self.progress.say(f"running {cell.name}")
        error: ImagebuilderError | None = None
        try:
            try:
                # Whatever a warm-up saves lies apart, and is never read as a measurement.
                for process, output in ((cell.warmup, "warmup"), (cell.benchmark, OUTPUT)):
                    if process:
                        entry.logs[process.name] = stage.start(process, folder, output=output, echo=self.job.echo)
                        stage.finish(process.name)
                entry.exit_code = 0
            except ProcessFailed as failed:
                error, entry.exit_code = failed, failed.status
            stage.look_for_taints()
        except Unavailable as unavailable:
            error = unavailable
        problems = self._read_metrics(cell, entry, folder / OUTPUT)
        if error is None:  # Else its client may still be running.
            self._scrub([self.unscrubbed.pop()])
        self._end(cell, stage, error or (Refused("; ".join(problems)) if problems else None))
        return stage.is_sound and not isinstance(error, Unavailable)

    def _read_metrics(self, cell: Cell, entry: recorded.CellResult, output: Path) -> list[str]:
        if cell.metrics is None:
            return []
        entry.metrics = read_metrics(
            cell.metrics.format, output, max_failed=cell.metrics.max_failed, least_tokens=cell.metrics.least_tokens
        )
        return entry.metrics.problems

    def _end(self, cell: Cell, stage: RunningDeployment | None, error: ImagebuilderError | None) -> None:
        entry = self.record.cell(cell.name)
        if stage:
            entry.logs |= stage.logs
            entry.tainted = list(stage.taints)
        if entry.tainted:
            lines = [f"{taint.process}: {taint.path} was {taint.change}" for taint in entry.tainted[:10]]
            message = "\n  ".join(["tainted: the containers no longer held the verified image", *lines])
            hint = "put what the run needs into the target, or declare the folder as a cache"
            error = Refused(f"{message}\n{error.message}" if error else message, hint=hint)
        if error:
            self.failures[cell.name] = error
        self.record.end(cell.name, error.message if error else None)
        if not error:
            self.progress.say(f"{cell.name} {entry.status}")
        elif len(self.record.result.cells) > 1 or self.job.site.slurm:  # Else the run's own error follows at once.
            self.progress.say(f"{cell.name} {entry.status}: {error.message.splitlines()[0]}")

    def _summary(self) -> ImagebuilderError | None:
        """A cell that really failed is an answer, whatever kept others from running."""
        if not self.failures:
            return None
        name, error = min(self.failures.items(), key=lambda item: item[1].exit_code)
        count = len(self.record.result.cells)
        start = f"{len(self.failures)} of {count} cells failed; in {name}, " if count > 1 else ""
        hint = error.hint or f"the logs are in {self.job.folder}"
        return (Unavailable if isinstance(error, Unavailable) else Refused)(start + error.message, hint=hint)


# Below the range from which Linux gives outgoing connections their ports.
_FREE_CHOICE = range(20000, 32000)
_ATTEMPTS = 200


@contextlib.contextmanager
def claimed_ports(ports: Mapping[str, PlannedPort], nodes: Sequence[Node]) -> Iterator[dict[str, int]]:
    chosen: dict[str, int] = {}
    held: list[tuple[Node, list[int]]] = []
    try:
        for name, port in sorted(ports.items(), key=lambda item: (not item[1].fixed, item[1].number is None)):
            machines = list({nodes[index].facts.network: nodes[index] for index in port.nodes}.values())
            others = [] if port.fixed else random.SystemRandom().sample(_FREE_CHOICE, _ATTEMPTS)
            for first in [*filter(None, [port.number]), *others]:
                numbers = list(range(first, first + port.count))
                if _claim_on_all(machines, numbers):
                    held += [(node, numbers) for node in machines]
                    chosen[name] = first
                    break
            else:
                where = ", ".join(node.name for node in machines)
                wanted = f"{port.number}, which the recipe fixes for {name}, is in use" if port.fixed else None
                raise Unavailable(
                    f"port {wanted} on {where}" if wanted else f"no free port for {name} on {where}",
                    hint="whatever has it was left alone; wait for it, or let the recipe take any port",
                )
        yield chosen
    finally:
        for node, numbers in held:
            with contextlib.suppress(Unavailable):
                node.machine.release(numbers)


def _claim_on_all(nodes: Sequence[Node], numbers: list[int]) -> bool:
    for count, node in enumerate(nodes):
        if not node.machine.claim(numbers):
            for earlier in nodes[:count]:
                earlier.machine.release(numbers)
            return False
    return True
