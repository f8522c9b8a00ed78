"""Submitting and following jobs with Slurm's own commands.

A job is named as `sbatch --parsable` prints it: NUMBER, or NUMBER;CLUSTER.
"""

from __future__ import annotations

import os
import re
from pathlib import Path

from imagebuilder.common.errors import Unavailable
from imagebuilder.model.site import Slurm
from imagebuilder.tools import process

_ANSWER_SECONDS = 120
_ENDED = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
    "FORGOTTEN",  # Our own word: see `state`.
}
# Defaults from a user's profile that would hide our job, make it an array or a container, or
# divert what its steps print. Others would pin or slow its processes, and no result would say so.
_IN_THE_WAY = re.compile(
    r"(SQUEUE|SCANCEL|PYXIS)_.*|SBATCH_(ARRAY_INX|WAIT|ERROR|CONTAINER.*)|SRUN_(INPUT|OUTPUT|ERROR|CONTAINER.*)"
    r"|SLURM_(STD(IN|OUT|ERR)MODE|LABELIO)"
    r"|(SLURM|SBATCH)_((CPU|MEM|GPU|TRES)_BIND.*|(CPU|GPU)_FREQ.*|HINT|THREADS_PER_CORE|TASK_(PRO|EPI)LOG)"
)
# If we run inside a job, sbatch would pass that job's description on, and srun reads much of it
# as its options.
_OF_THE_OUTER_JOB = re.compile(
    r"_?SLURM_(?!(CONF|CONF_SERVER|JWT|CLUSTERS|MPI_TYPE)$).*|SRUN_CPUS_PER_TASK"
    r"|(CUDA|ROCR|HIP)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
)


def batch_options(settings: Slurm, name: str, nodes: int, gpus_per_node: int) -> list[str]:
    """Return sbatch's options. They are no #SBATCH lines, so that no value can be read as script."""
    options = [f"--job-name={name}", f"--nodes={nodes}", "--ntasks-per-node=1", "--export=ALL", "--no-requeue"]
    optional = {"partition": settings.partition, "account": settings.account, "time": settings.time}
    options += [f"--{option}={value}" for option, value in optional.items() if value]
    if settings.exclusive:
        options.append("--exclusive")
        # Under DefMemPerCPU even a whole node gives the job only some of its memory.
        if not _names_memory(settings):
            options.append("--mem=0")
    if gpus_per_node and settings.request_gpus:
        options.append(f"--gpus-per-node={gpus_per_node}")
    return [*options, *settings.sbatch_options]


def _names_memory(settings: Slurm) -> bool:
    in_options = any(re.match(r"--mem(-per-[cg]pu)?=", option) for option in settings.sbatch_options)
    return in_options or any(name.startswith("SBATCH_MEM_PER_") for name in os.environ)


def require_acceptable(options: list[str]) -> None:
    """Raise if Slurm would refuse a job with these options. Nothing is submitted."""
    _ask(["sbatch", "--test-only", *options, "--wrap=true"])


def submit(options: list[str], script: Path, log: Path) -> str:
    """Submit a script, and return the job."""
    output = str(log).replace("%", "%%")  # sbatch expands patterns such as %j in this path.
    answer = _ask(["sbatch", "--parsable", *options, f"--output={output}", f"--chdir={script.parent}", str(script)])
    number = re.search(r"(?m)^\d+(;\S+)?$", answer)
    if not number:
        raise Unavailable(f"sbatch gave no job number: {answer}")
    return number[0]


def state(job: str) -> tuple[str, str]:
    """Return a job's state, such as PENDING, and the reason for it.

    The state is FORGOTTEN if the job ended so long ago that squeue no longer knows it.
    """
    done = _run(["squeue", *_cluster(job), "--noheader", "--states=all", f"--jobs={number_of(job)}", "--format=%T %r"])
    if done.status and "Invalid job id" not in done.stderr:
        raise Unavailable(f"squeue failed: {done.stderr}")
    name, _, reason = re.sub(r"^CLUSTER: .*\n?", "", done.text).partition(" ")
    return name or "FORGOTTEN", reason


def number_of(job: str) -> str:
    """Return a job's number, without its cluster."""
    return job.partition(";")[0]


def has_ended(state_name: str) -> bool:
    """Return whether a job in this state is over."""
    return state_name in _ENDED


def cancel(job: str) -> None:
    """Cancel a job, whether it waits or runs."""
    _ask(["scancel", *_cluster(job), number_of(job)])


def ask_to_end(job: str) -> None:
    """Send SIGTERM to a running job's script alone. Cancelling it would kill its steps before they clear up."""
    _ask(["scancel", *_cluster(job), "--batch", "--signal=TERM", number_of(job)])


def allocated_nodes() -> list[str]:
    """Return the names of the nodes of the job that we run in."""
    return _ask(["scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]]).split()


def node_address(node: str) -> str:
    """Return the address at which Slurm reaches a node, or else the node's name."""
    # This fails where PrivateData hides the nodes from users.
    description = _run(["scontrol", "--oneliner", "show", "node", node]).text
    if found := re.search(r"\bNodeAddr=(\S+)", description):
        return found[1]
    return node


def step(settings: Slurm, node: str, name: str) -> list[str]:
    """Return the start of a command that runs one task on a node, with all that the job has there."""
    place = ["--nodes=1", "--ntasks=1", f"--nodelist={node}", "--overlap", "--whole"]
    return ["srun", *place, "--export=ALL", "--quiet", f"--job-name={name}", *settings.srun_options]


def _cluster(job: str) -> list[str]:
    """Return the option for a job's cluster. On this one, its number may be someone else's job."""
    _, separator, cluster = job.partition(";")
    if not separator:
        return []
    return [f"--clusters={cluster}"]


def _run(argv: list[str]) -> process.Finished:
    unset = [name for name in os.environ if _IN_THE_WAY.fullmatch(name)]
    if argv[0] == "sbatch" and "SLURM_JOB_ID" in os.environ:
        unset += [name for name in os.environ if _OF_THE_OUTER_JOB.fullmatch(name)]
    return process.run(argv, env=dict.fromkeys(unset), timeout=_ANSWER_SECONDS)


def _ask(argv: list[str]) -> str:
    """Run a command that must succeed, and return its output."""
    done = _run(argv)
    if done.status:
        raise Unavailable(f"{argv[0]} failed: {done.stderr}", hint="check the `slurm` table of the site file")
    return done.text
