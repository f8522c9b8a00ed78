"""One node of a run, as the executor sees it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from imagebuilder.common.errors import ImagebuilderError
from imagebuilder.model.plan import Mount, Process
from imagebuilder.run.job import Job
from imagebuilder.run.machine import Machine, MachineFacts
from imagebuilder.run.runtimes.runtime import NodeRuntime


@dataclass
class Node:
    """A node that a scheduler has got. Its `machine` and `runtime` may be proxies for remote ones."""

    name: str
    machine: Machine
    runtime: NodeRuntime
    peer: str | None = None
    """The address of another node of the run, if there is one."""
    gpus_are_allocated: bool = False
    """Whether the scheduler keeps other runs away from the GPUs that this one sees."""
    facts: MachineFacts = field(init=False)
    """Set by the executor, as its first step."""
    linked_weights: dict[tuple[str, str], list[Mount]] = field(default_factory=dict)
    """The mounts that stand for a model's folder that has links, by its source and destination."""

    def mounts_of(self, process: Process) -> list[Mount]:
        """Return the process's own mounts, as this node must make them."""
        mounts = []
        for mount in process.mounts:
            mounts += self.linked_weights.get((mount.source, mount.destination), [mount])
        return mounts

    @contextlib.contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Put the node's name before the message of an error that is raised inside."""
        try:
            yield
        except ImagebuilderError as error:
            error.message = f"on {self.name}: {error.message}"
            raise


def name_on_nodes(job: Job) -> str:
    """Return the name of the folder by whose mounts a node knows the job's processes from strangers.

    The sides of a comparison share their nodes, so for them it is the folder that holds all their runs.
    """
    if job.takes_turns:
        return job.path.parent.name
    return job.run_id
