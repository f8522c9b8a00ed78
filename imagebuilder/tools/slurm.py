"""Slurm's own commands."""

from __future__ import annotations

import os
import re
from pathlib import Path

from imagebuilder.common.errors import Unavailable
from imagebuilder.model.site import Slurm
from imagebuilder.tools import process

_ANSWER_SECONDS = 120
_ENDED = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED"}
_ENDED |= {"TIMEOUT", "FORGOTTEN"}
# Defaults from a user's profile that would hide our job, make it many or a container, or divert what its steps say.
_IN_THE_WAY = re.compile(
    r"(SQUEUE|SCANCEL|PYXIS)_.*|SBATCH_(ARRAY_INX|WAIT|ERROR|CONTAINER.*)|SRUN_(INPUT|OUTPUT|ERROR|CONTAINER.*)"
    r"|SLURM_(STD(IN|OUT|ERR)MODE|LABELIO)"
)
# sbatch would pass on the description of a job that we run in, and srun reads much of that as its options.
_OF_THE_OUTER_JOB = re.compile(
    r"_?SLURM_(?!(CONF|CONF_SERVER|JWT|CLUSTERS|MPI_TYPE)$).*|SRUN_CPUS_PER_TASK"
    r"|(CUDA|ROCR|HIP)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
)


def batch_options(settings: Slurm, name: str, nodes: int, gpus_per_node: int) -> list[str]:
    """Options, not #SBATCH lines, so that no value can be read as script."""
    named = {"partition": settings.partition, "account": settings.account, "time": settings.time}
    return [
        f"--job-name={name}",
        f"--nodes={nodes}",
        "--ntasks-per-node=1",
        "--export=ALL",
        "--no-requeue",
        *(f"--{option}={value}" for option, value in named.items() if value),
        *(["--exclusive"] if settings.exclusive else []),
        *([f"--gpus-per-node={gpus_per_node}"] if gpus_per_node and settings.request_gpus else []),
        *settings.sbatch_options,
    ]


def submit(options: list[str], script: Path, log: Path) -> str:
    """The job: its number, and after a semicolon its cluster, if that was named."""
    output = str(log).replace("%", "%%")
    answer = _ask(["sbatch", "--parsable", *options, f"--output={output}", f"--chdir={script.parent}", str(script)])
    number = re.search(r"(?m)^\d+(;\S+)?$", answer)
    if not number:
        raise Unavailable(f"sbatch gave no job number: {answer}")
    return number[0]


def state(job: str) -> tuple[str, str]:
    """Such as PENDING, and the reason. FORGOTTEN for a job that ended too long ago."""
    done = _run(["squeue", *_cluster(job), "--noheader", "--states=all", f"--jobs={number_of(job)}", "--format=%T %r"])
    if done.status and "Invalid job id" not in done.stderr:
        raise Unavailable(f"squeue failed: {done.stderr}")
    name, _, reason = re.sub(r"^CLUSTER: .*\n?", "", done.text).partition(" ")
    return name or "FORGOTTEN", reason


def number_of(job: str) -> str:
    return job.partition(";")[0]


def has_ended(state_name: str) -> bool:
    return state_name in _ENDED


def cancel(job: str) -> None:
    _ask(["scancel", *_cluster(job), number_of(job)])


def allocated_nodes() -> list[str]:
    return _ask(["scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]]).split()


def node_address(node: str) -> str:
    found = re.search(r"\bNodeAddr=(\S+)", _ask(["scontrol", "--oneliner", "show", "node", node]))
    return found[1] if found else node


def step(settings: Slurm, node: str, name: str) -> list[str]:
    """The start of a command line that runs one task on a node, with all that the job has there."""
    place = ["--nodes=1", "--ntasks=1", f"--nodelist={node}", "--overlap", "--whole"]
    return ["srun", *place, "--export=ALL", "--quiet", f"--job-name={name}", *settings.srun_options]


def terminate_steps(job: str, names: list[str]) -> None:
    """Send SIGTERM to steps of a job. Signalling their srun would kill them outright."""
    listed = _ask(["squeue", "--noheader", "--steps", f"--jobs={job}", "--format=%i %j"])
    steps = [number for number, _, name in (line.partition(" ") for line in listed.splitlines()) if name in names]
    if steps:
        _ask(["scancel", "--signal=TERM", *steps])


def _cluster(job: str) -> list[str]:
    """Here, the same number would be someone else's job."""
    return [f"--clusters={job.partition(';')[2]}"] if ";" in job else []


def _run(argv: list[str]) -> process.Finished:
    nested = argv[0] == "sbatch" and "SLURM_JOB_ID" in os.environ
    unset = [
        name for name in os.environ if _IN_THE_WAY.fullmatch(name) or (nested and _OF_THE_OUTER_JOB.fullmatch(name))
    ]
    return process.run(argv, env=dict.fromkeys(unset), timeout=_ANSWER_SECONDS)


def _ask(argv: list[str]) -> str:
    done = _run(argv)
    if done.status:
        raise Unavailable(f"{argv[0]} failed: {done.stderr}", hint="check the `slurm` table of the site file")
    return done.text
