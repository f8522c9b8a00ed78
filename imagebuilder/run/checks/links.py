"""Refusing a deployment whose nodes would talk over a slower link than they have."""

from __future__ import annotations

import msgspec

from imagebuilder.model.plan import Process
from imagebuilder.run.checks.fault import refuse_faults
from imagebuilder.run.checks.rdma import (
    RdmaReport,
    adapter_faults,
    chosen_adapters,
    container_faults,
    rdma_probe_argv,
)
from imagebuilder.run.deployment import RunningDeployment
from imagebuilder.run.job import WrongNode
from imagebuilder.tools.host.fabric import IMEX_CHANNELS

_TRIAL_SECONDS = 600
_ON = "1"


def check_links(running: RunningDeployment, proven: set[tuple[int, str]]) -> None:
    """Have each node prove its links, in a container like that of each process that needs them.

    `proven` has each node and setting that has done so in this run, and is added to.
    """
    peers = _peers(running)
    spans_nodes = len({process.node for process in peers}) > 1
    if spans_nodes:
        for process in peers:
            _check_imex(running, process)
    moves_kv_cache = any(len(cell.labels.pools) > 1 for cell in running.deployment.cells)
    if spans_nodes or (moves_kv_cache and running.job.site.rdma_devices):
        _check_rdma(running, peers, proven)


def _peers(running: RunningDeployment) -> list[Process]:
    """Return the processes that may exchange tensors: those with GPUs, or else all services."""
    with_gpus = [process for process in running.deployment.processes() if process.gpus]
    if with_gpus or not running.job.site.rdma_devices:
        return with_gpus
    return list(running.deployment.services)


def _environment(running: RunningDeployment, process: Process) -> dict[str, str]:
    return running.job.images[process.target].env | running.binding.environment(process)


def _check_imex(running: RunningDeployment, process: Process) -> None:
    node = running.nodes[process.node]
    if _environment(running, process).get("NCCL_MNNVL_ENABLE") == _ON and not node.facts.fabric.imex_channels:
        raise WrongNode(
            f"on {node.name}: {process.name} has NCCL_MNNVL_ENABLE=1, and you may open no channel in {IMEX_CHANNELS}",
            hint="have the node's IMEX service and a channel set up, or give -e NCCL_MNNVL_ENABLE=0",
        )


def _check_rdma(running: RunningDeployment, peers: list[Process], proven: set[tuple[int, str]]) -> None:
    is_asked_for = bool(running.job.site.rdma_devices)
    has_adapters = any(chosen_adapters("", running.nodes[process.node].facts.fabric) for process in peers)
    if not is_asked_for and not has_adapters:
        return
    trials: dict[tuple[int, str], tuple[Process, list[str], str]] = {}
    for process in peers:
        env = _environment(running, process)
        if _asks_for_sockets(env) and not is_asked_for:
            continue
        node = running.nodes[process.node]
        choice = env.get("NCCL_IB_HCA", "")
        with node.named_in_errors():
            refuse_faults(_heading(process), adapter_faults(choice, node.facts.fabric))
        key = process.node, _setting(running, process, choice)
        if key in proven or key in trials:
            continue
        if log := _start_trial(running, process):
            trials[key] = process, chosen_adapters(choice, node.facts.fabric), log
    for process, adapters, log in trials.values():
        running.wait(_trial_name(process))
        running.stop([_trial_name(process)])
        with running.nodes[process.node].named_in_errors():
            report = RdmaReport.parse((running.job.path / log).read_text(errors="replace"))
            refuse_faults(_heading(process), container_faults(report, adapters))
    proven.update(trials)


def _asks_for_sockets(env: dict[str, str]) -> bool:
    return env.get("NCCL_IB_DISABLE") == _ON or env.get("NCCL_NET", "").lower() == "socket"


def _setting(running: RunningDeployment, process: Process, choice: str) -> str:
    """Return what, on one node, decides the outcome of a trial."""
    return f"{process.target} {choice} {_environment(running, process).get('LD_LIBRARY_PATH')}"


def _start_trial(running: RunningDeployment, like: Process) -> str | None:
    """Start a process that is like another, but only opens the adapters. Return its log."""
    python = running.job.images[like.target].python
    if not python:
        running.progress.warn(f"{like.target} has no Python, so it is not known whether {like.name} can use RDMA")
        return None
    argv = list(rdma_probe_argv(python))
    trial = msgspec.structs.replace(like, name=_trial_name(like), argv=argv, timeout=_TRIAL_SECONDS)
    return running.start(trial, running.folder)


def _trial_name(process: Process) -> str:
    return f"{process.name}.rdma"


def _heading(process: Process) -> str:
    return f"{process.name} would fall back from RDMA to sockets:"
