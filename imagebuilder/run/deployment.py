"""One launch of a deployment: its services brought up in order, watched, and taken down."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from imagebuilder.common.errors import Refused, Unavailable
from imagebuilder.common.progress import Progress
from imagebuilder.model.plan import AliveProbe, Binding, CommandProbe, Deployment, LogProbe, Probe, Process
from imagebuilder.model.result import Taint
from imagebuilder.run.checks.taint import packages_in_results
from imagebuilder.run.job import Job
from imagebuilder.run.runtimes.launches import prepare_launch
from imagebuilder.run.schedulers.nodes import Node
from imagebuilder.tools import parallel, signals

OUTPUT = "output"


class ProcessFailed(Refused):
    """The recipe's own process went wrong, on a node that works."""

    status: int | None = None


@dataclass
class _Running:
    process: Process
    output: Path
    since: float = field(default_factory=time.monotonic)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.since

    @property
    def overdue(self) -> bool:
        return self.process.timeout is not None and self.seconds > self.process.timeout


def ticks() -> Iterator[None]:
    """Quick at first, for what ends at once; later seldom, so as not to disturb what is measured."""
    pause = 0.02
    while True:
        yield
        time.sleep(pause)
        pause = min(pause * 1.2, 0.5)


@dataclass
class RunningDeployment:
    job: Job
    nodes: list[Node]
    deployment: Deployment
    binding: Binding
    folder: Path
    progress: Progress
    logs: dict[str, str] = field(default_factory=dict)
    """Of the services, from the run's folder."""
    taints: list[Taint] = field(default_factory=list)
    _running: dict[str, _Running] = field(default_factory=dict)
    _services: set[str] = field(default_factory=set)

    def start(self, process: Process, folder: Path, *, output: str = OUTPUT, echo: bool = False) -> str:
        """`output` names its /results in the folder. Returns its log, from the run's folder."""
        node = self.nodes[process.node]
        launch = prepare_launch(self.job, node, self.binding, process, folder, folder / output)
        launch.echo = echo
        with node.named_in_errors():
            node.runtime.start(launch)
        self._running[process.name] = _Running(process, folder / output)
        return str(Path(launch.log).relative_to(self.job.path))

    def start_services(self) -> None:
        waiting = list(self.deployment.services)
        unproven: dict[str, list[Probe]] = {}
        ready: set[str] = set()
        for _ in ticks():
            for service in [service for service in waiting if ready.issuperset(service.after)]:
                waiting.remove(service)
                self.logs[service.name] = self.start(service, self.folder)
                self._services.add(service.name)
                unproven[service.name] = list(service.ready)
            reasons = {name: self._unready(self._running[name], probes) for name, probes in unproven.items()}
            self.watch()
            for name, reason in reasons.items():
                running = self._running[name]
                if reason is None:
                    self.progress.say(f"{name} is ready after {running.seconds:.1f} s")
                    ready.add(name)
                    del unproven[name]
                elif running.overdue:
                    raise self._failure(name, f"was not ready after {running.process.timeout:g} s: {reason}")
            if not waiting and not unproven:
                return

    def _unready(self, running: _Running, probes: list[Probe]) -> str | None:
        """Takes the probes that hold off the list."""
        while probes:
            if reason := self._try(running, probes[0]):
                return reason
            del probes[0]
        return None

    def _try(self, running: _Running, probe: Probe) -> str | None:
        service, node = running.process, self.nodes[running.process.node]
        if isinstance(probe, AliveProbe):
            return None if running.seconds >= probe.seconds else f"it must live for {probe.seconds:g} s"
        if isinstance(probe, CommandProbe):
            left = service.timeout and max(service.timeout - running.seconds, 1)
            check = msgspec.structs.replace(service, name=f"{service.name}.ready", argv=probe.argv, timeout=left)
            self.start(check, self.folder)
            status = self.wait(check.name)
            self.stop([check.name])
            return None if status == 0 else "its readiness command fails"
        with node.named_in_errors():
            if isinstance(probe, LogProbe):
                return None if node.runtime.has_printed(service.name, probe.text) else f"no {probe.text!r} in its log"
            return node.machine.unready(probe, self.binding.ports[probe.port])

    def watch(self) -> dict[str, int]:
        """The status of each process that has ended. A service that has is a failure."""
        ended: dict[str, int] = {}
        for index in sorted({running.process.node for running in self._running.values()}):
            with self.nodes[index].named_in_errors():
                ended |= self.nodes[index].runtime.ended()
        # One that fails takes others with it, so a clean exit is the less likely cause.
        for name in sorted(self._services & ended.keys(), key=lambda name: ended[name] == 0):
            raise self._failure(name, f"ended with status {ended[name]} while it was needed")
        return ended

    def wait(self, name: str) -> int | None:
        """Its status, or None if its time runs out."""
        for _ in ticks():
            status = self.watch().get(name)
            if status is not None or self._running[name].overdue:
                break
        return status

    def finish(self, name: str) -> None:
        """Wait for a process that must succeed."""
        status = self.wait(name)
        if status != 0:
            late = f"did not end within {self._running[name].process.timeout or 0:g} s"
            failure = self._failure(name, late if status is None else f"failed with status {status}")
            failure.status = status
            raise failure
        self.look_for_taints([name])
        self.stop([name])

    def _failure(self, name: str, what: str) -> ProcessFailed:
        self.look_for_taints([name])
        where = f" on {self.nodes[self._running[name].process.node].name}" if len(self.nodes) > 1 else ""
        tail = self.stop([name])[name]
        return ProcessFailed("\n  ".join([f"{name}{where} {what}", *([] if self.job.echo else tail)]))

    def look_for_taints(self, names: list[str] | None = None) -> None:
        for name in names or list(self._running):
            running = self._running[name]
            node = self.nodes[running.process.node]
            with node.named_in_errors():
                found = [*node.runtime.taints(name), *packages_in_results(running.process, running.output)]
            self.taints += [taint for taint in found if taint not in self.taints]

    @property
    def is_sound(self) -> bool:
        """Whether another cell can be measured on these services."""
        return not self.taints and self._running.keys() == {service.name for service in self.deployment.services}

    def stop(self, names: list[str]) -> dict[str, list[str]]:
        tails: dict[str, list[str]] = {}
        for index, node in enumerate(self.nodes):
            if there := [name for name in names if self._running[name].process.node == index]:
                with node.named_in_errors():
                    tails |= node.runtime.stop(there)
        for name in names:
            del self._running[name]
        return tails

    def close(self) -> None:
        """A node that is gone must not keep the others' containers alive."""
        by_node: dict[int, list[str]] = {}
        for name, running in self._running.items():
            by_node.setdefault(running.process.node, []).append(name)

        def clear(index: int) -> None:
            with contextlib.suppress(Unavailable):
                self.nodes[index].runtime.stop(by_node[index])

        with signals.deferred():
            parallel.each(clear, by_node, workers=len(by_node))
