"""The first part of `doctor`'s job: a run's checks of each node, each on its own, so that no fault hides another."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from imagebuilder.common.errors import Unavailable
from imagebuilder.common.files import write_atomically
from imagebuilder.model.doctor_check import DoctorCheck
from imagebuilder.model.site import Site
from imagebuilder.run.checks.cuda import cuda_majors_for
from imagebuilder.run.checks.fault import refuse_faults
from imagebuilder.run.checks.node import check_node
from imagebuilder.run.checks.rdma import adapter_faults, chosen_adapters
from imagebuilder.run.job import Job, all_processes
from imagebuilder.run.machine import MachineFacts
from imagebuilder.run.node import Node

_SURVEY_FILE = "survey.json"
_Checks = Iterator[tuple[str, Callable[[], str]]]


def survey(job: Job, nodes: list[Node]) -> None:
    """Check every node, and leave the findings in the run's folder."""
    by_node = {node.name: list(_examine(job, index, node)) for index, node in enumerate(nodes)}
    write_atomically(job.path / _SURVEY_FILE, msgspec.json.encode(by_node))


def read_survey(folder: Path) -> dict[str, list[DoctorCheck]]:
    """Return the findings by node. There are none if the job never reached its nodes."""
    file = folder / _SURVEY_FILE
    if not file.exists():
        return {}
    return msgspec.json.decode(file.read_bytes(), type=dict[str, list[DoctorCheck]])


def _examine(job: Job, index: int, node: Node) -> Iterator[DoctorCheck]:
    reached = DoctorCheck.of("node", lambda: _describe(node))
    yield reached
    if reached.state == "ok":
        for name, check in (*_of_the_node(job, index, node), *_of_the_files(job.site, node)):
            yield DoctorCheck.of(name, check)


def _describe(node: Node) -> str:
    node.facts = node.machine.describe(None, None, [])
    host = node.facts.host
    return f"{node.facts.platform}, {host.cpus} CPUs, {(host.memory_bytes or 0) / 2**30:.0f} GiB, Linux {host.kernel}"


def _of_the_node(job: Job, index: int, node: Node) -> _Checks:
    site = job.site
    yield "runtime", lambda: node.runtime.prepare([])[0]
    yield "gpus", lambda: _gpus(site, node.facts)
    if job.images:
        yield "fit", lambda: _fit(job, index, node.facts)
    if site.interface or node.peer:
        yield "address", lambda: node.machine.describe(site.interface, node.peer, []).address
    yield "rdma", lambda: _rdma(site, node.facts)


def _of_the_files(site: Site, node: Node) -> _Checks:
    for pattern in site.host_libraries:
        yield "host-libraries", functools.partial(_library, node, pattern)
    for device in site.devices:
        yield "devices", functools.partial(_path, node, device)
    for mount in site.mounts:
        yield "mounts", functools.partial(_path, node, mount.source)
    for model, folder in site.models.items():
        yield "models", functools.partial(_model, node, model, folder)


def _gpus(site: Site, facts: MachineFacts) -> str:
    if len(facts.gpus) < (site.gpus_per_node or 0):
        raise Unavailable(
            f"the node offers {len(facts.gpus)} GPUs, and the site file says {site.gpus_per_node}",
            hint="check the node's driver, and `gpus-per-node` and `slurm.partition` in the site file",
        )
    if not facts.gpus:
        return "none"
    first = facts.gpus[0]
    detail = f"{len(facts.gpus)} {first.name} ({first.architecture}), driver {first.driver or 'unknown'}"
    if first.vendor == "nvidia" and first.driver and (majors := cuda_majors_for(first.driver)):
        detail += f", which runs images for up to CUDA {max(majors)}"
    if facts.fabric.imex_channels:
        detail += f", IMEX channel {', '.join(map(str, facts.fabric.imex_channels))}"
    return detail


def _fit(job: Job, index: int, facts: MachineFacts) -> str:
    check_node(job, facts, [process for process in all_processes(job.plan) if process.node == index])
    return f"the platform, GPUs and driver suit {job.plan.target}"


def _rdma(site: Site, facts: MachineFacts) -> str:
    choice = ",".join(site.rdma_devices)
    if choice:
        refuse_faults("a run would fall back to sockets:", adapter_faults(choice, facts.fabric))
    return ", ".join(chosen_adapters(choice, facts.fabric)) or "no active adapter, so nodes talk over sockets"


def _library(node: Node, pattern: str) -> str:
    return f"{pattern}: {len(node.machine.describe(None, None, [pattern]).libraries)} files"


def _path(node: Node, path: str) -> str:
    node.machine.prepare_mounts([path], [], {})
    return path


def _model(node: Node, model: str, folder: str) -> str:
    return f"{model} in {node.machine.find_model(folder, model, None).folder}"
