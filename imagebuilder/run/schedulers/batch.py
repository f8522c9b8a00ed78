"""The program of a Slurm job. It needs only the run's folder, so it outlives whoever submitted it."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import msgspec

from imagebuilder.common.credentials import redact
from imagebuilder.common.declared_secrets import declare_variables
from imagebuilder.common.errors import Unavailable
from imagebuilder.common.files import write_atomically
from imagebuilder.common.progress import Progress
from imagebuilder.model.site import Slurm
from imagebuilder.run.execution import execute
from imagebuilder.run.job import Job, JobFailure
from imagebuilder.run.machine import Machine
from imagebuilder.run.node import Node, name_on_nodes
from imagebuilder.run.record import RunRecord
from imagebuilder.run.runtimes.known import runtime_named
from imagebuilder.run.runtimes.runtime import NodeRuntime
from imagebuilder.run.schedulers import agent
from imagebuilder.tools import channel, parallel, signals, slurm
from imagebuilder.tools.docker.supervisor import GRACE_SECONDS

JOB_FILE = "job.json"
FAILURE_FILE = "failure.json"


class _ToLog(Progress):
    """Progress as plain lines in the job's log, which the submitter shows as they come."""

    def say(self, text: str) -> None:
        """Write a line, with no credential in it."""
        print(redact(text), flush=True)

    def warn(self, text: str) -> None:
        """Write a line that is marked as a warning."""
        self.say(f"warning: {text}")


def main(folder: Path) -> int:
    """Run the job that was left in the folder, and return the exit status."""
    signals.unwind_on_termination()
    job = Job.from_text((folder / JOB_FILE).read_text())
    declare_variables(job.secrets)
    (folder / JOB_FILE).unlink()
    record = RunRecord.read(job.path)
    record.result.job_id = os.environ["SLURM_JOB_ID"]
    try:
        failure = execute(job, record, _ToLog(), _allocated_nodes(job), in_batch_job=True)
    except SystemExit:
        # The submitter signals only this process, so that the nodes are cleared first.
        with signals.deferred(), contextlib.suppress(Unavailable):
            slurm.cancel(record.result.job_id)
        raise
    if failure is None:
        return 0
    for_submitter = JobFailure.of(failure)
    for_submitter.message = redact(for_submitter.message)
    write_atomically(folder / FAILURE_FILE, json.dumps(msgspec.to_builtins(for_submitter)))
    return failure.exit_code


@contextlib.contextmanager
def _allocated_nodes(job: Job) -> Iterator[list[Node]]:
    """Start an agent on each node of our allocation, and clear the nodes afterwards."""
    settings = job.site.slurm
    assert settings
    names = slurm.allocated_nodes()[: job.plan.nodes]
    peers = _peer_addresses(names)
    runtime = runtime_named(job.site.runtime)
    gpus_are_allocated = settings.request_gpus or settings.exclusive
    nodes = []
    stacks = [contextlib.ExitStack() for _ in names]
    try:
        for name, stack in zip(names, stacks, strict=True):
            to_agent = stack.enter_context(_start_agent(job, settings, name))
            machine = cast(Machine, agent.Remote(to_agent, "machine"))
            if runtime.needs_slurm:
                containers = runtime.open_through_slurm(settings, name, agent.Remote(to_agent, "files"))
                stack.callback(containers.close)
            else:
                containers = cast(NodeRuntime, agent.Remote(to_agent, "runtime"))
            nodes.append(Node(name, machine, containers, peers.get(name), gpus_are_allocated))
        yield nodes
    finally:
        with signals.deferred():
            parallel.each(contextlib.ExitStack.close, stacks, workers=len(stacks))


def _start_agent(job: Job, settings: Slurm, node: str) -> contextlib.AbstractContextManager[channel.Channel]:
    srun = slurm.step(settings, node, "imagebuilder")
    program = [sys.executable, "-m", agent.__name__, job.site.runtime, name_on_nodes(job)]
    # When it is closed, the agent needs the time to stop its containers.
    return channel.opened([*srun, *program], GRACE_SECONDS + 5)


def _peer_addresses(names: list[str]) -> dict[str, str]:
    """Return, for each node, the address of another. A single node has none."""
    if len(names) < 2:
        return {}
    peers = dict.fromkeys(names, slurm.node_address(names[0]))
    peers[names[0]] = slurm.node_address(names[1])
    return peers


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
