"""The nodes of a run: this machine, or those of the Slurm job that we are."""

from __future__ import annotations

import contextlib
import platform
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import cast

from imagebuilder.common.errors import ImagebuilderError
from imagebuilder.run.job import Job
from imagebuilder.run.machine import Machine, MachineFacts
from imagebuilder.run.runtimes.runtime import Runtime
from imagebuilder.store.workspace import Workspace
from imagebuilder.tools import signals


@dataclass
class Node:
    name: str
    machine: Machine
    runtime: Runtime
    peer: str | None = None
    """The address of another node, if there is one."""
    facts: MachineFacts = field(init=False)

    @contextlib.contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except ImagebuilderError as error:
            error.message = f"on {self.name}: {error.message}"
            raise


@contextlib.contextmanager
def this_machine(workspace: Workspace, job: Job) -> Iterator[list[Node]]:
    from imagebuilder.run.runtimes.docker import DockerRuntime

    machine, runtime = Machine(job.path.name), DockerRuntime(workspace, job.path.name)
    try:
        yield [Node(platform.node(), machine, runtime)]
    finally:
        # Containers stop without us, and an error here would hide the one that brought us here.
        try:
            runtime.close()
        except ImagebuilderError as error:
            workspace.progress.warn(f"{error.message}; the next run removes what is left")
        finally:
            machine.close()


@contextlib.contextmanager
def allocation(job: Job) -> Iterator[list[Node]]:
    from imagebuilder.run.runtimes.enroot import EnrootRuntime, SquashfsCheck
    from imagebuilder.run.schedulers.agent import Remote
    from imagebuilder.tools import channel, slurm
    from imagebuilder.tools.docker.containers import GRACE_SECONDS

    assert job.site.slurm
    names = slurm.allocated_nodes()[: job.plan.nodes]
    peers = [slurm.node_address(name) for name in names[:2]] if len(names) > 1 else None
    check = SquashfsCheck()
    nodes = []
    stack = contextlib.ExitStack()
    try:
        for index, name in enumerate(names):
            agent = [
                *slurm.step(job.site.slurm, name, "imagebuilder"),
                sys.executable,
                "-m",
                "imagebuilder.run.schedulers.agent",
            ]
            line = stack.enter_context(channel.opened([*agent, job.path.name], GRACE_SECONDS + 5))
            runtime = cast(Runtime, Remote(line, "runtime"))
            if job.site.runtime == "enroot":
                runtime = stack.enter_context(contextlib.closing(EnrootRuntime(job.site.slurm, name, check)))
            peer = peers[0 if index else 1] if peers else None
            nodes.append(Node(name, cast(Machine, Remote(line, "machine")), runtime, peer))
        yield nodes
    finally:
        with signals.deferred():
            stack.close()
