"""Carrying a job out on its nodes, cell by cell, with result.json kept up to date."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from imagebuilder.common.errors import ImagebuilderError, Refused, Unavailable
from imagebuilder.common.progress import Progress
from imagebuilder.metrics.formats import read_metrics
from imagebuilder.model.plan import Binding, Cell, Deployment, Process
from imagebuilder.model.result import CellResult, Phase, Taint
from imagebuilder.run.bytecode.compiling import keep_bytecode
from imagebuilder.run.bytecode.packs import loading_prelude
from imagebuilder.run.caches.tracker import DeploymentCaches
from imagebuilder.run.checks.links import check_links
from imagebuilder.run.checks.mounts import check_host_libraries
from imagebuilder.run.checks.node import check_imports, check_node, modules_to_try, needed_devices
from imagebuilder.run.deployment import OUTPUT, ProcessFailed, RunningDeployment
from imagebuilder.run.inputs.repeated import require_same_inputs
from imagebuilder.run.inputs.tracker import RunInputs
from imagebuilder.run.job import Job, JobImage, all_processes
from imagebuilder.run.load import load_recorded
from imagebuilder.run.node import Node
from imagebuilder.run.observe.unplanned import is_of_the_cluster
from imagebuilder.run.ports import reserved_ports
from imagebuilder.run.record import RunRecord
from imagebuilder.run.resume import require_kept_inputs
from imagebuilder.run.scrub import scrub
from imagebuilder.run.weights.nodes import prepare_weights
from imagebuilder.tools import parallel, signals
from imagebuilder.verify.imports import probe_argv

_IMPORT_SECONDS = 1800
_TAINTS_SHOWN = 10


class _ImportTrial(NamedTuple):
    """A container that imports some modules on a node."""

    process: Process
    modules: list[str]
    log: str


@dataclass
class Executor:
    """Runs one job's deployments on nodes that are open."""

    job: Job
    record: RunRecord
    progress: Progress
    nodes: list[Node]
    in_batch_job: bool
    failures: dict[str, ImagebuilderError] = field(default_factory=dict)
    """By the name of the cell."""
    imported: set[tuple[int, str, str]] = field(default_factory=set)
    """The node, target and module of each import that has been tried."""
    proven_links: set[tuple[int, str]] = field(default_factory=set)
    unscrubbed: list[Path] = field(default_factory=list)
    """The folders that the running deployment's processes may still write to."""
    inputs: RunInputs = field(init=False)

    def run(self) -> ImagebuilderError | None:
        """Prepare the nodes, then go through the deployments. Return the run's failure, if any."""
        self.prepare()
        for deployment in self.job.plan.deployments:
            self.run_deployment(deployment)
        return self.overall_failure()

    def prepare(self, *, has_nodes: bool = False) -> None:
        """Check the nodes and the inputs. With `has_nodes`, a job of the same plan has got their GPUs already."""
        indexes = range(len(self.nodes))
        parallel.each(lambda index: self._prepare_node(index, has_nodes), indexes, workers=len(self.nodes))
        self._scrub(self._left_by_earlier_attempts())
        self.inputs = RunInputs(self.job, self.nodes, self.record.result, self.progress)
        self.inputs.pin()
        require_same_inputs(self.inputs)
        self.record.note_hosts({node.name: node.facts for node in self.nodes})

    def run_deployment(self, deployment: Deployment) -> None:
        """Measure those of its cells that have not passed."""
        cells = [cell for cell in deployment.cells if not self.record.has_passed(cell.name)]
        while cells:
            self._deploy(deployment, cells)

    def use_images(self) -> None:
        """Have the nodes start this job's images again, after another job has had its turn on them."""
        for index, node in enumerate(self.nodes):
            with node.named_in_errors():
                node.runtime.prepare(self._images_on(index))

    def _images_on(self, index: int) -> list[JobImage]:
        targets = {process.target for process in all_processes(self.job.plan) if process.node == index}
        return [self.job.images[target] for target in sorted(targets)]

    def _prepare_node(self, index: int, has_nodes: bool) -> None:
        """Refuse a node that cannot run its processes, then get its GPUs and its images."""
        node = self.nodes[index]
        site = self.job.site
        processes = [process for process in all_processes(self.job.plan) if process.node == index]
        images = self._images_on(index)
        with node.named_in_errors():
            if not has_nodes:
                node.facts = node.machine.describe(site.interface, node.peer, site.host_libraries)
            check_node(self.job, node.facts, processes)
            node.machine.prepare_mounts(needed_devices(self.job, node.facts, processes), [], {})
            require_kept_inputs(self.job, self.record.result, node.machine, processes)
            prepare_weights(self.job, node, processes)
            if not has_nodes:
                _reserve_gpus(node, processes)
            for image in images:
                check_host_libraries([library.path for library in node.facts.libraries], image)
            node.facts.host.runtime, notes = node.runtime.prepare(images)
        for note in notes:
            self.progress.warn(f"on {node.name}: {note}")

    def _left_by_earlier_attempts(self) -> list[Path]:
        """Return the folders that an earlier attempt may have died before it could scrub."""
        run = self.job.path
        scrubbed: set[Path] = set()
        for cell in self.record.result.cells:
            # A cell passes only once its own folder has been scrubbed.
            if cell.status == "passed":
                scrubbed.update((run / log).parent for log in cell.logs.values())
        cell_folders = [folder for folder in run.glob("cells/*") if folder not in scrubbed]
        return [*run.glob("services/*"), *cell_folders]

    def _scrub(self, folders: list[Path]) -> None:
        """Take the secrets out of folders whose processes have been stopped."""
        with signals.deferred():
            for folder in folders:
                for trouble in scrub(folder):
                    self.progress.warn(trouble)

    def _deploy(self, deployment: Deployment, cells: list[Cell]) -> None:
        """Start the services, and measure cells on them for as long as they can be trusted.

        At least one cell is taken off the list. Those that stay need fresh services.
        """
        self.record.begin(cells[0].name)
        with contextlib.ExitStack() as stack:
            running = None
            try:
                running = stack.enter_context(self._open_deployment(deployment, cells[0].name))
                self.inputs.before_services(deployment)
                check_links(running, self.proven_links)
                self._try_imports(running)
                running.start_services()
            except (ProcessFailed, Unavailable) as error:
                # The same services would fail the other cells in the same way.
                while cells:
                    self._end_cell(cells.pop(0), running, error)
                return
            reusable = True
            while cells and reusable:
                reusable = self._measure(cells.pop(0), running)

    @contextlib.contextmanager
    def _open_deployment(self, deployment: Deployment, name: str) -> Iterator[RunningDeployment]:
        """Give a deployment its ports and its folder. Afterwards stop it, scrub what it wrote, and keep bytecode."""
        with reserved_ports(deployment.ports, self.nodes) as ports:
            binding = Binding(
                run=self.job.run_id,
                addresses=[node.facts.address for node in self.nodes],
                hostnames=[node.facts.host.name for node in self.nodes],
                ports=ports,
            )
            folder = self.record.unused_folder("services", name)
            self.unscrubbed = [folder]
            try:
                caches = DeploymentCaches(self.job, self.nodes, self.progress)
                running = RunningDeployment(self.job, self.nodes, deployment, binding, folder, self.progress, caches)
                with contextlib.closing(running):
                    yield running
            finally:
                self._scrub(self.unscrubbed)
        keep_bytecode(running)

    def _try_imports(self, running: RunningDeployment) -> None:
        """Try the imports that had to wait for the nodes, on all nodes at once.

        Each is tried in the environment of a process that will need it, by choice one with GPUs.
        """
        trials = []
        tried = set(self.imported)
        for process in sorted(running.deployment.processes(), key=lambda process: not process.gpus):
            image = self.job.images[process.target]
            wanted = {(process.node, process.target, module) for module in modules_to_try(image, process)}
            modules = sorted(module for _, _, module in wanted - tried)
            if image.python and modules:
                tried |= wanted
                trials.append(_start_import_trial(running, process, image.python, modules))
        for process, modules, log in trials:
            running.wait(process.name)
            running.stop([process.name])
            with self.nodes[process.node].named_in_errors():
                output = (self.job.path / log).read_text(errors="replace")
                check_imports(self.job.images[process.target], modules, output)
        self.imported = tried

    def _measure(self, cell: Cell, running: RunningDeployment) -> bool:
        """Run one cell and record it. Return whether the services can be used for another."""
        entry = self.record.begin(cell.name)
        entry.logs |= running.logs
        entry.gpu_names = self._gpu_names([*running.deployment.services, cell.benchmark])
        folder = self.record.unused_folder("cells", cell.name)
        self.unscrubbed.append(folder)
        self.progress.say(f"running {cell.name}")

        error: ImagebuilderError | None
        try:
            self.inputs.before_cell(running.deployment, cell)
            error = self._run_clients(cell, entry, running, folder)
            running.caches.look()
            running.look_for_taints()
            running.taints += self.inputs.after_cell(running.deployment, cell, entry)
        except Unavailable as unavailable:
            error = unavailable
        problems = _add_metrics(cell, entry, folder / OUTPUT)
        # After an error the client may still be running, so its folder is scrubbed later.
        if error is None:
            self._scrub([self.unscrubbed.pop()])
            if problems:
                error = Refused("; ".join(problems))
        self._end_cell(cell, running, error)
        return running.is_reusable and not isinstance(error, Unavailable)

    def _gpu_names(self, processes: list[Process]) -> list[str]:
        names: set[str] = set()
        for process in processes:
            if process.gpus:
                names.update(gpu.name for gpu in self.nodes[process.node].facts.gpus)
        return sorted(names)

    def _run_clients(
        self,
        cell: Cell,
        entry: CellResult,
        running: RunningDeployment,
        folder: Path,
    ) -> ProcessFailed | None:
        """Run the cell's warm-up, if it has one, and then its benchmark."""

        def run_client(process: Process, output: str, phase: Phase) -> None:
            running.caches.begin(phase)
            entry.logs[process.name] = running.start(process, folder, output=output, echo=self.job.echo)
            running.wait(process.name)

        try:
            if cell.warmup:
                # Whatever a warm-up saves lies apart, and is never read as a measurement.
                run_client(cell.warmup, "warmup", "warm-up")
                running.finish(cell.warmup.name)
            with load_recorded(entry, self.nodes, [*running.deployment.services, cell.benchmark], self.progress):
                run_client(cell.benchmark, OUTPUT, "measurement")
            running.finish(cell.benchmark.name)
        except ProcessFailed as failed:
            entry.exit_code = failed.status
            return failed
        entry.exit_code = 0
        return None

    def _end_cell(self, cell: Cell, running: RunningDeployment | None, error: ImagebuilderError | None) -> None:
        """Record a cell as passed or failed. A taint fails it, whatever its benchmark did."""
        entry = self.record.cell(cell.name)
        if running:
            entry.logs |= running.logs
            entry.tainted = list(running.taints)
            running.observer.record(entry)
        if entry.unobserved and error is None:
            self.progress.warn(f"{cell.name}: not all code that ran is known: {'; '.join(entry.unobserved)}")
        if entry.tainted:
            error = _tainted_error(entry.tainted, error)
        if running:
            entry.caches = running.caches.end_cell(passed=error is None)
        if error is None:
            self.record.end(cell.name, None)
            self.progress.say(f"{cell.name} {entry.status}")
            return
        self.failures[cell.name] = error
        self.record.end(cell.name, error.message)
        # In a terminal, the failure of an only cell follows at once as the run's own error.
        if len(self.record.result.cells) > 1 or self.in_batch_job:
            self.progress.say(f"{cell.name} {entry.status}: {error.message.splitlines()[0]}")

    def overall_failure(self) -> ImagebuilderError | None:
        """Sum the cells' failures up in one error."""
        if not self.failures:
            return None
        # The lowest exit status wins: a cell that really failed is an answer, whatever kept
        # others from running.
        name = min(self.failures, key=lambda name: self.failures[name].exit_code)
        error = self.failures[name]
        message = error.message
        count = len(self.record.result.cells)
        if count > 1:
            message = f"{len(self.failures)} of {count} cells failed; in {name}, {message}"
        hint = error.hint or f"the logs are in {self.job.folder}"
        if isinstance(error, Unavailable):
            return Unavailable(message, hint=hint)
        return Refused(message, hint=hint)


def _reserve_gpus(node: Node, processes: list[Process]) -> None:
    """Narrow the node's GPUs down to as many as the processes need, and keep other runs off them."""
    # Where Slurm hands out GPUs, two jobs on a node may know theirs by the same numbers.
    if node.gpus_are_allocated:
        return
    positions = [position for process in processes for position in process.gpus]
    if positions:
        node.facts.gpus = node.machine.reserve_gpus(node.facts.gpus, max(positions) + 1)


def _start_import_trial(running: RunningDeployment, like: Process, python: str, modules: list[str]) -> _ImportTrial:
    """Start a process that is like another, but only imports the modules."""
    argv = list(probe_argv(python, modules, loading_prelude()))
    process = msgspec.structs.replace(like, name=f"{like.name}.imports", argv=argv, timeout=_IMPORT_SECONDS)
    log = running.start(process, running.folder)
    return _ImportTrial(process, modules, log)


def _add_metrics(cell: Cell, entry: CellResult, output: Path) -> list[str]:
    """Read the benchmark's output into the cell's result. Return the problems that fail the cell."""
    expected = cell.metrics
    if expected is None:
        return []
    entry.metrics = read_metrics(
        expected.format,
        output,
        max_failed=expected.max_failed,
        least_tokens=expected.least_tokens,
    )
    return entry.metrics.problems


def _tainted_error(taints: list[Taint], other_error: ImagebuilderError | None) -> Refused:
    lines = [f"{taint.process}: {taint.path} was {taint.change}" for taint in taints[:_TAINTS_SHOWN]]
    heading = "tainted: the cell did not run only the verified image"
    hint = "put what the run needs into the target, or declare the folder as a cache"
    if any(map(is_of_the_cluster, taints)):
        hint = "the cluster's settings for its runtime do this; have them changed, or use an Apptainer of your own"
    if all(taint.input for taint in taints):
        heading = "tainted: an input changed during the run"
        hint = "leave inputs alone during a run; what the run itself rewrites belongs in /results or a cache"
    message = "\n  ".join([heading, *lines])
    if other_error:
        message += f"\n{other_error.message}"
    return Refused(message, hint=hint)
