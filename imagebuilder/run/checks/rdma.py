"""Whether a process can use its node's RDMA adapters. If it cannot, NCCL and UCX use sockets and say nothing."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from imagebuilder.common.errors import Unavailable
from imagebuilder.run.checks import rdma_probe
from imagebuilder.run.checks.fault import Fault
from imagebuilder.tools.host.fabric import VERBS_DEVICES, Fabric

# Far less than any benchmark registers, and far more than the defaults of 64 KiB and 8 MiB.
_LEAST_LOCKED_BYTES = 2**30


class RdmaReport(msgspec.Struct, kw_only=True):
    """What rdma_probe.py found in a container."""

    has_devices: bool
    locked_bytes: int
    """Negative for no limit."""
    library_error: str | None = None
    adapters: dict[str, str] = {}

    @classmethod
    def parse(cls, output: str) -> RdmaReport:
        """Read the report in the probe's output."""
        found = re.search(f"(?m)^{rdma_probe.MARK}(.*)", output)
        if not found:
            raise Unavailable("\n  ".join(["the trial of RDMA ended without an answer", *output.splitlines()[-10:]]))
        return msgspec.json.decode(found[1], type=cls)


def rdma_probe_argv(python: str) -> list[str]:
    """Return the command that prints an `RdmaReport`."""
    return [python, "-I", "-c", Path(rdma_probe.__file__).read_text()]


def chosen_adapters(choice: str, fabric: Fabric) -> list[str]:
    """Return the active adapters that a value of NCCL_IB_HCA selects. An empty one selects them all."""
    active = [name for name, ports in fabric.adapters.items() if ports]
    named = {name for entry in _entries(choice) for name in _matches(entry, choice, fabric)}
    if choice.startswith("^") or not choice:
        return [name for name in active if name not in named]
    return [name for name in active if name in named]


def adapter_faults(choice: str, fabric: Fabric) -> Iterator[Fault]:
    """Yield why a node does not have the adapters that the choice asks for."""
    active = ", ".join(chosen_adapters("", fabric)) or "none"
    hint = "correct `rdma-devices` in the site file, or leave the node out with --exclude in `sbatch-options`"
    if choice.startswith("^") or not choice:
        if not chosen_adapters(choice, fabric):
            yield Fault(f"the node has no active RDMA adapter to use (active: {active})", hint)
        return
    for entry in _entries(choice):
        if not _matches(entry, choice, fabric):
            state = "is not active" if entry.partition(":")[0] in fabric.adapters else "is not there"
            yield Fault(f"the RDMA adapter {entry} {state} (active: {active})", hint)


def _entries(choice: str) -> list[str]:
    return list(filter(None, choice.lstrip("^=").split(",")))


def _matches(entry: str, choice: str, fabric: Fabric) -> list[str]:
    """Return the active adapters that NAME or NAME:PORT stands for.

    A name that is no adapter's own is the start of some, unless the choice begins with `=`.
    """
    name, _, port = entry.partition(":")
    names = [name]
    if name not in fabric.adapters and not choice.lstrip("^").startswith("="):
        names = [adapter for adapter in fabric.adapters if adapter.startswith(name)]
    ports = {adapter: fabric.adapters.get(adapter, []) for adapter in names}
    if port.isdecimal():
        return [adapter for adapter in names if int(port) in ports[adapter]]
    return [adapter for adapter in names if ports[adapter]]


def container_faults(report: RdmaReport, adapters: Sequence[str]) -> Iterator[Fault]:
    """Yield why a container cannot use these adapters of its node."""
    if report.library_error:
        hint = 'add apt = ["libibverbs1", "ibverbs-providers"] to the target; NCCL_IB_DISABLE=1 asks for sockets'
        yield Fault(f"the image cannot load libibverbs: {report.library_error}", hint)
    if not report.has_devices:
        yield Fault(f"the container has no {VERBS_DEVICES}/uverbs*", "have the node load the module ib_uverbs")
    elif not report.library_error:
        yield from _opening_faults(report, adapters)
    yield from locked_memory_faults(report.locked_bytes)


def _opening_faults(report: RdmaReport, adapters: Sequence[str]) -> Iterator[Fault]:
    if unlisted := [name for name in adapters if name not in report.adapters]:
        yield Fault(
            f"the image's libibverbs has no provider that works with {', '.join(unlisted)}",
            "install the provider in the image, or list the node's own in `host-libraries`; "
            "if the run should not use an adapter, name the others in `rdma-devices`",
        )
    for name in adapters:
        if error := report.adapters.get(name):
            yield Fault(f"{name} cannot be opened: {error}", f"check that you may write to {VERBS_DEVICES}/uverbs*")


def locked_memory_faults(limit: int) -> Iterator[Fault]:
    """Yield the fault of a limit on locked memory that is too low for RDMA."""
    if 0 <= limit < _LEAST_LOCKED_BYTES:
        yield Fault(
            f"only {limit // 1024} KiB of memory may be locked",
            "raise `ulimit -l` on the node; slurmd and a rootless engine need LimitMEMLOCK=infinity",
        )
