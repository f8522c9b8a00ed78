"""One launch of a deployment: its services are brought up in order, watched, and taken down."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import msgspec

from imagebuilder.common.errors import Refused, Unavailable
from imagebuilder.common.progress import Progress
from imagebuilder.model.plan import AliveProbe, Binding, CommandProbe, Deployment, LogProbe, Probe, Process
from imagebuilder.model.result import Taint
from imagebuilder.run.caches.tracker import DeploymentCaches
from imagebuilder.run.checks.taint import packages_in_results
from imagebuilder.run.console import connected
from imagebuilder.run.job import Job
from imagebuilder.run.node import Node
from imagebuilder.run.observe.observer import Observer
from imagebuilder.run.runtimes.launches import prepare_launch
from imagebuilder.tools import parallel, signals

OUTPUT = "output"
"""The name on the host of the folder that a process knows as /results."""


class ProcessFailed(Refused):
    """The recipe's own process went wrong, on a node that works."""

    status: int | None = None


@dataclass
class _RunningProcess:
    process: Process
    output: Path
    since: float | None = None
    """When its command started, which can be long after its container was asked for."""

    @property
    def seconds(self) -> float:
        """How long it has been running."""
        assert self.since is not None
        return time.monotonic() - self.since

    @property
    def overdue(self) -> bool:
        """Whether it has been running for longer than its timeout."""
        return self.process.timeout is not None and self.seconds > self.process.timeout


def _pauses() -> Iterator[float]:
    """Yield the seconds to wait between two looks at the processes.

    They are short at first, for what ends at once, and later long, so as not to disturb what is
    measured.
    """
    pause = 0.02
    while True:
        yield pause
        pause = min(pause * 1.2, 0.5)


@dataclass
class RunningDeployment:
    """The processes of a deployment that are running now, on all nodes, by their names."""

    job: Job
    nodes: list[Node]
    deployment: Deployment
    binding: Binding
    folder: Path
    """Where the services' logs and output go."""
    progress: Progress
    caches: DeploymentCaches
    logs: dict[str, str] = field(default_factory=dict)
    """The log of each service, relative to the run's folder."""
    taints: list[Taint] = field(default_factory=list)
    _running: dict[str, _RunningProcess] = field(default_factory=dict)
    _services: set[str] = field(default_factory=set)
    _console: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    @cached_property
    def observer(self) -> Observer:
        """What the processes have loaded from outside their images."""
        return Observer(self.job, self.nodes)

    def start(self, process: Process, folder: Path, *, output: str = OUTPUT, echo: bool = False) -> str:
        """Start a process, and return the path of its log, relative to the run's folder.

        Its /results is the subfolder `output` of `folder`.
        """
        node = self.nodes[process.node]
        launch = prepare_launch(
            self.job, node, self.binding, process, folder, folder / output, self.caches.mounts(process)
        )
        self.caches.note_container(process, launch.spec)
        launch.echo = echo
        with node.named_in_errors():
            # Import trials and readiness commands are no part of what is measured.
            if process in self.deployment.processes():
                self.observer.begin(process, launch.spec, folder)
            if process is self.deployment.cells[0].benchmark:
                self._console.enter_context(connected(self.job.input, launch))
            node.runtime.start(launch)
        self._running[process.name] = _RunningProcess(process, folder / output)
        return str(Path(launch.log).relative_to(self.job.path))

    def _await_command(self, name: str) -> None:
        """Wait until a process's command has started. Stop it if its container is not the image."""
        running = self._running[name]
        if running.since is not None:
            return
        node = self.nodes[running.process.node]
        with node.named_in_errors():
            entry = node.runtime.entry(name)
        running.since = time.monotonic() - entry.seconds
        if taints := self.observer.judge_entry(name, entry):
            self.taints += taints
            raise self._fail(name, "was stopped, since the node's own settings change its image")

    def start_services(self) -> None:
        """Start each service once those before it are ready, and return when all are ready."""
        waiting = list(self.deployment.services)
        probes_left: dict[str, list[Probe]] = {}
        ready: set[str] = set()
        pauses = _pauses()
        while True:
            due = [service for service in waiting if ready.issuperset(service.after)]
            for service in due:
                waiting.remove(service)
                self.logs[service.name] = self.start(service, self.folder)
                self._services.add(service.name)
                probes_left[service.name] = list(service.ready)
            for service in due:
                self._await_command(service.name)
            for name in self._newly_ready(probes_left):
                ready.add(name)
                del probes_left[name]
            if not waiting and not probes_left:
                return
            time.sleep(next(pauses))

    def _newly_ready(self, probes_left: dict[str, list[Probe]]) -> list[str]:
        """Probe each service once, and return those that are ready. Raise if one's time is up."""
        reasons = {name: self._why_not_ready(name, probes) for name, probes in probes_left.items()}
        # A service that has died is reported as that, whatever its probes said.
        self.watch()
        ready = []
        for name, reason in reasons.items():
            running = self._running[name]
            if reason is None:
                self.progress.say(f"{name} is ready after {running.seconds:.1f} s")
                ready.append(name)
            elif running.overdue:
                raise self._fail(name, f"was not ready after {running.process.timeout:g} s: {reason}")
        return ready

    def _why_not_ready(self, name: str, probes: list[Probe]) -> str | None:
        """Take the probes that pass off the list, in order. Return why the next one does not."""
        while probes:
            if reason := self._why_probe_fails(self._running[name], probes[0]):
                return reason
            del probes[0]
        return None

    def _why_probe_fails(self, running: _RunningProcess, probe: Probe) -> str | None:
        if isinstance(probe, AliveProbe):
            if running.seconds < probe.seconds:
                return f"it must live for {probe.seconds:g} s"
            return None
        if isinstance(probe, CommandProbe):
            if self._run_probe_command(running, probe) != 0:
                return "its readiness command fails"
            return None
        node = self.nodes[running.process.node]
        with node.named_in_errors():
            if not isinstance(probe, LogProbe):
                return node.machine.why_not_ready(probe, self.binding.ports[probe.port])
            if not node.runtime.has_printed(running.process.name, probe.text):
                return f"no {probe.text!r} in its log"
            return None

    def _run_probe_command(self, running: _RunningProcess, probe: CommandProbe) -> int | None:
        """Run the command in a container like the service's, for the time that the service has left."""
        service = running.process
        timeout = service.timeout
        if timeout:
            timeout = max(timeout - running.seconds, 1)
        check = msgspec.structs.replace(service, name=f"{service.name}.ready", argv=probe.argv, timeout=timeout)
        self.start(check, self.folder)
        status = self.wait(check.name)
        self.stop([check.name])
        return status

    def watch(self) -> dict[str, int]:
        """Return the status of each process that has ended. Raise if a service is among them."""
        ended: dict[str, int] = {}
        for index in sorted({running.process.node for running in self._running.values()}):
            node = self.nodes[index]
            with node.named_in_errors():
                ended |= node.runtime.ended()
        ended_services = self._services & ended.keys()
        if ended_services:
            # One that fails takes others with it, so a clean exit is the less likely cause.
            name = min(ended_services, key=lambda name: ended[name] == 0)
            raise self._fail(name, f"ended with status {ended[name]} while it was needed")
        return ended

    def wait(self, name: str) -> int | None:
        """Wait for a process, and return its status, or None if its time runs out."""
        self._await_command(name)
        pauses = _pauses()
        while True:
            status = self.watch().get(name)
            if status is not None or self._running[name].overdue:
                return status
            time.sleep(next(pauses))

    def finish(self, name: str) -> None:
        """Wait for a process that must succeed, and remove its container."""
        status = self.wait(name)
        if status is None:
            timeout = self._running[name].process.timeout or 0
            raise self._fail(name, f"did not end within {timeout:g} s")
        if status != 0:
            failure = self._fail(name, f"failed with status {status}")
            failure.status = status
            raise failure
        self.look_for_taints([name])
        self.stop([name])

    def _fail(self, name: str, what: str) -> ProcessFailed:
        """Stop a process that went wrong, and return the error, with the end of its log."""
        self.look_for_taints([name])
        who = name
        if len(self.nodes) > 1:
            node = self.nodes[self._running[name].process.node]
            who = f"{name} on {node.name}"
        tail = self.stop([name])[name]
        if self.job.echo:
            who = "the command"
            tail = []  # The user has just seen it.
        return ProcessFailed("\n  ".join([f"{who} {what}", *tail]))

    def look_for_taints(self, names: list[str] | None = None) -> None:
        """Add to `taints` how these processes, or all that run, have changed their images."""
        for name in names or list(self._running):
            running = self._running[name]
            node = self.nodes[running.process.node]
            with node.named_in_errors():
                found = [*node.runtime.taints(name), *packages_in_results(running.process, running.output)]
                found += self.observer.look(name)
            for taint in found:
                if taint not in self.taints:
                    self.taints.append(taint)

    @property
    def is_reusable(self) -> bool:
        """Whether another cell can be measured: the services run, untainted, and nothing else does."""
        services = {service.name for service in self.deployment.services}
        return not self.taints and self._running.keys() == services

    def stop(self, names: list[str]) -> dict[str, list[str]]:
        """Stop the processes, and return the last lines that each printed."""
        tails: dict[str, list[str]] = {}
        for index, node in enumerate(self.nodes):
            on_node = [name for name in names if self._running[name].process.node == index]
            if on_node:
                with node.named_in_errors():
                    tails |= node.runtime.stop(on_node)
        for name in names:
            del self._running[name]
            self.observer.end(name)
        if not self._running:
            self._console.close()
        return tails

    def close(self) -> None:
        """Stop all processes, on all nodes at once."""
        by_node: dict[int, list[str]] = {index: [] for index in range(len(self.nodes))}
        for name, running in self._running.items():
            by_node[running.process.node].append(name)

        def clear(index: int) -> None:
            # A node that is gone must not keep the others' containers alive.
            with contextlib.suppress(Unavailable):
                if by_node[index]:
                    self.nodes[index].runtime.stop(by_node[index])
                self.caches.release(index)

        with signals.deferred(), self._console:
            parallel.each(clear, by_node, workers=len(by_node))
            self.observer.end_all()
